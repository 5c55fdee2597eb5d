"""The JSON Schema of an answer, and the strict validation of a model's output against it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from operator import contains
from typing import Any, Literal

import msgspec

from contract_eval.providers.messages import JsonSchema
from contract_eval.task.answer import Answer, create_malformed_answer

# The opening tag is optional, because a chat template may have put it in the prompt.
_THINK_BLOCK = re.compile(r".*?</think>", re.DOTALL)
_CODE_FENCE = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL | re.IGNORECASE)


class _LabelsDocument(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, str]


class _QuotedLabelsDocument(_LabelsDocument, forbid_unknown_fields=True):
    quotes: msgspec.Raw = msgspec.Raw(b"{}")


class AnswerSchema:
    """The form of a valid answer: exactly the requested ids, each once, with an allowed label."""

    def __init__(
        self,
        allowed_labels: dict[str, tuple[str, ...]],
        *,
        unwrap: bool,
        quotes: bool = False,
    ) -> None:
        """Prepare the validator.

        Args:
            allowed_labels: The labels of each requested hypothesis, in the requested order.
            unwrap: Whether to accept and flag a leading think block, one code fence,
                and labels in the wrong case. Nothing else is ever repaired.
            quotes: Whether the answer may also quote passages. Malformed quotes never
                invalidate the labels.
        """
        self.allowed_labels = allowed_labels
        self.has_quotes = quotes
        self._accepts_wrapped_answers = unwrap
        self._requested_ids = tuple(allowed_labels)
        label_sets = set(allowed_labels.values())
        self._has_one_label_set = len(label_sets) == 1
        self._decode_known_labels = _create_label_decoder(frozenset().union(*label_sets))

    @property
    def property_count(self) -> int:
        """The number of object properties in the JSON Schema, at all depths."""
        section_count = 2 if self.has_quotes else 1
        return section_count * (len(self.allowed_labels) + 1)

    @property
    def enum_value_count(self) -> int:
        """The total number of enum values in the JSON Schema."""
        return sum(map(len, self.allowed_labels.values()))

    def build_json_schema(self) -> JsonSchema:
        """Build the JSON Schema, in the strict form that structured output requires."""
        label_schemas = {
            hypothesis_id: {"type": "string", "enum": labels}
            for hypothesis_id, labels in self.allowed_labels.items()
        }
        sections = {"labels": _build_strict_object(label_schemas)}
        if self.has_quotes:
            passages_schema = {"type": "array", "items": {"type": "string"}}
            quote_schemas = dict.fromkeys(self.allowed_labels, passages_schema)
            sections["quotes"] = _build_strict_object(quote_schemas)
        return _build_strict_object(sections)

    def parse_answer(self, text: str) -> Answer:
        """Parse and validate `text`, which should be the JSON `{"labels": {id: label}}`."""
        if self.has_quotes:
            return self._parse_slow_path(text)
        try:
            labels = self._decode_known_labels(text).labels
        except msgspec.DecodeError, UnicodeError:
            return self._parse_slow_path(text)
        # msgspec silently keeps the last value of a duplicate key. A duplicate shows as extra
        # quotation marks: there are two for "labels", and four for each entry.
        if text.count('"') != 2 + 4 * len(labels):
            return self._parse_slow_path(text)
        if self._has_one_label_set and tuple(labels) == self._requested_ids:
            return Answer(labels, in_order=True)
        return self.validate_labels(labels, text)

    def is_valid_output(self, text: str) -> bool:
        """Return whether `text` is a valid answer, which also shows that it is complete."""
        return self.parse_answer(text).cause is None

    def validate_labels(self, labels: Mapping[str, str], text: str | None = None) -> Answer:
        """Validate `labels`, a mapping of id to label. An invalid answer keeps `text`."""
        allowed_labels = self.allowed_labels
        in_order = tuple(labels) == self._requested_ids
        if not in_order and labels.keys() != allowed_labels.keys():
            missing_count = len(allowed_labels.keys() - labels.keys())
            extra_count = len(labels.keys() - allowed_labels.keys())
            message = ", ".join(
                f"{count} {'id' if count == 1 else 'ids'} {problem}"
                for count, problem in ((missing_count, "missing"), (extra_count, "not requested"))
                if count
            )
            return create_malformed_answer(message, text)
        # This runs for most answers, and `map` keeps the loop in C.
        if all(map(contains, map(allowed_labels.__getitem__, labels), labels.values())):
            return Answer(dict(labels), in_order=in_order)
        case_corrected_labels = {
            hypothesis_id: allowed_label
            for hypothesis_id, label in labels.items()
            for allowed_label in allowed_labels[hypothesis_id]
            if allowed_label.casefold() == label.casefold()
        }
        if self._accepts_wrapped_answers and len(case_corrected_labels) == len(labels):
            return Answer(case_corrected_labels, in_order=in_order, flags=("case",))
        return create_malformed_answer("a label is not one of those allowed", text)

    def extract_quotes(self, raw_quotes: object) -> dict[str, list[str]]:
        """Return the non-blank strings under each requested id of `raw_quotes`, of any type."""
        if not isinstance(raw_quotes, Mapping):
            return {}
        quotes = {}
        for hypothesis_id, value in raw_quotes.items():
            is_collection = isinstance(value, Iterable) and not isinstance(value, str)
            items = value if is_collection else [value]
            passages = [item for item in items if isinstance(item, str) and item.strip()]
            if passages and hypothesis_id in self.allowed_labels:
                quotes[hypothesis_id] = passages
        return quotes

    def _parse_slow_path(self, text: str) -> Answer:
        """Parse output that has quotes, wrapping, escapes or an error."""
        try:
            document, json_text, wrapping_flags = self._decode_document(text)
            has_duplicates = _has_duplicate_ids(json_text, len(document.labels))
        except msgspec.DecodeError, UnicodeError, RecursionError:
            return create_malformed_answer("the response is not a JSON label map", text)
        if has_duplicates:
            return create_malformed_answer("an id is answered twice", text)
        answer = self.validate_labels(document.labels, text)
        answer.flags = wrapping_flags + answer.flags
        if isinstance(document, _QuotedLabelsDocument) and answer.cause is None:
            answer.quotes = self.extract_quotes(json.loads(bytes(document.quotes)))
        return answer

    def _decode_document(self, text: str) -> tuple[_LabelsDocument, str, tuple[str, ...]]:
        """Return the decoded document, its JSON text, and the flags of any wrapping removed."""
        document_type = _QuotedLabelsDocument if self.has_quotes else _LabelsDocument
        try:  # The text is tried unchanged first, because a quote may look like wrapping.
            return msgspec.json.decode(text, type=document_type), text, ()
        except msgspec.DecodeError:
            if not self._accepts_wrapped_answers:
                raise
        json_text, wrapping_flags = _unwrap_json(text)
        return msgspec.json.decode(json_text, type=document_type), json_text, wrapping_flags


def _unwrap_json(text: str) -> tuple[str, tuple[str, ...]]:
    """Remove a leading think block and a code fence. Return the rest, and a flag for each."""
    flags = []
    if think_block := _THINK_BLOCK.match(text):
        text = text[think_block.end() :]
        flags.append("think")
    if code_fence := _CODE_FENCE.fullmatch(text):
        text = code_fence[1]
        flags.append("fence")
    return text, tuple(flags)


def _has_duplicate_ids(json_text: str, distinct_id_count: int) -> bool:
    """Return whether `json_text` repeats the `labels` key, or an id inside it."""
    top_level_pairs = json.loads(json_text, object_pairs_hook=list)
    label_map_sizes = [len(pairs) for key, pairs in top_level_pairs if key == "labels"]
    return label_map_sizes != [distinct_id_count]


@lru_cache(64)
def _create_label_decoder(labels: frozenset[str]) -> Callable[[str], Any]:
    """Return a decoder of `{"labels": {...}}` that accepts only `labels` as values."""
    label_type: Any = Literal[tuple(labels)]
    document_type = msgspec.defstruct(
        "Labels", [("labels", dict[str, label_type])], forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(document_type).decode


def _build_strict_object(properties: dict[str, Any]) -> JsonSchema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
