"""Runs that store the hashes of plain texts, which have no images or table columns."""

import io
from types import SimpleNamespace

import docx
import pytest
from docx.shared import Inches
from msgspec.structs import replace
from support.documents import draw_pdf_image, draw_pdf_text, write_pdf, write_text
from support.runs import make_model, run_baseline
from support.text_images import make_text_image

import contract_eval as ce
from contract_eval.review.contract_texts import UNAVAILABLE_TEXT
from contract_eval.review.service import ReviewService
from contract_eval.review.wrong_answers import ErrorIndex
from contract_eval.store.annotation_log import Annotation

PLAIN_TEXTS = {
    "html": "Fees are due.\n\nThe term is a year.",
    "pdf": "Notice is in writing. \nNo refund is due.",
    "rtf": "One copy is allowed.",
    "svg": "The cap is below.",
    "word": "Rent is due.",
}
SVG_IMAGE = f"<svg><text>Cap: 900 euros</text>{' ' * 100}</svg>"
LOGO_IDS = ("html", "pdf", "rtf", "word")


def write_contracts(directory):
    logo = "<img src=logo.png width=40 height=20>"
    write_text(directory / "html.html", f"<p>Fees are due.<p>{logo}<p>The term is a year.")
    write_text(directory / "svg.html", f"<p>The cap is below.<img src='data:,{SVG_IMAGE}'>")
    picture = r"{\pict\pngblip\picwgoal400\pichgoal400 00}"
    write_text(directory / "rtf.rtf", rf"{{\rtf1 {picture}One copy is allowed.}}")
    write_pdf(directory / "pdf.pdf", [draw_pdf_image(40, 20) + draw_pdf_text(PLAIN_TEXTS["pdf"])])
    document = docx.Document()
    document.add_picture(io.BytesIO(make_text_image()), width=Inches(1))
    document.add_paragraph(PLAIN_TEXTS["word"])
    document.save(directory / "word.docx")


@pytest.fixture
def study(serve, tmp_path):
    """Return the files, their dataset, and a run of their plain texts with one repeat."""
    directory = tmp_path / "contracts"
    write_contracts(directory)
    checklist = write_text(tmp_path / "checklist.txt", "One.\n")
    data = ce.load_dataset(directory, checklist=checklist)
    contracts = tuple(replace(item, text=PLAIN_TEXTS[item.id]) for item in data.contracts)
    server = serve()
    model = make_model(server)
    plain_data = ce.Dataset(data.name, contracts, source=data.source)
    run = run_baseline(plain_data, model, tmp_path / "old", repeats=1)
    return SimpleNamespace(
        directory=directory, checklist=checklist, data=data, server=server, model=model, run=run
    )


def test_resume_sends_the_stored_texts_and_repeats_no_request(study):
    old_bodies = sorted(request.body for request in study.server.requests)
    # An invocation that restores no text must not prevent a later one from doing so.
    new_contract = replace(study.data.contracts[0], id="new", text="Other terms.")
    run_baseline(replace(study.data, contracts=(new_contract,)), study.model, study.run.path)
    del study.server.requests[:]

    run = run_baseline(study.data, study.model, study.run.path, repeats=2)

    assert sorted(request.body for request in study.server.requests) == old_bodies
    assert run.manifest.data.files.plain_contracts == tuple(PLAIN_TEXTS)


def test_from_run_keeps_answers_and_labels_unless_words_were_missing(study, tmp_path):
    service = ReviewService(study.run.path)
    assert service.contract_texts == PLAIN_TEXTS
    service.record_annotations(
        [Annotation(name, "h1", "legal", 1.0, "entailment") for name in PLAIN_TEXTS]
    )
    del study.server.requests[:]

    for _ in range(2):  # the second invocation resumes
        run = run_baseline(study.data, study.model, tmp_path / "new", from_run=study.run)

    [request] = study.server.requests
    assert b"Cap: 900 euros" in request.body
    annotations = ReviewService(run.path).read_annotations()
    assert sorted(annotations) == [(name, "h1") for name in LOGO_IDS]


def test_evidence_offsets_refer_to_the_restored_text(study):
    contract, *_ = study.data.contracts
    span = (contract.text.index("The term"), len(contract.text))
    contract = replace(contract, gold={"h1": "entailment"}, evidence={"h1": (span,)})
    model = make_model(study.server, "openai/other", quotes=True)
    run = run_baseline(replace(study.data, contracts=(contract,)), model, study.run.path)
    [(start, end)] = run.manifest.data.contracts["html"].evidence["h1"]
    assert PLAIN_TEXTS["html"][start:end] == "The term is a year."


def test_text_that_the_caller_edited_is_not_replaced(study):
    contract = replace(study.data.contracts[0], text="[redacted]")
    with pytest.raises(ce.ResumeError, match="'html' changed"):
        run_baseline(replace(study.data, contracts=(contract,)), study.model, study.run.path)


def test_image_added_after_a_run_with_layout_is_a_change(study, tmp_path):
    path = write_text(tmp_path / "single" / "a.html", "<p>The cap is below.")
    run = run_baseline(
        ce.load_dataset(path, checklist=study.checklist), study.model, tmp_path / "new"
    )
    write_text(path, f"<p>The cap is below.<img src='data:,{SVG_IMAGE}'>")
    with pytest.raises(ce.ResumeError, match="'a' changed"):
        run_baseline(ce.load_dataset(path, checklist=study.checklist), study.model, run.path)


def test_modified_contract_does_not_block_the_list_of_wrong_answers(study):
    labels = ("entailment", "contradiction", "not_mentioned")
    answer = next(study.run.attempts()).labels["h1"]
    gold = {"h1": next(label for label in labels if label != answer)}
    contracts = tuple(replace(contract, gold=gold) for contract in study.data.contracts)
    run_baseline(replace(study.data, contracts=contracts), study.model, study.run.path)
    write_text(study.directory / "html.html", "<p>One. Edited.")

    index = ErrorIndex(study.run.path)

    assert index.contract_texts == PLAIN_TEXTS | {"html": UNAVAILABLE_TEXT}
    [key] = [key for key in index.keys if key.contract == "html"]
    assert index.build_item(key).guesses == []
