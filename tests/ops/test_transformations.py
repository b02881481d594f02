"""`augment` gives the same result inside each of JAX's transformations, and stays cheap there."""

import re
from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from tests import pillow_reference as pillow
from tests.compiling import quickly
from tests.lowerings import collectives
from tests.ops.samples import (
    ALWAYS,
    IN_CI,
    always,
    backends,
    on_backends,
    random_chains,
    random_choices,
    varied_images,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 4)
# One operation of each kind, which compiles faster than all sixteen. Most tests need only two.
KINDS = ("Rotate", "Equalize", "Solarize", "Sharpness", "Cutout", "SamplePairing")
EVERY_KIND = random_chains(operations=KINDS)
FEW = ("Rotate", "SamplePairing")
POLICY = random_chains(operations=FEW)
BATCHES = varied_images(32, 18, 16).reshape(4, 8, 18, 16, 3)

axis_types = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


def augment(images, key, policy=POLICY):
    return aajax.augment(images, policy, key)


def fresh_jit(function, **options):
    """A jit that no earlier test has traced under another backend."""
    return jax.jit(lambda *arguments: function(*arguments), **options)


def by_pillow(images, key, policy=POLICY, blocks=1):
    return pillow.replay_in_blocks(images, policy, aajax.draw(policy, key, len(images)), blocks)


def one_by_one(batches=BATCHES):
    return np.stack(list(map(by_pillow, batches, KEYS)))


def sharded(array, axis_type, spec=("data",), shape=(4, 1)):
    mesh = jax.make_mesh(shape, ("data", "model"), axis_types=(axis_type,) * 2)
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


@pytest.mark.parametrize(
    "mapped",
    [
        jax.vmap,
        jax.pmap,
        lambda f: lambda *xs: jax.lax.scan(lambda _, x: (None, f(*x)), None, xs)[1],
    ],
    ids=["vmap", "pmap", "scan"],
)
@on_backends(cpu=ALWAYS, cuda=IN_CI)
def test_mapped(backend, mapped):
    assert_array_equal(mapped(fresh_jit(augment))(BATCHES, KEYS), one_by_one())


@on_backends(cpu=ALWAYS, cuda=IN_CI)
def test_vmap_over_policies_inside_pmap(backend):
    policies = [random_chains(seed, operations=FEW) for seed in range(3)]
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *policies)
    each_policy = jax.vmap(augment, in_axes=(None, None, 0))
    result = jax.pmap(each_policy, in_axes=(0, 0, None))(BATCHES, KEYS, stack)
    assert_array_equal(np.array(result)[3], [by_pillow(BATCHES[3], KEYS[3], p) for p in policies])


@on_backends(cpu=IN_CI, cuda=IN_CI)
def test_nested_vmap_over_single_images(backend):
    keys = jax.random.split(KEY, BATCHES.shape[:2])
    result = jax.vmap(jax.vmap(augment))(BATCHES, keys)
    assert_array_equal(
        np.array(result)[2, :, None], list(map(by_pillow, BATCHES[2, :, None], keys[2]))
    )


def test_vmap_keeps_the_cpu_branch():
    program = (
        jax.jit(jax.vmap(augment, (0, 0, None)))
        .lower(BATCHES, KEYS, EVERY_KIND)
        .compile()
        .as_text()
    )
    assert re.search(r"conditional\(.*branch_computations=\{([^,}]+,){5}", program)


@pytest.mark.parametrize("shared_images", [False, True])
@on_backends(cpu=ALWAYS, cuda=IN_CI)
def test_shard_map(backend, shared_images):
    mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType.Auto,))
    mapped = jax.shard_map(
        lambda images, keys: augment(images[0], keys[0])[None],
        mesh=mesh,
        in_specs=(P() if shared_images else P("data"), P("data")),
        out_specs=P("data"),
    )
    batches = BATCHES[[0] * 4] if shared_images else BATCHES
    assert_array_equal(jax.jit(mapped)(BATCHES, KEYS), one_by_one(batches))


@pytest.mark.parametrize(
    ("backend", "axis_type", "mesh_is_set"),
    [
        *backends(AxisType.Auto, False, cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends(AxisType.Auto, True, cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
        *backends(AxisType.Explicit, False, cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
        *backends(AxisType.Explicit, True, cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
def test_sharded_batch_stays_where_it_is(backend, axis_type, mesh_is_set):
    images = sharded(np.concatenate(BATCHES), axis_type)
    with jax.set_mesh(images.sharding.mesh) if mesh_is_set else nullcontext():
        program = jax.jit(partial(augment, policy=EVERY_KIND)).lower(images, KEY).compile()
        result = program(images, KEY)
    assert result.sharding.is_equivalent_to(images.sharding, 4)
    assert not collectives(program.as_text())
    # Each shard is its own batch, so SamplePairing's partners come from it.
    choices = jax.device_get(aajax.draw(EVERY_KIND, KEY, 32))
    for shard, own in enumerate(np.reshape(np.asarray(result), BATCHES.shape)):
        drawn = jax.tree.map(lambda field, shard=shard: np.split(field, 4)[shard], choices)
        pillow.assert_matches(own, BATCHES[shard], EVERY_KIND, drawn)


@pytest.mark.parametrize(
    ("backend", "spec"),
    [
        *backends(("data",), cpu=IN_CI, cuda=IN_CI),
        *backends(("data", "model"), cpu=ALWAYS, cuda=IN_CI),
        *backends((), cpu=IN_CI, cuda=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
@axis_types
def test_other_shardings_eagerly(backend, axis_type, spec):
    policy = POLICY.without("SamplePairing")
    plain = np.float32(np.concatenate(BATCHES) / 255)
    images = sharded(plain, axis_type, spec, shape=(2, 2))
    result = augment(images, KEY, policy)
    assert_array_equal(result, augment(plain, KEY, policy))
    assert result.sharding.is_equivalent_to(images.sharding, 4)


@axis_types
@on_backends(cpu=IN_CI, cuda=IN_CI)
def test_vmap_over_a_sharded_axis(backend, axis_type):
    batches = sharded(BATCHES, axis_type)
    keys = sharded(KEYS, axis_type)
    with jax.set_mesh(batches.sharding.mesh):
        result = jax.jit(jax.vmap(augment))(batches, keys)
    expected = one_by_one()
    if (backend, axis_type) == ("cuda", AxisType.Auto):  # either axis could be the sharded one
        expected = np.stack(list(map(partial(by_pillow, blocks=4), BATCHES, KEYS)))
    assert_array_equal(result, expected)
    assert result.sharding.is_equivalent_to(batches.sharding, 5)


@pytest.mark.parametrize("axis_type", [None, AxisType.Auto, AxisType.Explicit], ids=str)
@on_backends(cpu=ALWAYS, cuda=IN_CI)
def test_every_image_draws_its_own_sub_policy(backend, axis_type):
    policy = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)], [("Invert", 0.0, 0)]])
    black = np.zeros((256, 4, 4, 3), np.uint8)
    images = black if axis_type is None else sharded(black, axis_type)
    white = np.asarray(fresh_jit(augment)(images, KEY, policy))[:, 0, 0, 0] == 255
    assert 96 <= white.sum() <= 160
    assert len({shard.tobytes() for shard in white.reshape(4, -1)}) == 4


def own_policy(function):
    return aajax.Policy.from_sub_policies([[(aajax.Operation("Own", function), 1.0, 9)]])


@axis_types
@on_backends(cpu=ALWAYS, tpu=ALWAYS)
def test_a_users_operation_may_branch_in_a_sharded_step(backend, axis_type):
    def blacken(image, value):
        return jax.lax.cond(value > 0.5, lambda: jnp.zeros(image.shape, image.dtype), lambda: image)

    assert not np.any(augment(sharded(BATCHES[0], axis_type), KEY, own_policy(blacken)))


@axis_types
def test_a_users_faulty_operation_is_named_in_a_sharded_step(axis_type):
    with pytest.raises((TypeError, ValueError), match="Own"):
        augment(sharded(BATCHES[0], axis_type), KEY, own_policy(lambda image, _: image[1:]))


def test_a_users_operation_gets_the_settings_around_the_call():
    policy = own_policy(lambda image, _: (image @ jnp.eye(3)).astype(np.uint8))

    def step(images):
        with jax.default_matmul_precision("highest"):
            return augment(images, KEY, policy)

    assert "HIGHEST" in jax.jit(step).lower(BATCHES[0]).as_text()


@IN_CI
def test_augmix_takes_choices_that_are_sharded_otherwise():
    policy = aajax.Policy.from_sub_policies([[("Invert", 0.5, 0)]], draws=2, sampling={"chains": 2})
    choices = aajax.draw(policy, KEY, 8)
    spread = partial(sharded, axis_type=AxisType.Explicit, shape=(2, 2))
    result = aajax.apply(spread(BATCHES[0]), policy, spread(choices, spec=("model",)))
    assert_array_equal(result, aajax.apply(BATCHES[0], policy, choices))


def test_keys_and_policies_share_one_trace():
    traces = []

    @jax.jit
    def step(images, policy, key):
        traces.append(None)
        return aajax.augment(images, policy, key)

    policies = [random_chains(seed, rows=5, operations=FEW) for seed in range(20)]
    results = [step(BATCHES[0], p, jax.random.key(seed)) for seed, p in enumerate(policies)]
    assert len(traces) == 1
    assert len({np.asarray(result).tobytes() for result in results}) == 20


def test_eager_calls_compile_once(caplog):
    augment(BATCHES[0], KEY)
    other_policy, other_key = random_chains(1, operations=FEW), KEYS[1]
    with jax.log_compiles():
        augment(BATCHES[1], other_key, other_policy)
    assert "Compiling" not in caplog.text


@on_backends(cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI)
@quickly(usual_fusions=True)
def test_temporary_memory_is_linear_in_pixels(backend):
    policy = random_chains(length=1)

    def temporary_bytes(side):
        images = jax.ShapeDtypeStruct((16, side, side, 3), jnp.uint8)
        program = fresh_jit(aajax.apply).lower(images, policy, random_choices(policy, 16)).compile()
        return program.memory_analysis().temp_size_in_bytes

    sides = (56, 160) if backend == "tpu" else (64,)  # a TPU has another method from 128 pixels
    for side in sides:
        assert 3 < temporary_bytes(2 * side) / temporary_bytes(side) < 4.5


@quickly(usual_fusions=True)
def test_a_cpu_holds_no_second_copy_of_the_batch():
    images = jax.ShapeDtypeStruct((128, 128, 128, 3), jnp.uint8)
    program = fresh_jit(augment).lower(images, KEY, EVERY_KIND).compile()
    assert program.memory_analysis().temp_size_in_bytes < images.size / 4


@pytest.mark.parametrize(("platform", "branches"), [("cpu", True), ("cuda", False), ("tpu", False)])
def test_the_platform_chooses_the_backend(platform, branches):
    traced = fresh_jit(augment).trace(BATCHES[0], KEY, EVERY_KIND)
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.sort" in program) == branches  # of the CPU's queue of steps
    assert bool(re.search(r"stablehlo\.(gather|scatter)", program)) == (platform != "tpu")


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_no_pass_is_built_for_an_operation_that_cannot_be_drawn(platform):
    signs = {
        "Rotate": r"shift_right_arithmetic.*18x16xi32",
        "Equalize": r"stablehlo\.scatter",
        "Brightness": r"18x(16x3|48)xf32",
    }
    for name in signs:
        traced = fresh_jit(augment).trace(BATCHES[0], KEY, always(name))
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert [each for each, sign in signs.items() if re.search(sign, program)] == [name]


@IN_CI
def test_with_jit_disabled():
    images = varied_images(2, 4, 4)
    with jax.disable_jit():
        assert_array_equal(aajax.augment(images, always("Invert"), KEY), ~images)


def test_strict_promotion_and_x64_change_nothing():
    images, policy = np.float32(BATCHES[0] / 255), random_chains(length=1)
    expected = by_pillow(BATCHES[0], KEY, policy)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.enable_x64():
        assert_array_equal(augment(BATCHES[0], KEY, policy), expected, strict=True)
        result = augment(images, KEY, policy)
        for each in (BATCHES[0], images):
            fresh_jit(augment).trace(each, KEY, policy).lower(lowering_platforms=("cuda", "tpu"))
    assert_allclose(result, np.float32(expected / 255), atol=1.001 / 255, strict=True)


@on_backends(cpu=IN_CI, cuda=IN_CI, tpu=IN_CI)
def test_x64_changes_no_bit(backend):
    images, policy = np.float32(BATCHES[0] / 255), random_chains()
    expected = augment(images, KEY, policy)
    with jax.enable_x64():
        assert_array_equal(augment(images, KEY, policy), expected, strict=True)


def test_a_step_that_ran_without_x64_runs_with_it():
    policy = random_chains(length=1, operations=FEW)
    step = fresh_jit(lambda images, key: jax.jit(aajax.augment)(images, policy, key))
    for x64 in (False, True, False):
        with jax.enable_x64(x64):
            assert_array_equal(step(BATCHES[0], KEY), by_pillow(BATCHES[0], KEY, policy))


def test_x64_may_be_on_for_only_a_part_of_a_step():
    def step(images, key):
        with jax.enable_x64():
            return augment(images.astype(np.float64), key, always("FlipX")).astype(np.float32)

    images = np.float32(BATCHES[0] / 255)
    assert_array_equal(jax.jit(step)(images, KEY), images[:, :, ::-1])
