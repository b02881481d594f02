import jax
import pytest

from tests.platforms import lowered_for


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    """Runs a test on the CPU, with the code that each platform would be given."""
    with lowered_for(request.param):
        yield request.param


@pytest.fixture(scope="module")
def quick_compilation():
    """Turns off LLVM's optimizer, for tests that are not about the kernels' arithmetic."""
    option = "jax_disable_most_optimizations"
    if option not in jax.config.values:
        yield
        return
    before = jax.config.values[option]
    jax.config.update(option, True)
    yield
    jax.config.update(option, before)
