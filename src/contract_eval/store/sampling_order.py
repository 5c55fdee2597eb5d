"""`review-order.json` and `audit-order.json`: the random order in which decisions are reviewed."""

from collections import defaultdict
from pathlib import Path

import filelock
import msgspec

from contract_eval.data.files import write_atomically
from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.errors import InputError
from contract_eval.store.annotation_log import DecisionKey

# The placeholders in an order that comes from another run. Neither has a hypothesis id.
UNLISTED_KEY = ("", "")  # a decision that had no row in the sheet
UNMATCHED_KEY = ("-", "")  # a decision that this run does not have

_FILENAMES = {ReviewKind.LABELS: "review-order.json", ReviewKind.AUDIT: "audit-order.json"}
_LOCK_FILENAME = ".review.lock"
# Decisions from odd strata for each one from even strata. Only contested decisions separate the
# models, but accuracy needs unanimous ones too. In an audit, the other decisions determine the
# width of the intervals; at this ratio, 200 rows still reach ContractNLI's 104 suspect labels.
_PRIORITY_RATIOS = {ReviewKind.LABELS: 3, ReviewKind.AUDIT: 1.5}


class SampleEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One decision in a sampling order.

    Attributes:
        contract: The contract id.
        hypothesis: The hypothesis id.
        stratum: The sampling stratum. Odd strata have priority: they hold the decisions on which
            answers disagreed or, in an audit, agreed against the gold label. Strata above 1 hold
            decisions that were added after the order was first drawn.
        sort_key: The random key by which entries are ordered.
    """

    contract: str
    hypothesis: str
    stratum: int
    sort_key: float

    @property
    def key(self) -> DecisionKey:
        """The contract id and the hypothesis id."""
        return self.contract, self.hypothesis


class SamplingOrder(msgspec.Struct, omit_defaults=True):
    """A random order of decisions in which the odd strata are oversampled.

    Attributes:
        seed: The random seed.
        rate: The sampling rate of even strata relative to odd ones. A sort key is uniform on
            [0, 1] in an odd stratum, and otherwise on [0, 1 / `rate`].
        entries: The decisions, by ascending sort key.
        origin: The id of the order that this one was copied from, or "" if it was drawn here.
        first_local_stratum: The strata from this number on were added after it was copied. They
            include the decisions that its `UNLISTED_KEY` entries stand for.
    """

    seed: int
    rate: float
    entries: list[SampleEntry] = msgspec.field(name="places")
    origin: str = ""
    first_local_stratum: int = 0

    @property
    def next_even_stratum(self) -> int:
        """The lower of the next two unused stratum numbers."""
        return max((entry.stratum // 2 * 2 + 2 for entry in self.entries), default=0)

    def group_keys_by_stratum(self) -> dict[int, list[DecisionKey]]:
        """Return the decisions of each stratum, in order."""
        keys_by_stratum = defaultdict(list)
        for entry in self.entries:
            keys_by_stratum[entry.stratum].append((entry.contract, entry.hypothesis))
        return keys_by_stratum


def compute_relative_rate(kind: ReviewKind, *, priority_count: int, other_count: int) -> float:
    """Return the `SamplingOrder.rate` for an odd and an even stratum of these sizes."""
    if not (priority_count and other_count):
        return 1
    return min(priority_count / (_PRIORITY_RATIOS[kind] * other_count), 1)


def lock_sampling_orders(run_directory: Path) -> filelock.BaseFileLock:
    """Return the lock to hold between reading and writing the orders of `run_directory`."""
    return filelock.FileLock(run_directory / _LOCK_FILENAME)


def read_sampling_orders(
    run_directory: Path, kind: ReviewKind = ReviewKind.LABELS
) -> list[SamplingOrder]:
    """Return the sampling orders stored in `run_directory`, oldest first.

    Earlier orders are retained because a reviewer may still be labelling a sheet exported from one.

    Raises:
        InputError: The file exists and cannot be read or decoded.
    """
    path = run_directory / _FILENAMES[kind]
    try:
        if not path.is_file():
            return []
        return msgspec.json.decode(path.read_bytes(), type=list[SamplingOrder])
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read ({error}): restore it from a backup") from None


def write_sampling_orders(
    run_directory: Path, orders: list[SamplingOrder], kind: ReviewKind = ReviewKind.LABELS
) -> None:
    """Replace the sampling orders stored in `run_directory` with `orders`."""
    with write_atomically(run_directory / _FILENAMES[kind]) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(orders))
