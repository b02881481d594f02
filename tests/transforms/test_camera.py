"""The camera's transforms: their arguments and draws, every format, and JAX's transformations."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from aajax import transforms as T
from aajax.transforms import camera
from aajax.transforms.transform import About
from tests.lowerings import custom_calls
from tests.transforms.samples import KEY, annotated, assert_same, code_of, draws, noise, with_range
from tests.transforms.test_transformations import assert_stays_sharded, shard_map

pytestmark = pytest.mark.usefixtures("quick_compilation")

IN_CI = pytest.mark.integration
CAMERA = {name: getattr(T, name)() for name in camera.__all__}
# A choice, because in a chain JPEG would magnify the others' rounding errors.
ANY = T.choice(*CAMERA.values())
IMAGES = noise((32, 9, 12, 3))

REFUSALS = {
    "`std` must be a number from 0 to 1, got 10": lambda: T.noise(10),
    "`std` must be two numbers, the lower first": lambda: T.noise((0.2, 0.1)),
    "`sigma` must be a number from 0 to 16, got 1000": lambda: T.blur((1, 1000)),
    "`sigma` must be a number from 0 to 1, got (0, 1)": lambda: T.stain((0, 1)),
    "`length` must be odd": lambda: T.motion_blur((3, 8)),
    "`length` must be a number from 1 to 63, got 65": lambda: T.motion_blur(65),
    "`quality` must be a whole number from 1 to 100, got 50.5": lambda: T.jpeg(50.5),
    "`quality` must be a number from 1 to 100, got 0": lambda: T.jpeg((0, 90)),
    "`exponent` must be a number from 0.01 to 100, got 120": lambda: T.gamma((80, 120)),
    "`size` must be a number from 1 to 11, got 13": lambda: T.random_convolution(13),
    "`mix` must be a number from 0 to 1, got 'all'": lambda: T.random_convolution(mix="all"),
    "`probability` must be a number from 0 to 1, got 2": lambda: T.grayscale(probability=2),
    "stain needs gray or RGB images, not 2 bands": lambda: T.stain()(noise((1, 4, 4, 2)), KEY),
    "blur needs the values of black and white": lambda: T.blur()(noise(dtype=np.uint16), KEY),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        REFUSALS[message]()


@IN_CI
def test_every_example_draws_from_the_whole_range():
    drawn = {name: draws(each, (2000, 4, 4, 3)).value for name, each in CAMERA.items()}
    for values, low, high in [
        (drawn["noise"].std, 0.01, 0.05),
        (drawn["blur"], 0.1, 2),
        (drawn["gamma"], 0.8, 1.2),
        (drawn["motion_blur"].degrees, 0, 180),
        (drawn["stain"].alpha.ravel(), 0.95, 1.05),
        (drawn["stain"].beta.ravel(), -0.05, 0.05),
        (drawn["random_convolution"].mix, 0, 1),
    ]:
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3
    assert set(drawn["jpeg"]) == set(range(30, 96))
    assert set(drawn["motion_blur"].length) == {3, 5, 7}
    assert set(drawn["random_convolution"].size) == {1, 3, 5, 7}
    assert len({*drawn["noise"].seed}) == len({*drawn["random_convolution"].seed}) == 2000


def test_only_the_images_that_drew_it_change_and_labels_and_alpha_stay():
    batch, each = annotated(noise((40, 4, 6, 4))), T.noise(0.2, probability=0.5)
    result = each(batch, KEY)
    is_changed = (result["image"] != batch["image"]).any(axis=(1, 2, 3))
    assert_array_equal(is_changed, draws(each, batch["image"].shape).applied)
    assert 10 < is_changed.sum() < 30
    assert_array_equal(result.pop("image")[..., 3], batch.pop("image")[..., 3])
    assert_same(result, batch)


@IN_CI
@pytest.mark.parametrize("each", [T.color_jitter(), T.inception_jitter()], ids=lambda x: x.name)
def test_jitter_skips_the_examples_that_a_choice_gave_to_another(each):
    wanted = np.arange(len(IMAGES)) % 2 == 0
    result = each.run(IMAGES, KEY, About(), wanted)
    assert_array_equal((result != IMAGES).any(axis=(1, 2, 3)), wanted)


@IN_CI
def test_the_least_settings_change_nothing():
    mild = T.noise(0), T.blur(0), T.motion_blur(1), T.gamma(1), T.stain(0)
    assert_array_equal(T.chain(*mild, T.random_convolution(1, mix=0))(IMAGES, KEY), IMAGES)


@IN_CI
def test_one_gray_pixel_is_taken_and_the_filters_keep_it():
    images = noise((4, 1, 1, 1))
    filters = (CAMERA[name] for name in ("blur", "motion_blur", "random_convolution", "grayscale"))
    assert_array_equal(T.chain(*filters)(images, KEY), images)
    assert_allclose(T.chain(T.stain(0.01), T.jpeg(100), T.noise(0))(images, KEY), images, atol=16)


@IN_CI
def test_twelve_bits_in_five_bands_keep_their_range_and_their_levels():
    images = noise((7, 9, 12, 5), np.uint16) // 16
    others = [each for name, each in CAMERA.items() if name not in ("stain", "blur")] + [T.blur(1)]
    result = images
    for index, each in enumerate(others):
        drawn = draws(each, images.shape)._replace(applied=np.arange(7) == index)
        result = replace(each, about=About(value_range=(0, 4095))).apply(result, drawn)
    assert (result.dtype, int(result.max()) <= 4095) == (np.uint16, True)
    for before, after in zip(images, np.asarray(result), strict=True):
        assert np.mean(before != after) > 0.8
        assert np.mean(abs(after * (255 / 4095) % 1 - 0.5) < 0.4) > 0.5  # between 8-bit levels


@IN_CI
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_code_of_a_tpu_gives_the_same(dtype):
    images = noise(IMAGES.shape, dtype)
    with code_of("tpu"):
        result = jax.jit(lambda: ANY(images, KEY))()
    assert_same({"image": result}, {"image": ANY(images, KEY)})


@IN_CI
def test_a_sharded_batch_stays_where_it_is():
    assert_stays_sharded(ANY, {"image": IMAGES}, AxisType.Explicit, mesh_is_set=True)


@IN_CI
def test_shard_map_takes_clips_that_all_devices_share():
    clips, keys = noise((2, 3, 9, 12, 3)), jax.random.split(KEY, 4)
    lowered = jax.jit(shard_map(ANY, (P(), P("data")))).lower(clips, keys)
    assert lowered.out_info.shape == (4, *clips.shape)


@IN_CI
@pytest.mark.parametrize(
    ("dtype", "x64"), [(np.uint8, True), (np.float64, True), (jnp.bfloat16, False)]
)
def test_under_strict_promotion_a_tpu_gets_no_gather_scatter_or_custom_call(dtype, x64):
    prepare = with_range(T.chain(*CAMERA.values(), T.color_jitter(hue=0.1)), dtype)
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.enable_x64(x64),
    ):
        traced = jax.jit(prepare).trace(noise((8, 128, 130, 3), dtype), KEY)
        on_cpu, on_tpu = (traced.lower(lowering_platforms=(name,)) for name in ("cpu", "tpu"))
    assert on_cpu.out_info.dtype == dtype
    assert not re.search(r"stablehlo\.\w*(gather|scatter)", text := on_tpu.as_text())
    assert not custom_calls(text)
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo.convolution.*", text))
