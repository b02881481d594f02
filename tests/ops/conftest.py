import pytest

from tests.platforms import lowered_for


@pytest.fixture(params=["cpu", "cuda"])
def lowering(request):
    """Runs a test on the CPU, with the code that each platform would be given."""
    with lowered_for(request.param):
        yield request.param
