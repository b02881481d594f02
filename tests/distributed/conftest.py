import pytest

from aajax.cli.main import main
from tests.compiling import quickly
from tests.distributed.runs import search, train


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """The workdir of an unbroken search, by one process of four devices."""
    workdir = tmp_path_factory.mktemp("searched")
    with quickly(optimize=True):  # as the tests compile, so that both round alike
        assert main(search(workdir)) == 0
    return workdir


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("trained")
    with quickly(optimize=True):
        assert main(train(workdir)) == 0
    return workdir
