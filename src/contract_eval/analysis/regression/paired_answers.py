"""Two models' answer matrices, aligned on the requests that both answered."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.stats.kernels import Array


@dataclass(frozen=True, eq=False)
class PairedAnswers:
    """The old and the new model's replies to some shared requests.

    Both matrices have one row for each shared hypothesis of each request, so a decision that
    several requests ask for has several rows. A request's rows are adjacent. Its replies fill the
    first columns, and any further columns are pending. The two matrices have the same rows, label
    codes and sampling weights. Their gold labels differ only where a question was rewritten.

    A *block* is the unit of permutation: one request, with the same request for each duplicate of
    its contract. The requests of a block have equal reply counts.

    Attributes:
        request_conditions: The condition of each request.
        request_blocks: The block index of each request, numbered in order of first use.
        old: The old model's answers, of shape (rows, 1, replies).
        new: The new model's answers, of shape (rows, 1, replies).
    """

    request_conditions: list[str]
    request_blocks: Array
    old: AnswerMatrix
    new: AnswerMatrix

    @property
    def row_requests(self) -> Array:
        """The request index of each row."""
        return self.old.request_index[:, 0, 0]

    @property
    def is_labelled(self) -> Array:
        """Whether each row has a gold label."""
        return self.old.is_labelled

    @cached_property
    def decision_keys(self) -> list[tuple[str, str]]:
        """The (contract id, hypothesis id) of each row."""
        return self.old.list_decision_keys()

    @cached_property
    def sampling_weights(self) -> Array:
        """The number of decisions that each row's gold label represents, or 0 without one."""
        return self.old.apply_sampling_weights(self.is_labelled).astype(np.float64)

    @cached_property
    def error_costs(self) -> Array:
        """The loss of a wrong answer in each row, multiplied by its sampling weight."""
        return self.new.apply_sampling_weights(self.new.error_cost).astype(np.float64)

    @cached_property
    def request_offsets(self) -> Array:
        """The first row of each request."""
        return np.flatnonzero(np.diff(self.row_requests, prepend=-1))

    @cached_property
    def request_clusters(self) -> list[str]:
        """The cluster of each request: its contract's id, or that of the contract it duplicates."""
        contracts = self.old.contracts
        contract_ids = [contracts[index] for index in self.old.request_contract_index.tolist()]
        return [self.old.duplicate_of.get(contract_id, contract_id) for contract_id in contract_ids]

    @cached_property
    def block_requests(self) -> Array:
        """The first request of each block."""
        return np.asarray(np.unique(self.request_blocks, return_index=True)[1])

    @cached_property
    def old_reply_counts(self) -> Array:
        """The number of old replies to each request."""
        return np.asarray(count_replies(self.old)[self.request_offsets])

    @cached_property
    def new_reply_counts(self) -> Array:
        """The number of new replies to each request."""
        return np.asarray(count_replies(self.new)[self.request_offsets])

    @cached_property
    def is_repeated(self) -> Array:
        """Whether each request has more than one reply on either side."""
        return np.asarray(self.old_reply_counts + self.new_reply_counts > 2)

    @cached_property
    def cross_disagreements(self) -> Array:
        """The number of (old, new) pairs of replies that differ in each row."""
        return count_disagreements(self.old, self.new)

    @cached_property
    def has_variation(self) -> Array:
        """Whether each request's replies or gold labels differ. Others cannot affect a test."""
        is_varying = (self.cross_disagreements > 0) | (self.old.gold != self.new.gold)
        return np.asarray(self.sum_by_request(is_varying) > 0)

    def sum_by_request(self, values: Array) -> Array:
        """Sum `values`, whose first axis is the rows, within each request."""
        dtype = np.result_type(values, np.int64)
        return np.add.reduceat(values, self.request_offsets, axis=0, dtype=dtype)

    def sum_by_block(self, values: Array) -> Array:
        """Sum `values`, whose first axis is the requests, within each block."""
        sums = np.zeros((len(self.block_requests), *values.shape[1:]))
        np.add.at(sums, self.request_blocks, values)
        return sums

    def score_replies(self, matrix: AnswerMatrix, row_weights: Array) -> Array:
        """Sum the `row_weights` that each reply gets correct, as (requests, replies).

        `matrix` is `old` or `new`.
        """
        return self.sum_by_request(matrix.is_correct[:, 0] * row_weights[:, None])

    def compute_mean_scores(self, matrix: AnswerMatrix, row_weights: Array) -> Array:
        """Average `score_replies(matrix, row_weights)` over each request's replies."""
        reply_counts = count_replies(matrix)[self.request_offsets]
        return np.asarray(self.score_replies(matrix, row_weights).sum(axis=1) / reply_counts)

    def iter_answers(self, row_mask: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the old and new answer codes of each block that has rows in `row_mask`.

        Each array has the shape (replies, selected rows).
        """
        rows = np.flatnonzero(row_mask)
        row_blocks = self.request_blocks[self.row_requests[rows]]
        rows = rows[row_blocks.argsort(kind="stable")]
        old_answers = self.old.answers[rows, 0]
        new_answers = self.new.answers[rows, 0]
        blocks, row_counts = np.unique(row_blocks, return_counts=True)
        requests = self.block_requests[blocks]
        start = 0
        for request, end in zip(requests.tolist(), row_counts.cumsum().tolist(), strict=True):
            yield (
                old_answers[start:end, : self.old_reply_counts[request]].T,
                new_answers[start:end, : self.new_reply_counts[request]].T,
            )
            start = end


def count_replies(matrix: AnswerMatrix) -> Array:
    """Count the replies, valid or invalid, in each row of `matrix`."""
    return np.asarray(matrix.is_answered.sum(axis=(1, 2)))


def count_disagreements(first: AnswerMatrix, second: AnswerMatrix) -> Array:
    """Count in each row the pairs of a reply in `first` and a reply in `second` that differ.

    An invalid reply differs from every label, and equals another invalid reply.
    """
    counts = np.zeros(len(first.gold), np.int64)
    for column in range(first.answers.shape[2]):
        is_pair = first.is_answered[:, :, [column]] & second.is_answered
        counts += (is_pair & (first.answers[:, :, [column]] != second.answers)).sum(axis=(1, 2))
    return counts


def count_repeat_disagreements(matrix: AnswerMatrix) -> Array:
    """Count in each row of `matrix` the unordered pairs of replies that differ."""
    return count_disagreements(matrix, matrix) // 2
