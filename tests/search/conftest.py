import pytest

from tests.search.pretend import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
