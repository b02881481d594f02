import pytest

from tests.stripes import save_stripes


@pytest.fixture(scope="session")
def stripes_file(tmp_path_factory):
    return save_stripes(tmp_path_factory.mktemp("data") / "stripes.npz")
