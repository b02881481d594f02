import pytest

import aajax.ops.augment
from aajax.ops.shared_passes import run_shared_passes


@pytest.fixture(params=["branching", "shared_passes"])
def lowering(request):
    """Runs a test as a CPU would, and again with the accelerators' lowering on the CPU."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "shared_passes":
            patch.setattr(aajax.ops.augment, "run_on_this_platform", run_shared_passes)
        yield request.param
