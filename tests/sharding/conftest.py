import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.compiling import quick_compilation  # noqa: F401
from tests.sharding.ways import use_eight_devices


@pytest.fixture(scope="module")
def on_eight_devices():
    """Calls a function in a process with eight CPU devices. The tests' own process has four."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, use_eight_devices) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()
