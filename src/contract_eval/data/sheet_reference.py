"""The `reference` cell of a review sheet's row: its decision, and its position in the sample.

Each row describes itself, so the sampling design survives sorting, deleted rows and conversion
between CSV and XLSX.
"""

import hashlib
import re
from enum import StrEnum
from typing import NamedTuple

from contract_eval.data.name_matching import normalize_text

REFERENCE_COLUMN = "reference"
HASH_LENGTH = 10  # hex digits

_REFERENCE = re.compile(
    r"(labels|audit)/([0-9a-f]+)/(\d{1,4})/(\d{1,7})/(\d{1,7})/([0-9a-f]*)/([0-9a-f]+)/([0-9a-f]+)"
)


class ReviewKind(StrEnum):
    """What a review asks for: labels for decisions that have none, or a check of gold labels."""

    LABELS = "labels"
    AUDIT = "audit"


class SheetReference(NamedTuple):
    """The content of a `reference` cell.

    Attributes:
        kind: The kind of review that the row was exported from.
        order_id: Identifies the sampling order.
        stratum: The decision's stratum in that order.
        rank: The decision's 0-based position within its stratum.
        stratum_size: The number of decisions in the stratum, including those not in the sheet.
        text_hash: A prefix of the SHA-256 of the contract's text, or "" if that is unknown.
        wording_hash: The `hash_text` of the question.
        name_hash: The `hash_text` of the contract id and hypothesis id in the same row.
    """

    kind: ReviewKind
    order_id: str
    stratum: int
    rank: int
    stratum_size: int
    text_hash: str
    wording_hash: str
    name_hash: str

    def format_cell(self) -> str:
        """Return the text of the cell."""
        return "/".join(map(str, self))


class SampleRow(NamedTuple):
    """A sheet's row, filled or not, as part of the sampling design.

    Attributes:
        key: The (contract id, hypothesis id) that the row applies to, or None if it has no match.
        reference: The row's reference.
    """

    key: tuple[str, str] | None
    reference: SheetReference


def parse_reference(cell: str) -> SheetReference | None:
    """Return the reference in `cell`, or None if it holds none."""
    match = _REFERENCE.fullmatch(cell.lower())
    if match is None:
        return None
    kind, order_id, stratum, rank, stratum_size, *hashes = match.groups()
    if int(rank) >= int(stratum_size):
        return None
    return SheetReference(
        ReviewKind(kind), order_id, int(stratum), int(rank), int(stratum_size), *hashes
    )


def hash_text(*texts: str) -> str:
    """Return a short hash of `texts` that ignores whitespace and Unicode normalization form."""
    content = "\n".join(map(normalize_text, texts)).encode(errors="surrogatepass")
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]
