"""Running on the CPU what aajax builds for another platform."""

from contextlib import contextmanager
from functools import partial

import pytest
from jax import lax

import aajax.ops.augment

# The backend is a static argument, so each of these gets compilations of its own.
_BACKENDS = {name: partial(aajax.ops.augment.run_on_this_platform) for name in ("cuda", "tpu")}


@contextmanager
def lowered_for(platform):
    def choose(*arguments, default, **branches):
        return branches.get(platform, default)(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        if platform != "cpu":
            patch.setattr(lax, "platform_dependent", choose)
            patch.setattr(aajax.ops.augment, "run_on_this_platform", _BACKENDS[platform])
        yield
