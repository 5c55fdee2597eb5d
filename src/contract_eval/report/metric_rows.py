"""Analysis results as tidy (long-form) rows for data frames."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from contract_eval.analysis.results import AnalysisResults, Estimate, ModelResult

MetricRow = dict[str, Any]

# Fields of `ModelResult`. Each is also the value of the `design` column for its rows.
_RESULT_FIELDS = ("baseline", "stability", "grouping", "calibration")


class _FlattenedMetric(NamedTuple):
    """A leaf of a result tree, with the struct fields and container keys that lead to it."""

    field_path: tuple[str, ...]
    keys: tuple[str, ...]
    estimate: Estimate


def build_metric_rows(results: AnalysisResults) -> list[MetricRow]:
    """Return one row for each model and metric in `results`.

    The `metric` column is the value's dotted path in the JSON, without the components that depend
    on the data (a label, hypothesis, step or condition). Those components form the `key` column,
    which is empty if there are none.
    """
    return [
        {
            "model": name,
            "simulated": model.simulated,
            "complete": model.complete,
            "split": results.data.split.name if results.data.split else None,
            "overridden_labels": results.data.overridden,
            "design": design,
            "metric": ".".join(metric.field_path),
            "key": " / ".join(metric.keys),
            **msgspec.structs.asdict(metric.estimate),
        }
        for name, model in results.models.items()
        for design, metric in _iter_model_metrics(model)
    ]


def _iter_model_metrics(model: ModelResult) -> Iterator[tuple[str, _FlattenedMetric]]:
    """Yield each metric of `model`, after the name of its design."""
    for field in _RESULT_FIELDS:
        for metric in _flatten_metrics(getattr(model, field), field_path=(), keys=()):
            yield field, metric
    for design, summary in model.designs.items():
        for metric in _flatten_metrics(summary, field_path=("trials",), keys=()):
            yield design, metric


def _flatten_metrics(
    node: object, field_path: tuple[str, ...], keys: tuple[str, ...]
) -> Iterator[_FlattenedMetric]:
    """Yield every estimate and number below `node`. Strings and None are skipped."""
    if isinstance(node, Estimate):
        yield _FlattenedMetric(field_path, keys, node)
    elif isinstance(node, int | float):
        yield _FlattenedMetric(field_path, keys, Estimate(float(node)))
    elif isinstance(node, msgspec.Struct):
        # The encoded names are the JSON keys, which can differ from the attribute names.
        for attribute, json_key in zip(
            node.__struct_fields__, node.__struct_encode_fields__, strict=True
        ):
            yield from _flatten_metrics(getattr(node, attribute), (*field_path, json_key), keys)
    elif isinstance(node, dict | tuple):
        children = node.items() if isinstance(node, dict) else enumerate(node)
        for key, child in children:
            yield from _flatten_metrics(child, field_path, (*keys, str(key)))
