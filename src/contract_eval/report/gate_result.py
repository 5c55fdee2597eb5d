"""The public `compare` function and the `GateResult` that it returns."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from contract_eval.analysis.regression.gate import run_gate
from contract_eval.analysis.regression.model_pairs import load_model_pairs
from contract_eval.analysis.regression.results import PairResult, Verdict, combine_verdicts
from contract_eval.analysis.regression.rules import GateRules
from contract_eval.data.files import Paths, StrPath, expand_path
from contract_eval.report.render import gate
from contract_eval.store.source_loader import SourceLike
from contract_eval.store.splits import Split


class GateResult(msgspec.Struct, frozen=True):
    """The result of `compare`. It is truthy if the gate passed, so a test can assert it.

    `str(result)` is the text that `contract-eval compare` prints.

    Attributes:
        pairs: One result for each compared pair of an old and a new model, with the metrics of
            both (`old`, `new`), the change in accuracy overall (`accuracy_change`) and for each
            question (`questions`), the gate's `checks`, and every changed decision (`changes`).
    """

    pairs: list[PairResult]

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any check: `"passed"`, `"inconclusive"` or `"failed"`.

        Inconclusive means that the data can neither show harm nor rule it out.
        """
        return combine_verdicts(self.pairs)

    @property
    def passed(self) -> bool:
        """Whether every check of every pair passed."""
        return self.verdict == "passed"

    def assert_passed(self) -> None:
        """Fail the calling test unless the gate passed.

        Raises:
            AssertionError: The gate failed or is inconclusive. The message is the full text of the
                comparison.
        """
        __tracebackhide__ = True  # pytest omits this frame from the traceback
        if not self.passed:
            raise AssertionError(str(self))

    def markdown(self) -> str:
        """Return the result as Markdown for a pull request comment.

        It lists at most 50 changed decisions, divided equally among the pairs.
        """
        return gate.render_markdown(self.pairs)

    def junit(self) -> str:
        """Return JUnit XML with one test suite for each pair and one test case for each check."""
        return gate.render_junit_xml(self.pairs)

    def write_html(self, path: StrPath) -> Path:
        """Write the result as one HTML file, which opens offline and contains no contract text.

        It lists at most 2,000 changed decisions for each pair.

        Args:
            path: The output file. An existing file is replaced, and missing parent directories
                are created.

        Returns:
            The path of the file.

        Raises:
            InputError: The file cannot be written.
        """
        from contract_eval.report.render.html.page import write_page
        from contract_eval.report.sections.gate import build_gate_document

        return write_page(expand_path(path), build_gate_document(self.pairs), charts=[])

    def __bool__(self) -> bool:
        """Return whether the gate passed."""
        return self.passed

    def __str__(self) -> str:
        """Return the checks, the metrics and every changed decision of each pair, as text."""
        return "\n\n".join(map(gate.render_pair_text, self.pairs))

    def __repr__(self) -> str:
        """Return the verdict and the first check with it, which pytest shows for an `assert`."""
        return f"<GateResult {gate.render_one_line_summary(self.pairs)}>"


def compare(
    old: SourceLike,
    new: SourceLike,
    *,
    max_regressions: int | None = None,
    max_accuracy_drop: float | None = None,
    max_cost_ratio: float | None = None,
    max_latency_ratio: float | None = None,
    max_left_out: float | None = None,
    labels: Paths | None = None,
    miss_costs: Mapping[str, float] | None = None,
    split: Split | None = None,
) -> GateResult:
    """Test whether a new run or model is worse than an old one. No request is sent.

    By default the gate fails if a significance test shows that `new` has lower accuracy (after
    an edit, on any one question too), more invalid replies, more disagreement between repeats, or
    more decisions that went from always correct to never correct. With hypothesis weights or miss
    costs, loss is tested instead of accuracy. The verdict is inconclusive if accuracy or validity
    fell by over 5 points without a significant test, or if answers changed where no gold label
    can judge them. `max_regressions` and `max_accuracy_drop` each replace those rules with a fixed
    limit, except that for invalid replies. An incomplete run never passes, and neither does a
    limit on an unknown value.

    Args:
        old: The reference: a `Run`, the path of a run directory or `predictions.jsonl` file, or
            `"PATH#MODEL"` to select one of its models. Runs with several models are paired by
            model name.
        new: The candidate, in the same forms as `old`.
        max_regressions: The maximum number of decisions that may regress, or change without a
            gold label, whether or not noise could explain them.
        max_accuracy_drop: The maximum decrease in accuracy, from 0 to below 1: 0.02 is two
            percentage points.
        max_cost_ratio: The maximum ratio, new to old, of the mean cost per request.
        max_latency_ratio: The maximum ratio, new to old, of the median latency.
        max_left_out: The maximum fraction of the old decisions, from 0 to below 1, that may be
            excluded from the comparison because `new` did not answer them, or their wording
            changed with no gold labels on both sides. By default the gate does not pass above
            0.05, or if a whole hypothesis is excluded.
        labels: One or more files of gold labels (ground truth), which override and extend the
            labels stored with `new`. The resulting labels apply to both sides.
        miss_costs: The relative cost of a wrong answer, by gold label. An entry overrides the
            stored cost of its label, and a label with neither costs 1.
        split: The contracts to compare if either run has a holdout: `"dev"`, the default, hides
            it on both sides; `"holdout"` compares only it; and `"all"` compares both.

    Returns:
        The result, which is truthy only if its `verdict` is "passed". No verdict raises.

    Raises:
        InputError: A source or label file is missing or malformed; a model name is unknown; the
            models cannot be paired; a model is compared with itself; the two sides share no
            decision or use different label sets; `miss_costs` has an unknown label or an invalid
            cost; `split` has no contract; or a limit is out of range.
    """
    rules = GateRules(
        max_regressions=max_regressions,
        max_accuracy_drop=max_accuracy_drop,
        max_cost_ratio=max_cost_ratio,
        max_latency_ratio=max_latency_ratio,
        max_left_out=max_left_out,
    )
    model_pairs = load_model_pairs(old, new, labels=labels, miss_costs=miss_costs, split=split)
    return GateResult(run_gate(model_pairs, rules))
