from contextlib import nullcontext

import pytest

from tests.compiling import quick_compilation, quickly  # noqa: F401
from tests.platforms import lowered_for


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """Runs a test on the CPU, with the code that each platform would be given."""
    with lowered_for(request.param):
        yield request.param


@pytest.fixture
def quick_on_accelerators(backend):
    """A GPU or a TPU has another compiler, so their code need not be compiled in the usual way."""
    with nullcontext() if backend == "cpu" else quickly():
        yield
