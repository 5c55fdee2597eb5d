"""The report's notes on its contracts and gold labels."""

from collections.abc import Iterator

from contract_eval.analysis.formatting import describe_overridden_labels, format_count, format_ids
from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.results import DataSummary, Note, SampleSummary, SplitSummary
from contract_eval.data.source_files import describe_source_files
from contract_eval.store.audit_sample import AuditSample

_MAX_LISTED_FILES = 5
_MAX_LISTED_GROUPS = 5


def iter_data_notes(analysis_input: AnalysisInput, data: DataSummary) -> Iterator[Note]:
    """Yield the notes on `data`, the summary of `analysis_input`, in display order."""
    if data.split:
        yield Note("split", _describe_split(data.split))
    for text in describe_source_files(data.files, _MAX_LISTED_FILES):
        yield Note("files", text)
    yield from _iter_duplicate_text_notes(data, paper=analysis_input.paper)
    if data.overridden:
        yield Note("overridden", describe_overridden_labels(data.overridden))
    for text in analysis_input.label_warnings:
        yield Note("labels_left_behind", text)
    yield from _iter_label_notes(data, has_selection_bias=analysis_input.has_selection_bias)
    if analysis_input.audit:
        yield Note("audited", _describe_audit(analysis_input.audit))


def _describe_audit(audit: AuditSample) -> str:
    if not audit.corrects_scores:
        return f"{audit.describe()} All figures use the original gold labels."
    return (
        f"{audit.describe()} The baseline's overall accuracy, recall, precision, F1 and loss are "
        "corrected, also for the errors that the unchecked labels are estimated to have. Counts, "
        "tables by question and other designs use the original gold labels."
    )


def _describe_split(split: SplitSummary) -> str:
    if split.name == "all":
        return "The figures cover the dev and the held-out contracts together."
    if split.name == "holdout":
        return (
            f"The figures cover the holdout, without {format_count(split.hidden, 'dev contract')}."
        )
    return (
        f"The figures omit {format_count(split.hidden, 'held-out contract')}. `report RUN --split "
        "holdout` scores the holdout, once your edits are final."
    )


def _iter_duplicate_text_notes(data: DataSummary, *, paper: bool) -> Iterator[Note]:
    groups = data.duplicates
    if not groups:
        return
    listed_groups = [format_ids(group, _MAX_LISTED_GROUPS) for group in groups[:_MAX_LISTED_GROUPS]]
    if unlisted_count := len(groups) - len(listed_groups):
        listed_groups.append(format_count(unlisted_count, "more text"))
    effect = "Every copy is scored, but intervals and tests count the copies of one text as one."
    if paper:
        effect = "The study's rules count every copy as independent, so intervals are too narrow."
    yield Note(
        "duplicates",
        f"{sum(map(len, groups)):,} contracts are identical copies of "
        f"{format_count(len(groups), 'text')} ({'; '.join(listed_groups)}). {effect}",
    )


def _iter_label_notes(data: DataSummary, *, has_selection_bias: bool) -> Iterator[Note]:
    coverage = f"{data.labelled:,} of {data.decisions:,} decisions"
    if not data.labelled:
        yield Note(
            "no_labels",
            "There are no gold labels, so correctness is unknown. `review`, or `report --labels "
            "FILE`, scores the same answers without a request.",
        )
    elif data.sample:
        kind = "not_representative" if has_selection_bias else "sampled"
        yield Note(kind, _describe_sample(data.sample))
    elif data.labelled < data.decisions and has_selection_bias:
        yield Note(
            "not_representative",
            f"The labels cover {coverage}, and do not follow a stored sampling order. The figures "
            "describe those rows alone, and are not representative of the rest.",
        )
    elif data.labelled < data.decisions:
        text = f"Gold labels cover {coverage}, and correctness is over those alone."
        yield Note("some_labels", text)


def _describe_sample(sample: SampleSummary) -> str:
    sentences = [
        f"Correctness is estimated from a sample of {format_count(sample.labels, 'label')}, "
        f"weighted to stand for {sample.decisions - sample.uncovered:,} decisions. Counts of "
        "correct and wrong answers cover the labelled ones alone."
    ]
    if sample.uncovered:
        sentences.append(
            f"No label stands for the other {sample.uncovered:,} yet, so they are left out."
        )
    if sample.skipped:
        skipped_fraction = sample.skipped / (sample.skipped + sample.labels)
        sentences.append(
            f"{format_count(sample.skipped, 'row')} ({skipped_fraction:.0%}) skipped, unsure or in "
            "conflict: the figures hold only if those are like the rest."
        )
    if sample.out_of_turn:
        sentences.append(
            f"{format_count(sample.out_of_turn, 'label')} given out of order will count once the "
            "rows above are done."
        )
    return " ".join(sentences)
