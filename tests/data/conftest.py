"""Fixtures of the data package's tests."""

import pytest


@pytest.fixture
def ocr_cache(tmp_path_factory, monkeypatch):
    """Share one OCR cache within the session, so that each image is recognized once."""
    monkeypatch.setenv("CONTRACT_EVAL_CACHE", str(tmp_path_factory.getbasetemp() / "ocr-cache"))
