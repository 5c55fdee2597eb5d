"""Small studies without gold labels, and the editing of their review sheets."""

import csv
import subprocess
from random import Random
from xml.sax.saxutils import escape

from support.documents import write_text
from support.runs import run_baseline

import contract_eval as ce

LABELS = ("entailment", "contradiction", "not_mentioned")
QUESTIONS = {f"h{index}": f"The recipient has duty number {index}." for index in range(1, 7)}
# The share of the hard decisions, and of the others, that each model gets right.
MODEL_SKILLS = {"a": (0.7, 1.0), "b": (0.3, 1.0), "c": (0.85, 0.85)}

_SORT_MACRO = """
Sub Main
  Dim hidden(0) As New com.sun.star.beans.PropertyValue
  Dim fields(0) As New com.sun.star.table.TableSortField
  Dim sorting(1) As New com.sun.star.beans.PropertyValue
  Dim saving(1) As New com.sun.star.beans.PropertyValue
  hidden(0).Name = "Hidden" : hidden(0).Value = True
  doc = StarDesktop.loadComponentFromURL("{source}", "_blank", 0, hidden())
  cursor = doc.Sheets.getByIndex(0).createCursor()
  cursor.gotoEndOfUsedArea(False)
  cursor.gotoStartOfUsedArea(True)
  For column = 0 To cursor.Columns.Count - 1
    fields(0).Field = column : fields(0).IsAscending = (column Mod 2 = 0)
    sorting(0).Name = "SortFields" : sorting(0).Value = fields()
    sorting(1).Name = "ContainsHeader" : sorting(1).Value = False
    cursor.sort(sorting())
    saving(0).Name = "FilterName" : saving(0).Value = "Calc MS Excel 2007 XML"
    saving(1).Name = "FilterOptions" : saving(1).Value = ""
    doc.storeToURL("{directory}/" & column & ".xlsx", saving())
    saving(0).Value = "Text - txt - csv (StarCalc)" : saving(1).Value = "44,34,76"
    doc.storeToURL("{directory}/" & column & ".csv", saving())
  Next
  doc.close(True)
  StarDesktop.terminate()
End Sub
"""


def make_text(index):
    return f"Agreement {index}.\n\nCONTRACT\n\nEach party, contract, and duty, label, is named."


def get_true_label(text, question):
    return Random(f"{text}/{question}").choice(LABELS)


def make_model(name):
    """Return a model whose answers depend only on the contract's text and the question."""

    def answer_question(text, question):
        is_hard = Random(f"hard/{text}/{question}").random() < 0.25
        skill = MODEL_SKILLS[name][0 if is_hard else 1]
        is_correct = Random(f"{name}/{text}/{question}").random() < skill
        return LABELS[(LABELS.index(get_true_label(text, question)) + (not is_correct)) % 3]

    async def answer(request):
        return {
            hypothesis_id: answer_question(request.text, request.hypotheses[hypothesis_id])
            for hypothesis_id in request.requested
        }

    return ce.FunctionModel(answer, name=name, version="1")


class Study:
    """A directory of contracts, and the runs that are made of it."""

    def __init__(self, directory, contract_count):
        self.directory = directory
        for index in range(contract_count):
            write_text(directory / "contracts" / f"c{index}.txt", make_text(index))

    def load(self, questions=QUESTIONS, guidance="", **options):
        """Load the contracts with `questions`, the first of which has `guidance`."""
        rows = [[*item, ""] for item in questions.items()]
        rows[0][2] = guidance
        checklist = write_rows(
            self.directory / "list.csv", [["id", "hypothesis", "guidance"], *rows]
        )
        return ce.load_dataset(self.directory / "contracts", checklist=checklist, **options)

    def run(self, name, models="ab", data=None, **options):
        models = [make_model(model_name) for model_name in models]
        return run_baseline(data or self.load(), models, self.directory / name, **options)


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


class Sheet:
    """A CSV review sheet in memory, with one dict in `rows` per decision."""

    def __init__(self, path):
        rows = [row for row in read_rows(path) if len(row) > 1]  # without the title
        self.header = rows[0]
        self.rows = [dict(zip(self.header, row, strict=True)) for row in rows[1:]]

    def fill(self, stop, start=0):
        """Give the true label to the rows from `start` to `stop`."""
        for row in self.rows[start:stop]:
            question = row.get("question") or row["hypothesis_text"]
            row["label"] = get_true_label(make_text(row["contract"][1:]), question)
        return self

    def save(self, path, rows=None):
        return write_rows(path, [self.header, *(row.values() for row in rows or self.rows)])


def sort_with_libreoffice(path, output_directory):
    """Sort the first sheet of `path` by each column in turn, with its titles and its header.

    Each result is saved in `output_directory` as XLSX and as CSV. Return those paths.
    """
    profile = output_directory / "profile"
    macro = _SORT_MACRO.format(source=path.as_uri(), directory=output_directory.as_uri())
    library_namespace = 'xmlns:library="http://openoffice.org/2000/library"'
    files = {
        "basic/script.xlc": f"<library:libraries {library_namespace}>"
        '<library:library library:name="Standard" library:link="false"/></library:libraries>',
        "basic/Standard/script.xlb": f"<library:library {library_namespace} "
        'library:name="Standard"><library:element library:name="Sorting"/></library:library>',
        "basic/Standard/Sorting.xba": '<script:module xmlns:script="http://openoffice.org/2000/script"'
        f' script:name="Sorting" script:language="StarBasic">{escape(macro)}</script:module>',
        # Without this, the first start replaces the profile's macros with its presets.
        "registrymodifications.xcu": '<oor:items xmlns:oor="http://openoffice.org/2001/registry">'
        '<item oor:path="/org.openoffice.Setup/Office"><prop oor:name="ooSetupInstCompleted">'
        "<value>true</value></prop></item></oor:items>",
    }
    for name, content in files.items():
        write_text(profile / "user" / name, content)
    subprocess.run(
        [
            "soffice",
            f"-env:UserInstallation={profile.as_uri()}",
            "--headless",
            "macro:///Standard.Sorting.Main",
        ],
        check=True,
        capture_output=True,
        timeout=200,
    )
    return sorted(output_directory.glob("*.*"))
