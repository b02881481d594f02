import pytest

from aajax.data import files


@pytest.fixture
def _large(monkeypatch):
    """Makes every folder too large to be decoded when it is loaded."""
    monkeypatch.setattr(files, "MAX_INSPECTED_FILES", 2)
    monkeypatch.setattr(files, "SAMPLED_FILES", 2)


@pytest.fixture(params=["small", "large"])
def _either_size(request):
    if request.param == "large":
        request.getfixturevalue("_large")
