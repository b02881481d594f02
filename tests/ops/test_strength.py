"""`strength` takes a policy from no effect at 0 to its whole effect at 1."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import aajax
from aajax import transforms as T
from aajax.interop import PillowTransform
from aajax.interop.transform import apply_operation
from aajax.ops.strength import NEUTRAL_VALUES
from aajax.policy.operations import REGISTRY, physical_value
from aajax.policy.scales import SCALES
from tests.lowerings import collectives, operations
from tests.ops.samples import always, varied_images
from tests.transforms.samples import annotated, assert_same, noise

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
POLICY = aajax.Policy.from_sub_policies(
    [[("Rotate", 0.9, 9), ("Invert", 0.5, 0)], [("Brightness", 1.0, 0)], [("Solarize", 1.0, 2)]]
)
AUGMIX = aajax.Policy.from_sub_policies(
    [[("Brightness", 1.0, 9)], [("Invert", 1.0, 0)]], draws=3, sampling={"chains": 3}
)


@jax.jit
def augment(batch, policy, strength):
    return aajax.augment(batch, policy, KEY, strength=strength)


def test_one_program_goes_from_no_change_to_the_whole_policy():
    batch = annotated(noise((64, 14, 20, 3)))
    results = [augment(batch, POLICY, strength) for strength in (0.0, 0.25, 0.5, 0.75, 1.0)]
    assert augment._cache_size() == 1
    jax.tree.map(assert_array_equal, results[0], batch)
    assert_same(results[-1], aajax.augment(batch, POLICY, KEY))
    changes = [np.abs(np.int32(each["image"]) - batch["image"]).mean() for each in results]
    assert np.all(np.diff(changes) > 1)
    assert_same(augment(batch, POLICY, 7.0), results[-1])  # traced values are clipped
    assert_same(augment(batch, POLICY, -1.0), batch)
    assert_same(T.policy(POLICY, strength=0.5)(batch, KEY), results[2])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_augmix_goes_from_no_change_to_the_whole_policy(dtype):
    images = noise(dtype=dtype)
    assert_array_equal(augment(images, AUGMIX, 0.0), images)
    assert_array_equal(augment(images, AUGMIX, 1.0), aajax.augment(images, AUGMIX, KEY))


@pytest.mark.parametrize("name", ["cifar10", "rand-m9-mstd0.5-inc1", "augmix-m5-w4"])
def test_a_traced_strength_of_1_draws_what_no_strength_draws(name):
    policy = aajax.load_policy(name)
    usual = aajax.draw(policy, KEY, 5000)
    if usual.magnitude is None:
        usual = usual._replace(magnitude=policy.magnitudes[usual.sub_policy])
    traced = jax.jit(lambda s: aajax.draw(policy, KEY, 5000, strength=s))(1.0)
    jax.tree.map(assert_array_equal, tuple(traced), tuple(usual))


@pytest.mark.parametrize("scale", SCALES)
def test_the_average_value_is_in_proportion_to_the_strength(scale):
    """Its distance from the neutral value counts, and is 0 where the operation is left out."""
    names = list(NEUTRAL_VALUES)
    rows = [[(name, 1.0, magnitude) for name in names for magnitude in (0, 3, 9)]]
    policy, at = aajax.Policy.from_sub_policies(rows, scale), {"height": 999, "width": 999}
    value = partial(physical_value, sign=1, scale=scale, bins=10, **at)
    values = np.array([[value(REGISTRY[name], m) for m in range(10)] for name, _, _ in rows[0]])
    neutral = np.repeat(list(NEUTRAL_VALUES.values()), 3)
    distances, slots = np.abs(values - neutral[:, None]), np.arange(len(values))
    whole, largest_step = distances[slots, policy.magnitudes[0]], np.abs(np.diff(values)).max(1)
    is_rounded = np.repeat([name in ("Posterize", "MotionBlur") for name in names], 3)  # coarsely
    before = 0
    for strength in (0, 0.1, 0.4, 0.8):
        choices = jax.device_get(aajax.draw(policy, KEY, 2000, strength=strength))
        assert choices.magnitude.min() >= 0
        drawn = (distances[slots, choices.magnitude] * choices.fired)[:, 0]
        tolerance = 0.04 * whole + largest_step * np.where(is_rounded, 1, 0.1)
        assert np.all(np.abs(drawn.mean(0) - strength * whole) <= tolerance * (strength > 0))
        assert np.all(drawn >= before)  # also for each image
        before = drawn


@pytest.mark.parametrize("name", [name for name in NEUTRAL_VALUES if name != "SamplePairing"])
def test_a_neutral_value_changes_nothing(name):
    image = Image.fromarray(varied_images(1, 16, 20)[0])
    result = apply_operation(image, REGISTRY[name], NEUTRAL_VALUES[name], (0.5, 0.5), (0, 0, 0))
    assert_array_equal(result, image)


@pytest.mark.parametrize("name", ["Invert", aajax.Operation("Rotate", lambda image, _: image)])
def test_an_operation_without_a_neutral_value_is_applied_less_often(name):
    choices = aajax.draw(always(name, 7), KEY, 5000, strength=0.3)
    assert_array_equal(choices.magnitude, 7)
    assert_allclose(np.mean(choices.fired), 0.3, atol=0.02)


def test_pillow_follows_the_same_choices():
    images, choices = noise(), aajax.draw(POLICY, KEY, 8, strength=0.5)
    theirs = PillowTransform(POLICY).apply(list(map(Image.fromarray, images)), choices)
    assert_array_equal(aajax.apply(images, POLICY, choices), np.stack(theirs))


@pytest.mark.parametrize("strength", [-0.1, 1.5, np.nan, "1", None, np.ones(2)])
def test_other_strengths_are_refused(strength):
    with pytest.raises(ValueError, match="`strength` must be a number from 0 to 1"):
        aajax.draw(POLICY, KEY, 2, strength=strength)
    with pytest.raises(ValueError, match="`strength` must be a number from 0 to 1"):
        T.policy(POLICY, strength=strength)


def test_a_traced_strength_must_be_one_number():
    with pytest.raises(ValueError, match="`strength` must be one number for the whole batch"):
        augment(noise(), POLICY, np.ones(8))


def test_a_tpu_gathers_nothing():
    lowered = augment.trace(noise(), POLICY, 0.5).lower(lowering_platforms=("tpu",))
    assert not {"stablehlo.gather", "stablehlo.scatter"} & operations(lowered.as_text())


@pytest.mark.integration
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("policy", [POLICY, AUGMIX], ids=["plain", "augmix"])
def test_a_sharded_batch_gets_the_same_pixels(policy, axis_type):
    mesh, images = jax.make_mesh((4,), ("data",), (axis_type,)), noise()
    expected = augment(images, policy, 0.5)
    with jax.set_mesh(mesh):
        sharded = jax.device_put(images, NamedSharding(mesh, P("data")))
        step = augment.lower(sharded, policy, 0.5).compile()
        assert_array_equal(step(sharded, policy, 0.5), expected)
    assert not collectives(step.as_text())


@pytest.mark.integration
def test_each_device_may_have_its_own_strength():
    mesh, images = jax.make_mesh((2,), ("data",), (AxisType.Auto,)), noise()
    each = jax.shard_map(
        lambda x, s: augment(x, AUGMIX, s[0]), mesh=mesh, in_specs=P("data"), out_specs=P("data")
    )
    result = jax.jit(each)(images, np.float32([0, 1]))
    assert_array_equal(result[:4], images[:4])
    assert_array_equal(result[4:], aajax.augment(images[4:], AUGMIX, KEY))
