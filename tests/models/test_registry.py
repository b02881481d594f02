import jax
import jax.numpy as jnp
import pytest

from aajax.errors import InputError
from aajax.models import layers
from aajax.models.registry import build_model, family

pytestmark = pytest.mark.usefixtures("_blank_weights", "quick_compilation")


def shapes(model, height, width=None):
    """The logits and variables of an initialization, as shapes: nothing is computed."""
    images = jax.ShapeDtypeStruct((2, height, width or height, 3), jnp.float32)
    return jax.eval_shape(
        lambda x: model.init_with_output({"params": jax.random.key(0)}, x, train=False), images
    )


# docs/reference/models.md says where each count comes from.
@pytest.mark.parametrize(
    ("name", "classes", "side", "count"),
    [
        ("wrn-40-2", 10, 32, 2_243_546),
        ("wrn-28-10", 10, 32, 36_479_194),
        ("shake-shake-32", 10, 32, 2_923_162),
        ("shake-shake-96", 10, 32, 26_192_922),
        ("shake-shake-112", 10, 32, 35_640_442),
        pytest.param("pyramidnet-272", 10, 32, 26_210_842, marks=pytest.mark.integration),
        ("amoebanet-b-6-128", 10, 32, 34_874_506),
        pytest.param("amoebanet-b-6-190", 1001, 331, 79_011_717, marks=pytest.mark.integration),
        pytest.param("amoebanet-c-6-228", 1001, 331, 155_277_228, marks=pytest.mark.integration),
        ("resnet50", 1000, 32, 25_557_032),
        pytest.param("resnet200", 1000, 64, 64_673_832, marks=pytest.mark.integration),
        ("inception-v4", 1000, 448, 42_679_816),
    ],
)
def test_parameter_count(name, classes, side, count):
    logits, variables = shapes(build_model(name, classes, jnp.bfloat16), side)
    assert (logits.shape, logits.dtype) == ((2, classes), jnp.float32)
    assert set(variables) == {"params", "batch_stats"}
    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"float32"}
    variables["params"].pop("auxiliary_head", None)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == count


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("small", "small"),
        ("wrn-16-3", "wrn"),
        ("shake-shake-7", "shake-shake"),
        ("pyramidnet-272", "pyramidnet"),
        ("amoebanet-b-6-128", "amoebanet"),
        ("amoebanet-c-6-228", "amoebanet"),
        ("resnet200", "resnet"),
        ("inception-v4", "inception"),
    ],
)
def test_family(name, expected):
    assert family(name) == expected
    assert build_model(name, 10, jnp.bfloat16).dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet-50", "'resnet-50'.*wrn-DEPTH-WIDTH.*shake-shake-WIDTH.*resnet50.*inception-v4"),
        ("", "unknown architecture"),
        ("wrn-28-0", "unknown architecture"),
        ("wrn-27-10", r"6n \+ 4"),
        ("shake-shake-1", "least width is 2"),
        ("wrn-16-100000", "limit is 1,000,000,000"),
        ("wrn-1204-16", "limit is 1,000,000,000"),
        ("wrn-600004-1", "600,004 layers, and the limit is 1,300"),
        ("small-100000", "limit is 1,000,000,000"),
        ("shake-shake-100000", "limit is 1,000,000,000"),
        pytest.param("small-" + "9" * 5000, "unknown architecture", id="very long"),
    ],
)
def test_a_wrong_name_says_what_would_work(name, message):
    with pytest.raises(InputError, match=message):
        build_model(name, 10)
    with pytest.raises(InputError, match=message):
        family(name)


@pytest.mark.parametrize(
    ("name", "count"),
    [("wrn-28-10", 36_479_194), ("shake-shake-96", 26_192_922), ("small-10", 3_252_170)],
)
def test_the_size_limit_uses_a_close_estimate(monkeypatch, name, count):
    monkeypatch.setattr(layers, "MAX_PARAMETERS", int(1.05 * count))
    assert build_model(name, 10).classes == 10
    monkeypatch.setattr(layers, "MAX_PARAMETERS", int(0.95 * count))
    with pytest.raises(InputError, match="parameters"):
        build_model(name, 10)


@pytest.mark.parametrize(
    ("name", "fewer_blocks", "least"),
    [
        ("amoebanet-b-6-128", {"repeats": 1}, 9),
        ("amoebanet-b-6-190", {"repeats": 1}, 67),
        ("inception-v4", {"blocks": (1, 1, 1)}, 75),
    ],
)
def test_the_least_size_is_stated_and_works(name, fewer_blocks, least):
    model = build_model(name, 10).clone(**fewer_blocks)
    with pytest.raises(InputError, match=f"at least {least}x{least} pixels, not 99x{least - 1}"):
        shapes(model, 99, least - 1)
    _, variables = shapes(model, 99, least)
    assert all(leaf.size for leaf in jax.tree.leaves(variables))


@pytest.mark.parametrize("name", ["small", "wrn-10-1", "shake-shake-7", "resnet50"])
def test_other_models_take_tiny_odd_images(name):
    logits, _ = shapes(build_model(name, 10), 1, 7)
    assert logits.shape == (2, 10)
