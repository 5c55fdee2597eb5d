"""`load_dataset` on directories and JSON Lines, and validation of datasets built in Python."""

import json
import os
from collections import Counter

import pytest
from support.documents import (
    draw_pdf_text,
    make_paragraph_xml,
    write_docx,
    write_pdf,
    write_text,
    write_xlsx,
)
from support.input_errors import assert_input_error

from contract_eval.cli import main
from contract_eval.data.dataset import NLI_LABELS, Contract, Dataset
from contract_eval.data.files import MAX_DOCUMENT_BYTES
from contract_eval.data.loader import load_dataset
from contract_eval.data.validation import validate_dataset
from contract_eval.errors import InputError

YES_NO_LABELS = {"yes": "It does.", "no": "It does not."}


@pytest.fixture
def checklist(tmp_path):
    return write_text(tmp_path / "checklist.txt", "One.\n\n  Two.\n")


def load_texts_by_id(source, **options):
    return {contract.id: contract.text for contract in load_dataset(source, **options).contracts}


def write_jsonl(directory, *records):
    """Write contracts.jsonl with CRLF line endings. A string in `records` is written verbatim."""
    lines = (
        json.dumps(record, ensure_ascii=False) if isinstance(record, dict) else record
        for record in records
    )
    return write_text(directory / "contracts.jsonl", "\r\n".join(lines))


def test_sample_is_fully_labelled_and_uses_every_label():
    contracts = load_dataset("sample").contracts
    label_counts = Counter(label for contract in contracts for label in contract.gold.values())
    assert len(contracts) == 12
    assert label_counts.total() == 96
    assert all(label_counts[label] >= 15 for label in NLI_LABELS)


def test_directory_is_read_recursively_without_hidden_system_or_run_files(tmp_path, checklist):
    write_text(tmp_path / "a.b.TXT", "\ufeff≤ 北京\r\nnext")
    write_text(tmp_path / "2025" / os.fsdecode("cafe\u0301.md".encode()), "# Terms")
    write_pdf(tmp_path / "c.pdf", [draw_pdf_text("Portable")])
    write_docx(tmp_path / "d.docx", make_paragraph_xml("Word"))
    ignored_names = [
        "~$d.docx",
        ".~lock.d.docx#",
        ".DS_Store",
        "Thumbs.db",
        ".git/x",
        "run/study.json",
    ]
    for name in ignored_names:
        write_text(tmp_path / name, "\0")
    assert load_texts_by_id(tmp_path, checklist=checklist) == {
        "a.b": "≤ 北京\nnext",
        "c": "Portable",
        "café": "# Terms",
        "d": "Word",
    }
    assert load_texts_by_id(tmp_path / "d.docx", checklist=checklist) == {"d": "Word"}


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("old.doc", b"x", "save it as .docx"),
        ("empty.txt", b" \n", "no text"),
        ("latin1.txt", b"one\ncaf\xe9", "line 2 is not UTF-8"),
        ("utf16.txt", "text".encode("utf-16-le"), "not UTF-8"),
        ("corrupt.pdf", b"<html>", "damaged"),
        ("locked.docx", b"\xd0\xcf\x11\xe0", "encrypted"),
    ],
)
def test_invalid_contract_file_error_names_file_and_cause(
    tmp_path, checklist, file_name, content, expected_message
):
    write_text(tmp_path / "a.txt", "Valid.")
    (tmp_path / file_name).write_bytes(content)
    with assert_input_error(file_name, expected_message):
        load_dataset(tmp_path, checklist=checklist)


def test_one_error_lists_all_invalid_files(tmp_path, checklist):
    invalid_names = ["a.doc", "b.pdf", "sub/c.png", "d.rtf"]
    for name in ["valid.txt", *invalid_names]:
        write_text(tmp_path / name, "x")
    with pytest.raises(InputError) as error_info:
        load_dataset(tmp_path, checklist=checklist)
    summary, *detail_lines = str(error_info.value).splitlines()
    assert summary == "4 files cannot be read:"
    for name in invalid_names:
        assert any(name in line for line in detail_lines)


def test_duplicate_file_names_are_prefixed_with_their_directory(tmp_path, checklist, capsys):
    source = tmp_path / "contracts"
    for relative_path in ("acme/nda.txt", "beta/nda.txt", "beta/lease.txt"):
        write_text(source / relative_path, relative_path)
    labels = write_text(tmp_path / "labels.csv", "contract,hypothesis,label\n")
    contract_ids = list(load_texts_by_id(source, checklist=checklist, labels=labels))
    assert contract_ids == ["acme/nda", "beta/nda", "lease"]
    for query in ("beta\\nda.txt", "beta/lease"):
        assert main(["run", "--data", str(source), "--show-text", query]) == 0
    assert capsys.readouterr().out == "beta/nda.txt\nbeta/lease.txt\n"


def test_file_over_size_limit_is_rejected(tmp_path, checklist):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_DOCUMENT_BYTES + 1)
    with assert_input_error("huge.txt", "limit is 200 MB"):
        load_dataset(tmp_path, checklist=checklist)


def test_missing_input_is_named_in_error(tmp_path, checklist):
    with assert_input_error("no contracts"):
        load_dataset(tmp_path, checklist=checklist)
    with assert_input_error("--checklist"):
        load_dataset(tmp_path)
    with assert_input_error("'smaple' does not exist", "`sample`"):
        load_dataset("smaple")
    with assert_input_error("missing.csv"):
        load_dataset("sample", labels=tmp_path / "missing.csv")


def test_jsonl_records_may_define_hypotheses_and_labels(tmp_path):
    path = write_jsonl(
        tmp_path,
        {"id": 10, "text": "a\u2028b", "hypotheses": {"x y": "X"}, "labels": {"x y": " YES"}},
        "",
        {"ID": "9", "Text": "c", "hypotheses": ["P", "Q"], "labels": {"h1": None}, "client": 4},
    )
    assert load_dataset(path, label_set=YES_NO_LABELS).contracts == (
        Contract("9", "c", {"h1": "P", "h2": "Q"}),
        Contract("10", "a\u2028b", {"x y": "X"}, gold={"x y": "yes"}),
    )


@pytest.mark.parametrize(
    ("record", "expected_message"),
    [
        ('{"id": "b", "text": "cut', "one line"),
        ("[1]", "object"),
        ({"id": "b"}, "`text`"),
        ({"id": "b", "text": " "}, "`text` is empty"),
        ({"id": "a", "text": "t"}, "used twice"),
        ({"id": "b", "text": "t", "gold": {}}, "name it `labels`"),
        ({"id": "b", "text": "t", "labels": {"h9": "entailment"}}, "unknown hypothesis 'h9'"),
        ({"id": "b", "text": "t", "labels": {"h1": "maybe"}}, "unknown label 'maybe'"),
        ('{"id": "b", "text": "t", "text": "u"}', "two values"),
    ],
)
def test_invalid_jsonl_record_error_names_line_and_cause(
    tmp_path, checklist, record, expected_message
):
    path = write_jsonl(tmp_path, {"id": "a", "text": "t"}, record)
    with assert_input_error("contracts.jsonl, line 2", expected_message):
        load_dataset(path, checklist=checklist)


def test_new_checklist_retains_gold_labels_by_hypothesis_text_not_id(tmp_path):
    old_contract = load_dataset("sample").contracts[0]
    rows = [
        ("id", "hypothesis"),
        ("renamed", old_contract.hypotheses["marking"]),
        ("purpose", "The receiving party may use the information freely."),
        ("return", old_contract.hypotheses["return"]),
    ]
    checklist = write_xlsx(tmp_path / "checklist.xlsx", sheet=rows)
    new_contract = load_dataset("sample", checklist=checklist).contracts[0]
    assert list(new_contract.hypotheses) == ["renamed", "purpose", "return"]
    assert new_contract.gold == {
        "renamed": old_contract.gold["marking"],
        "return": old_contract.gold["return"],
    }


def test_label_file_overrides_source_gold_labels(tmp_path):
    labels = write_text(tmp_path / "labels.csv", "contract,purpose\nacquisition,Not mentioned\n")
    old_gold = load_dataset("sample").contracts[0].gold
    new_gold = load_dataset("sample", labels=labels).contracts[0].gold
    assert new_gold != old_gold
    assert new_gold == old_gold | {"purpose": "not_mentioned"}


def test_label_set_accepts_mapping_table_string_and_list(tmp_path, checklist):
    def load_labels(label_set):
        return load_dataset("sample", checklist=checklist, label_set=label_set).labels

    rows = [("Label", "Description"), *YES_NO_LABELS.items()]
    csv_path = write_text(tmp_path / "label_set.csv", "\n".join(map(";".join, rows)))
    xlsx_path = write_xlsx(tmp_path / "label_set.xlsx", sheet=rows)
    assert load_labels(YES_NO_LABELS) == YES_NO_LABELS
    assert load_labels(str(csv_path)) == YES_NO_LABELS
    assert load_labels(xlsx_path) == YES_NO_LABELS
    assert load_labels("yes, no") == {"yes": "", "no": ""}
    assert load_labels(["yes", "no"]) == {"yes": "", "no": ""}


@pytest.mark.parametrize(
    ("label_set", "expected_message"),
    [("yes", "two or more"), ("a,a", "second time"), ("a,A", "only by case")],
)
def test_label_set_requires_two_distinct_labels(checklist, label_set, expected_message):
    with assert_input_error(expected_message):
        load_dataset("sample", checklist=checklist, label_set=label_set)


def test_source_gold_labels_must_resolve_to_the_label_set():
    dataset = load_dataset("sample", label_set="Entailment,Contradiction,NotMentioned")
    assert dataset.contracts[0].gold["survival"] == "NotMentioned"
    assert dataset.labels["NotMentioned"] == NLI_LABELS["not_mentioned"]
    with assert_input_error("sample", "outside the label set"):
        load_dataset("sample", label_set="yes,no")


@pytest.mark.parametrize(
    ("contracts", "expected_message"),
    [
        ([], "no contracts"),
        ([Contract("a", "t", {"h": "H"})] * 2, "twice"),
        ([Contract("", "t", {"h": "H"})], "id is empty"),
        ([Contract(1, "t", {"h": "H"})], "type int"),
        ([Contract("a", "t\ud800", {"h": "H"})], "surrogate"),
        ([Contract("a", "t", {})], "no hypotheses"),
        ([Contract("a", "t", {"h": ""})], "'h' is empty"),
        ([Contract("a", "t", {"h": "H"}, gold={"g": "yes"})], "unknown hypothesis 'g'"),
        ([Contract("a", "t", {"h": "H"}, gold={"h": "Yes"})], "not in the label set"),
        ([{"id": "a"}], "use `Contract`"),
    ],
)
def test_dataset_built_in_python_is_validated(contracts, expected_message):
    with assert_input_error("custom", expected_message):
        validate_dataset(Dataset("custom", tuple(contracts), YES_NO_LABELS))
