"""The edit loop through the command line: run, edit, paste the suggested command, compare."""

import json
import shlex
from pathlib import Path

import pytest

import contract_eval as ce
from contract_eval.cli import build_parser
from contract_eval.store.tidy import decision_rows

LUNA = "openai/gpt-5.6-luna"
CHECKLIST = "id,hypothesis,guidance\nsecret,It is secret.,\ncopy,{copy},{guidance}\n"


@pytest.fixture
def server(serve, tmp_path, monkeypatch):
    """Start a provider, in a working directory with four labelled contracts."""
    server = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test-key-0123456789")
    monkeypatch.chdir(tmp_path)
    Path("my contracts").mkdir()
    label_rows = ["contract,hypothesis,label"]
    for name in "abcd":
        Path("my contracts", f"{name}.txt").write_text(f"Agreement {name} binds the parties.")
        label_rows += [f"{name},secret,entailment", f"{name},copy,contradiction"]
    Path("labels.csv").write_text("\n".join(label_rows))
    Path("prompt.txt").write_text("Judge strictly.")
    write_checklist()
    return server


def write_checklist(copy="It may be copied.", guidance=""):
    Path("checklist.csv").write_text(CHECKLIST.format(copy=copy, guidance=guidance))


def execute(command):
    args = build_parser().parse_args(shlex.split(command.removeprefix("contract-eval ")))
    return args.execute(args)


def get_suggested_command(command):
    with pytest.raises(ce.InputError) as error_info:
        execute(command)
    return str(error_info.value).splitlines()[-1].strip()


def count_labels(run_directory):
    return sum(row["gold"] is not None for row in decision_rows(run_directory))


FIRST_COMMAND = (
    "contract-eval run --data 'my contracts' --checklist checklist.csv --labels labels.csv "
    f"--model {LUNA} --prompt prompt.txt --design baseline --miss-cost contradiction=2.5 --budget 5"
)


def test_refusal_gives_a_command_that_runs_as_pasted(server):
    execute(f"{FIRST_COMMAND} --out runs/v1")
    write_checklist(guidance="Backups count.")
    second_command = get_suggested_command(f"{FIRST_COMMAND} --out runs/v1")
    assert second_command == f"{FIRST_COMMAND} --from runs/v1 --out runs/v2"
    assert execute(second_command) == 0
    assert len(server.requests) == 8

    Path("prompt.txt").write_text("Judge kindly.")
    assert get_suggested_command(second_command) == f"{FIRST_COMMAND} --from runs/v2 --out runs/v3"


def test_plan_warns_when_a_label_file_outlives_its_wording(server, capsys):
    execute(f"{FIRST_COMMAND} --out runs/v1")
    write_checklist(copy="It may not be copied.")
    capsys.readouterr()
    for extra_option, expected_count in (("", 1), ("--keep-labels copy", 0)):
        execute(f"{FIRST_COMMAND} --from runs/v1 --dry-run --json {extra_option}")
        notes = json.loads(capsys.readouterr().out)["notes"]
        assert sum("The wording of 'copy' changed" in note for note in notes) == expected_count


def test_omitted_options_come_from_the_earlier_command(server, monkeypatch, capsys):
    execute(f"{FIRST_COMMAND} --out runs/v1")
    write_checklist(copy="It may be reproduced.")
    monkeypatch.chdir("runs")
    capsys.readouterr()

    execute("run --from v1 --out v2 --dry-run")
    plan = capsys.readouterr().out
    assert "--keep-labels copy" in plan
    assert "This chain of 2 runs has cost 0.0001 USD" in " ".join(plan.split())

    execute("run --from v1 --out v2")
    assert len(server.requests) == 8
    assert "It may be reproduced." in server.requests[-1].body.decode()
    assert "Judge strictly." in server.requests[-1].body.decode()
    assert count_labels("v2") == 4
    execute("run --from v1 --out v2 --keep-labels copy")
    assert count_labels("v2") == 8
    assert len(server.requests) == 8

    capsys.readouterr()
    execute("run --from v2 --out v3 --prompt ../prompt.txt --prompt default --json")
    assert list(json.loads(capsys.readouterr().out)["models"]) == [
        f"{LUNA}@prompt",
        f"{LUNA}@default",
    ]
    assert len(server.requests) == 12
    assert ce.Run("v3").manifest.data.miss_costs == {"contradiction": 2.5}


def test_study_file_is_read_again_and_can_name_the_earlier_run(server):
    study_text = f'data = "my contracts"\nchecklist = "checklist.csv"\nmodels = ["{LUNA}"]\n'
    Path("study.toml").write_text(f'{study_text}out = "first"\ndesigns = ["baseline"]')
    execute("run study.toml --limit 2")
    write_checklist(guidance="Backups count.")
    assert get_suggested_command("run study.toml").endswith("study.toml --from first --out first-2")

    execute("run --from first --out second")
    assert len(server.requests) == 4
    Path("study.toml").write_text(f'{study_text}out = "third"\nfrom_run = "second"')
    assert ce.read_study("study.toml").run().complete
    assert len(server.requests) == 6


def test_budget_stop_asks_for_a_higher_budget(server, capsys):
    assert execute(f"{FIRST_COMMAND} --budget 0.0001 --out runs/v1") == 3
    assert capsys.readouterr().err.endswith("repeat the command with a higher --budget.\n")
