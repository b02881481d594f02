"""Mosaic, against Pillow's pasting."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from aajax import transforms as T
from tests.transforms.samples import KEY, annotated, assert_same, code_of, draws, labeled, noise

pytestmark = pytest.mark.usefixtures("quick_compilation")

IN_CI = pytest.mark.integration
SIZE = HEIGHT, WIDTH = 24, 40
MOSAIC = T.mosaic(probability=0.7)
SCENE = annotated(noise())


def partners_of(index, count):
    return [(index - n) % count if count % 4 else index ^ n for n in range(4)]


def pasted(images, meeting, resampling):
    result, (y, x) = Image.fromarray(np.zeros_like(images[0])), meeting.tolist()
    corners = (x - 30, y - 18), (x, y - 18), (x - 30, y), (x, y)
    for image, corner in zip(images, corners, strict=True):
        result.paste(Image.fromarray(image).resize((30, 18), resampling), corner)
    return np.asarray(result)


@pytest.mark.parametrize("count", [8, pytest.param(7, marks=IN_CI)])
def test_the_images_are_those_that_pillow_pastes(count):
    images = noise((count, *SIZE, 3))
    drawn, results = draws(MOSAIC, images.shape), MOSAIC(images, KEY)
    assert 0 < drawn.applied.sum() < count
    for index, (applied, meeting) in enumerate(zip(*drawn, strict=True)):
        expected = pasted(images[partners_of(index, count)], meeting, Image.Resampling.BILINEAR)
        assert_allclose(np.int16(results[index]), expected if applied else images[index], atol=1)


def test_the_images_meet_anywhere_that_leaves_no_gap():
    meetings = draws(MOSAIC, (2000, *SIZE, 3)).value
    assert [*meetings.min(axis=0), *meetings.max(axis=0)] == [6, 10, 18, 30]


@IN_CI
def test_every_annotation_follows_its_object():
    """Image i shows one object, whose label is i + 1, with a keypoint at its center."""
    ids, box = np.arange(1, 9, dtype=np.int32), np.float32([4, 8, 20, 32]) / np.tile(SIZE, 2)
    mask = np.zeros((8, *SIZE), np.int32)
    mask[:, 4:20, 8:32] = ids[:, None, None]
    batch = {
        "image": np.uint8(mask[..., None]),
        "mask": mask,
        "boxes": np.float32([[box, [0] * 4]] * 8),
        "box_visibility": np.ones((8, 2), np.float32),
        "box_labels": np.stack([ids, -ids], axis=1),
        "keypoints": np.float32([[[0.5, 0.5], [1.2, 0.5], [np.nan] * 2]] * 8),
        "id": ids,
    }
    result, applied = jax.device_get(MOSAIC(batch, KEY)), draws(MOSAIC, (8, *SIZE, 1)).applied
    assert result.keys() == batch.keys()
    assert_array_equal(result["id"], ids)
    for index, tile in np.ndindex(8, 4):
        label, box = (result[key][index, 2 * tile] for key in ("box_labels", "boxes"))
        assert label == ids[index ^ tile]
        found = np.argwhere(result["mask"][index] == label)
        point, outside, _ = result["keypoints"][index, 3 * tile : 3 * tile + 3] * SIZE
        share = len(found) / (16 * 24 * (0.75**2 if applied[index] else 1))
        assert result["box_visibility"][index, 2 * tile] == pytest.approx(share, abs=0.08)
        assert np.isnan(outside).all() == (applied[index] or tile > 0)
        if not len(found):
            assert not box.any()
            assert np.isnan(point).all()
            continue
        assert_allclose(
            box * np.tile(SIZE, 2), [*found.min(axis=0), *found.max(axis=0) + 1], atol=1
        )
        if np.all((point >= 0) & (point < SIZE)):
            assert result["mask"][index, int(point[0]), int(point[1])] == label
    assert not result["boxes"][:, 1::2].any()


def test_the_labels_are_the_shares_of_the_pixels():
    batch = labeled(noise((8, *SIZE, 1)))
    batch["mask"] = np.broadcast_to(batch["label"][:, None, None], (8, *SIZE))
    result = T.mosaic(num_classes=5, probability=0.7)(batch, KEY)
    shares = (np.asarray(result["mask"])[..., None] == np.arange(5)).mean(axis=(1, 2))
    assert_allclose(result["label"], shares, atol=1e-6)


def test_a_label_is_the_images_only_with_a_number_of_classes():
    clips = annotated(noise((4, 2, 6, 8, 1))) | {"label": np.ones((4, 3), np.float32)}
    recipe = T.chain(T.flip(), T.mosaic(), keypoint_pairs=[(0, 1)])
    assert jax.eval_shape(recipe, clips, KEY)["label"].shape == (4, 12)
    assert jax.eval_shape(T.mosaic(num_classes=3), clips, KEY)["label"].shape == (4, 3)


@IN_CI
def test_the_code_of_a_tpu_gives_the_same():
    batch = annotated(noise((4, *SIZE, 3), np.float32))
    with code_of("tpu"):
        result = MOSAIC(batch, KEY)
    assert_same(result, MOSAIC(batch, KEY))


@pytest.mark.parametrize(
    ("transform", "batch", "message"),
    [
        (MOSAIC, labeled(noise()), "needs `num_classes` for 'label'"),
        (MOSAIC, {"image": noise(), "labels": np.arange(8)}, "'labels' must be an array with a"),
        (MOSAIC, SCENE | {"box_names": [["cat"] * 3] * 8}, "'box_names' must be an array with a"),
        (MOSAIC, SCENE | {"objects": {"label": np.ones((8, 3))}}, "'objects' may have an item"),
        (MOSAIC, SCENE | {"mask": noise() > 99}, "may have one for each box"),
        (T.mosaic(num_classes=2), labeled(noise()), "the labels go from 0 to 4"),
        (MOSAIC, noise()[0], "needs a batch of images"),
        (T.chain(MOSAIC, T.flip(), keypoint_pairs=[(0, 1)]), SCENE, "flip before it"),
        (T.chain(T.chain(MOSAIC), T.flip(keypoint_pairs=[(0, 1)])), SCENE, "flip before it"),
    ],
)
def test_what_would_be_wrong_afterwards_is_refused(transform, batch, message):
    with pytest.raises(ValueError, match=message):
        transform(batch, KEY)
