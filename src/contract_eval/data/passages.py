"""Locating quoted passages and sentence boundaries in a contract's text."""

import re
import unicodedata
from functools import cache, cached_property, lru_cache

import numpy as np

Span = tuple[int, int]  # start and end character offsets; the end is exclusive

_ASCII_EQUIVALENTS = (
    dict.fromkeys('"`´‘’‚‛“”„‟«»‹›′″「」『』＂＇', "'")
    | dict.fromkeys("‐‑‒–—―−﹣－", "-")
    | dict.fromkeys("\xad\u200b\u200c\u200d\u2060\ufeff", "")
    | {"œ": "oe", "æ": "ae", "ĳ": "ij", "…": "..."}
)
_TYPOGRAPHIC_CHARACTER = re.compile(f"[{''.join(_ASCII_EQUIVALENTS)}]")
_REPEATED_PUNCTUATION = re.compile(r"''+|--+")  # typed for a double quotation mark or a dash
_LINE_BREAK_HYPHEN = re.compile(r"-(?<=[^\W\d_]-)(?=\n[^\W\d_])")
_ELLIPSIS = re.compile(r"[\[(]\.{3,}[\])]|\.{3,}")  # in folded text
_EDGE_PUNCTUATION = ".,;:'。"  # what a model adds around a quote, in folded text
_SOFT_HYPHEN = "\xad"
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.;!?])\s+(?=[^\sa-z])|(?<=[。；])|\n\s*\n\s*")

# Scripts from this code point (Thai) upward may not separate words with spaces.
_FIRST_UNSPACED_SCRIPT = "\u0e00"
# Occurrences of a quote that are tested for word boundaries before the search is abandoned.
_MAX_MATCH_ATTEMPTS = 64
# Folded characters that a cut or elided quote needs in one piece. Fewer can match by chance.
_MIN_FRAGMENT_LENGTH = 12
# Characters after an evidence span that are searched for the start of the next sentence.
_MAX_WHITESPACE_LOOKAHEAD = 200


def _fold_text(text: str) -> str:
    """Remove whitespace, case and typography from `text`.

    The length that a character folds to does not depend on its neighbors, so an offset in the
    result can be mapped back to `text`.
    """
    decomposed_text = unicodedata.normalize("NFD", text.casefold())
    plain_text = _TYPOGRAPHIC_CHARACTER.sub(
        lambda match: _ASCII_EQUIVALENTS[match[0]], decomposed_text
    )
    return "".join(plain_text.split())


def _collapse_punctuation(folded_text: str) -> str:
    return _REPEATED_PUNCTUATION.sub(lambda match: match[0][0], folded_text)


@cache
def _get_folded_length(code_point: int) -> int:
    return len(_fold_text(chr(code_point)))


# Indexed by code point. The last item is a placeholder for every non-ASCII character.
_ASCII_FOLDED_LENGTHS = np.array([*map(_get_folded_length, range(128)), 0], np.uint8)


class PassageIndex:
    """Finds quotes in a text, ignoring whitespace, case and typography.

    Typography is the style of quotation marks, dashes and ligatures.
    """

    def __init__(self, text: str) -> None:
        """Index `text`."""
        self._text = text
        code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        folded_lengths = _ASCII_FOLDED_LENGTHS[np.minimum(code_points, 128)]
        non_ascii_offsets = np.flatnonzero(code_points > 127)
        folded_lengths[non_ascii_offsets] = list(
            map(_get_folded_length, code_points[non_ascii_offsets].tolist())
        )
        self._folded_text = _fold_text(text)
        # For each character of the folded text, its offset in `text`.
        self._source_offsets = np.repeat(np.arange(len(text), dtype=np.uint32), folded_lengths)
        duplicate_offsets = [
            offset
            for match in _REPEATED_PUNCTUATION.finditer(self._folded_text)
            for offset in range(match.start() + 1, match.end())
        ]
        if duplicate_offsets:
            self._source_offsets = np.delete(self._source_offsets, duplicate_offsets)
            self._folded_text = _collapse_punctuation(self._folded_text)

    def find(self, quote: str) -> Span | None:
        """Return the span of the first occurrence of `quote`, or None if there is none.

        An occurrence starts and ends at word boundaries: `able` does not occur in `unable`.
        """
        folded_quote = _collapse_punctuation(_fold_text(quote))
        if not folded_quote:
            return None
        if match := self._search(folded_quote, 0, can_cut_words=False):
            return self._get_source_span(*match)
        return self._dehyphenated_index.find(quote) if self._dehyphenated_index else None

    def find_inexact(self, quote: str) -> Span | None:
        """Return the span of a true `quote` that `find` rejects, or None if it is invented.

        The quote may have added punctuation at its ends, may omit text at an ellipsis, and may be
        cut inside a word, though not inside a number. The span is that of its longest fragment.
        """
        pieces = _ELLIPSIS.split(_collapse_punctuation(_fold_text(quote)))
        fragments = list(filter(None, (piece.strip(_EDGE_PUNCTUATION) for piece in pieces)))
        if not fragments:
            return None
        is_distinctive = max(map(len, fragments)) >= _MIN_FRAGMENT_LENGTH
        if len(fragments) > 1 and not is_distinctive:
            return None
        matches: list[Span] = []
        for fragment in fragments:
            offset = matches[-1][1] if matches else 0
            match = self._search(fragment, offset, can_cut_words=is_distinctive)
            if match is None:
                index = self._dehyphenated_index
                return index.find_inexact(quote) if index else None
            matches.append(match)
        return self._get_source_span(*max(matches, key=lambda span: span[1] - span[0]))

    def _search(self, folded_quote: str, offset: int, *, can_cut_words: bool) -> Span | None:
        """Return the first occurrence at or after `offset`, as a span of the folded text."""
        for _ in range(_MAX_MATCH_ATTEMPTS):
            offset = self._folded_text.find(folded_quote, offset)
            if offset < 0:
                break
            match = (offset, offset + len(folded_quote))
            start, end = self._get_source_span(*match)
            if not any(
                self._is_inside_word(boundary)
                and not (can_cut_words and self._text[boundary].isalpha())
                for boundary in (start, end)
            ):
                return match
            offset += 1
        return None

    def _get_source_span(self, folded_start: int, folded_end: int) -> Span:
        offsets = self._source_offsets
        return offsets.item(folded_start), offsets.item(folded_end - 1) + 1

    @cached_property
    def _dehyphenated_index(self) -> PassageIndex | None:
        """An index that ignores hyphens at line breaks, or None if the text has no such hyphen."""
        # A soft hyphen folds to nothing, and keeps every offset unchanged.
        text, hyphen_count = _LINE_BREAK_HYPHEN.subn(_SOFT_HYPHEN, self._text)
        return PassageIndex(text) if hyphen_count else None

    def _is_inside_word(self, offset: int) -> bool:
        neighbors = self._text[max(offset - 1, 0) : offset + 1]
        return (
            len(neighbors) == 2
            and (neighbors.isalpha() or neighbors.isdigit())
            and max(neighbors) < _FIRST_UNSPACED_SCRIPT
        )


@lru_cache(maxsize=128)
def get_passage_index(text: str) -> PassageIndex:
    """Return a cached `PassageIndex` of `text`."""
    return PassageIndex(text)


def find_sentence_starts(text: str, evidence_spans: list[Span]) -> tuple[int, ...]:
    """Return the offset at which each sentence of `text` starts, in ascending order.

    Each of `evidence_spans` counts as one sentence, whatever its punctuation.
    """
    boundaries = (match.end() for match in _SENTENCE_BOUNDARY.finditer(text))
    sentence_starts = {
        offset
        for offset in boundaries
        if not any(start < offset < end for start, end in evidence_spans)
    }
    for start, end in evidence_spans:
        following_text = text[end : end + _MAX_WHITESPACE_LOOKAHEAD]
        whitespace_length = len(following_text) - len(following_text.lstrip())
        sentence_starts |= {start, end + whitespace_length}
    return tuple(sorted(sentence_starts | {0}))
