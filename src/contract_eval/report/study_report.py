"""The public `analyze` function and the `Report` that it returns."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from contract_eval.analysis.results import AnalysisResults, Decision, Requirements
from contract_eval.data.files import Paths, StrPath, expand_path, write_atomically
from contract_eval.report.document import Document
from contract_eval.report.metric_rows import MetricRow, build_metric_rows
from contract_eval.report.render import json_output
from contract_eval.report.render.latex import render_latex_table
from contract_eval.report.render.markdown import render_markdown_table
from contract_eval.report.render.terminal import render_text
from contract_eval.report.sections.standalone_tables import list_standalone_tables
from contract_eval.report.sections.study import build_study_document
from contract_eval.store.source_loader import SourceLike, open_sources
from contract_eval.store.splits import Split

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from contract_eval.analysis.reply_table import ReplyTable

_TABLE_RENDERERS_BY_EXTENSION = {"md": render_markdown_table, "tex": render_latex_table}


class Report(AnalysisResults, frozen=True, dict=True):
    """The results of `analyze`, with methods that render them in each output format.

    The attributes have the same names and nesting as the keys of `report --json`. Rates are
    fractions from 0 to 1, times are in seconds, costs are in USD, and an unknown value is None.

    `str(report)` is the terminal summary, and a notebook displays a report as its findings and
    tables. A report is immutable and can be pickled.
    """

    # The instance `__dict__` holds three callables, set by `_create_report`, that build the large
    # per-decision data on demand. They are not struct fields, so the JSON omits them.

    def decisions(self) -> list[Decision]:
        """Return every reply of every model, grouped by decision.

        A decision is one hypothesis of one contract. A model that ran the stability design has one
        entry for each anchor. Any other model has one entry for each baseline decision.
        """
        build_decisions: Callable[[], list[Decision]] = self.__dict__["_build_decisions"]
        return build_decisions()

    def decision_rows(self) -> list[dict[str, Any]]:
        """Return one dict for each hypothesis of each planned request, for pandas or Polars.

        The keys are the columns of the CSV export. The rows have this report's sources, split,
        gold labels and scoring rules. They are read from the sources at each call.
        """
        build_rows: Callable[[], list[dict[str, Any]]] = self.__dict__["_build_decision_rows"]
        return build_rows()

    def text(self, *, full: bool = False) -> str:
        """Return the text that `contract-eval report` prints, wrapped at 80 columns.

        Args:
            full: Whether to append the main tables to the summary, as `--full` does.
        """
        return render_text(self.document(), full=full)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `to_json` as built-in dicts, lists and scalars."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

    def to_json(self) -> str:
        """Return the indented ASCII JSON that `contract-eval report --json` prints."""
        return json_output.serialize_results(self)

    def rows(self) -> list[MetricRow]:
        """Return one dict for each model and metric, for `pandas.DataFrame` or `polars.DataFrame`.

        The keys are `model`, `simulated`, `complete`, `split`, `overridden_labels`, `design`,
        `metric`, `key`, `value`, `low`, `high` and `method`. `low` and `high` are the bounds of the
        95% confidence interval.
        """
        return build_metric_rows(self)

    def document(self) -> Document:
        """Return the sections of text, tables and charts from which each format is rendered."""
        return build_study_document(self, self.__dict__["_build_reply_table"])

    def write_html(self, path: StrPath) -> Path:
        """Write the report as one HTML file, which opens offline and contains no contract text.

        Args:
            path: The output file. An existing file is replaced, and missing parent directories
                are created.

        Returns:
            The path of the file.

        Raises:
            InputError: The file cannot be written.
        """
        from contract_eval.report.figures.study_charts import build_study_charts
        from contract_eval.report.render.html.page import write_page

        return write_page(expand_path(path), self.document(), build_study_charts(self).values())

    def get_figure(self, name: str) -> Figure:
        """Draw one figure as a matplotlib `Figure`, which a notebook displays.

        Args:
            name: A file stem of `save_figures`, such as "cost-accuracy".

        Raises:
            InputError: The report has no such figure. The message lists those that it has.
        """
        from contract_eval.report.figures.study_charts import draw_study_figure

        return draw_study_figure(self, name)

    def save_figures(self, folder: StrPath) -> list[Path]:
        """Write each figure that the report has data for as NAME.svg, NAME.pdf and NAME.png.

        Args:
            folder: The output directory, which is created if needed. Files with the same names
                are replaced.

        Returns:
            The paths of the files.

        Raises:
            InputError: A file cannot be written.
        """
        from contract_eval.report.figures.output import save_chart
        from contract_eval.report.figures.study_charts import build_study_charts

        paths = []
        for chart in build_study_charts(self).values():
            paths += save_chart(chart, expand_path(folder))
        return paths

    def save_tables(self, folder: StrPath) -> list[Path]:
        """Write each table as NAME.md (Markdown) and NAME.tex (LaTeX).

        Args:
            folder: The output directory, which is created if needed. Files with the same names
                are replaced.

        Returns:
            The paths of the files.

        Raises:
            InputError: A file cannot be written.
        """
        paths = []
        for table in list_standalone_tables(self.document(), self):
            for extension, render_table in _TABLE_RENDERERS_BY_EXTENSION.items():
                path = expand_path(folder) / f"{table.name}.{extension}"
                with write_atomically(path) as temporary_path:
                    temporary_path.write_text(render_table(table), encoding="utf-8")
                paths.append(path)
        return paths

    def to_markdown(self) -> str:
        """Return every table as GitHub Flavored Markdown."""
        return "\n".join(map(render_markdown_table, list_standalone_tables(self.document(), self)))

    def to_latex(self) -> str:
        """Return every table as a LaTeX float, which needs the booktabs and graphicx packages."""
        return "\n".join(map(render_latex_table, list_standalone_tables(self.document(), self)))

    def _repr_html_(self) -> str:
        from contract_eval.report.render.html.page import render_notebook_html

        return render_notebook_html(self.document())

    def __str__(self) -> str:
        """Return the terminal summary."""
        return self.text()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the per-decision data itself, since its builders reference the open sources."""
        reply_table = self.__dict__["_build_reply_table"]()
        field_values = msgspec.structs.astuple(self)
        return _create_report, (
            field_values,
            self.decisions().copy,
            self.decision_rows().copy,
            partial(copy, reply_table),
        )

    def __repr__(self) -> str:
        """Return the model names and whether the run is complete."""
        return f"Report(models={list(self.models)!r}, complete={self.complete})"


def _create_report(
    field_values: tuple[Any, ...],
    build_decisions: Callable[[], list[Decision]],
    build_decision_rows: Callable[[], list[dict[str, Any]]],
    build_reply_table: Callable[[], ReplyTable],
) -> Report:
    report = Report(*field_values)
    report.__dict__.update(
        _build_decisions=build_decisions,
        _build_decision_rows=build_decision_rows,
        _build_reply_table=build_reply_table,
    )
    return report


def analyze(
    *sources: SourceLike,
    labels: Paths | None = None,
    reference: str | None = None,
    paper: bool | None = None,
    split: Split | None = None,
    margin: float = 0.02,
    min_accuracy: float | None = None,
    max_cost: float | None = None,
    max_latency: float | None = None,
    min_stability: float | None = None,
    miss_costs: Mapping[str, float] | None = None,
) -> Report:
    """Score recorded answers, compare the models and recommend one. No request is sent.

    Args:
        *sources: One or more `Run` objects, run directories, or files in the study's
            `predictions.jsonl` format. Several sources are merged into one report.
        labels: One or more files of gold labels (ground truth), which override and extend the
            stored labels.
        reference: The name of the model that every other model is compared with. By default every
            pair of models is compared.
        paper: Whether to apply the study's rules: a wrapped answer, such as JSON in a code fence,
            is invalid, and confidence intervals are plain percentile bootstrap intervals from the
            study's random stream. By default they apply if every source was recorded with them.
        split: Which contracts of a run with a holdout are scored: "dev", "holdout" or "all". By
            default the holdout is hidden.
        margin: The accuracy that the recommendation may give up for a lower cost, from 0 to 1:
            0.02 is two percentage points. With hypothesis weights or miss costs, it is a fraction
            of the maximum possible loss.
        min_accuracy: The lowest accuracy that a recommended model may have, from 0 to 1.
        max_cost: The highest cost that a recommended model may have, in USD per contract.
        max_latency: The highest median latency that a recommended model may have, in seconds.
        min_stability: The lowest stability that a recommended model may have, from 0 to 1: the
            share of its repeated decisions that have the same valid answer in every reply.
        miss_costs: The relative cost of a wrong answer, by gold label. An entry overrides the
            stored cost of its label, and a label with neither costs 1.

    Returns:
        The report. An incomplete run does not raise: its report has `complete` set to False.

    Raises:
        InputError: No source is given; a source or label file is missing or malformed; the
            sources cannot be merged; `reference` names no model; `miss_costs` has an unknown label
            or an invalid cost; or `margin` or a limit is out of range.
    """
    from contract_eval.analysis.decision_grid import list_decisions
    from contract_eval.analysis.decision_rows import list_decision_rows
    from contract_eval.analysis.inputs.analysis_input import load_analysis_input
    from contract_eval.analysis.reply_table import build_reply_table
    from contract_eval.analysis.summary import compute_results

    requirements = Requirements(
        margin=margin,
        min_accuracy=min_accuracy,
        max_cost=max_cost,
        max_latency=max_latency,
        min_stability=min_stability,
    )
    analysis_input = load_analysis_input(
        open_sources(sources, split), labels=labels, paper=paper, miss_costs=miss_costs
    )
    results = compute_results(analysis_input, reference, requirements)
    return _create_report(
        msgspec.structs.astuple(results),
        build_decisions=partial(list_decisions, analysis_input),
        build_decision_rows=partial(list_decision_rows, analysis_input),
        build_reply_table=partial(build_reply_table, analysis_input),
    )
