import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from aajax.models.amoebanet import AmoebaNet
from aajax.models.inception import InceptionV4
from aajax.models.pyramidnet import PyramidNet
from aajax.models.resnet import ResNet
from aajax.models.shake_shake import ShakeShake
from aajax.models.small import SmallNet
from aajax.models.wide_resnet import WideResNet
from tests.compiling import quick_compilation  # noqa: F401

# Every kind of block, as few and as narrow as will do, with a side that each model accepts.
NARROW = {
    "small": (SmallNet(10), 28),
    "wrn": (WideResNet(10, depth=10, widen=1), 14),
    "shake-shake": (ShakeShake(10, width=8, depth=8), 14),
    "pyramidnet": (PyramidNet(10, depth=11, alpha=6), 14),
    "amoebanet-b": (AmoebaNet(10, "b", repeats=1, width=4, stem="cifar"), 14),
    "amoebanet-c": (AmoebaNet(10, "c", repeats=1, width=12, stem="imagenet"), 67),
    "resnet": (ResNet(10, blocks=(2, 1), width=8), 28),
    "inception": (InceptionV4(10, blocks=(1, 1, 1), narrow=16), 75),
}


@pytest.fixture(params=NARROW)
def narrow(request):
    """A narrow model of each family, and the side of its images."""
    return NARROW[request.param]


@pytest.fixture
def _blank_weights(monkeypatch):
    """For tests of shapes and types. Tracing the random draws would take half of their time."""
    monkeypatch.setattr(
        jax.random, "normal", lambda key, shape, dtype: jax.lax.full(shape, 0, dtype)
    )


@pytest.fixture(scope="session")
def calls():
    """Lists, in order, the layers of some kinds that a model calls, with their inputs' shapes."""

    def trace(model, side, *kinds):
        seen = []

        def record(method, args, kwargs, context):
            if isinstance(context.module, kinds) and context.method_name == "__call__":
                seen.append((context.module, args[0].shape))
            return method(*args, **kwargs)

        with nn.intercept_methods(record):
            jax.eval_shape(
                lambda: model.init(jax.random.key(0), jnp.zeros((1, side, side, 3)), train=False)
            )
        return seen

    return trace
