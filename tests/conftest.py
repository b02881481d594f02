import gc
import os
from functools import cache
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from tests.compiling import quickly

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=20)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=3000)
settings.load_profile("seeded")

# A worker runs a whole folder, whose tests share what they compile. The longest start first.
_LONGEST_FIRST = ["search", "ops", "train", "sharding", "distributed", "models", "data"]
# The start of a folder's or a file's name.
_ABOUT_RUNS = ("search", "train", "runs", "report", "cli", "distributed", "test_")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def group_of(item):
        if not item.get_closest_marker("xdist_group"):
            folder = item.path.relative_to(Path(__file__).parent).parts[0]
            item.add_marker(pytest.mark.xdist_group(folder))
        return item.get_closest_marker("xdist_group").args[0]

    ranks = {name: rank for rank, name in enumerate(_LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(group_of(item), len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _share_compilations(tmp_path_factory):
    """Many tests, and the commands that they start, build the same programs."""
    from aajax.search.children import training
    from aajax.train import plan as train_plan
    from aajax.train.step import TrainStep

    own = tmp_path_factory.getbasetemp()
    folder = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compilations")
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax.config.update("jax_compilation_cache_dir", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        patch.setenv("JAX_PLATFORMS", "cpu")
        # These are pure functions of their arguments. Equal ones then need no second trace.
        patch.setattr(training, "ChildSteps", cache(training.ChildSteps))
        patch.setattr(train_plan, "DataParallelStep", cache(train_plan.DataParallelStep))
        patch.setattr(TrainStep, "state_shapes", cache(TrainStep.state_shapes))
        yield


@pytest.fixture(scope="module", autouse=True)
def _compile_runs_quickly(request):
    """These tests are about runs, and not about the kernels' arithmetic. So are their commands."""
    if not request.path.relative_to(Path(__file__).parent).parts[0].startswith(_ABOUT_RUNS):
        yield
        return
    with quickly(optimize=True) as options, pytest.MonkeyPatch.context() as patch:
        flags = (f"--{name}={str(value).lower()}" for name, value in options.items())
        patch.setenv("XLA_FLAGS", " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip())
        yield


@pytest.fixture(scope="module", autouse=True)
def _limit_memory_maps():
    """Every compiled kernel takes memory maps, and XLA crashes at Linux's limit of 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def stripes_file():
    return Path(__file__).parent / "fixtures/stripes.npz"


@pytest.fixture
def no_report(monkeypatch):
    """For searches whose report no test reads."""
    monkeypatch.setattr("aajax.search.loop.write_report", lambda *arguments: None)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, whose terms do not allow shipping them."""
    folder = os.environ.get("AAJAX_TEST_DATA")
    if not folder:
        pytest.skip("AAJAX_TEST_DATA does not name a folder of real images")
    return Path(folder).resolve()
