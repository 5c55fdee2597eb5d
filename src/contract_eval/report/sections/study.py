"""The document of a study: its title, and its sections in order."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from contract_eval.analysis.formatting import format_count
from contract_eval.analysis.results import AnalysisResults
from contract_eval.data.source_files import describe_source_files
from contract_eval.report.document import (
    Block,
    ChartBlock,
    Document,
    FindingBlock,
    IntroBlock,
    ListBlock,
    ReportSection,
    TemplateBlock,
    build_section,
)
from contract_eval.report.sections.comparison_tables import (
    build_agreement_table,
    iter_difference_tables,
)
from contract_eval.report.sections.designs import iter_design_sections
from contract_eval.report.sections.findings import (
    describe_deferral,
)
from contract_eval.report.sections.mistakes import build_mistakes_section
from contract_eval.report.sections.policies import build_policies_section
from contract_eval.report.sections.prompts import build_prompts_section
from contract_eval.report.sections.quotes import build_quotes_section
from contract_eval.report.sections.resources import build_resources_section
from contract_eval.report.sections.score_tables import (
    build_calibration_table,
    build_deferral_table,
    build_models_table,
)
from contract_eval.report.sections.summary import (
    CAVEAT_NOTE_KINDS,
    build_summary_section,
    choose_summary_chart,
    describe_disagreement,
)

if TYPE_CHECKING:
    from contract_eval.analysis.reply_table import ReplyTable

_ALERT_NOTE_KINDS = ("incomplete", "stopped")
_SPLIT_TAGS = {"dev": "Dev split", "holdout": "Holdout split", "all": "Dev and holdout splits"}
_SCORE_DEFINITIONS = {
    "Decision": "one question of the checklist (a hypothesis), for one contract",
    "Gold label": "the answer that is known to be correct, or ground truth",
    "Macro-F1": "a score from 0 to 1 in which every label counts alike, however rare",
    "Confidence interval": "the range in brackets, which holds the true figure in 95% of studies",
}


def build_study_document(
    results: AnalysisResults, build_reply_table: Callable[[], ReplyTable]
) -> Document:
    """Return the document of `results`, omitting each section that has no data.

    `build_reply_table` is called only if the document is rendered as an HTML page.
    """
    sections = [
        build_summary_section(results),
        _build_decisions_section(results, build_reply_table),
        build_mistakes_section(results),
        _build_scores_section(results),
        build_prompts_section(results),
        build_policies_section(results),
        build_quotes_section(results),
        *iter_design_sections(results),
        _build_deferral_section(results),
        build_resources_section(results),
        _build_method_section(results),
    ]
    return Document(
        title=f"{format_count(len(results.models), 'model')} on {results.data.name}",
        tags=list(_iter_tags(results)),
        alerts=[note.text for note in results.notes if note.kind in _ALERT_NOTE_KINDS],
        sections=[section for section in sections if section is not None],
    )


def _iter_tags(results: AnalysisResults) -> Iterator[str]:
    data = results.data
    models = results.models.values()
    yield "Complete" if results.complete else "Incomplete"
    if any(model.simulated for model in models):
        yield "Simulated results"
    if data.split:
        yield _SPLIT_TAGS[data.split.name]
    yield format_count(data.contracts, "contract")
    yield format_count(data.decisions, "decision")
    if data.labelled < data.decisions:
        yield format_count(data.labelled, "gold label") if data.labelled else "No gold labels"
    if data.is_audit_corrected:
        yield "Corrected by an audit"
    if data.overridden:
        yield f"{format_count(data.overridden, 'gold label')} overridden"
    yield format_count(sum(model.progress.planned for model in models), "request")
    if results.method.paper:
        yield "The study's rules"


def _build_decisions_section(
    results: AnalysisResults, build_reply_table: Callable[[], ReplyTable]
) -> ReportSection:
    blocks: list[Block] = []
    if results.data.compared is not None:
        blocks.append(FindingBlock(f"{describe_disagreement(results.data)}."))
    context = {"results": results, "build_reply_table": build_reply_table}
    blocks.append(TemplateBlock("explorer.html", context))
    return ReportSection("decisions", "Decisions", blocks)


def _build_scores_section(results: AnalysisResults) -> ReportSection | None:
    models_table = build_models_table(results)
    if models_table is None:
        return None

    blocks: list[Block | None] = []
    if results.complete:
        blocks.append(ListBlock("Findings", [finding.text for finding in results.findings]))
    else:
        blocks.append(IntroBlock("Differences are not tested until the run is complete."))
    blocks.append(models_table)
    if results.data.labelled:
        blocks.append(IntroBlock(definitions=_SCORE_DEFINITIONS))
    summary_chart = choose_summary_chart(results)
    blocks.append(ChartBlock([name for name in ("accuracy", "loss") if name != summary_chart]))
    if results.data.labelled and summary_chart != "cost-accuracy" and len(results.models) > 1:
        requirement = "two known costs, and one above zero"
        blocks.append(IntroBlock(f"Cost is not drawn against accuracy: that takes {requirement}."))
    blocks += [*iter_difference_tables(results), build_agreement_table(results)]
    return build_section("models", "Scores", blocks)


def _build_deferral_section(results: AnalysisResults) -> ReportSection | None:
    calibration_table = build_calibration_table(results)
    if calibration_table is None:
        return None
    blocks = [
        FindingBlock(describe_deferral(results)),
        ChartBlock(["deferral", "calibration"]),
        build_deferral_table(results),
        calibration_table,
    ]
    return build_section("calibration", "Deferral", blocks)


def _build_method_section(results: AnalysisResults) -> ReportSection:
    kinds_shown_elsewhere = (*_ALERT_NOTE_KINDS, *CAVEAT_NOTE_KINDS)
    notes = [note.text for note in results.notes if note.kind not in kinds_shown_elsewhere]
    method_block = TemplateBlock("method.html", {"results": results})
    file_notes = describe_source_files(results.data.files)
    if file_notes == [note.text for note in results.notes if note.kind == "files"]:
        file_notes = []  # the summary already names every file
    blocks: list[Block] = [ListBlock("Notes", notes), ListBlock("Files", file_notes), method_block]
    return build_section("method", "Method", blocks)
