"""Rewriting of a run's report page as its labels change."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from contract_eval.errors import InputError
from contract_eval.store.annotation_log import ANNOTATION_LOG_FILENAMES

_POLL_SECONDS = 1
_PAUSE_FACTOR = 10  # after a rewrite, the pause is this many times its duration


class ReportRefresher:
    """Keeps a run's report page consistent with the annotation logs beside it.

    Args:
        path: The page.
        write_report: Analyzes the run, and writes the page to the path that it receives.

    Attributes:
        path: The page.
        error: Why the last rewrite failed, or None.
    """

    def __init__(self, path: Path, write_report: Callable[[Path], object]) -> None:
        self.path = path
        self.error: str | None = None
        self._write_report = write_report
        self._log_paths = [path.with_name(name) for name in ANNOTATION_LOG_FILENAMES.values()]
        self._has_result = False
        self._next_write_at = 0.0
        # An existing page may be older than existing annotations, so only empty logs count as read.
        self._written_sizes = [0] * len(self._log_paths)

    @property
    def is_current(self) -> bool:
        """Whether the page includes every recorded annotation."""
        return self._get_log_sizes() == self._written_sizes

    def set_has_result(self, has_result: bool) -> None:
        """Record whether the review has a result. A change ends the pause between rewrites."""
        if has_result != self._has_result:
            self._has_result = has_result
            self._next_write_at = 0.0

    def refresh(self) -> None:
        """Rewrite the page if it is outdated. On failure, set `error`."""
        log_sizes = self._get_log_sizes()
        if log_sizes == self._written_sizes:
            return
        try:
            self._write_report(self.path)
        except InputError as error:
            self.error = str(error)
        else:
            self.error = None
            self._written_sizes = log_sizes

    async def refresh_continuously(self) -> None:
        """Call `refresh` in a thread whenever the logs have stopped growing, until cancelled."""
        while True:
            log_sizes = self._get_log_sizes()
            await asyncio.sleep(_POLL_SECONDS)
            started_at = time.monotonic()
            if started_at < self._next_write_at or log_sizes != self._get_log_sizes():
                continue
            had_result = self._has_result
            await asyncio.to_thread(self.refresh)
            if had_result == self._has_result:
                self._next_write_at = started_at + _PAUSE_FACTOR * (time.monotonic() - started_at)

    def _get_log_sizes(self) -> list[int]:
        return [path.stat().st_size if path.exists() else 0 for path in self._log_paths]
