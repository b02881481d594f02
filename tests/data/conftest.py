import pytest

from aajax.data.decoding import files


@pytest.fixture
def _large(monkeypatch):
    """Makes every folder too large to be decoded when it is loaded."""
    monkeypatch.setattr(files, "MAX_INSPECTED_FILES", 2)
    monkeypatch.setattr(files, "SAMPLED_FILES", 2)


@pytest.fixture(params=["small", "medium", "large"])
def _any_size(request, monkeypatch):
    """Runs a test once for each way in which the copies in a folder are found."""
    if request.param == "medium":
        monkeypatch.setattr(files, "_MAX_FILES_HASHED_IN_FULL", 0)
        monkeypatch.setattr(files, "_MAX_PIXELS_HASHED_IN_FULL", 0)
    if request.param == "large":
        request.getfixturevalue("_large")
