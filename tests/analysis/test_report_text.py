"""The report's sentences and tables say what the results hold, in every output."""

import html
import json
import pickle

import msgspec
import pytest
from support.run_directories import (
    INVALID,
    RATE_LIMITED,
    answer_correctly,
    make_invocation,
    make_mistaken_model,
    make_random_dataset,
    make_random_model,
    write_run,
)

import contract_eval as ce
from contract_eval.data.source_files import SourceFiles
from contract_eval.report.cells import PERCENTAGE_POINTS, SECONDS, USD, make_number_cell
from contract_eval.report.render.html.page import write_page
from contract_eval.stops import StopReason
from contract_eval.store.manifest import PromptVariant
from contract_eval.store.run import MANIFEST_FILENAME, Run
from contract_eval.store.tidy import decision_rows

DATASET = make_random_dataset()


def get_full_text(report):
    return " ".join(report.text(full=True).split())


def render_page(report, directory):
    path = write_page(directory / "page.html", report.document(), charts=[])
    return " ".join(html.unescape(path.read_text(encoding="utf-8")).split())


def read_table(report, name):
    """Return the rows of a table, each as a mapping of heading to the cell's text."""
    table = next(table for table in report.document().iter_tables() if table.name == name)
    return [dict(zip(table.header, (cell.text for cell in row), strict=True)) for row in table.rows]


def rewrite_manifest(run_directory, edit_manifest):
    manifest = Run(run_directory).manifest
    edit_manifest(manifest)
    (run_directory / MANIFEST_FILENAME).write_bytes(msgspec.json.encode(manifest))
    return run_directory


def add_cost(simulate_trial, cost):
    return lambda trial, gold: simulate_trial(trial, gold) | {"cost": cost}


def test_every_output_counts_overridden_labels(tmp_path):
    dataset = make_random_dataset(labels=["yes"])
    run = write_run(tmp_path / "run", dataset, {"m": answer_correctly})
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("contract,hypothesis,label\n1,h0,no\n2,h0,no\n3,h0,yes\n")
    report = ce.analyze(run, labels=labels_path, paper=True)

    tables = [path.read_text("utf-8") for path in report.save_tables(tmp_path / "tables")]
    for output in (str(report), render_page(report, tmp_path), report._repr_html_(), *tables):
        assert "2 gold labels were overridden" in output
    assert json.loads(report.to_json())["data"]["overridden"] == 2
    assert {row["overridden_labels"] for row in report.rows()} == {2}
    assert sum(not row["correct"] for row in report.decision_rows()) == 2


def test_budget_banner_has_the_final_spending_and_the_remedy(tmp_path):
    invocation = make_invocation("ab", stopped="0 spent", stop_reason=StopReason.BUDGET_EXHAUSTED)
    invocation.budget = 0.25
    models = {"a": answer_correctly, "b": lambda *_: None}
    report = ce.analyze(write_run(tmp_path, DATASET, models, invocations=[invocation]))
    assert report.document().alerts == [
        "Incomplete: 20 of 40 trials are pending. Scores cover the answered trials only. 0.2 USD "
        "is spent. To resume, repeat the `run` command with a higher --budget.",
        "b: 20 pending (its next request could have exceeded the budget of 0.25 USD).",
    ]


def test_incomplete_pair_is_compared_on_what_both_answered(tmp_path):
    simulate_trial = make_mistaken_model(lambda trial, _: int(trial.contract) >= 10)
    models = {
        "a": simulate_trial,
        "b": lambda trial, gold: simulate_trial(trial, gold) if int(trial.contract) < 10 else None,
    }
    comparison = ce.analyze(write_run(tmp_path, DATASET, models)).comparisons[0]
    assert comparison.metric == "accuracy"
    assert comparison.difference.value == 0


def test_no_question_is_named_without_a_mistake(tmp_path):
    report = ce.analyze(write_run(tmp_path / "run", DATASET, {"m": answer_correctly}))
    page = render_page(report, tmp_path)
    assert "most often wrong" not in page
    assert "Every baseline answer that has a gold label is correct." in page


def test_question_and_confusion_tables_are_printed_and_saved(tmp_path):
    hypotheses = {"h0": "Is it\nconfi\u00addential?", "h1": "Is it mutual?"}
    gold = dict.fromkeys(hypotheses, "yes")
    contracts = tuple(ce.Contract(str(i), f"Text {i}.", hypotheses, gold) for i in range(4))
    dataset = ce.Dataset("d", contracts, DATASET.labels)
    model = make_mistaken_model(lambda trial, id_: id_ == "h0" and trial.contract != "0")
    report = ce.analyze(write_run(tmp_path / "run", dataset, {"m": model}))

    assert "h0: Is it confidential? 25.0% (1 of 4) h1:" in get_full_text(report)
    assert "Confusion matrices" in get_full_text(report)
    assert read_table(report, "confusion") == [
        {"Model": "m", "Gold label": "yes", "“yes”": "5", "“no”": "3"}
    ]
    saved_names = {path.name for path in report.save_tables(tmp_path / "tables")}
    assert {"questions.md", "confusion.tex"} <= saved_names
    assert "is most often wrong on h0: “Is it confidential?”" in render_page(report, tmp_path)


def test_routing_policy_names_its_routes_and_its_cost(tmp_path):
    models = {
        "cheap": add_cost(make_mistaken_model(lambda _, id_: id_ == "h2"), 0.001),
        "dear": add_cost(make_mistaken_model(lambda _, id_: id_ != "h2"), 0.039),
    }
    report = ce.analyze(write_run(tmp_path, DATASET, models))
    text = get_full_text(report)
    assert "Route 'h2' to dear; and every other question to cheap." in text
    assert "It costs $0.040000 per contract, 40.0 times as much as that model." in text
    assert [row["Question"] for row in read_table(report, "routes")] == ["h2: Hypothesis 2."]


def test_grouping_reports_accuracy_and_cost_apart_from_changes(tmp_path):
    model = make_mistaken_model(lambda trial, id_: id_ == "h0" and trial.condition != "K1")
    report = ce.analyze(write_run(tmp_path, DATASET, {"m": model}, [ce.Grouping()]))
    assert (
        "m is 33.3 points more accurate with “one to a request” than with “all hypotheses in one "
        "request”, at 3.0 times the cost."
    ) in get_full_text(report)
    step = read_table(report, "grouping-accuracy")[0]
    assert step["p of the difference"] == "<0.001"
    assert step["Cost ratio"] == "3.00×"


def test_every_failure_message_is_retained_and_unknown_cost_is_explained(tmp_path):
    def simulate_trial(trial, gold):
        return [RATE_LIMITED | {"message": f"reason {int(trial.contract) % 5}", "cost": None}, {}]

    report = ce.analyze(write_run(tmp_path, DATASET, {"m": simulate_trial}))
    expected_counts = {f"reason {index}": 4 for index in range(5)}
    assert report.to_dict()["models"]["m"]["failures"][0]["messages"] == expected_counts
    rows = read_table(report, "failure-messages")
    assert {row["Message"]: int(row["Attempts"]) for row in rows} == expected_counts
    assert read_table(report, "failures")[0]["Cost"] == "unknown"
    assert "cost is unknown if it reported no usage" in get_full_text(report)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (-7.2e-5, SECONDS, "−0.00007 s"),
        (-1e-17, SECONDS, "0.00 s"),
        (2.5e-7, USD, "$0.00000025"),
        (-1e-5, PERCENTAGE_POINTS, "0.0"),
        (1e-5, PERCENTAGE_POINTS, "0.0"),
    ],
)
def test_small_numbers_have_no_exponent_and_zero_has_no_sign(value, number_format, expected):
    assert make_number_cell(value, number_format).text == expected


def test_decision_rows_equal_the_export_and_follow_merging_and_paper_rules(tmp_path):
    def answer_first_half(trial, gold):
        return {"flags": ["fenced"]} if int(trial.contract) < 10 else None

    first_run = write_run(tmp_path / "first", DATASET, {"m": answer_first_half})
    second_run = write_run(tmp_path / "second", DATASET, {"m": lambda *_: INVALID})
    report = ce.analyze(first_run)
    assert report.decision_rows() == list(decision_rows(first_run))
    assert pickle.loads(pickle.dumps(report)).decision_rows() == report.decision_rows()

    merged_rows = ce.analyze(first_run, second_run).decision_rows()
    assert [row["status"] for row in merged_rows] == 30 * ["ok"] + 30 * ["invalid"]
    paper_rows = ce.analyze(first_run, paper=True).decision_rows()
    assert [row["status"] for row in paper_rows] == 30 * ["invalid"] + 30 * ["pending"]


def test_prompt_variants_form_a_grid(tmp_path):
    def add_variants(manifest):
        for name, model in manifest.models.items():
            model.variant = PromptVariant(*name.split("@"))

    mistaken_model = make_mistaken_model(lambda _, id_: id_ == "h0")
    models = {"a@old": mistaken_model, "a@new": answer_correctly}
    models |= {"b@old": mistaken_model, "b@new": mistaken_model}
    report = ce.analyze(rewrite_manifest(write_run(tmp_path, DATASET, models), add_variants))
    assert read_table(report, "prompts") == [
        {"Model": "a", "Prompt “old”": "66.7%", "Prompt “new”": "100.0%"},
        {"Model": "b", "Prompt “old”": "66.7%", "Prompt “new”": "66.7%"},
    ]
    assert "Accuracy by model and prompt" in str(report)
    assert "a is more accurate with the prompt “new” than with “old”." in get_full_text(report)
    assert "b is more accurate" not in get_full_text(report)


def test_reused_answers_are_counted_apart_from_this_runs_spending(tmp_path):
    models = {"m": lambda trial, _: {"reused": int(trial.contract) < 15}}
    report = ce.analyze(write_run(tmp_path, DATASET, models))
    assert report.models["m"].reused == 15
    text = " ".join(str(report).split())
    assert "Reused from an earlier run: 15 of 20 answers" in text
    assert "This run spent 0.05 USD, and earlier runs paid 0.15 USD" in text


def test_outputs_name_the_split(tmp_path):
    run = write_run(tmp_path, DATASET, {"m": make_random_model(0)})
    rewrite_manifest(run, lambda manifest: setattr(manifest, "holdout", 0.4))
    dev_report = ce.analyze(run)
    holdout_report = ce.analyze(run, split="holdout")
    hidden_count = holdout_report.data.contracts
    assert dev_report.data.split.hidden == hidden_count == 20 - dev_report.data.contracts
    assert f"omit {hidden_count} held-out contracts" in dev_report.to_markdown()
    assert len(dev_report.decision_rows()) == 3 * dev_report.data.contracts
    assert "Holdout split" in str(holdout_report)


def test_skipped_files_and_ocr_are_listed_for_merged_runs(tmp_path):
    def write_part(name, **fields):
        run = write_run(tmp_path / name, DATASET, {name: answer_correctly})
        files = SourceFiles(**fields)
        return rewrite_manifest(run, lambda manifest: setattr(manifest.data, "files", files))

    skipped = {f"{index}.pdf": f"{index}.pdf is encrypted" for index in range(8)}
    report = ce.analyze(write_part("a", skipped=skipped), write_part("b", ocr_contracts=("3",)))
    assert report.to_dict()["data"]["files"] == {"skipped": skipped, "ocr_contracts": ["3"]}
    assert "Skipped: 0.pdf is encrypted." in str(report)
    assert "Read by OCR, which can misread words: 3." in str(report)
    assert "Skipped: 7.pdf is encrypted." in render_page(report, tmp_path)


def test_inexact_quotes_are_not_counted_as_invented(tmp_path):
    quotes = {"quotes": {"h0": [(0, 4), None, None, None]}, "inexact_quotes": {"h0": [(0, 3)]}}
    report = ce.analyze(write_run(tmp_path, DATASET, {"m": lambda *_: quotes}))
    [row] = read_table(report, "quotes")
    assert [row["Found"], row["Inexact"], row["Invented"]] == ["25.0%", "25.0%", "50.0%"]
    assert "40 are not in the contract. Another 20 are true but inexact." in get_full_text(report)
