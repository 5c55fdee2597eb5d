"""The export of a review as a sheet, and the import of what reviewers did with it."""

import shutil

import openpyxl
import pytest
from support.sheets import (
    LABELS,
    QUESTIONS,
    Sheet,
    Study,
    make_text,
    read_rows,
    sort_with_libreoffice,
    write_rows,
)

import contract_eval as ce
from contract_eval.review.service import ReviewService
from contract_eval.review.sheet_export import export_review
from contract_eval.review.sheet_import import import_review
from contract_eval.store.annotation_log import Annotation, read_notes
from contract_eval.store.label_overrides import create_label_reader
from contract_eval.store.source_loader import open_source

YES, NO, ABSENT = LABELS
HEADER_ROW = 4  # of the workbook


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, contract_count=4)


@pytest.fixture
def service(study):
    return ReviewService(study.run("run").path)


@pytest.fixture
def sheet(service, tmp_path):
    export_review(service, tmp_path / "export.csv")
    return Sheet(tmp_path / "export.csv")


def save_labels(sheet, path, *labels):
    """Save `sheet` at `path` with `labels` in its first rows, and no others."""
    for index, row in enumerate(sheet.rows):
        row["label"] = labels[index] if index < len(labels) else ""
    return sheet.save(path)


def list_gold(service, count):
    """Return the gold label, or None, of the first `count` decisions of the review."""
    contracts = open_source(service.run.path).manifest.data.contracts
    return [contracts[contract_id].gold.get(id_) for contract_id, id_ in service.order[:count]]


def test_csv_sorted_with_its_header_loses_no_label(tmp_path):
    service = ReviewService(Study(tmp_path, contract_count=30).run("run").path)
    export_review(service, tmp_path / "export.csv")
    reader = create_label_reader(service.data)
    for source_path in (tmp_path / "export.csv", service.run.path / "review.csv"):
        path = Sheet(source_path).fill(150).save(tmp_path / "filled.csv")
        expected_labels = reader.read_files(path).labels
        assert sum(map(len, expected_labels.values())) == 150
        header, *rows = read_rows(path)
        rows += [header, ["A title"] + [""] * (len(header) - 1)][: 1 + (header[0] == "order")]
        for column in range(len(header)):
            write_rows(path, sorted(rows, key=lambda row, column=column: row[column]))
            assert reader.read_files(path).labels == expected_labels


def test_wide_table_sorted_with_its_header_loses_no_label(service, tmp_path):
    rows = [["c0", YES], ["c1", NO], ["contract", "h1"], ["c2", ABSENT]]
    path = write_rows(tmp_path / "wide.csv", [["Exported by", "Jo"], *rows])
    labels = create_label_reader(service.data).read_files(path).labels
    assert labels == {"c0": {"h1": YES}, "c1": {"h1": NO}, "c2": {"h1": ABSENT}}


def test_misspelled_contract_above_the_header_is_an_error(service, tmp_path):
    rows = [["b0", "h1", YES], ["contract", "hypothesis", "label"], ["c1", "h1", NO]]
    with pytest.raises(ce.InputError, match="row 1: unknown contract 'b0'"):
        import_review(service, write_rows(tmp_path / "labels.csv", rows))


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_workbook_sorted_in_libreoffice_by_each_column_loses_nothing(service, tmp_path):
    path = tmp_path / "filled.xlsx"
    export_review(service, path)
    workbook = openpyxl.load_workbook(path)
    header, *rows = workbook["Review"].iter_rows(min_row=HEADER_ROW)
    columns = {cell.value: index for index, cell in enumerate(header)}
    for index, row in enumerate(rows[:16]):
        row[columns["label"]].value = (*LABELS, "unsure")[index % 4]
    for index, row in enumerate(rows[12:20]):
        row[columns["notes"]].value = f'Note {index}, "quoted"\non two lines'
    workbook.save(path)
    assert import_review(service, path, "Jo").new_count == 16

    sorted_paths = sort_with_libreoffice(path, tmp_path / "sorted")
    assert len(sorted_paths) == 2 * len(columns)
    header_indexes = {
        next(index for index, row in enumerate(read_rows(sorted_path)) if "contract" in row)
        for sorted_path in sorted_paths
        if sorted_path.suffix == ".csv"
    }
    assert len(header_indexes) > 2, "the sorts must move the header"
    for sorted_path in sorted_paths:
        result = import_review(service, sorted_path, "Jo")
        assert result.describe() == "Imported 0 new labels (20 rows imported before)."
        assert result.warnings == []


def test_sort_that_omits_the_reference_column_is_rejected(service, sheet, tmp_path):
    first, second = sheet.fill(2).rows[:2]
    first["reference"], second["reference"] = second["reference"], first["reference"]
    with pytest.raises(ce.InputError, match=r"row 2: .* sort all columns together"):
        import_review(service, sheet.save(tmp_path / "filled.csv"))


def test_files_of_one_name_conflict_until_settled_two_to_one(service, sheet, tmp_path):
    paths = [
        save_labels(sheet, tmp_path / directory / "review.csv", *labels)
        for directory, labels in {"a": (YES, NO), "b": (NO, NO), "c": (NO, NO, YES)}.items()
    ]
    import_review(service, paths[0])
    result = import_review(service, paths[1])
    assert "counts as the reviewer 'review (2)'" in result.warnings[0]
    assert len(service.get_status().conflicts) == 1
    assert list_gold(service, 2) == [None, NO]

    import_review(service, paths[2])
    assert service.get_status().conflicts == []
    assert list_gold(service, 3) == [NO, NO, YES]


def test_repeated_import_does_not_revert_a_settled_conflict(service, sheet, tmp_path):
    anna_path = save_labels(sheet, tmp_path / "anna.csv", YES, YES)
    import_review(service, anna_path)
    import_review(service, save_labels(sheet, tmp_path / "bo.csv", NO, NO))
    import_review(service, save_labels(sheet, tmp_path / "corrected.csv", NO, YES), "ANNA")
    service.record_annotations([Annotation(*service.order[1], "Anna", 2e9, label=NO)])
    log_content = (service.run.path / "labels.jsonl").read_bytes()

    (tmp_path / "copy").mkdir()
    for path in (anna_path, shutil.copy(anna_path, tmp_path / "copy" / "anna.csv")):
        for reviewer in (None, "anna"):
            assert import_review(service, path, reviewer).unchanged_count == 2
    assert (service.run.path / "labels.jsonl").read_bytes() == log_content
    assert list_gold(service, 2) == [NO, NO]


def test_cleared_label_is_withdrawn_and_can_be_entered_again(service, sheet, tmp_path):
    path = tmp_path / "anna.csv"
    service.record_annotations([Annotation(*service.order[2], "anna", 1, label=ABSENT)])
    import_review(service, save_labels(sheet, path, YES, NO))
    assert import_review(service, save_labels(sheet, path, "", NO)).withdrawn_count == 1
    assert list_gold(service, 3) == [None, NO, ABSENT], "a label from the page is not withdrawn"
    assert service.list_pending("anna")[0] == service.order[0]

    import_review(service, save_labels(sheet, path, YES, NO))
    assert list_gold(service, 3) == [YES, NO, ABSENT]


def test_second_part_of_a_sheet_withdraws_nothing_from_the_first(service, sheet, tmp_path):
    path = tmp_path / "part.csv"
    import_review(service, save_labels(sheet, path, *[YES] * 8), "anna")
    import_review(service, save_labels(sheet, path, *[""] * 8, NO, NO), "anna")
    assert list_gold(service, 10) == [YES] * 8 + [NO] * 2


def test_notes_survive_without_a_label_and_are_exported(service, sheet, tmp_path):
    sheet.rows[0]["notes"] = "See clause 4."
    sheet.rows[1]["notes"] = "Ask Bo."
    import_review(service, save_labels(sheet, tmp_path / "Anna.csv", YES))
    expected_notes = {service.order[0]: "Anna: See clause 4.", service.order[1]: "Anna: Ask Bo."}
    assert read_notes(service.run.path) == expected_notes
    assert service.get_status().unsure_count == 0

    export_review(service, tmp_path / "second.csv")
    rows = Sheet(tmp_path / "second.csv").rows
    assert rows[0]["earlier_notes"] == "Anna: Ask Bo."
    assert rows[-1]["earlier_notes"] == "Anna: See clause 4."


def test_rows_for_decisions_with_gold_are_reported(study, sheet, tmp_path):
    data = study.load(labels=save_labels(sheet, tmp_path / "gold.csv", YES, YES))
    service = ReviewService(study.run("second", data=data).path)
    result = import_review(service, save_labels(sheet, tmp_path / "anna.csv", YES, NO, NO))
    assert result.new_count == 1
    assert "2 rows for decisions that have a gold label, from which 1 differ" in result.warnings[0]


@pytest.mark.parametrize("has_references", [True, False])
def test_rows_follow_the_wording_and_not_the_id(study, sheet, tmp_path, has_references):
    if not has_references:
        sheet.header.pop()
        for row in sheet.rows:
            del row["reference"]
    path = sheet.fill(24).save(tmp_path / "anna.csv")
    wordings = ["A new first question.", *QUESTIONS.values()]
    wordings[6] = "The recipient has another duty."
    questions = {f"h{index}": wording for index, wording in enumerate(wordings, 1)}
    run = study.run("second", data=study.load(questions))
    service = ReviewService(run.path)

    result = import_review(service, path)
    assert result.new_count == 20
    assert "4 labels are left behind" in result.warnings[0]
    gold = open_source(run).manifest.data.contracts["c0"].gold
    expected_labels = {
        f"h{int(row['hypothesis'][1:]) + 1}": row["label"]
        for row in sheet.rows
        if row["contract"] == "c0" and row["hypothesis"] != "h6"
    }
    assert gold == expected_labels


def test_reworded_question_needs_keep_labels(study, sheet, tmp_path):
    path = sheet.fill(24).save(tmp_path / "anna.csv")
    data = study.load(QUESTIONS | {"h2": "Reworded."})
    service = ReviewService(study.run("second", data=data).path)
    assert "--keep-labels h2" in import_review(service, path).warnings[0]
    assert import_review(service, path, keep_labels=["h2"]).new_count == 4


def test_rows_follow_the_text_and_not_the_file_name(study, sheet, tmp_path):
    path = sheet.fill(24).save(tmp_path / "anna.csv")
    (tmp_path / "contracts" / "c0.txt").rename(tmp_path / "contracts" / "renamed.txt")
    (tmp_path / "contracts" / "c1.txt").write_text(make_text(99))
    run = study.run("second")
    result = import_review(ReviewService(run.path), path)
    assert result.warnings == ["6 labels are left behind: the text of contract 'c1' changed."]
    contracts = open_source(run).manifest.data.contracts
    assert len(contracts["renamed"].gold) == 6
    assert contracts["c1"].gold == {}


def test_file_without_labels_is_reported(study, service, tmp_path, caplog):
    path = write_rows(tmp_path / "blank.csv", [["contract", "hypothesis", "label"]])
    study.load(labels=path)
    assert "blank.csv has no label" in caplog.text
    assert "blank.csv has no label" in import_review(service, path).warnings[0]


def test_workbook_shows_the_label_cell_the_passage_and_the_whole_contract(service, tmp_path):
    export_review(service, tmp_path / "export.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "export.xlsx")
    sheet = workbook["Review"]
    header, first_row = sheet.iter_rows(min_row=HEADER_ROW, max_row=HEADER_ROW + 1)
    cells = {heading.value: cell for heading, cell in zip(header, first_row, strict=True)}
    letters = [cell.column_letter for cell in first_row[: cells["label"].column]]
    assert sum(sheet.column_dimensions[letter].width for letter in letters) < 100  # characters
    assert cells["passage"].value.startswith("[A guess")
    assert (
        sheet.row_dimensions[HEADER_ROW + 1].height > 13 * cells["passage"].value.count("\n") + 13
    )

    sheet_name, cell_name = cells["contract"].hyperlink.location.split("!")
    heading = workbook[sheet_name][cell_name]
    assert heading.value == f"Contract: {cells['contract'].value}"
    assert heading.offset(row=1).value == make_text(cells["contract"].value[1:])
