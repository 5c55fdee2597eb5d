"""The writer of a run's `attempts.jsonl`."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from contract_eval.engine.jsonl import JsonLinesWriter, repair_truncated_line
from contract_eval.store.in_flight import InFlightCounters
from contract_eval.store.records import Attempt
from contract_eval.store.reserve_file import create_reserve_file, merge_reserve_file
from contract_eval.store.run import JOURNAL_FILENAME


def append_atomically(run_directory: Path, attempts: Iterable[Attempt]) -> None:
    """Append `attempts` to the journal of `run_directory`, so that a kill leaves all or none.

    The caller must hold the directory's lock.

    Raises:
        OSError: The directory cannot be written.
    """
    path = run_directory / JOURNAL_FILENAME
    path.touch()
    merge_reserve_file(path)
    repair_truncated_line(path, Attempt)
    temporary_path = path.with_name(f".{path.name}.new")
    shutil.copy(path, temporary_path)
    encode = msgspec.json.Encoder().encode
    with temporary_path.open("ab") as file:
        file.writelines(encode(attempt) + b"\n" for attempt in attempts)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


class AttemptJournal:
    """Appends attempts so that neither a kill nor a full disk loses an answer.

    After the first failed write, `error` is set and records go to the reserve file.

    Attributes:
        in_flight: The counters of requests that have been sent and not yet recorded.
    """

    def __init__(
        self, run_directory: Path, *, invocation_index: int, model_count: int, reserve_size: int
    ) -> None:
        """Open the journal, after recovering whatever the last invocation left incomplete.

        Args:
            run_directory: The directory that holds the journal.
            invocation_index: The index of this invocation in the manifest.
            model_count: The number of models in this invocation.
            reserve_size: Bytes to preallocate for the records that arrive after a failed write.

        Raises:
            OSError: The directory cannot be written.
        """
        self._path = run_directory / JOURNAL_FILENAME
        self._path.touch()
        merge_reserve_file(self._path)
        self.in_flight = InFlightCounters(run_directory, invocation_index, model_count)
        self._reserve_file = create_reserve_file(run_directory, reserve_size)
        self._writer = JsonLinesWriter(self._path, Attempt)
        self._is_using_reserve = False
        # The model index and in-flight USD of each record that is not yet written.
        self._pending_releases: list[tuple[int, float]] = []

    @property
    def error(self) -> OSError | None:
        """The first error from a write or an fsync, or None."""
        return self._writer.error

    def append(self, attempt: Attempt, model_index: int, in_flight_usd: float | None) -> None:
        """Write `attempt`, and only then remove its request from the in-flight counters.

        Args:
            attempt: The record.
            model_index: The position of its model in this invocation.
            in_flight_usd: The amount added to `in_flight` for it, or None if it was not counted.
        """
        is_written = self._writer.append(attempt) or self._fail_over_to_reserve()
        if in_flight_usd is not None:
            if is_written:
                self.in_flight.add(model_index, -1.0, -in_flight_usd)
            else:
                self._pending_releases.append((model_index, in_flight_usd))
        if is_written and self._pending_releases:
            self._release_in_flight()

    def sync(self) -> None:
        """Block until every written record is on disk, or set `error`."""
        self._writer.sync()

    def close(self) -> None:
        """Close the journal, and merge the reserve file into it if there is now disk space."""
        is_fully_written = self._writer.flush()
        if is_fully_written:
            self._release_in_flight()
        self._writer.close()
        with suppress(OSError), self._reserve_file:
            self._reserve_file.truncate()  # the space that this frees may fit the reserved lines
            merge_reserve_file(self._path)
        self.in_flight.close(is_fully_recorded=is_fully_written)

    def _fail_over_to_reserve(self) -> bool:
        """Switch to the reserve file, and return whether the pending records fitted in it."""
        if self._is_using_reserve:
            return False
        self._is_using_reserve = True
        self._writer.redirect(self._reserve_file)
        return self._writer.flush()

    def _release_in_flight(self) -> None:
        for model_index, usd in self._pending_releases:
            self.in_flight.add(model_index, -1, -usd)
        self._pending_releases.clear()
