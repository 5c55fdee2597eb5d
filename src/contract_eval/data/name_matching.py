"""Matching of user-typed names to known contract ids, hypothesis ids and labels."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Literal

from contract_eval.errors import InputError

CONTRACT_SUFFIXES = (".txt", ".md", ".pdf", ".docx", ".html", ".htm", ".rtf")

_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d{1,3})?", re.IGNORECASE)
_SEPARATORS_BETWEEN_LETTERS = re.compile(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])")
_DELETE_ZERO_WIDTH = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))  # for `str.translate`

_MAX_LISTED_NAMES = 8  # in an error message
_MAX_QUOTED_LENGTH = 80  # characters of a value in an error message
_MAX_COMPARED_LENGTH = 200  # characters of a name that are compared for similarity
_MIN_SIMILARITY = 0.8  # the `difflib` ratio from which a name counts as a misspelling

_KeyFunction = Callable[[str], Hashable]


class NumberCell(str):
    """The text of a numeric spreadsheet cell, in which `1.1` and `1.10` are indistinguishable."""


def normalize_text(text: str) -> str:
    """Convert `text` to NFC, remove zero-width characters and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_DELETE_ZERO_WIDTH).split())


def normalize_case(text: str) -> str:
    """Apply `normalize_text` and case folding to `text`."""
    return normalize_text(text).casefold()


def normalize_name(text: str) -> str:
    """Apply `normalize_case` to `text`, and remove the separators between words.

    `Not mentioned`, `NotMentioned` and `not_mentioned` all become `notmentioned`.
    """
    return _SEPARATORS_BETWEEN_LETTERS.sub("", normalize_case(text))


def quote_value(text: str) -> str:
    """Return the `repr` of `text`, truncated to fit a one-line error message."""
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - 1] + "…"
    return repr(text)


def _parse_number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


class NameResolver:
    """Resolves a user-typed name to a known one, exactly or by an unambiguous normalized match."""

    def __init__(
        self,
        kind: Literal["contract", "hypothesis", "label"],
        names: Iterable[str],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """Create a resolver.

        Args:
            kind: What the names identify, for error messages. A contract also matches as a file
                name or a path.
            names: The known names.
            aliases: Known name to an alternative that also matches it, such as a hypothesis's text.
        """
        self._kind = kind
        self._names = dict.fromkeys(names)  # an ordered set
        self._aliases = aliases or {}
        self._cache: dict[str, list[str]] = {}

    def resolve(self, query: str, location: object) -> str:
        """Return the known name that `query` matches. A `NumberCell` matches by value only.

        Raises:
            InputError: It matches no name or several. The message starts with `location`.
        """
        if type(query) is str and query in self._names:
            return query
        return self._require_unique(query, self._list_candidates(query), location)

    def find_match(self, query: str) -> str | None:
        """Return what `resolve` returns for `query`, or None where it would raise."""
        if type(query) is str and query in self._names:
            return query
        matches = self._list_candidates(query)
        return matches[0] if len(matches) == 1 else None

    def has_match(self, query: str) -> bool:
        """Return whether `query` matches at least one known name."""
        return bool(self._find_matches(query))

    def has_close_match(self, query: str) -> bool:
        """Return whether `query` matches a known name or alias, or could be a misspelling of it."""
        if self.has_match(query):
            return True
        candidates = {normalize_name(name) for name in (*self._names, *self._aliases.values())}
        prefix = normalize_name(query)[:_MAX_COMPARED_LENGTH]
        return bool(get_close_matches(prefix, candidates, n=1, cutoff=_MIN_SIMILARITY))

    @cached_property
    def _indexes(self) -> dict[_KeyFunction, dict[Hashable, list[str]]]:
        """For each key function, strictest first, the known names grouped by their key."""
        indexes: dict[_KeyFunction, dict[Hashable, list[str]]] = {}
        for compute_key in (normalize_text, normalize_case, normalize_name, _parse_number):
            names_by_key: dict[Hashable, list[str]] = {}
            for name in self._names:
                names_by_key.setdefault(compute_key(name), []).append(name)
            names_by_key.pop(None, None)  # names that are not numbers
            indexes[compute_key] = names_by_key
        for name, alias in self._aliases.items():
            indexes[normalize_name].setdefault(normalize_name(alias), []).append(name)
        return indexes

    def _list_candidates(self, query: str) -> list[str]:
        if isinstance(query, NumberCell):
            return self._indexes[_parse_number].get(_parse_number(query), [])
        if query not in self._cache:
            self._cache[query] = self._find_matches(query)
        return self._cache[query]

    def _find_matches(self, query: str) -> list[str]:
        """Return the names that match `query` under the strictest key function that has any."""
        spellings = [query]
        if self._kind == "contract":
            spellings += _list_trailing_subpaths(query)
        for spelling in spellings:
            for compute_key, names_by_key in self._indexes.items():
                if matches := names_by_key.get(compute_key(spelling)):
                    return list(dict.fromkeys(matches))
        return []

    def _require_unique(self, query: str, matches: list[str], location: object) -> str:
        if not matches:
            raise InputError(
                f"{location}: unknown {self._kind} {quote_value(query)}; {self._format_hint(query)}"
            )
        if len(matches) > 1:
            alternatives = " or ".join(map(quote_value, matches[:_MAX_LISTED_NAMES]))
            raise InputError(
                f"{location}: the {self._kind} {quote_value(query)} could be {alternatives}; "
                "write it exactly, as text"
            )
        return matches[0]

    def _format_hint(self, query: str) -> str:
        names = list(self._names)
        if len(names) <= _MAX_LISTED_NAMES:
            return f"use one of {', '.join(map(quote_value, names))}"
        examples = get_close_matches(query[:_MAX_QUOTED_LENGTH], names, n=1) or names
        return f"correct or remove it (there are {len(names)}, such as {quote_value(examples[0])})"


def _list_trailing_subpaths(path: str) -> list[str]:
    """Return the contract ids that `path` could denote: `a/b.pdf`, `a/b`, `b.pdf`, `b`."""
    components = re.split(r"[/\\]", path)
    subpaths = ["/".join(components[start:]) for start in range(len(components))]
    if not path.lower().endswith(CONTRACT_SUFFIXES):
        return subpaths
    return [name for subpath in subpaths for name in (subpath, subpath.rpartition(".")[0])]
