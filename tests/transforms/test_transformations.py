"""The transforms give the same results inside JAX's transformations, and on every platform."""

import re
from collections import defaultdict
from contextlib import nullcontext

import jax
import numpy as np
import pytest
from jax.extend.mlir import ir
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from aajax import transforms as T
from tests.lowerings import collectives, custom_calls
from tests.ops.samples import random_chains
from tests.transforms.samples import (
    CLASSES,
    EVERY,
    KEY,
    annotated,
    assert_same,
    batch_for,
    code_of,
    labeled,
    names,
    noise,
    with_range,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

IN_CI = pytest.mark.integration
IMAGES, KEYS = noise(), jax.random.split(KEY, 4)


def chain_of(*parts):
    return T.chain(*(EVERY.get(part, part) for part in parts), keypoint_pairs=[(0, 1)])


# Between them, these hold every transform. Their images are floats, which are not rounded.
MIX = T.choice(EVERY["mixup"], EVERY["cutmix"], T.chain())
RECIPES = {
    "geometry": (
        chain_of("pad", "resize", "center crop", "crop", "flip", "policy", "cutout"),
        annotated(noise(dtype=np.float32)),
    ),
    "warps": (
        T.chain(*(EVERY[name] for name in ("mosaic", "affine", "rot90", "elastic", "letterbox"))),
        annotated(noise((16, 10, 14, 3), np.float32)),  # a device has a whole mosaic
    ),
    "color": (
        chain_of("policy", "jitter", "hue", "inception", "normalize", "erase", MIX),
        labeled(noise(dtype=np.float32)),
    ),
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES)


def mesh_of(axis_type, shape=(4, 1)):
    return jax.make_mesh(shape, ("data", "model"), axis_types=(axis_type,) * 2)


def shard_map(function, specs):
    def on_one_device(batch, keys):
        return jax.tree.map(lambda value: value[None], function(batch, keys[0]))

    mesh = mesh_of(AxisType.Auto)
    return jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=P("data"))


@IN_CI
@each_recipe
@pytest.mark.parametrize("way", ["vmap", "pmap", "shard_map"])
def test_mapped_over_keys(way, recipe):
    prepare, batch = RECIPES[recipe]
    mapped = {
        "vmap": jax.jit(jax.vmap(prepare, (None, 0))),
        "pmap": jax.pmap(prepare, in_axes=(None, 0)),
        "shard_map": jax.jit(shard_map(prepare, (P(), P("data")))),
    }
    result = jax.device_get(mapped[way](batch, KEYS))
    for index in (0, 3):
        assert_same({k: v[index] for k, v in result.items()}, prepare(batch, KEYS[index]))


@IN_CI
def test_vmap_over_single_images():
    prepare = chain_of("crop", "flip", "jitter", "erase")
    batch = jax.tree.map(lambda value: value[:4], RECIPES["geometry"][1])
    result = jax.jit(jax.vmap(prepare))(batch, KEYS)
    last = [{key: value[3] for key, value in each.items()} for each in (result, batch)]
    assert_same(last[0], prepare(last[1], KEYS[3]))


@pytest.mark.parametrize("name", names(EVERY, always=["jitter"]))
@pytest.mark.parametrize("images", [P(), P("data")], ids=["shared", "split"])
def test_shard_map_takes_any_transform(name, images):
    batch = batch_for(name, IMAGES)
    result = jax.eval_shape(shard_map(EVERY[name], (images, P("data"))), batch, KEYS)
    assert result["image"].shape[:2] == (4, 8 if images == P() else 2)


def assert_stays_sharded(prepare, batch, axis_type, mesh_is_set):
    sharding = NamedSharding(mesh_of(axis_type), P("data"))
    spread = jax.device_put(batch, sharding)
    with jax.set_mesh(sharding.mesh) if mesh_is_set else nullcontext():
        program = jax.jit(prepare).lower(spread, KEY).compile()
        result = program(spread, KEY)
    assert not collectives(program.as_text())
    for name, value in result.items():
        assert value.sharding.is_equivalent_to(sharding, value.ndim), name
    assert_same(result, prepare(batch, KEY))


@IN_CI
@each_recipe
@pytest.mark.parametrize(
    ("axis_type", "mesh_is_set", "platform"),
    [
        (AxisType.Auto, False, "cpu"),
        (AxisType.Explicit, False, "cpu"),
        (AxisType.Explicit, True, "cpu"),
        (AxisType.Auto, True, "tpu"),
    ],
    ids=str,
)
def test_a_sharded_batch_stays_where_it_is(recipe, axis_type, mesh_is_set, platform):
    with code_of(platform):
        assert_stays_sharded(*RECIPES[recipe], axis_type, mesh_is_set)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_sharded_batch_is_cropped_and_mixed_where_it_is(axis_type):
    prepare = chain_of("crop", "cutmix")
    assert_stays_sharded(prepare, batch_for("cutmix", IMAGES), axis_type, mesh_is_set=False)


@IN_CI
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_an_eager_call_keeps_the_sharding(axis_type):
    prepare, batch = chain_of("crop", "flip", "normalize", MIX), labeled(IMAGES)
    sharding = NamedSharding(mesh_of(axis_type, (2, 2)), P("data"))
    result = prepare(jax.device_put(batch, sharding), KEY)
    assert all(each.sharding.is_equivalent_to(sharding, each.ndim) for each in result.values())
    assert_same(result, prepare(batch, KEY))


@IN_CI
@pytest.mark.parametrize("count", [4, 12])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_mixing_with_an_odd_number_of_images_on_each_device(axis_type, count):
    batch = labeled(noise((count, 4, 6, 3), np.float32))
    spread = jax.device_put(batch, NamedSharding(mesh_of(axis_type), P("data")))
    assert_same(jax.jit(EVERY["mixup"])(spread, KEY), EVERY["mixup"](batch, KEY))


@pytest.mark.parametrize("name", names(EVERY, always=["erase"]))
@pytest.mark.parametrize("x64", [False, True])
def test_strict_promotion(name, x64):
    def lower(dtype):
        batch = batch_for(name, noise(dtype=dtype))
        step = jax.jit(with_range(EVERY[name], dtype))
        return step.trace(batch, KEY).lower(lowering_platforms=("cpu", "tpu"))

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        for dtype in (np.uint8, np.float64) if x64 else (np.uint16, jax.numpy.bfloat16):
            with jax.enable_x64(x64):
                result = lower(dtype).out_info
            kept = {key: value.dtype for key, value in batch_for(name, IMAGES).items()}
            kept["image"] = np.float32 if name == "normalize" else dtype
            if "label" in kept:
                kept["label"] = np.float32
            assert {key: value.dtype for key, value in result.items()} == kept


@IN_CI
@each_recipe
def test_x64_changes_nothing(recipe):
    prepare, batch = RECIPES[recipe]
    step = jax.jit(prepare)
    expected = step(batch, KEY)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.enable_x64():
        assert_same(step(batch, KEY), expected)


@IN_CI
def test_under_x64_a_tpu_gets_no_64_bit_operation_that_it_refuses():
    policy = T.policy(random_chains(operations=("Rotate", "Equalize"), length=1))
    prepare = chain_of(policy, "nearest crop", "hue")
    with jax.enable_x64():
        scene = annotated(noise((2, 128, 128, 3)))
        wide = {key: x.astype(np.int64 if key == "mask" else float) for key, x in scene.items()}
        traced = jax.jit(prepare).trace(wide, KEY)
        module = traced.lower(lowering_platforms=("tpu",)).compiler_ir()
    first_operands = defaultdict(set)

    def record(operation):
        if operation.operands:
            first_operands[operation.name].add(str(operation.operands[0].type.element_type))
        return ir.WalkResult.ADVANCE

    module.operation.walk(record)
    assert "f64" in first_operands["stablehlo.multiply"]
    assert first_operands["stablehlo.sort"] == {"f32"}
    assert "i64" not in first_operands["stablehlo.reduce_window"]
    assert not {"f64", "i64"} & first_operands["stablehlo.bitcast_convert"]


@pytest.mark.parametrize(
    ("platform", "name"),
    [
        ("tpu", "crop"),
        ("tpu", "pad"),
        *(
            pytest.param(platform, name, marks=IN_CI)
            for platform, name in [
                ("cuda", "crop"),
                ("cuda", "policy"),
                ("cuda", "resize"),
                ("tpu", "bicubic crop"),
                ("tpu", "nearest crop"),
                ("tpu", "reflect"),
                ("tpu", "policy"),
            ]
        ),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.float32, marks=IN_CI)])
def test_the_code_of_other_platforms_gives_the_same(platform, name, dtype):
    def program():
        return str(jax.make_jaxpr(lambda: EVERY[name](batch, KEY))())

    batch = batch_for(name, noise(dtype=dtype))
    expected = EVERY[name](batch, KEY)
    assert "platform_index" in program()
    with code_of(platform):
        result = EVERY[name](batch, KEY)
        assert not custom_calls(jax.jit(lambda: EVERY[name](batch, KEY)).lower().as_text())
        assert name == "policy" or "platform_index" not in program()
    # A CPU rounds uint8 between the two passes of a bilinear resize, as Pillow does.
    assert_same(result, expected, levels=name in ("crop", "bicubic crop", "resize"))


@pytest.mark.parametrize("name", [*names(EVERY, always=["crop"]), *names(["augmix"])])
def test_a_tpu_gets_no_gather_or_scatter(name):
    each = T.augmix() if name == "augmix" else EVERY[name]
    for images in (IMAGES, noise(dtype=np.float32)):
        batch = images if name == "augmix" else batch_for(name, images)
        program = jax.export.export(jax.jit(each), platforms=["tpu"])(batch, KEY).mlir_module()
        assert not re.search(r"stablehlo\.(gather|scatter)", program)


@IN_CI
@each_recipe
def test_a_step_is_traced_once(recipe):
    (prepare, batch), traces = RECIPES[recipe], []

    @jax.jit
    def step(batch, key):
        traces.append(None)
        return prepare(batch, key)

    results = {np.asarray(step(batch, key)["image"]).tobytes() for key in KEYS}
    assert (len(traces), len(results)) == (1, 4)


def test_equal_transforms_share_their_compilations(caplog):
    def prepare(key):
        parts = T.pad_and_crop(3, fill=[1, 2, 3]), T.normalize(np.full(3, 0.4), 0.2)
        return T.chain(*parts, T.choice(T.mixup(CLASSES), T.chain()))(labeled(IMAGES), key)

    first, second = KEYS[:2]
    prepare(first)
    with jax.log_compiles():
        prepare(second)
    assert not re.search("Compiling|tracing", caplog.text)


def test_a_resized_image_has_no_gradient():
    with pytest.raises(TypeError, match="no gradient with respect to the images"):
        jax.grad(lambda images: EVERY["crop"](images, KEY).sum())(noise(dtype=np.float32))


@IN_CI
@pytest.mark.parametrize("name", ["jitter", "affine", "motion_blur"])
def test_the_gradient_for_the_images_is_their_finite_difference(name):
    def loss(images):
        return ((EVERY.get(name) or T.motion_blur())(images, KEY) * weights).sum()

    images, weights = 0.4 + noise(dtype=np.float32) / 5, noise(dtype=np.float32)[::-1]
    step = 0.01 * weights[:, ::-1]
    expected = float(loss(images + step) - loss(images - step)) / 2
    assert np.sum(np.asarray(jax.grad(loss)(images)) * step) == pytest.approx(expected, rel=1e-3)


@IN_CI
def test_the_gradient_of_gamma_is_finite_at_black():
    gradient = jax.grad(lambda x: T.gamma(2)(x, KEY).sum())(np.float32([[[0], [0.25]]]))
    assert np.ravel(gradient) == pytest.approx([0, 0.5])


@IN_CI
def test_jitter_is_exported_for_any_batch_size():
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 14, 20, 3"), np.uint8)
    result = jax.export.export(jax.jit(EVERY["hue"]))(images, KEY).call(IMAGES, KEY)
    assert_same({"image": result}, {"image": EVERY["hue"](IMAGES, KEY)}, levels=1)


@IN_CI
def test_the_weights_of_a_model_get_their_gradient():
    def loss(weight):
        return weight * chain_of("crop", "jitter", "normalize")(IMAGES, KEY).mean()

    value, gradient = jax.jit(jax.value_and_grad(loss))(2.0)
    assert gradient == pytest.approx(value / 2)
