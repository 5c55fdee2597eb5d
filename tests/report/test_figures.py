"""Figure files, their text, and label placement."""

import io
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import pypdfium2
import pytest
from hypothesis import given, strategies as st
from PIL import Image
from support.queue_model import QueueService, run_sweep
from support.report_runs import MARKUP_STRINGS, record_markup_run, record_two_models
from support.rule_runs import RIGHT, WRONG, make_uniform_dataset, record_run

import contract_eval as ce
from contract_eval.analysis.results import Estimate, Rank
from contract_eval.designs.load import LoadDesign
from contract_eval.report.figures.label_placement import (
    LabelTarget,
    PlotBox,
    compute_label_positions,
)
from contract_eval.report.figures.load_charts import iter_load_charts
from contract_eval.report.figures.output import render_inline_svg, save_chart
from contract_eval.report.figures.stability import draw_rankings
from contract_eval.report.figures.study_charts import build_study_charts
from contract_eval.report.figures.text_metrics import measure_text_width, truncate_labels

COORDINATES = st.floats(10, 240)
LABEL_TARGETS = st.builds(
    LabelTarget, x=COORDINATES, y=COORDINATES, radius=st.floats(2, 8), label_width=st.floats(5, 120)
)


def read_svg_texts(svg_path):
    return [element.text for element in ElementTree.parse(svg_path).iterfind(".//{*}text")]


def test_saved_figures_render_markup_literally(tmp_path):
    output_directory = tmp_path / "a" / "b"
    paths = ce.analyze(record_markup_run(tmp_path)).save_figures(output_directory)

    figure_names = (
        "cost-accuracy",
        "accuracy",
        "anchor-states",
        "changes",
        "step-times",
        "rankings",
        "latency",
    )
    assert [path.name for path in paths] == [
        f"{name}.{extension}" for name in figure_names for extension in ("svg", "pdf", "png")
    ]
    svg_texts = read_svg_texts(output_directory / "anchor-states.svg")
    assert {f"{name} (simulated)" for name in MARKUP_STRINGS} <= set(svg_texts)
    with pypdfium2.PdfDocument(output_directory / "anchor-states.pdf") as document:
        assert MARKUP_STRINGS[1] in document[0].get_textpage().get_text_bounded()
    with Image.open(output_directory / "anchor-states.png") as image:
        assert image.width > 1200


def test_control_characters_are_escaped_in_figures(tmp_path):
    report = ce.analyze(record_run(tmp_path, {"a\x00\x1b\nb\u202e": lambda *_: RIGHT}))
    svg_path, *_ = save_chart(build_study_charts(report)["latency"], tmp_path)
    assert r"a\x00\x1b\nb\u202e (simulated)" in read_svg_texts(svg_path)


def test_anchor_state_bars_show_report_counts(tmp_path):
    report = ce.analyze(record_two_models(tmp_path))
    svg_path, *_ = save_chart(build_study_charts(report)["anchor-states"], tmp_path)

    counts = [
        getattr(model.stability.states, state)
        for state in ("all_correct", "changed", "stable_wrong")
        for model in report.models.values()
    ]
    drawn_counts = [text for text in read_svg_texts(svg_path) if text.isdigit()]
    assert drawn_counts == [str(count) for count in counts if count]


def test_rendering_ignores_and_preserves_caller_rc_params(tmp_path):
    chart = build_study_charts(ce.analyze(record_two_models(tmp_path)))["accuracy"]
    expected_svg = render_inline_svg(chart)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        original_rc_params = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(3) as executor:
            assert list(executor.map(render_inline_svg, [chart] * 3)) == [expected_svg] * 3
        # `RcParams.__eq__` reads "backend", which would make matplotlib select one.
        assert dict.__eq__(matplotlib.rcParams, original_rc_params)


def record_opposed_models(run_directory):
    """Record "accurate", wrong on the one contradiction, and "careful", wrong on two others."""
    gold = {"h0": WRONG, "h1": RIGHT, "h2": RIGHT, "h3": RIGHT}
    hypotheses = {name: f"Question {name}." for name in gold}
    contracts = tuple(ce.Contract(f"c{n}", f"Text {n}.", hypotheses, gold) for n in range(12))
    models = {
        "accurate": lambda *_: RIGHT,
        "careful": lambda _, hypothesis_id: RIGHT if hypothesis_id == "h3" else WRONG,
    }
    dataset = ce.Dataset("data", contracts)
    return record_run(run_directory, models, dataset, [ce.Baseline()])


def get_recommended_point(axes):
    (marker,) = [line for line in axes.lines if line.get_marker() == "*"]
    return tuple(marker.get_xydata()[0])


@pytest.mark.parametrize(
    ("miss_costs", "row_chart", "axis_label", "expected_scores", "expected_model"),
    [
        (None, "accuracy", "Accuracy", {"accurate": 0.75, "careful": 0.5}, "accurate"),
        ({WRONG: 10}, "loss", "Loss per contract", {"accurate": 10, "careful": 2}, "careful"),
    ],
)
def test_charts_plot_the_recommendation_metric_and_mark_the_choice(
    tmp_path, miss_costs, row_chart, axis_label, expected_scores, expected_model
):
    report = ce.analyze(record_opposed_models(tmp_path), miss_costs=miss_costs)
    assert report.recommendation.model == expected_model
    expected_score = expected_scores[expected_model]

    (axes,) = report.get_figure("cost-accuracy").axes
    assert axes.get_ylabel() == axis_label
    plotted_scores = axes.collections[-1].get_offsets()[:, 1].tolist()
    assert plotted_scores == pytest.approx(list(expected_scores.values()))
    assert get_recommended_point(axes) == pytest.approx((0.01, expected_score))

    (axes,) = report.get_figure(row_chart).axes
    assert axes.get_xlabel() == axis_label
    assert get_recommended_point(axes) == pytest.approx((expected_score, 0))


def test_chart_of_merged_runs_plots_the_shared_decisions(tmp_path):
    def choose_answer(trial, _):
        return RIGHT if int(trial.contract[1:]) < 8 else WRONG

    runs = [
        record_run(tmp_path / name, {name: choose_answer}, make_uniform_dataset(contract_count))
        for name, contract_count in {"short": 8, "long": 12}.items()
    ]
    report = ce.analyze(*runs)
    assert report.models["long"].baseline.accuracy.value == pytest.approx(8 / 12)
    (axes,) = report.get_figure("cost-accuracy").axes
    assert axes.collections[-1].get_offsets()[:, 1].tolist() == [1, 1]
    assert "decisions that they share" in build_study_charts(report)["cost-accuracy"].caption


def test_free_model_is_plotted_at_zero_left_of_priced_models(tmp_path):
    runs = [
        record_run(tmp_path / name, {name: lambda *_: RIGHT}, make_uniform_dataset(), cost=cost)
        for name, cost in {"local": 0.0, "hosted": 0.002}.items()
    ]
    report = ce.analyze(*runs)
    (axes,) = report.get_figure("cost-accuracy").axes
    tick_positions = {label.get_text(): label.get_position()[0] for label in axes.get_xticklabels()}
    assert get_recommended_point(axes) == pytest.approx((tick_positions["$0"], 1))
    assert tick_positions["$0"] < tick_positions["$2"] == pytest.approx(0.002)
    assert 'id="figure-cost-accuracy"' in report.write_html(tmp_path / "page.html").read_text()


@pytest.mark.parametrize(("latency_target", "expected_labels"), [(0.3, ["SLO"]), (60, [])])
def test_load_latency_chart_marks_a_target_within_its_range(latency_target, expected_labels):
    options = {"latency_target": latency_target, "requests": 20}
    curve = run_sweep(QueueService(slots=2, seconds=0.2), "closed", (2, 4), **options)
    recipe = LoadDesign(arrivals="closed", levels=(2, 4), **options)
    results = SimpleNamespace(recipe=recipe, models={"m": curve})
    charts = {chart.name: chart for chart in iter_load_charts(results)}
    (axes,) = charts["latency-0"].draw().axes
    assert [text.get_text() for text in axes.texts] == expected_labels


def test_saved_figure_states_overridden_gold_labels(tmp_path):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text(f"contract,hypothesis,label\nc0,h0,{RIGHT}\n", encoding="utf-8")
    report = ce.analyze(record_opposed_models(tmp_path / "run"), labels=labels_path)
    svg_path, *_ = save_chart(build_study_charts(report)["accuracy"], tmp_path)
    assert "overridden" in " ".join(read_svg_texts(svg_path))


def test_figure_displays_as_png_and_unknown_name_lists_figures(tmp_path):
    report = ce.analyze(record_opposed_models(tmp_path))
    with Image.open(io.BytesIO(report.get_figure("latency")._repr_png_())) as image:
        assert image.width == 620
    with pytest.raises(ce.InputError, match=r"'changes'; it has: cost-accuracy, accuracy, latency"):
        report.get_figure("changes")


def test_ranking_slopes_join_ranks_when_models_tie():
    def make_ranks(ranks_by_model):
        estimate = Estimate(0.5, None, None, None)
        return [Rank(name, rank, estimate) for name, rank in ranks_by_model.items()]

    figure = draw_rankings(
        make_ranks({"a": 1, "b": 1, "c": 1, "d": 4}),
        make_ranks({"a": 1, "b": 1, "c": 3, "d": 3}),
        display_names={name: name for name in "abcd"},
    )
    slopes = [list(line.get_ydata()) for line in figure.axes[0].lines if line.get_marker() == "o"]
    assert slopes == [[1, 1], [1, 1], [1, 3], [4, 3]]


def test_truncated_labels_stay_distinct_and_keep_simulated_suffix():
    long_labels = [f"{'long-' * 9}{letter}{'-name' * 9} (simulated)" for letter in "ab"]
    labels = truncate_labels(long_labels, max_width=140)
    assert len(set(labels)) == 2
    for label in labels:
        assert label.endswith("(simulated)")
        assert measure_text_width(label) <= 140


@given(st.lists(LABEL_TARGETS, min_size=1, max_size=10))
def test_labels_overlap_no_label_or_marker(targets):
    bounds = PlotBox(0, 0, 250, 250)
    label_boxes = [
        box for box in compute_label_positions(targets, line_boxes=[], bounds=bounds) if box
    ]
    if len(targets) == 1:
        assert label_boxes
    assert all(map(bounds.contains, label_boxes))
    assert not any(first.has_overlap(second) for first, second in combinations(label_boxes, 2))
    assert not any(box.has_overlap(target.marker_box) for box in label_boxes for target in targets)
