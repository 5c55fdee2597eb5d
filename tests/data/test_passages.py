"""Locating quotes in a contract's text."""

from random import Random

import pytest
from hypothesis import given, strategies as st
from support.public_data import TEST_SPLIT, needs_public_data

import contract_eval as ce
from contract_eval.data.passages import PassageIndex

TO_ASCII = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "–": "-", "—": "-", "ﬁ": "fi"})
TEXT = "1. The “Recipient’s” ofﬁce—\n  and its Straße -- is UNABLE to pay 130 days late. "
TEXT += "保密义务存续。"


@pytest.mark.parametrize(
    ("quote", "expected_match"),
    [
        ('the "recipient\'s" office - and', "The “Recipient’s” ofﬁce—\n  and"),
        ("STRASSE – is unable", "Straße -- is UNABLE"),
        ("义务", "义务"),
        ("able to pay", None),
        ("30 days late", None),
        ("is unable ... late", None),
        ("is able to pay", None),
        (" ", None),
    ],
)
def test_quote_matches_whole_words_ignoring_case_whitespace_and_typography(quote, expected_match):
    span = PassageIndex(TEXT).find(quote)
    matched_text = None if span is None else TEXT[slice(*span)]
    assert matched_text == expected_match


@pytest.mark.parametrize(
    ("quote", "expected_match"),
    [
        ("is unable to pay.", "is UNABLE to pay"),
        ("“Straße”.", "Straße"),
        ("aße - is unable to pay 130 da", "aße -- is UNABLE to pay 130 da"),
        ("… is unable to pay …", "is UNABLE to pay"),
        ("its Straße [...] unable to pay 130 days", "UNABLE to pay 130 days"),
        ("its Straße . . . unable to pay 130 days.", "UNABLE to pay 130 days"),
        ("unable to pay 130 days … its Straße", None),
        ("is unable to pay … on time", None),
        ("is unable to pay 13", None),
        ("and … is … to … late", None),
        ("able to", None),
        ("is able to pay.", None),
        ("…", None),
    ],
)
def test_inexact_quote_is_distinguished_from_invented_quote(quote, expected_match):
    index = PassageIndex(TEXT)
    span = index.find_inexact(quote)
    matched_text = None if span is None else TEXT[slice(*span)]
    assert index.find(quote) is None
    assert matched_text == expected_match


@given(st.text(), st.text())
def test_offsets_are_correct_for_any_surrounding_text(prefix, suffix):
    text = f"{prefix} Zq marked words Qz {suffix}"
    start, end = PassageIndex(text).find("zq marked  words qz")
    assert text[start:end] == "Zq marked words Qz"


@needs_public_data
def test_contractnli_evidence_matches_in_ascii_but_not_with_inserted_words():
    rng = Random(0)
    span_count = 0
    match_count = 0
    for contract in ce.load_dataset(TEST_SPLIT).contracts:
        index = PassageIndex(contract.text)
        for start, end in {span for spans in contract.evidence.values() for span in spans}:
            words = contract.text[start:end].translate(TO_ASCII).split()
            span_count += 1
            if index.find(" ".join(words)) is not None:
                match_count += 1
            words.insert(rng.randrange(len(words) + 1), "never ever")
            assert index.find(" ".join(words)) is None
            assert index.find_inexact(" ".join(words)) is None
    assert span_count > 1500
    assert match_count / span_count >= 0.995


def test_word_hyphenated_at_line_break_matches_with_or_without_hyphen():
    index = PassageIndex("No indem-\nnity is given.")
    assert index.find("indemnity is") == (3, 17)
    assert index.find("indem-nity is") == (3, 17)
