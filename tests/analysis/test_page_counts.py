"""A property test: every count on the page equals the same count derived from the CSV export.

Each seed draws a run of each kind. `CONTRACT_EVAL_SEEDS=N` runs N seeds.
"""

import csv
import json
import os
import re
from collections import Counter, defaultdict
from copy import replace
from itertools import combinations
from random import Random

import lxml.html
import pytest
from support.run_directories import LABELS, make_random_dataset, make_random_model, write_run

import contract_eval as ce
from contract_eval.report.render.html.page import write_page

SEED_COUNT = int(os.environ.get("CONTRACT_EVAL_SEEDS", "3"))
RUN_KINDS = ("finished", "stopped", "merged", "unlabelled", "all_invalid")
UNKNOWN = "n/a"


def write_random_runs(directory, kind, seed):
    """Write the run directories of one report, and return them in order of precedence."""
    rng = Random(f"{kind}/{seed}")
    dataset = make_random_dataset(rng.randint(5, 9), rng.randint(2, 5), seed=seed)
    label_rate = 0 if kind == "unlabelled" else rng.choice([1, 1, 0.7])
    contracts = [
        replace(
            contract,
            gold={id_: gold for id_, gold in contract.gold.items() if rng.random() < label_rate},
        )
        for contract in dataset.contracts
    ]
    designs = [ce.Baseline(repeats=rng.choice([1, 2])), ce.Stability(repeats=2)]
    designs += rng.choice([[], [ce.Grouping()]])

    def make_model(*, invalid_rate=0.1, may_stop=False):
        pending_rate = rng.choice([0.1, 0.6, 1]) if may_stop else 0
        omitted_condition = rng.choice(["baseline", "D", "K1", None]) if may_stop else None
        simulate_trial = make_random_model(rng.random(), 0.4, invalid_rate, pending_rate)
        return lambda trial, gold: (
            None if trial.condition == omitted_condition else simulate_trial(trial, gold)
        )

    def write_part(name, part_contracts, models, part_designs):
        part = replace(dataset, contracts=tuple(part_contracts))
        return write_run(directory / name, part, models, part_designs)

    if kind == "merged":
        first_models = {"a": make_model(may_stop=True), "b": make_model()}
        second_models = {"a": make_model(), "c": make_model()}
        return [
            write_part("first", contracts[:-2], first_models, designs),
            write_part("second", contracts[1:], second_models, designs[:1]),
        ]
    models = {
        "a": make_model(invalid_rate=1 if kind == "all_invalid" else 0.1),
        "b": make_model(may_stop=kind in ("stopped", "unlabelled")),
        "c": make_model(
            invalid_rate=1 if kind == "all_invalid" and seed % 2 else 0, may_stop=kind == "stopped"
        ),
    }
    return [write_part("run", contracts, models, designs)]


def read_exported_rows(run_directories):
    """Return the scored rows of the CSV exports. The first run that answers a trial counts."""
    rows = {}
    for run_directory in run_directories:
        path = ce.export(run_directory, format="csv", out=run_directory.with_suffix(".csv"))
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                key = row["model"], row["trial"], row["hypothesis"]
                is_open = key not in rows or rows[key]["status"] == "pending"
                if is_open and row["counted"].lower() == "true":
                    rows[key] = row
    return list(rows.values())


def select(rows, **values):
    return [row for row in rows if all(row[column] == value for column, value in values.items())]


def select_scored(rows):
    return [row for row in rows if row["gold"] and row["status"] != "pending"]


def group_by(rows, *columns):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[column] for column in columns)].append(row)
    return groups


def count_correct(rows):
    return sum(row["predicted"] == row["gold"] for row in rows)


def format_fraction(count, total):
    return f"{count} of {total}" if total else UNKNOWN


def format_accuracy(rows):
    rows = select_scored(rows)
    return f"{100 * (count_correct(rows) / len(rows)):.1f}%" if rows else UNKNOWN


def get_text(element):
    return " ".join(element.text_content().split())


def read_table(page, name):
    """Return each row of a table as a mapping of heading to text. An absent column is unknown."""
    headings = list(map(get_text, page.xpath(f"//table[@id='table-{name}']/thead/tr/*")))
    return [
        defaultdict(lambda: UNKNOWN, zip(headings, map(get_text, row), strict=True))
        for row in page.xpath(f"//table[@id='table-{name}']/tbody/tr")
    ]


def get_value(cell_text):
    """Return the value of a cell without its interval."""
    return cell_text.split()[0]


def check_totals(page, rows):
    tags = list(map(get_text, page.xpath("//ul[@class='tags']/li")))
    decisions = {(row["contract"], row["hypothesis"]): row["gold"] for row in rows}
    statuses = {(row["model"], row["trial"]): row["status"] for row in rows}
    assert f"{len({contract for contract, _ in decisions})} contracts" in tags
    assert f"{len(decisions)} decisions" in tags
    assert f"{len(statuses):,} requests" in tags
    if 1 < (label_count := sum(map(bool, decisions.values()))) < len(decisions):
        assert f"{label_count} gold labels" in tags

    pending_counts = Counter(key[0] for key, status in statuses.items() if status == "pending")
    alert = " ".join(map(get_text, page.xpath("//*[@role='alert']")))
    assert dict(re.findall(r"(\w): (\d+) pending", alert)) == {
        model: str(count) for model, count in pending_counts.items()
    }
    if pending_counts:
        assert f"{pending_counts.total()} of {len(statuses):,} trials are pending" in alert

    trial_rows = read_table(page, "trials")
    assert len(trial_rows) == len(group_by(rows, "model", "design"))
    for cells in trial_rows:
        trials = group_by(select(rows, model=cells["Model"], design=cells["Design"]), "trial")
        counts = Counter(group[0]["status"] for group in trials.values())
        assert cells["Valid"] == str(counts["ok"])
        assert cells["Invalid"] == str(counts["invalid"])
        assert cells["Pending"] == (str(counts["pending"]) if pending_counts else UNKNOWN)
    invalid_counts = Counter(key[0] for key, status in statuses.items() if status == "invalid")
    failure_rows = read_table(page, "failures")
    assert {cells["Model"]: int(cells["Attempts"]) for cells in failure_rows} == invalid_counts


def check_disagreement(page, rows):
    first_rows = [row for row in select(rows, design="baseline", repeat="0") if row["predicted"]]
    groups = group_by(first_rows, "contract", "hypothesis").values()
    compared_count = sum(len(group) > 1 for group in groups)
    disputed_count = sum(len({row["predicted"] for row in group}) > 1 for group in groups)
    claims = set(re.findall(r"disagree on (\d+) of (\d+)", get_text(page.body)))
    assert claims == ({(str(disputed_count), str(compared_count))} if compared_count else set())
    listed_rows = json.loads(page.get_element_by_id("explorer-rows").text)
    assert sum(listed_rows["disputed"]) == disputed_count

    for cells in read_table(page, "agreement"):
        valid_rows = select(rows, design=cells["Design"], status="ok")
        pair_rows = [
            row for row in valid_rows if row["model"] in (cells["Model"], cells["Against"])
        ]
        pairs = group_by(pair_rows, "trial", "hypothesis").values()
        assert cells["Judgments"] == str(sum(len(pair) == 2 for pair in pairs))


def check_baseline_scores(page, rows):
    rows = select(rows, design="baseline")

    def format_misses(model, label):
        label_rows = select_scored(select(rows, model=model, gold=label))
        return format_fraction(len(label_rows) - count_correct(label_rows), len(label_rows))

    summary_rows = read_table(page, "summary")
    assert len(summary_rows) == 3
    for cells in summary_rows:
        model_rows = select(rows, model=cells["Model"])
        assert get_value(cells["Accuracy"]) == format_accuracy(model_rows)
        if select(rows, status="pending"):
            statuses = [group[0]["status"] for group in group_by(model_rows, "trial").values()]
            answered_count = len(statuses) - statuses.count("pending")
            assert cells["Answered"] == format_fraction(answered_count, len(statuses))
        for label in LABELS:
            if (heading := f"Recall of “{label}”") in cells:
                assert get_value(cells[heading]) == format_accuracy(select(model_rows, gold=label))
                miss_count = get_value(format_misses(cells["Model"], label))
                assert miss_count == UNKNOWN or f"({miss_count} missed)" in cells[heading]
    for cells in read_table(page, "models"):
        scored_rows = select_scored(select(rows, model=cells["Model"]))
        assert get_value(cells["Accuracy"]) == format_accuracy(scored_rows)
        assert cells["Correct"] == format_fraction(count_correct(scored_rows), len(scored_rows))
    for cells in read_table(page, "recall"):
        assert cells["False negatives"] == format_misses(cells["Model"], cells["Label"])


def check_mistakes(page, rows):
    rows = select(rows, design="baseline")
    shown_fractions = {}
    for cells in read_table(page, "hypotheses"):
        hypothesis = get_value(cells.pop("Question"))
        for model, text in cells.items():
            if text != UNKNOWN:
                shown_fractions[model, hypothesis] = re.search(r"\d+ of \d+", text)[0]
    assert shown_fractions == {
        key: format_fraction(count_correct(group), len(group))
        for key, group in group_by(select_scored(rows), "model", "hypothesis").items()
    }

    error_rates = {
        hypothesis: 1 - count_correct(group) / len(group)
        for (hypothesis,), group in group_by(select_scored(rows), "hypothesis").items()
    }
    if any(error_rates.values()):
        worst_hypothesis = re.search(r"most often wrong on (\w+)", get_text(page.body))[1]
        assert error_rates[worst_hypothesis] == pytest.approx(max(error_rates.values()))

    shown_counts = Counter()
    for table in page.find_class("confusion-matrix"):
        answers = list(map(get_text, table.xpath("thead/tr/th")))
        for gold, *cells in table.xpath("tbody/tr"):
            for answer, cell in zip(answers, cells, strict=True):
                key = get_text(table.find("caption")), get_text(gold), answer
                shown_counts[key] = int(get_text(cell))
    scored_models = {row["model"] for row in select_scored(rows)}
    assert +shown_counts == Counter(
        (row["model"], row["gold"], row["predicted"] or row["status"])
        for row in rows
        if row["gold"] and row["model"] in scored_models
    )


def classify_anchor(replies):
    statuses = {row["status"] for row in replies}
    if "invalid" in statuses:
        return "Invalid"
    if "pending" in statuses:
        return "Pending"
    if len({row["predicted"] for row in replies}) > 1:
        return "Changed"
    if not replies[0]["gold"]:
        return "Unchanged, no gold"
    return "All correct" if count_correct(replies) else "Stable wrong"


def check_anchors(page, rows):
    rows = select(rows, design="stability")

    def list_anchors(model):
        return group_by(select(rows, model=model), "contract", "hypothesis").values()

    for cells in read_table(page, "anchor-states"):
        model = cells.pop("Model")
        assert get_value(cells.pop("Mean accuracy", UNKNOWN)) == format_accuracy(
            select(rows, model=model)
        )
        shown_counts = {state: int(text) for state, text in cells.items() if text != UNKNOWN}
        assert +Counter(shown_counts) == Counter(map(classify_anchor, list_anchors(model)))
    for cells in read_table(page, "summary"):
        anchors = [
            anchor
            for anchor in list_anchors(cells["Model"])
            if not select(anchor, status="pending")
        ]
        states = Counter(map(classify_anchor, anchors))
        if "All correct" in cells:
            assert cells["All correct"] == format_fraction(states["All correct"], len(anchors))
        else:
            unchanged_count = len(anchors) - states["Invalid"] - states["Changed"]
            assert cells["Unchanged"] == format_fraction(unchanged_count, len(anchors))


def list_step_pairs(valid_rows, step):
    """Return the pairs of replies behind a row of a table of changes."""
    if match := re.search(r"\((\S+)→(\S+)\)$", step):
        before_rows, after_rows = (
            group_by(select(valid_rows, condition=name), "contract", "hypothesis", "repeat")
            for name in match.groups()
        )
        return [
            (before_rows[key][0], after_rows[key][0]) for key in before_rows.keys() & after_rows
        ]
    repeated_rows = select(valid_rows, condition=step.removesuffix(", repeated"))
    return [
        pair
        for replies in group_by(repeated_rows, "contract", "hypothesis").values()
        for pair in combinations(sorted(replies, key=lambda row: row["repeat"]), 2)
    ]


def check_design(page, rows, design, changes_table):
    rows = select(rows, design=design)
    has_gold = bool(page.xpath("//select[@name='gold']"))
    condition_rows = read_table(page, design)
    assert len(condition_rows) == len(group_by(rows, "model", "condition")) or not has_gold
    for cells in condition_rows:
        condition = re.search(r"\((\S+)\)$", cells["Condition"])[1]
        scored_rows = select_scored(select(rows, model=cells["Model"], condition=condition))
        assert get_value(cells["Accuracy"]) == format_accuracy(scored_rows)
        assert cells["Scored"] == (str(len(scored_rows)) if has_gold else UNKNOWN)

    for cells in read_table(page, changes_table):
        pairs = list_step_pairs(select(rows, model=cells["Model"], status="ok"), cells["Step"])
        changes = [pair for pair in pairs if pair[0]["predicted"] != pair[1]["predicted"]]
        assert cells["Pairs"] == str(len(pairs))
        assert cells["Changed"] == (str(len(changes)) if pairs else UNKNOWN)
        if pairs and any(row["gold"] for row in select(rows, model=cells["Model"])):
            assert cells["Regressions"] == str(count_correct(pair[0] for pair in changes))
            assert cells["Corrections"] == str(count_correct(pair[1] for pair in changes))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("kind", RUN_KINDS)
def test_page_counts_equal_csv_counts(tmp_path, kind, seed):
    run_directories = write_random_runs(tmp_path, kind, seed)
    report = ce.analyze(*run_directories)
    page_path = write_page(tmp_path / "page.html", report.document(), charts=[])
    page = lxml.html.fromstring(page_path.read_text(encoding="utf-8"))
    rows = read_exported_rows(run_directories)

    check_totals(page, rows)
    check_disagreement(page, rows)
    check_baseline_scores(page, rows)
    check_mistakes(page, rows)
    check_anchors(page, rows)
    check_design(page, rows, "stability", "changes")
    check_design(page, rows, "grouping", "grouping-changes")
