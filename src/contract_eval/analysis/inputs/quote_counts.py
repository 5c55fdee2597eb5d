"""Per-contract counts of a model's quotes, matched against the gold evidence."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum, auto

import numpy as np

from contract_eval.stats.kernels import Array
from contract_eval.store.manifest import ContractEntry, DataEntry
from contract_eval.store.records import Attempt


class QuoteCounter(StrEnum):
    """A quantity that `QuoteCounts` counts. All but the first three need gold evidence."""

    QUOTES = auto()
    LOCATED_QUOTES = auto()  # quotes that occur verbatim in the contract's text
    INEXACT_QUOTES = auto()  # true quotes that are cut mid-word, elided or repunctuated
    CITED_SENTENCES = auto()
    CITED_EVIDENCE_SENTENCES = auto()  # cited sentences that are gold evidence
    CORRECT_LABELS = auto()
    CORRECT_LABELS_WITHOUT_EVIDENCE = auto()  # correct labels that cite no gold evidence


class QuoteCounts:
    """An accumulator of quote counts by contract.

    Overlap with the gold evidence is measured in sentences, and only for decisions that have
    gold evidence.
    """

    def __init__(self, data: DataEntry) -> None:
        """Start counting against the evidence spans in `data`."""
        self._data = data
        self._counts_by_contract: dict[str, Counter[QuoteCounter]] = defaultdict(Counter)

    def add_attempt(self, attempt: Attempt) -> None:
        """Count the quotes of a valid `attempt`."""
        contract = self._data.contracts[attempt.contract]
        counts = self._counts_by_contract[attempt.contract]
        for hypothesis_id, quotes in (attempt.quotes or {}).items():
            located_spans = [span for span in quotes if span]
            counts[QuoteCounter.QUOTES] += len(quotes)
            counts[QuoteCounter.LOCATED_QUOTES] += len(located_spans)
            inexact_spans = (attempt.inexact_quotes or {}).get(hypothesis_id, [])
            counts[QuoteCounter.INEXACT_QUOTES] += len(inexact_spans)
            if hypothesis_id not in contract.evidence:
                continue
            cited_sentences = _find_sentences(contract, located_spans + inexact_spans)
            evidence_sentences = _find_sentences(contract, contract.evidence[hypothesis_id])
            overlap_count = len(cited_sentences & evidence_sentences)
            counts[QuoteCounter.CITED_SENTENCES] += len(cited_sentences)
            counts[QuoteCounter.CITED_EVIDENCE_SENTENCES] += overlap_count
            if attempt.labels.get(hypothesis_id) == contract.gold.get(hypothesis_id):
                counts[QuoteCounter.CORRECT_LABELS] += 1
                if not overlap_count:
                    counts[QuoteCounter.CORRECT_LABELS_WITHOUT_EVIDENCE] += 1

    def get_counts(self, counter: QuoteCounter, contract_ids: list[str]) -> Array:
        """Return the value of `counter` for each of `contract_ids`."""
        return np.array(
            [self._counts_by_contract[contract_id][counter] for contract_id in contract_ids]
        )

    def count_evidence_sentences(self, contract_ids: list[str]) -> Array:
        """Count the gold evidence sentences of each of `contract_ids`, over all its hypotheses."""
        sentence_counts = []
        for contract_id in contract_ids:
            contract = self._data.contracts[contract_id]
            sentence_counts.append(
                sum(len(_find_sentences(contract, spans)) for spans in contract.evidence.values())
            )
        return np.array(sentence_counts)


def _find_sentences(contract: ContractEntry, spans: Iterable[tuple[int, int]]) -> set[int]:
    """Return the indexes of the sentences that match any of the character `spans`.

    A sentence matches a span if their overlap is at least half the length of the shorter one.
    """
    sentence_starts = contract.sentences
    sentence_indexes = set()
    for span_start, span_end in spans:
        first_index = max(bisect_right(sentence_starts, span_start) - 1, 0)
        for index in range(first_index, bisect_left(sentence_starts, span_end)):
            sentence_start = sentence_starts[index]
            is_last_sentence = index + 1 == len(sentence_starts)
            sentence_end = span_end if is_last_sentence else sentence_starts[index + 1]
            overlap = min(span_end, sentence_end) - max(span_start, sentence_start)
            if 2 * overlap >= min(span_end - span_start, sentence_end - sentence_start):
                sentence_indexes.add(index)
    return sentence_indexes
