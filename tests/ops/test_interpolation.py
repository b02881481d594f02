"""Bilinear and bicubic warps are within one level of Pillow's, on every backend."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import aajax
from aajax.interop import PillowTransform
from aajax.policy.operations import REGISTRY, physical_value
from tests.ops.samples import ALWAYS, IN_CI, WARPS, backends, every_entry, on_backends

FILL = (10, 128, 250)


def noise(*shape):
    """Black beside white is where an error in a position shows most."""
    return np.random.default_rng(0).choice(np.uint8([0, 3, 127, 255]), shape)


def by_pillow(images, policy, choices, interpolation, fill):
    """Returns Pillow's results, and where a source is so near an edge that rounding decides."""
    resample, (height, width) = Image.Resampling[interpolation.upper()], images.shape[1:3]
    y, x = np.indices((height, width)) + 0.5
    results, ties = [], []
    for image, row, sign in zip(
        images, choices.sub_policy.ravel(), choices.sign.ravel(), strict=True
    ):
        (name, _, m), size = policy.sub_policies[row][0], {"height": height, "width": width}
        value = physical_value(
            REGISTRY[name], m, sign, scale=policy.scale, bins=policy.bins, **size
        )
        a, b, c, d, e, f = matrix = REGISTRY[name].affine(value, height, width)
        bands = [
            band.rotate(value, resample, fillcolor=color)
            if name == "Rotate"
            else band.transform(band.size, Image.AFFINE, matrix, resample, fillcolor=color)
            for band, color in zip(
                map(Image.fromarray, image.transpose(2, 0, 1)), fill, strict=True
            )
        ]
        across, down = a * x + b * y + c, d * x + e * y + f
        gaps = np.stack([across, width - across, down, height - down])
        results.append(np.stack(bands, axis=-1))
        ties.append(((gaps != 0) & (np.abs(gaps) < 1e-9)).any(axis=0))
    return np.stack(results), np.stack(ties)


@pytest.mark.parametrize(
    ("backend", "interpolation", "scale", "size"),
    [
        *backends("bilinear", "paper", (23, 50), cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI),
        *backends("bicubic", "timm", (31, 18), cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI),
        *backends("bilinear", "wide", (40, 29), cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
        *backends("bilinear", "timm", (1, 3), cpu=IN_CI, cuda=IN_CI, tpu=IN_CI),
        *backends("bilinear", "authors", (300, 500), cpu=IN_CI),
    ],
    indirect=["backend"],
    ids=str,
)
@pytest.mark.usefixtures("quick_on_accelerators")
def test_every_warp_is_within_a_level(backend, interpolation, scale, size):
    policy, choices = every_entry(WARPS, scale)
    images = noise(len(choices.fired), *size, 3)
    result = aajax.apply(images, policy, choices, fill=FILL, interpolation=interpolation)
    expected, ties = by_pillow(images, policy, choices, interpolation, FILL)
    differences = np.abs(np.int16(result) - expected)
    assert ties.sum(axis=(1, 2)).mean() < 1
    assert differences[~ties].max() <= 1
    assert (differences > 0).mean() < 0.03


@on_backends(cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI)
@pytest.mark.usefixtures("quick_on_accelerators")
def test_floats_are_interpolated_as_floats(backend):
    policy, choices = every_entry(WARPS, bins=3)
    images = np.random.default_rng(0).random((len(choices.fired), 14, 21, 1), np.float32) / 100
    result = aajax.apply(images, policy, choices, fill=0, interpolation="bilinear")
    expected, ties = by_pillow(images, policy, choices, "bilinear", (0,))
    assert_allclose(np.asarray(result)[~ties], expected[~ties], atol=1e-6)
    translations = slice(12, 24)  # by whole pixels, so no bit changes
    assert_array_equal(result[translations], expected[translations])


def test_a_nearest_shift_by_half_a_pixel_is_the_same_in_jax_and_in_pillow():
    policy, choices = every_entry(["TranslateX"], "timm", 201)
    images = noise(len(choices.fired), 1, 200, 3)
    expected = PillowTransform(policy).apply(list(map(Image.fromarray, images)), choices)
    assert_array_equal(aajax.apply(images, policy, choices), expected)


def test_masks_stay_nearest():
    policy, choices = every_entry(WARPS)
    images = noise(len(choices.fired), 23, 50, 3)
    batch = {"image": images, "mask": images[..., 0]}
    result = aajax.apply(batch, policy, choices, interpolation="bilinear")
    assert_array_equal(result["mask"], aajax.apply(images, policy, choices, fill=255)[..., 0])


def test_the_pillow_transform_interpolates_alpha_as_a_band():
    policy, choices = every_entry(WARPS, bins=2)
    images = noise(len(choices.fired), 9, 12, 4)
    transform = PillowTransform(policy, interpolation="bilinear")
    expected, _ = by_pillow(images, policy, choices, "bilinear", (128, 128, 128, 0))
    assert_array_equal(transform.apply(list(map(Image.fromarray, images)), choices), expected)


def test_an_unknown_interpolation_is_refused():
    with pytest.raises(ValueError, match=r"nearest, bilinear, bicubic, got 'lanczos'"):
        aajax.augment(
            noise(2, 4, 4, 3), aajax.randaugment(), jax.random.key(0), interpolation="lanczos"
        )
