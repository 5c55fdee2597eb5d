"""The layout of the confusion matrices in the page's Mistakes section."""

from collections.abc import Collection
from itertools import zip_longest
from typing import NamedTuple

from contract_eval.analysis.results import Confusion


class ConfusionCell(NamedTuple):
    """The number of judgments in one cell of a confusion matrix, and their share of its row."""

    judgment_count: int
    row_share: float
    is_correct: bool


class ConfusionTable(NamedTuple):
    """A confusion matrix. `rows` is keyed by gold label, and the columns are the answers."""

    column_names: list[str]
    rows: dict[str, list[ConfusionCell]]


def build_confusion_table(confusion: Confusion, labels: Collection[str]) -> ConfusionTable:
    """Lay out `confusion` with a column for each of `labels`.

    Columns for invalid and pending judgments follow, each only if it has a nonzero count.
    """
    unanswered_columns = {
        name: counts
        for name, counts in (("invalid", confusion.invalid), ("pending", confusion.pending))
        if any(counts.values())
    }
    rows = {}
    for gold_label, answer_counts in confusion.counts.items():
        counts = [answer_counts.get(label, 0) for label in labels]
        counts += [column.get(gold_label, 0) for column in unanswered_columns.values()]
        row_total = sum(counts) or 1
        rows[gold_label] = [
            ConfusionCell(count, row_share=count / row_total, is_correct=answer == gold_label)
            for count, answer in zip_longest(counts, labels)
        ]
    return ConfusionTable(column_names=[*labels, *unanswered_columns], rows=rows)
