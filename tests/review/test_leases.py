"""The table by which reviewers in several processes share the pending decisions."""

import filelock
import pytest

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.review.leases import LeaseTable


def test_no_lease_can_end_while_the_pending_decisions_are_listed(tmp_path):
    keys = [("c1", f"h{index}") for index in range(5)]
    LeaseTable(tmp_path, ReviewKind.LABELS).acquire("first page", "anna", lambda: keys)

    def list_pending():
        with pytest.raises(filelock.Timeout):
            filelock.FileLock(tmp_path / ".review.labels.leases.lock").acquire(blocking=False)
        return keys

    table = LeaseTable(tmp_path, ReviewKind.LABELS)
    assert table.acquire("second page", "bo", list_pending) == keys[3:]
