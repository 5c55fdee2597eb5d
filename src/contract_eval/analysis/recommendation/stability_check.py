"""The check for a model that scores like the recommended one and changes its answers less often."""

from collections.abc import Mapping

from contract_eval.analysis.recommendation.ranking import StatisticsByModel
from contract_eval.stats.paired import compute_cluster_differences
from contract_eval.stats.significance import ALPHA, apply_holm_correction, compute_increase_p_value

# A model is a close rival if its probability of being within the margin is at least this.
_MIN_RIVAL_PROXIMITY = 0.2


def find_more_stable_rival(
    name: str, stability: StatisticsByModel, proximity: Mapping[str, float]
) -> str | None:
    """Return the closest rival that is significantly more stable than the model `name`, if any.

    Each close rival has a one-sided paired permutation (sign-flip) test over contracts, with Holm's
    correction over the rivals.

    Args:
        name: The recommended model.
        stability: The share of decisions with one answer in every reply, by model.
        proximity: For each qualifying model, its probability of trailing `name` by at most the
            margin.
    """
    if name not in stability:
        return None
    rival_names = [
        rival_name
        for rival_name, probability in proximity.items()
        if rival_name != name and rival_name in stability and probability >= _MIN_RIVAL_PROXIMITY
    ]
    p_values = [
        compute_increase_p_value(
            compute_cluster_differences(stability[name], stability[rival_name])
        )
        for rival_name in rival_names
    ]
    adjusted_p_values = zip(rival_names, apply_holm_correction(p_values), strict=True)
    significant_names = [rival_name for rival_name, p in adjusted_p_values if p <= ALPHA]
    return max(significant_names, key=proximity.__getitem__, default=None)
