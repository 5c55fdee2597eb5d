"""Each model's first answer to each decision, and the decisions on which those differ."""

from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.alignment import has_disagreement
from contract_eval.analysis.inputs.analysis_input import AnalysisInput, ModelInput
from contract_eval.analysis.inputs.answer_matrix import NOT_REQUESTED, AnswerMatrix
from contract_eval.analysis.inputs.design_answers import DesignAnswers
from contract_eval.designs import Baseline
from contract_eval.stats.kernels import Array


class FirstAnswers(NamedTuple):
    """The models' first answers, with one row for each decision that any design requests.

    Attributes:
        answers: Answer codes, of shape (models, rows). A model's first answer is in the first slot
            of its first design that requests the decision there.
        rows_by_layout: The row of each decision of a matrix, by `get_layout_id`.
    """

    answers: Array
    rows_by_layout: dict[int, Array]

    @property
    def is_comparable(self) -> Array:
        """Whether two or more models have a valid first answer, by row."""
        return np.asarray((self.answers >= 0).sum(axis=0) > 1)

    @property
    def is_disputed(self) -> Array:
        """Whether two models' first answers are different valid labels, by row."""
        return has_disagreement(self.answers, axis=0)


def get_layout_id(matrix: AnswerMatrix) -> int:
    """Return a key that is equal for matrices of one plan, which share their index arrays."""
    return id(matrix.contract_index)


def sort_baseline_first(model: ModelInput) -> list[tuple[str, DesignAnswers]]:
    """Return the name and answers of each design of `model`, with the baseline first."""
    return sorted(model.designs.items(), key=lambda item: item[0] != Baseline.name)


def collect_first_answers(analysis_input: AnalysisInput) -> FirstAnswers:
    """Collect the first answers of every model in `analysis_input`."""
    matrices_by_model = [
        [design.matrix for _, design in sort_baseline_first(model)]
        for model in analysis_input.models.values()
    ]
    layouts = {
        get_layout_id(matrix): matrix for matrices in matrices_by_model for matrix in matrices
    }
    rows_by_layout = dict(zip(layouts, _assign_rows(list(layouts.values())), strict=True))
    row_count = max((int(rows.max()) + 1 for rows in rows_by_layout.values()), default=0)
    answers = np.full((len(matrices_by_model), row_count), NOT_REQUESTED, np.int16)
    for model_answers, matrices in zip(answers, matrices_by_model, strict=True):
        for matrix in matrices:
            rows = rows_by_layout[get_layout_id(matrix)]
            is_unset = model_answers[rows] == NOT_REQUESTED
            model_answers[rows[is_unset]] = matrix.answers[is_unset, 0, 0]
    return FirstAnswers(answers, rows_by_layout)


def _assign_rows(matrices: list[AnswerMatrix]) -> list[Array]:
    """Return the row of each decision of each of `matrices`, in order of first appearance."""
    if len(matrices) < 2:
        return [np.arange(len(matrix.gold)) for matrix in matrices]
    id_codes: dict[str, int] = {}

    def encode_ids(ids: list[str]) -> Array:
        return np.array([id_codes.setdefault(id_, len(id_codes)) for id_ in ids], np.int64)

    keys = [
        encode_ids(matrix.contracts)[matrix.contract_index] << 32
        | encode_ids(matrix.hypotheses)[matrix.hypothesis_index]
        for matrix in matrices
    ]
    _, first_indexes, key_indexes = np.unique(
        np.concatenate(keys), return_index=True, return_inverse=True
    )
    rows = first_indexes.argsort().argsort()[key_indexes]
    return np.split(rows, np.cumsum(list(map(len, keys)))[:-1])
