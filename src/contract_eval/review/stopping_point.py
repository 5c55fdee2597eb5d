"""The record that a review has met its stopping rule, shared by all of the run's reviewers."""

from contextlib import suppress
from pathlib import Path

import msgspec

from contract_eval.store.source import Source
from contract_eval.store.splits import get_split


class _StoppingPoint(msgspec.Struct):
    model_names: list[str]
    contract_count: int
    label_count: int


def has_passed_stopping_point(run: Source, label_count: int) -> bool:
    """Return whether the current `run` met the stopping rule with at most `label_count` labels."""
    try:
        stored_point = msgspec.json.decode(_get_path(run).read_bytes(), type=_StoppingPoint)
    except OSError, msgspec.DecodeError:
        return False
    return stored_point == _build_point(run, min(label_count, stored_point.label_count))


def record_stopping_point(run: Source, label_count: int) -> None:
    """Record that `run` met the stopping rule with `label_count` labels."""
    with suppress(OSError):  # without the record, the sequential boundary still applies
        _get_path(run).write_bytes(msgspec.json.encode(_build_point(run, label_count)))


def _build_point(run: Source, label_count: int) -> _StoppingPoint:
    manifest = run.manifest
    return _StoppingPoint(sorted(manifest.models), len(manifest.data.contracts), label_count)


def _get_path(run: Source) -> Path:
    return run.path / f".review.{get_split(run) or 'all'}.stopped"
