"""What the trainer relies on, for a narrow model of each family."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params
from PIL import Image

from aajax.data.sources.demo import read_digits
from aajax.models.amoebanet import AmoebaNet

pytestmark = pytest.mark.usefixtures("quick_compilation")

# Compiling takes far longer than these few steps, and this generator compiles fastest.
KEY = jax.random.key(0, impl="unsafe_rbg")
STEPS = 100


@pytest.fixture(scope="module")
def digits():
    """Two real digits of each class."""
    images, labels = read_digits()
    chosen = np.concatenate([np.flatnonzero(labels == label)[:2] for label in range(10)])
    return images[chosen][..., 0], labels[chosen].astype(np.int32)


def initialize(model, images):
    return model.init({"params": KEY}, images, train=False)


def training_loss(model, params, statistics, images, labels, key, progress):
    logits, changed = model.apply(
        {"params": params, "batch_stats": statistics, "schedule": {"progress": progress}},
        images,
        train=True,
        rngs={"dropout": key},
        mutable=["batch_stats", "auxiliary"],
    )
    auxiliary = jax.tree.leaves(changed.get("auxiliary"))
    assert len(auxiliary) == isinstance(model, AmoebaNet)
    assert all((x.shape, x.dtype) == ((len(images), 10), jnp.float32) for x in [logits, *auxiliary])
    loss, *others = (
        optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()
        for x in [logits, *auxiliary]
    )
    return loss + 0.4 * sum(others), changed["batch_stats"]


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


@pytest.mark.usefixtures("_blank_weights")
@pytest.mark.integration
def test_convolutions_are_bfloat16_in_both_passes_under_vmap(narrow):
    model, side = narrow
    model = model.clone(dtype=jnp.bfloat16)
    groups = jax.ShapeDtypeStruct((3, 2, side, side + 1, 3), jnp.float32)

    def loss(params, statistics, groups):
        def of_group(images, key):
            return training_loss(model, params, statistics, images, jnp.arange(2), key, 0.5)

        losses, statistics = jax.vmap(of_group)(groups, jax.random.split(KEY, 3))
        return losses.mean(), statistics

    variables = jax.eval_shape(lambda groups: initialize(model, groups[0]), groups)
    jaxpr, results = jax.make_jaxpr(jax.grad(loss, has_aux=True), return_shape=True)(
        variables["params"], variables["batch_stats"], groups
    )
    convolutions = [e for e in equations(jaxpr) if e.primitive.name == "conv_general_dilated"]
    assert {v.aval.dtype.name for e in convolutions for v in e.invars + e.outvars} == {"bfloat16"}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} == {"float32"}


@pytest.mark.parametrize(
    "narrow",
    [
        "small",
        *(
            pytest.param(name, marks=pytest.mark.integration)
            for name in ("wrn", "shake-shake", "pyramidnet", "resnet")
        ),
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("amoebanet-b", "amoebanet-c", "inception")
        ),
    ],
    indirect=True,
)
def test_overfits_a_real_batch(narrow, digits):
    model, side = narrow
    originals, labels = digits
    resized = [np.asarray(Image.fromarray(image).resize((side, side))) for image in originals]
    images = np.stack(resized)[..., None] / np.float32(128) - 1
    optimizer = optax.flatten(optax.adam(optax.cosine_decay_schedule(0.02, STEPS)))

    @jax.jit
    def step(params, statistics, state, images, index):
        key, progress = jax.random.fold_in(KEY, index), 0.1 * index / STEPS
        gradients, statistics = jax.grad(training_loss, argnums=1, has_aux=True)(
            model, params, statistics, images, labels, key, progress
        )
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), statistics, state

    variables = jax.jit(initialize, static_argnums=0)(model, images)
    params, statistics = variables["params"], variables["batch_stats"]
    state = jax.jit(optimizer.init)(params)
    for index in range(STEPS):
        params, statistics, state = step(params, statistics, state, images, index)

    # Evaluation needs no key, and rests on the running statistics and the expected noise.
    logits = jax.jit(model.apply, static_argnames="train")(
        {"params": params, "batch_stats": statistics}, images, train=False
    )
    np.testing.assert_array_equal(logits.argmax(-1), labels)
