"""Leases on pending decisions, by which reviewers in any number of processes share the work."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import msgspec

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.store.annotation_log import DecisionKey, normalize_reviewer

_LEASED_DECISION_COUNT = 3  # the decision on the page, and those that it can show before a request
_LEASE_SECONDS = 90  # browsers limit the timers of a background tab to one per minute


class _Lease(msgspec.Struct):
    reviewer: str
    expires_at: float  # in Unix seconds
    keys: list[DecisionKey]


class LeaseTable:
    """The decisions that each open page shows next, stored in the run directory.

    A lease belongs to a page, so a change of the reviewer's name replaces it. It excludes only
    other reviewers, so a reviewer who opens a new page continues at the same decision.

    Args:
        run_directory: Directory of the run.
        kind: The kind of review. Each has its own table.
    """

    def __init__(self, run_directory: Path, kind: ReviewKind) -> None:
        self._path = run_directory / f".review.{kind.name.lower()}.leases"
        self._page_ids: set[str] = set()

    def acquire(
        self, page_id: str, reviewer: str, list_pending: Callable[[], Sequence[DecisionKey]]
    ) -> list[DecisionKey]:
        """Return the pending decisions that no other reviewer has leased, and lease the first few.

        `list_pending` is called under the lock. A list from before that could have a decision that
        another reviewer has since labelled and released.
        """
        reviewer = normalize_reviewer(reviewer)
        self._page_ids.add(page_id)
        with self._edit_leases() as leases:
            leases.pop(page_id, None)
            leased_keys = {
                key for lease in leases.values() if lease.reviewer != reviewer for key in lease.keys
            }
            available_keys = [key for key in list_pending() if key not in leased_keys]
            expires_at = time.time() + _LEASE_SECONDS
            leases[page_id] = _Lease(reviewer, expires_at, available_keys[:_LEASED_DECISION_COUNT])
        return available_keys

    def release(self, page_id: str) -> None:
        """End the lease of `page_id`, if this table acquired one."""
        if page_id in self._page_ids:
            self._page_ids.discard(page_id)
            with self._edit_leases() as leases:
                leases.pop(page_id, None)

    def release_all(self) -> None:
        """End every lease that this table acquired."""
        for page_id in list(self._page_ids):
            self.release(page_id)

    @contextmanager
    def _edit_leases(self) -> Iterator[dict[str, _Lease]]:
        """Yield the unexpired leases by page id, and store the changes, all under a file lock."""
        with filelock.FileLock(f"{self._path}.lock"):
            stored_leases = {}
            with suppress(FileNotFoundError, msgspec.DecodeError):  # a kill can truncate the file
                stored_leases = msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Lease])
            now = time.time()
            leases = {id_: lease for id_, lease in stored_leases.items() if lease.expires_at > now}
            yield leases
            with suppress(OSError):  # at worst, two reviewers label the same decision
                self._path.write_bytes(msgspec.json.encode(leases))
