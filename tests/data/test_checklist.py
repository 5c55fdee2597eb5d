"""Reading checklists and label set tables."""

import pytest
from support.documents import write_text, write_xlsx
from support.input_errors import assert_input_error

from contract_eval.data.checklist import read_checklist
from contract_eval.data.label_set import read_label_set

LABEL_SET_CSV = "label,description\nyes,So.\nno,Not so.\n"


def test_long_and_multiline_cells_are_preserved(tmp_path):
    long_text = "x" * 140_000  # over the csv module's default field size limit
    content = f'\ufeffID;Hypothesis\r\nb;"one, ""two"" ;\r\nthree"\r\na;{long_text}\r\n'
    hypotheses = read_checklist(write_text(tmp_path / "checklist.csv", content)).hypotheses
    assert list(hypotheses.items()) == [("b", 'one, "two" ;\nthree'), ("a", long_text)]


def test_text_file_without_header_has_one_hypothesis_per_line(tmp_path):
    path = write_text(tmp_path / "checklist.txt", '"A" is, b;\r\n\r\n c \r\n')
    assert read_checklist(path).hypotheses == {"h1": '"A" is, b;', "h2": "c"}


def test_text_file_with_header_is_a_table(tmp_path):
    path = write_text(tmp_path / "checklist.txt", "id\thypothesis\nx\ty, z")
    assert read_checklist(path).hypotheses == {"x": "y, z"}


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ("a,One\na,Two", "row 3: the id 'a' is used twice"),
        ("a,One, unquoted", "row 2: 'unquoted' is under no heading"),
        (",One", "'One' has no id"),
        ("a,", "'a' has no hypothesis"),
        ("", "no hypothesis"),
        pytest.param("\n".join(f"{index},x" for index in range(10_001)), "limit", id="too many"),
    ],
)
def test_invalid_checklist_error_names_file_and_cause(tmp_path, rows, expected_message):
    with assert_input_error("checklist.csv", expected_message):
        read_checklist(write_text(tmp_path / "checklist.csv", f"id,hypothesis\n{rows}"))


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        (
            "tables.md",
            "# Playbook\n\n| **id** | hypothesis |\n|:--|--:|\n| h1 | A. |\n\n## More\n\n"
            "| id | hypothesis |\n|-|-|\n| h2 | B. |\n\nAgreed in May\n",
        ),
        ("list.md", "Playbook\n========\n\n## Money\n- A.\n\n**Term**\n\n2. B.\n\n---\n"),
        ("lines.txt", "# Money\nA.\n\nB.\n"),
        ("table.csv", "id,hypothesis\nMoney terms,\nh1,A.\nh2,B.\n\nLast reviewed in March\n"),
    ],
)
def test_headings_and_footers_are_skipped(tmp_path, file_name, content):
    checklist = read_checklist(write_text(tmp_path / file_name, content))
    assert checklist.hypotheses == {"h1": "A.", "h2": "B."}


def test_merged_heading_row_is_skipped(tmp_path):
    rows = [("id", "hypothesis"), ("Money",), ("a b", "A.")]
    path = write_xlsx(tmp_path / "checklist.xlsx", merge=["A2:B2"], sheet=rows)
    assert read_checklist(path).hypotheses == {"a b": "A."}


def test_markdown_line_outside_the_list_is_rejected(tmp_path):
    with assert_input_error("'Ask Jo first.'"):
        read_checklist(write_text(tmp_path / "checklist.md", "Ask Jo first.\n\n- A.\n"))


def test_label_set_footer_after_empty_row_is_skipped(tmp_path):
    path = write_text(tmp_path / "label_set.csv", f"{LABEL_SET_CSV}\nLast reviewed in March\n")
    assert list(read_label_set(path).descriptions) == ["yes", "no"]


@pytest.mark.parametrize("footer", ["\nConfidential", "Last reviewed in March"])
def test_ambiguous_label_set_footer_is_rejected(tmp_path, footer):
    with assert_input_error("label or a comment"):
        read_label_set(write_text(tmp_path / "label_set.csv", LABEL_SET_CSV + footer))


def test_heading_beside_another_column_is_skipped(tmp_path):
    rows = [("Part", "id", "hypothesis"), ("A", "Money"), ("A", "fees", "A."), ("B", "term", "B.")]
    path = write_xlsx(tmp_path / "checklist.xlsx", merge=["B2:C2"], sheet=rows)
    assert read_checklist(path).hypotheses == {"fees": "A.", "term": "B."}
    path = write_text(tmp_path / "checklist.csv", "Part,id,hypothesis\nA,Money,\nA,1.1,A.\n")
    assert read_checklist(path).hypotheses == {"1.1": "A."}


def test_rows_that_a_sort_moved_above_the_header_are_read(tmp_path):
    content = "Review list\ncap,Liability is capped.\nid,hypothesis\nterm,It lasts a year.\n"
    path = write_text(tmp_path / "checklist.csv", content)
    assert list(read_checklist(path).hypotheses) == ["cap", "term"]
    write_text(path, "Client:,Acme Tools Ltd\nid,hypothesis\nterm,It lasts a year.\n")
    assert list(read_checklist(path).hypotheses) == ["term"]


@pytest.mark.parametrize("other_cost", ["2,5", "20"])
def test_cost_whose_point_may_separate_thousands_is_rejected(tmp_path, other_cost):
    path = write_text(tmp_path / "a.csv", f"label;miss_cost\nyes;{other_cost}\nno;1.500\n")
    with assert_input_error("row 3", "'1.500', which is ambiguous"):
        read_label_set(path)
    write_text(path, f"id;hypothesis;weight\na;A.;{other_cost}\nb;B.;1.500\n")
    with assert_input_error("row 3", "ambiguous"):
        read_checklist(path)


@pytest.mark.parametrize("other_cost", ["2.5", "1.000"])
def test_cost_with_three_decimals_is_read_beside_decimal_points(tmp_path, other_cost):
    path = write_text(tmp_path / "a.csv", f"label,miss_cost\nyes,{other_cost}\nno,1.500\n")
    assert read_label_set(path).miss_costs["no"] == 1.5
