"""Precision and recall of a model's quotes against the gold evidence."""

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.inputs.quote_counts import QuoteCounter
from contract_eval.analysis.results import Estimate, QuoteResult
from contract_eval.stats import statistic
from contract_eval.stats.kernels import Array


def summarize_quotes(matrix: AnswerMatrix) -> QuoteResult:
    """Score the quotes in a baseline `matrix`. Every rate is unknown if it has none."""
    if matrix.quotes is None:
        return QuoteResult()

    def estimate_rate(numerators: Array, denominators: Array) -> Estimate:
        return statistic.bootstrap_rate(
            matrix.bootstrap,
            matrix.merge_duplicates(numerators),
            matrix.merge_duplicates(denominators),
        ).to_estimate()

    counts = {
        counter: matrix.quotes.get_counts(counter, matrix.contracts) for counter in QuoteCounter
    }
    true_positives = counts[QuoteCounter.CITED_EVIDENCE_SENTENCES]
    reply_counts = matrix.scored_reply_counts[matrix.contract_offsets]
    evidence_counts = matrix.quotes.count_evidence_sentences(matrix.contracts) * reply_counts
    quote_counts = counts[QuoteCounter.QUOTES]
    inexact_counts = counts[QuoteCounter.INEXACT_QUOTES]
    invented_counts = quote_counts - counts[QuoteCounter.LOCATED_QUOTES] - inexact_counts
    return QuoteResult(
        given=int(quote_counts.sum()),
        inexact_count=int(inexact_counts.sum()),
        invented_count=int(invented_counts.sum()),
        found=estimate_rate(counts[QuoteCounter.LOCATED_QUOTES], quote_counts),
        inexact=estimate_rate(inexact_counts, quote_counts),
        invented=estimate_rate(invented_counts, quote_counts),
        precision=estimate_rate(true_positives, counts[QuoteCounter.CITED_SENTENCES]),
        recall=estimate_rate(true_positives, evidence_counts),
        wrong_passage=estimate_rate(
            counts[QuoteCounter.CORRECT_LABELS_WITHOUT_EVIDENCE],
            counts[QuoteCounter.CORRECT_LABELS],
        ),
    )
