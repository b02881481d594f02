"""The transforms that warp, against other libraries with the same drawn parameters."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from scipy import ndimage

from aajax import transforms as T
from tests.transforms.samples import (
    KEY,
    WARPS,
    assert_same,
    assert_same_distribution,
    batch_for,
    code_of,
    draws,
    names,
    noise,
)

IN_CI = pytest.mark.integration
HEIGHT, WIDTH = SIZE = 37, 52
IMAGES = noise((6, *SIZE, 3))
CENTERS = np.mgrid[:HEIGHT, :WIDTH] + 0.5
ANY_AFFINE = {"scale": (0.5, 2), "translate": (0.2, 0.1), "shear": (-20, 10, -5, 15)}


def each_drawn(transform, images=IMAGES):
    """Yields an image, its value and its result."""
    drawn, results = draws(transform, images.shape), np.asarray(transform(images, KEY))
    for index, pair in enumerate(zip(images, results, strict=True)):
        yield pair[0], jax.tree.map(lambda x, index=index: x[index], drawn.value), pair[1]


def through_torchvision(torch, function, image, *arguments):
    """Also returns the pixels whose four neighbors are all inside: it darkens the others."""
    from torchvision.transforms import InterpolationMode

    planes = torch.tensor(np.dstack([image, np.ones(SIZE)])).permute(2, 0, 1)
    result = function(planes, *arguments, interpolation=InterpolationMode.BILINEAR)
    result = result.permute(1, 2, 0).numpy()
    return result[..., :-1], result[..., -1] > 1 - 1e-6, result[..., -1] == 0


def assert_like(result, expected, is_inside, is_outside):
    assert is_inside.mean() > 0.1
    assert_allclose(result[is_inside], expected[is_inside], atol=1.02)
    assert not result[is_outside].any()


@IN_CI
def test_affine_is_torchvisions(torch, torchvision):
    for image, (angle, move, scale, shear), result in each_drawn(T.affine(180, **ANY_AFFINE)):
        arguments = float(angle), move.tolist(), float(scale), shear.tolist()
        function = torchvision.functional.affine
        assert_like(result, *through_torchvision(torch, function, image, *arguments))


@IN_CI
def test_affine_draws_as_torchvision_does(torchvision):
    ours = draws(T.affine((-10, 170), **ANY_AFFINE), (2000, *SIZE, 3)).value
    ranges = (-10, 170), ANY_AFFINE["translate"], ANY_AFFINE["scale"], ANY_AFFINE["shear"]
    theirs = [np.hstack(torchvision.RandomAffine.get_params(*ranges, SIZE[::-1])) for _ in ours[0]]
    assert_same_distribution(np.column_stack(ours), theirs)


@IN_CI
def test_perspective_is_torchvisions(torch, torchvision):
    start = [[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]]
    for image, corners, result in each_drawn(T.perspective(0.6)):
        assert np.all(np.abs(corners - 0.5) >= 0.2)
        end = (corners * SIZE)[:, ::-1].tolist()
        function = torchvision.functional.perspective
        assert_like(result, *through_torchvision(torch, function, image, start, end))


def field_of(bumps, sigma):
    """The sum of Gaussians that the docs describe, by SciPy's filter."""
    spikes = np.zeros((2, *(2 * sigma * np.array(bumps.shape[1:]))))  # at every half pixel
    spikes[:, :: 2 * sigma, :: 2 * sigma] = bumps
    field = ndimage.gaussian_filter(spikes, (0, 2 * sigma, 2 * sigma), mode="constant", truncate=6)
    start = 6 * sigma + 1
    return 8 * np.pi * sigma**2 * field[:, start::2, start::2][:, :HEIGHT, :WIDTH]


@IN_CI
def test_elastic_is_torchvisions(torch, torchvision):
    for image, bumps, result in each_drawn(T.elastic(60, 4)):
        moves = torch.tensor(2 * np.dstack(field_of(bumps, 4)[::-1]) / SIZE[::-1])[None]
        function = torchvision.functional.elastic_transform
        assert_like(result, *through_torchvision(torch, function, image, moves))


@IN_CI
def test_elastic_moves_pixels_as_far_and_as_smoothly_as_torchvision(torchvision):
    def statistics(fields):
        return [fields.std(), np.diff(fields, axis=-1).std(), np.diff(fields, axis=-2).std()]

    ours = np.array([field_of(each, 3) for each in draws(T.elastic(50, 3), (60, *SIZE, 1)).value])
    theirs = torchvision.ElasticTransform.get_params([50.0] * 2, [3.0] * 2, [500, 500])
    assert_allclose(statistics(ours), statistics(250 * theirs[0, ..., 0].numpy()), rtol=0.05)


@pytest.mark.parametrize(
    ("interpolation", "order", "dtype"),
    [("bilinear", 1, np.float32), pytest.param("nearest", 0, np.uint16, marks=IN_CI)],
)
def test_a_reflected_border_is_scipys(interpolation, order, dtype):
    images = noise((4, *SIZE, 1), dtype)
    zoom_out = T.affine(180, scale=(0.15, 0.6), border="reflect", interpolation=interpolation)
    for image, value, result in each_drawn(zoom_out, images):
        cos, sin = (f(np.radians(value.degrees)) / value.scale for f in (np.cos, np.sin))
        matrix, middle = np.array([[cos, -sin], [sin, cos]]), (np.array(SIZE) - 1) / 2
        expected = ndimage.affine_transform(
            image[..., 0], matrix, middle - matrix @ middle, order=order, mode="reflect"
        )
        assert np.isclose(result[..., 0], expected, atol=2e-4, rtol=0).mean() > 0.998 + order / 1e3


@pytest.mark.parametrize("interpolation", names(["nearest", "bilinear", "bicubic"], ["bilinear"]))
def test_affine_is_pillows(interpolation):
    turn = T.affine(180, translate=0.2, fill=(9, 99, 199), interpolation=interpolation)
    for image, value, result in each_drawn(turn):
        expected = Image.fromarray(image).rotate(
            -float(value.degrees),
            Image.Resampling[interpolation.upper()],
            translate=value.translate.tolist(),
            fillcolor=(9, 99, 199),
        )
        assert (np.abs(np.int16(result) - expected) <= (interpolation != "nearest")).mean() > 0.998


@IN_CI
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_warp_that_moves_nothing_keeps_every_bit(dtype):
    images = noise((2, *SIZE, 4), dtype)
    still = T.chain(T.affine((360, 360)), T.perspective(0), T.elastic(0))
    assert_array_equal(still(images, KEY), images)


@pytest.mark.parametrize("size", [(6, 6), (5, 8), pytest.param((9, 5), marks=IN_CI)])
def test_rot90_is_pillows(size):
    images, seen = noise((16, *size, 3)), set()
    for image, turns, result in each_drawn(T.rot90(fill=7), images):
        turned = Image.fromarray(image).rotate(90 * int(turns), expand=True)
        expected = Image.new("RGB", size[::-1], (7, 7, 7))
        expected.paste(turned, [int(each / 2) for each in np.subtract(size[::-1], turned.size)])
        assert_array_equal(result, expected)
        seen.add(int(turns))
    assert seen == {0, 1, 2, 3}


@pytest.mark.parametrize("size", [(30, 28), pytest.param((45, 90), marks=IN_CI)])
def test_letterbox_is_pillows(size):
    for image, result in zip(IMAGES, T.letterbox(size, fill=114)(IMAGES), strict=True):
        inner = ImageOps.contain(Image.fromarray(image), size[::-1], Image.Resampling.BILINEAR)
        expected = Image.new("RGB", size[::-1], (114,) * 3)
        expected.paste(inner, tuple(np.subtract(size[::-1], inner.size) // 2))
        assert_allclose(np.int16(result), np.int16(expected), atol=1)


LABELED = {name: each for name, each in WARPS.items() if name != "zoom"} | {
    "chain": T.chain(T.perspective(), T.pad_and_crop(15)),
}


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("name", names(LABELED, ["affine"]))
def test_labels_land_on_their_content(name):
    """Each pixel holds its own place, so a result shows where each of its pixels came from."""
    count, box = 16, np.array([9, 14, 28, 40])
    one = {
        "image": np.float32(np.dstack([*CENTERS, np.ones(SIZE)])),
        "mask": np.float32(np.dstack(CENTERS)),
        "boxes": np.float32([box / np.tile(SIZE, 2), [0] * 4]),
        "box_visibility": np.ones(2, np.float32),
        "keypoints": np.float32([*CENTERS[:, 4::7, 4::7].reshape(2, -1).T / SIZE, [np.nan] * 2]),
    }
    batch = {key: np.stack([value] * count) for key, value in one.items()}
    result = jax.device_get(T.chain(LABELED[name], ignore_label=np.nan)(batch, KEY))
    size, is_image = np.array(result["mask"].shape[1:3]), result["image"][..., 2] > 0.999
    assert np.isnan(result["mask"][result["image"][..., 2] == 0]).all()
    assert (
        np.nanmax(np.abs(result["mask"] - result["image"][..., :2])[is_image])
        < 0.51 + (name == "letterbox") / 2
    )
    assert np.isnan(result["keypoints"][:, -1]).all()
    assert not result["boxes"][:, 1].any()
    for index, image in enumerate(result["image"]):
        points = result["keypoints"][index, :-1] * size
        content = np.stack(
            [ndimage.map_coordinates(x, points.T - 0.5, order=1) for x in image.T.swapaxes(1, 2)]
        )
        is_seen = content[2] > 0.999
        assert is_seen.any()
        assert_allclose(content[:2].T[is_seen], one["keypoints"][:-1][is_seen] * SIZE, atol=0.5)
        is_object = is_image[index] & ((image[..., :2] > box[:2]) & (image[..., :2] < box[2:])).all(
            -1
        )
        found, own = np.argwhere(is_object), result["boxes"][index, 0] * np.tile(size, 2)
        if result["box_visibility"][index, 0] > 0.999:
            assert_allclose(own, [*found.min(axis=0), *found.max(axis=0) + 1], atol=1.5)
        elif len(found):
            assert np.all((found >= own[:2] - 1) & (found <= own[2:]))
            shown = np.ptp(image[is_object, :2], axis=0) + 1
            assert result["box_visibility"][index, 0] < shown.prod() / (19 * 26) + 0.12


@pytest.mark.parametrize(
    ("platform", "name", "dtype"),
    [
        ("tpu", "affine", np.uint8),
        *(
            pytest.param(*case, marks=IN_CI)
            for case in [
                ("tpu", "zoom", np.float32),
                ("tpu", "zoom", np.uint8),
                ("tpu", "rot90", np.uint8),
                ("tpu", "perspective", np.uint8),
                ("tpu", "elastic", np.float32),
                ("cuda", "affine", np.uint8),
            ]
        ),
    ],
)
def test_the_code_of_other_platforms_gives_the_same(platform, name, dtype):
    batch = batch_for(name, noise((4, 70, 90, 3), dtype))  # larger than a tile's patch
    batch["mask"] = {"labels": batch["mask"], "stack": noise((4, 70, 90, 2)) > 99}
    with code_of(platform):
        result = WARPS[name](batch, KEY)
    expected = WARPS[name](batch, KEY)
    assert_same(result.pop("mask"), expected.pop("mask"))
    # A position can differ in its last bit, which here is 2**-15 of a pixel.
    images = (np.float64(each.pop("image")) for each in (result, expected))
    assert_allclose(*images, atol=1 if dtype == np.uint8 else 1e-4)
    assert_same(result, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.affine(scale=(2, 1)), "`scale` must be two numbers, the lower first"),
        (lambda: T.affine(scale=(0, 1)), "`scale` must be a number from 0.015625"),
        (lambda: T.affine(-5), "`degrees` must be a number from 0 to 360"),
        (lambda: T.affine(translate=(0.1, 0.1, 0.1)), "`translate` must be one number or two"),
        (lambda: T.affine(translate=10), "`translate` must be a number from 0 to 1"),
        (lambda: T.affine(shear=(1, 2, 3)), "`shear` must be one number, two or four"),
        (lambda: T.affine(border="wrap"), "`border` must be one of constant, reflect"),
        (lambda: T.rot90(probability=2), "`probability` must be a number from 0 to 1"),
        (lambda: T.affine(fill=(1, 2))(IMAGES, KEY), "`fill` must be one value or 3"),
        (lambda: T.rot90(fill=0.5), "`fill` must be whole numbers"),
        (lambda: T.perspective(0.9), "`distortion` must be a number from 0 to 0.6"),
        (lambda: T.elastic(sigma=0), "`sigma` must be a number from 1"),
        (lambda: WARPS["zoom"](batch_for("flip", IMAGES), KEY), "mirror images of objects"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
