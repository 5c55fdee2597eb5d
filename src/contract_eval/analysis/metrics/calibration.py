"""Calibration of a model's label probabilities.

- The multi-class Brier score: Brier 1950, "Verification of forecasts expressed in terms of
  probability".
- The expected calibration error (ECE) over equal-width bins: Naeini, Cooper and Hauskrecht 2015,
  "Obtaining well calibrated probabilities using Bayesian binning".
- The accuracy-coverage curve of selective classification: El-Yaniv and Wiener 2010, "On the
  foundations of noise-free selective classification".
"""

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.results import Calibration, CalibrationBin, Deferral, Estimate
from contract_eval.stats import intervals, statistic
from contract_eval.stats.bootstrap import Bootstrap
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic, divide

_BIN_COUNT = 10


def summarize_calibration(matrix: AnswerMatrix) -> Calibration | None:
    """Measure calibration, or return None if no labelled judgment in `matrix` has probabilities."""
    if matrix.confidence is None or matrix.brier is None:
        return None
    is_scored = np.isfinite(matrix.confidence) & matrix.is_labelled[:, None, None]
    if not is_scored.any():
        return None
    brier_sums = np.where(is_scored, matrix.brier, 0).sum(axis=(1, 2), dtype=np.float64)
    brier = statistic.bootstrap_mean(
        matrix.bootstrap,
        matrix.sum_by_contract(matrix.apply_sampling_weights(brier_sums)),
        matrix.sum_by_contract(matrix.apply_sampling_weights(is_scored)),
    )
    judgments = _ScoredJudgments(matrix, is_scored, matrix.confidence[is_scored])
    bins, calibration_error = judgments.compute_reliability()
    return Calibration(
        judgments=int(is_scored.sum()),
        brier=brier.to_estimate(),
        error=calibration_error,
        bins=bins,
        deferral=judgments.compute_deferral_curve(),
    )


class _ScoredJudgments:
    """The judgments that have both a confidence and a gold label, as flat arrays."""

    def __init__(self, matrix: AnswerMatrix, is_scored: Array, confidence: Array) -> None:
        self._bootstrap = matrix.bootstrap
        self._cluster_count = matrix.cluster_count
        self._confidence = confidence
        self._is_correct = matrix.is_correct[is_scored]
        self._cluster_index = np.repeat(
            matrix.cluster_index.astype(np.int32), is_scored.sum(axis=(1, 2))
        )
        self._sampling_weights = None
        if matrix.strata:
            self._sampling_weights = matrix.apply_sampling_weights(is_scored)[is_scored]

    def compute_reliability(self) -> tuple[tuple[CalibrationBin, ...], Estimate]:
        """Return the nonempty bins of the reliability diagram, and the ECE."""
        edges = (np.arange(1, _BIN_COUNT) / _BIN_COUNT).astype(self._confidence.dtype)
        counts, correct_counts, confidence_sums = self._sum_by_bin(edges, self._confidence)
        accuracies = statistic.bootstrap_rates(self._bootstrap, correct_counts, counts)
        bins = tuple(
            CalibrationBin(
                low=index / _BIN_COUNT,
                high=(index + 1) / _BIN_COUNT,
                judgments=int(bin_size),
                confidence=confidence_sums[index].sum().item() / bin_size,
                accuracy=accuracies[index].to_estimate(),
            )
            for index, bin_size in enumerate(counts.sum(axis=1).tolist())
            if bin_size
        )
        calibration_error = _estimate_calibration_error(
            self._bootstrap, correct_counts - confidence_sums, counts.sum(axis=0)
        )
        return bins, calibration_error

    def compute_deferral_curve(self) -> tuple[Deferral, ...]:
        """Return the accuracy at or above each decile of confidence. Ties are never split."""
        sorted_confidence = np.sort(self._confidence)
        decile_indexes = np.arange(_BIN_COUNT) * len(sorted_confidence) // _BIN_COUNT
        thresholds = np.unique(sorted_confidence[decile_indexes])
        retained_counts, correct_counts = (
            table[::-1].cumsum(axis=0)[::-1] for table in self._sum_by_bin(thresholds[1:])
        )
        accuracies = statistic.bootstrap_rates(self._bootstrap, correct_counts, retained_counts)
        total_count = retained_counts[0].sum().item()
        return tuple(
            Deferral(
                coverage=retained_counts[index].sum().item() / total_count,
                threshold=round(threshold, 6),
                accuracy=accuracies[index].to_estimate(),
            )
            for index, threshold in enumerate(thresholds.tolist())
        )

    def _sum_by_bin(self, edges: Array, *extra_columns: Array) -> list[Array]:
        """Return weighted sums of shape (confidence bins, clusters).

        They are of the judgments, of the correct judgments, and of each of `extra_columns`.
        """
        cells = np.searchsorted(edges, self._confidence, side="right")
        cells *= self._cluster_count
        cells += self._cluster_index
        cell_count = (len(edges) + 1) * self._cluster_count
        columns = [self._is_correct, *extra_columns]
        if self._sampling_weights is not None:
            columns = [column * self._sampling_weights for column in columns]
        return [
            np.bincount(cells, weights, cell_count).reshape(-1, self._cluster_count)
            for weights in (self._sampling_weights, *columns)
        ]


def _estimate_calibration_error(
    bootstrap: Bootstrap, gap_sums: Array, judgment_counts: Array
) -> Estimate:
    """Estimate the ECE.

    Sampling noise biases a sum of absolute gaps upward, so the lower bound subtracts the most that
    noise is likely to have added.

    Args:
        bootstrap: The bootstrap over the clusters.
        gap_sums: Correct judgments minus summed confidence, of shape (bins, clusters).
        judgment_counts: The number of judgments in each cluster.
    """
    resampled_sums = bootstrap.resample_sums(np.vstack([gap_sums, judgment_counts]))
    resampled_gaps = divide(resampled_sums[:-1], resampled_sums[-1])
    observed_gaps = gap_sums.sum(axis=1) / judgment_counts.sum()
    value = float(np.abs(observed_gaps).sum())
    replicates = np.abs(resampled_gaps).sum(axis=0)
    error = Statistic(bootstrap, value, replicates.view, judgment_counts)
    if bootstrap.paper_mode or error.cluster_count < 2:
        return error.to_estimate()
    resampled_noise = np.abs(resampled_gaps - observed_gaps[:, None]).sum(axis=0)
    noise = float(np.nanquantile(resampled_noise, intervals.CONFIDENCE))
    noise *= intervals.compute_t_critical_value(error.cluster_count - 1) / intervals.Z_CRITICAL
    return Estimate(
        value=value,
        low=max(value - noise, 0),
        high=min(value + max(error.compute_margin_of_error(), noise / 2), 1),
        method="bootstrap of the gaps",
    )
