"""Masks, boxes and keypoints stay with the image's content, on images that are not square."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from aajax import transforms as T
from tests.ops.samples import always
from tests.transforms.samples import (
    EVERY,
    GEOMETRY,
    HEIGHT,
    KEY,
    WIDTH,
    annotated,
    covered,
    draws,
    names,
    noise,
    rectangles,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

COUNT, SIZE = 32, np.array([HEIGHT, WIDTH])
BOX = 4, 5, 10, 13  # in pixels
MOVERS = GEOMETRY | {
    "chain": T.chain(T.resize(21), T.flip(), T.pad_and_crop(4), T.center_crop((15, 24))),
    "choice": T.choice(T.flip(1), T.pad_and_crop(3), T.random_resized_crop((HEIGHT, WIDTH))),
}
ALWAYS = "crop", "pad", "flip"
each_mover = pytest.mark.parametrize("name", names(MOVERS, ALWAYS))
each_unmirrored = pytest.mark.parametrize(
    "name", names(sorted(MOVERS.keys() - {"reflect"}), ALWAYS)
)


def scene():
    """Each pixel's color is its own (y, x) and then 1, and its label is its index plus 1000."""
    centers = (np.moveaxis(np.mgrid[:HEIGHT, :WIDTH], 0, -1) + 0.5) / SIZE
    one = {
        "image": np.float32(np.dstack([centers, np.ones(SIZE)])),
        "mask": 1000 + np.arange(HEIGHT * WIDTH, dtype=np.int32).reshape(SIZE),
        "boxes": np.float32([BOX / np.tile(SIZE, 2), [0, 0, 0, 0]]),
        "box_visibility": np.float32([0.5, 1]),
        "keypoints": np.float32([*centers[::3, ::4].reshape(-1, 2), [np.nan, np.nan]]),
    }
    return {name: np.stack([value] * COUNT) for name, value in one.items()}


def moved(name):
    kept = ("image", "mask") if name == "reflect" else scene()
    return jax.device_get(MOVERS[name]({key: scene()[key] for key in kept}, KEY))


def sources(mask):
    """The (y, x) of the pixel that each label came from."""
    return np.stack(np.divmod(mask - 1000, WIDTH), axis=-1)


@each_mover
def test_the_mask_follows_the_image(name):
    result = moved(name)
    is_image, is_fill = result["image"][..., 2] > 0.999, result["image"][..., 2] < 0.6
    assert_array_equal(result["mask"] == 255, is_fill)
    apart = sources(result["mask"]) + 0.5 - result["image"][..., :2] * SIZE
    assert np.abs(apart[is_image]).max() < 0.6


@each_unmirrored
def test_keypoints_land_on_their_content(name):
    before, result = scene()["keypoints"][:, :-1], moved(name)
    assert np.isnan(result["keypoints"][:, -1]).all()
    points, size = result["keypoints"][:, :-1], np.array(result["image"].shape[1:3])
    is_inside = ((points >= 0) & (points < 1)).all(axis=-1)
    y, x = np.int32(points * size)[is_inside].T
    content = result["image"][np.nonzero(is_inside)[0], y, x, :2]
    assert is_inside.mean() > 0.2
    assert np.abs((content - before[is_inside]) * SIZE).max() < 1.001
    # One that is outside must have lost its pixel.
    labels = 1000 + np.int32(before * SIZE) @ [WIDTH, 1]
    is_shown = (result["mask"][:, None] == labels[..., None, None]).any(axis=(2, 3))
    is_far = (np.abs(points - 0.5) > 0.5 + 1 / size).any(axis=-1)
    assert not (is_shown & is_far).any()


@each_unmirrored
def test_boxes_surround_their_content(name):
    result = moved(name)
    places, size = sources(result["mask"]), np.tile(result["mask"].shape[1:], 2)
    is_object = ((places >= BOX[:2]) & (places < BOX[2:])).all(axis=-1)
    assert is_object.any(axis=(1, 2)).mean() > 0.5
    for pixels, box in zip(is_object, result["boxes"][:, 0] * size, strict=True):
        if len(found := np.argwhere(pixels)):
            assert_allclose(box, [*found.min(axis=0), *found.max(axis=0) + 1], atol=1)
        else:
            assert min(box[2:] - box[:2]) < 1
    assert not result["boxes"][:, 1].any()
    assert name == "resize" or not result["box_visibility"][:, 1].any()


@pytest.mark.parametrize("name", ["crop", "pad", "erase", "cutout"])
def test_visibility_is_the_share_of_the_box_that_is_left(name):
    batch = scene()
    drawn, result = draws(EVERY[name], batch["image"].shape), EVERY[name](batch, KEY)
    top, left, height, width = np.array(rectangles(getattr(drawn, "window", drawn))).T
    rows = np.clip(top + height, BOX[0], BOX[2]) - np.clip(top, BOX[0], BOX[2])
    columns = np.clip(left + width, BOX[1], BOX[3]) - np.clip(left, BOX[1], BOX[3])
    share = rows * columns / 48 if name in GEOMETRY else 1 - rows * columns / 48
    assert_allclose(result["box_visibility"][:, 0], 0.5 * share, atol=1e-5)


def darken(batch, _):
    return batch | {"image": batch["image"] * 1.0}


SOMETIMES = T.choice(T.cutout(50), T.chain())
TURN = aajax.Policy.from_sub_policies([[("Rotate", 1.0, 9), ("Cutout", 1.0, 9)]], "authors")
HIDING = {
    "two cutouts": T.chain(T.cutout(50), T.cutout(50)),
    "two choices": T.chain(SOMETIMES, darken, SOMETIMES),
    "a cutout and a crop": T.chain(T.cutout(50), T.flip(), T.pad_and_crop(40)),
    "erasing and a policy": T.chain(T.erase(1, mode="const"), T.chain(T.policy(TURN, fill=0))),
}


@pytest.mark.parametrize("name", names(HIDING, always=["two choices"]))
def test_a_part_that_several_transforms_hide_counts_once(name):
    images = np.zeros((COUNT, 80, 100, 1), np.float32)
    images[:, 10:70, 20:90] = 1
    batch = {"image": images, "box_visibility": np.ones((COUNT, 1), np.float32)}
    batch["boxes"] = np.tile(np.float32([1 / 8, 0.2, 7 / 8, 0.9]), (COUNT, 1, 1))
    result = HIDING[name](batch, KEY)
    assert result.keys() == batch.keys()
    seen = np.sum(result["image"], axis=(1, 2, 3)) / images[0].sum()
    assert_allclose(result["box_visibility"][:, 0], seen, atol=0.01 if "policy" in name else 1e-5)


def test_visibility_goes_on_from_what_a_users_function_makes_of_the_boxes():
    def first_only(batch, _):
        assert batch.keys() == {"image", "boxes", "box_visibility"}
        return batch | {"boxes": batch["boxes"][:1], "box_visibility": np.float32([0.5])}

    batch = {"image": noise((8, 8, 1)), "box_visibility": np.ones(2, np.float32)}
    batch["boxes"] = np.float32([[0, 0, 1, 1]] * 2)
    result = T.chain(T.center_crop(4), first_only, T.center_crop(2))(batch)
    assert_allclose(result["box_visibility"], [0.125])


@pytest.mark.parametrize("key", ["boxes", "keypoints"])
def test_reflected_padding_refuses_what_its_mirror_images_would_lack(key):
    with pytest.raises(ValueError, match=f"mirror images of objects, which '{key}' would not list"):
        EVERY["reflect"]({name: scene()[name] for name in ("image", key)}, KEY)


def test_a_box_that_leaves_becomes_zeros_and_a_keypoint_keeps_its_place():
    batch = {
        "image": noise((8, 16, 1)),
        "boxes": np.float32([[0, 0, 1, 0.25], [0, 0, 0.5, 0.5]]),
        "box_visibility": np.ones(2, np.float32),
        "keypoints": np.float32([[0, 1]]),
    }
    result = T.center_crop((4, 8))(batch, KEY)
    assert result["boxes"].tolist() == [[0, 0, 0, 0], [0, 0, 0.5, 0.5]]
    assert_allclose(result["box_visibility"], [0, 0.25], atol=1e-6)
    assert result["keypoints"].tolist() == [[-0.5, 1.5]]


def test_a_chain_keeps_a_keypoint_that_is_far_outside():
    batch = {"image": noise((40, 40, 1)), "keypoints": np.float32([[1, 1]])}
    result = T.chain(T.center_crop(2), T.flip(1))(batch, KEY)
    assert_allclose(result["keypoints"], [[10.5, -9.5]], atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("shape", "side", "points"),
    [
        ((16, 256), 16, [[0.5, 0.5], [0.5, 0.99]]),
        ((256, 16), 16, [[0.99, 0.5], [np.nan, np.nan]]),
        ((256, 256), 16, [[0.99, 0.98], [0.9, 0.3]]),
        ((64, 64), 4, [[0.99, 0.98], [0.97, 0.99]]),
    ],
)
def test_a_second_call_takes_keypoints_that_a_crop_left_far_outside(shape, side, points, wrap):
    batch = {"image": np.zeros((*shape, 1), np.uint8), "keypoints": np.float32(points)}
    result = wrap(T.flip(1))(wrap(T.center_crop(side))(batch, KEY), KEY)
    y, x = ((np.array(points) - 0.5) * shape / side + 0.5).T
    assert_allclose(result["keypoints"], np.stack([y, 1 - x], axis=1), atol=1e-4)


@given(st.integers(24, 600), st.integers(1, 20), st.booleans(), st.integers(0, 999))
def test_keypoints_in_pixels_are_still_refused(side, count, are_whole, seed):
    random = np.random.default_rng(seed)
    points = random.uniform(0, side, (16, count, 2))
    points = points.round() if are_whole else points
    points[random.random((16, count)) < 0.3] = random.choice([0, -1, np.nan])
    batch = {"image": np.broadcast_to(np.uint8(0), (16, side, side, 1)), "keypoints": points}
    with pytest.raises(ValueError, match="divide pixels by the image's size"):
        T.flip()(batch, KEY)


@pytest.mark.parametrize("vertical", [False, True])
def test_pairs_trade_places_only_in_a_mirror_image(vertical):
    batch, chosen = annotated(noise()), np.arange(8) % 2 == 0
    flip = T.flip(vertical=vertical, keypoint_pairs=np.array([[0, 3]]))
    expected, axis = batch["keypoints"].copy(), 0 if vertical else 1
    expected[chosen] = expected[chosen][:, [3, 1, 2, 0]]
    expected[chosen, :, axis] = 1 - expected[chosen, :, axis]
    assert_allclose(flip.apply(batch, chosen)["keypoints"], expected, atol=1e-6)


@pytest.mark.integration
def test_a_chain_gives_its_pairs_to_flips_and_policies():
    batch, policy = annotated(noise()), EVERY["policy"].policy.without("TranslateX")
    result = T.chain(T.flip(), T.policy(policy), T.flip(), keypoint_pairs=[(1, 2)])(batch, KEY)
    is_mirrored = (np.asarray(result["image"]) != batch["image"]).any(axis=(1, 2, 3))
    assert 0 < is_mirrored.sum() < 8
    mirrored = [0, 1] + batch["keypoints"][:, [0, 2, 1, 3]] * [1, -1]
    expected = np.where(is_mirrored[:, None, None], mirrored, batch["keypoints"])
    assert_allclose(result["keypoints"], expected, atol=1e-6)


def test_padding_gets_the_ignore_label():
    batch = {"image": noise((2, 2, 1)), "mask": np.ones((2, 2, 1), np.int8)}
    mask = T.chain(T.pad_and_crop(1, size=4), ignore_label=-1)(batch, KEY)["mask"]
    expected = np.pad(batch["mask"], [(1, 1), (1, 1), (0, 0)], constant_values=-1)
    assert_array_equal(mask, expected, strict=True)


def test_a_reflected_mask_needs_no_ignore_label():
    batch = {"image": noise((2, 2, 1)), "mask": np.int8([[1, 2], [3, 4]])}
    mask = T.pad_and_crop(1, size=4, mode="reflect")(batch, KEY)["mask"]
    assert_array_equal(mask, np.pad(batch["mask"], 1, "reflect"), strict=True)


@pytest.mark.parametrize("name", ["jitter", "normalize", "erase", "cutout"])
def test_a_transform_that_moves_no_pixel_keeps_them(name):
    batch = annotated(noise()) | {"depth": noise((8, HEIGHT, WIDTH))}
    result = EVERY[name](batch, KEY)
    for key in ("mask", "boxes", "keypoints", "depth"):
        assert_array_equal(result[key], batch[key])


@pytest.mark.parametrize("name", ["jitter", "normalize", "cutout", "policy", "chain"])
def test_a_transform_that_moves_no_pixel_passes_keypoints_of_any_form(name):
    invert = T.policy(always("Invert"))
    still = EVERY | {"policy": invert, "chain": T.chain(T.choice(invert, EVERY["erase"]))}
    batch = {"image": noise(), "keypoints": np.full((8, 17, 3), 20)}
    assert still[name](batch, KEY)["keypoints"] is batch["keypoints"]
    with pytest.raises(TypeError, match="keypoints must be floating point"):
        T.chain(still[name], T.flip())(batch, KEY)


def test_erasing_everything_hides_every_box():
    batch, cutout = annotated(noise()), T.cutout(2 * WIDTH)
    assert covered(draws(cutout, batch["image"].shape)).all()
    assert_allclose(cutout(batch, KEY)["box_visibility"], 0, atol=1e-6)
