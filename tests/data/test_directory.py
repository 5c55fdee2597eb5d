"""Excluding, skipping and grouping the files of a contract directory."""

import json
import os

import pytest
from support.documents import draw_pdf_text, write_pdf, write_text
from support.input_errors import assert_input_error
from support.text_images import SCAN_TEXT, make_text_image

from contract_eval.cli import main
from contract_eval.data.loader import find_contract_texts, load_contract_text, load_dataset
from contract_eval.errors import InputError


@pytest.fixture
def source(tmp_path):
    return tmp_path / "contracts"


@pytest.fixture
def checklist(tmp_path):
    return write_text(tmp_path / "checklist.txt", "One.\n")


@pytest.fixture
def load(source, checklist):
    """Return a function that writes files, each containing its name, and loads the directory."""

    def write_and_load(*names, **options):
        for name in names:
            write_text(source / name, name)
        return load_dataset(source, **{"checklist": checklist} | options)

    return write_and_load


def get_texts(dataset):
    return {contract.id: contract.text for contract in dataset.contracts}


def write_scanned_page(path):
    write_text(path, "<p>Schedule</p><img src='images/p1.png'>")
    write_text(path.parent / "images" / "p1.png", "").write_bytes(make_text_image())


def test_files_with_one_stem_are_separate_contracts(tmp_path, source, load):
    write_pdf(write_text(source / "nda.pdf", ""), [draw_pdf_text("Signed")])
    labels = write_text(tmp_path / "labels.csv", "contract,h1\ncontracts/nda.pdf,entailment\n")
    dataset = load("nda.txt", "lease.txt", labels=labels)
    assert get_texts(dataset) == {"lease": "lease.txt", "nda.pdf": "Signed", "nda.txt": "nda.txt"}
    assert [contract.id for contract in dataset.contracts if contract.gold] == ["nda.pdf"]


@pytest.mark.parametrize(
    ("exclude", "expected_excluded"),
    [
        ("*.MD", ["2019/old/c.md", "a [1].md"]),
        ("old", ["2019/old/c.md", "old/d.txt"]),
        ("./old/", ["old/d.txt"]),
        ("2019/*", ["2019/b.txt", "2019/old/c.md"]),
        ("2019\\*.txt", ["2019/b.txt"]),
        ("a [1].md", ["a [1].md"]),
        ("{source}/old/d.txt", ["old/d.txt"]),
        ("contracts", []),
    ],
)
def test_exclude_glob_matches_files_and_directories(source, load, exclude, expected_excluded):
    names = ["2019/b.txt", "2019/old/c.md", "a [1].md", "old/d.txt"]
    glob = exclude.format(source=source)
    dataset = load(*names, exclude=glob)
    assert list(dataset.files.excluded) == expected_excluded
    assert set(get_texts(dataset).values()) == set(names) - set(expected_excluded)
    assert dataset.files.unmatched_globs == (() if expected_excluded else (glob,))


def test_invalid_selection_is_rejected(load):
    with assert_input_error("--exclude matches all"):
        load("a.txt", exclude="*")
    with assert_input_error("exclude is [5]"):
        load(exclude=[5])
    with assert_input_error("not a directory"):
        load_dataset("sample", group_by_directory=True)
    with assert_input_error("b.doc", "unsupported format"):
        load("b.doc", exclude="a.txt", skip_unreadable=True)


def test_unreadable_files_are_skipped_with_their_causes(source, load):
    with assert_input_error("b.pdf", "--skip-unreadable"):
        load("a.txt", "sub/b.pdf")
    dataset = load("a.doc", skip_unreadable=True)
    assert get_texts(dataset) == {"a": "a.txt"}
    assert list(dataset.files.skipped) == ["a.doc", "sub/b.pdf"]
    assert dataset.files.skipped["sub/b.pdf"].startswith("sub/b.pdf is encrypted, damaged")


def test_file_name_that_is_not_utf8_is_escaped(source, load):
    write_text(source / os.fsdecode(b"caf\xe9.txt"), "Text")
    write_text(source / os.fsdecode(b"caf\xe9.doc"), "Text")
    dataset = load(skip_unreadable=True)
    assert get_texts(dataset) == {"caf\\xe9": "Text"}
    assert dataset.files.skipped["caf\\xe9.doc"].startswith("caf\\xe9.doc is")


def test_labels_of_omitted_files_are_ignored_and_not_reassigned(tmp_path, load):
    rows = ["drafts/nda.txt", "drafts/nda", "broken", "old", "old.doc"]
    content = "contract,h1\nnda,entailment\n" + "".join(f"{row},contradiction\n" for row in rows)
    labels = write_text(tmp_path / "labels.csv", content)
    options = {"labels": labels, "exclude": "drafts", "skip_unreadable": True}
    dataset = load("nda.txt", "drafts/nda.txt", "broken.pdf", "old.doc", **options)
    assert [contract.gold for contract in dataset.contracts] == [{"h1": "entailment"}]
    write_text(labels, "contract,h1\nmisspelled,entailment\n")
    with assert_input_error("unknown contract 'misspelled'"):
        load(**options)


def test_subdirectory_is_one_contract_in_natural_order(load):
    names = ["agreement.txt", "Agreement 2.txt", "agreement 10.md", "1 schedules/a.txt"]
    paths = [f"acme/{name}" for name in reversed(names)]
    dataset = load(*paths, "acme.txt", "beta/nda.txt", "nda.txt", group_by_directory=True)
    assert get_texts(dataset) == {
        "acme": "\n\n".join(f"=== {name} ===\n\nacme/{name}" for name in names),
        "acme.txt": "acme.txt",
        "beta": "=== nda.txt ===\n\nbeta/nda.txt",
        "nda": "nda.txt",
    }


def test_group_with_an_unreadable_file_is_skipped_whole(load):
    names = ["acme/1.txt", "acme/2.pdf", "beta/1.txt"]
    dataset = load(*names, group_by_directory=True, skip_unreadable=True)
    assert list(get_texts(dataset)) == ["beta"]
    assert "unreadable acme/2.pdf" in dataset.files.skipped["acme/1.txt"]
    assert dataset.files.omitted_contracts == ("acme",)


def test_texts_are_found_again_with_the_stored_options(source, load):
    checklist = write_text(source / "acme" / "checklist.txt", "One.\n")
    names = ["acme/1.txt", "acme/draft.txt", "beta/1.txt", "broken.pdf"]
    options = {"checklist": checklist, "group_by_directory": True, "skip_unreadable": True}
    earlier = load(*names, exclude="draft*", **options)
    later = load(exclude=["draft*", "beta"], **options)
    hashes = {contract.id: contract.sha256 for contract in earlier.contracts}
    expected_texts = {contract.sha256: contract.text for contract in earlier.contracts}
    assert find_contract_texts(source, later.files, hashes) == expected_texts


def test_one_text_is_shown_beside_unreadable_files(source, load):
    load("a.txt", "broken.pdf", "sub/a.txt", skip_unreadable=True)
    assert load_contract_text(source, "sub/a", None, None, None) == "sub/a.txt"
    with assert_input_error("broken.pdf is encrypted"):
        load_contract_text(source, "broken", None, None, None)
    with assert_input_error("matches --exclude"):
        load_contract_text(source, "sub/a", None, None, None, exclude="sub")


def test_unreadable_file_is_reported_before_any_ocr(tmp_path, source, load, monkeypatch):
    monkeypatch.setenv("CONTRACT_EVAL_CACHE", str(tmp_path / "cache"))
    write_scanned_page(source / "a.html")
    with pytest.raises(InputError, match=r"z\.doc"):
        load("z.doc")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.usefixtures("ocr_cache")
def test_plan_and_report_name_skipped_files_and_ocr(tmp_path, source, checklist, capsys):
    write_scanned_page(source / "acme" / "schedule.html")
    for name in ("acme/agreement.txt", "old.doc", "prices.xlsx", "beta.txt"):
        write_text(source / name, name)
    data_options = ["--data", str(source), "--group-by-directory", "--exclude", "*.xlsx"]
    assert main(["run", *data_options, "--show-text", "acme"]) == 0
    assert capsys.readouterr().out.endswith(f"Schedule\n\n{SCAN_TEXT}\n")

    run_directory = tmp_path / "run"
    run_options = ["--checklist", str(checklist), "--model", "sim/steady", "--design", "baseline"]
    arguments = [
        "run",
        *data_options,
        *run_options,
        "--skip-unreadable",
        "--out",
        str(run_directory),
    ]
    assert main([*arguments, "--dry-run"]) == 0
    plan = " ".join("".join(capsys.readouterr()).split())
    assert main(arguments) == 0
    stored_files = json.loads((run_directory / "study.json").read_text())["data"]["files"]
    assert list(stored_files["skipped"]) == ["old.doc"]
    for output in (plan, (run_directory / "report.html").read_text()):
        assert "old.doc is in an unsupported format" in output
        assert "misread words: acme." in output
