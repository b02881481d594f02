"""Masks, boxes and clips, against what Pillow does to the same pixels."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import aajax
from tests import pillow_reference
from tests.ops.samples import (
    ALWAYS,
    IN_CI,
    WARPS,
    always,
    on_backends,
    random_chains,
    random_choices,
    varied_images,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
MIXED = random_chains(operations=(*WARPS, "Invert", "Cutout"))
IMAGES = varied_images(48, 12, 20)
MASK = np.random.default_rng(0).integers(-(2**31), 2**31, IMAGES.shape[:3], np.int32)


def sources_by_pillow(policy, choices, height, width):
    """For every output pixel, the number of the one that it shows, or -1."""
    rows = [
        [(name if name in WARPS else "Identity", p, m) for name, p, m in row]
        for row in policy.sub_policies
    ]
    numbers = np.arange(1, 1 + height * width, dtype="<u4").view(np.uint8).reshape(height, width, 4)
    coded = np.stack([numbers[..., :3]] * len(choices.fired))
    geometry = aajax.Policy.from_sub_policies(rows, policy.scale)
    return pillow_reference.replay(coded, geometry, choices, fill=0) @ [1, 2**8, 2**16] - 1


def moved_by_pillow(mask, policy, choices, ignore_label):
    sources = sources_by_pillow(policy, choices, *mask.shape[1:3])
    shown = np.stack([labels.ravel()[own] for labels, own in zip(mask, sources, strict=True)])
    return np.where(sources < 0, mask.dtype.type(ignore_label), shown).reshape(mask.shape)


def move(boxes, name, magnitude, sign, scale="paper", shape=(32, 32)):
    policy = always(name, magnitude, scale)
    choices = random_choices(policy, 1)._replace(sign=np.full((1, 1, 1), sign, np.int32))
    batch = {"image": np.zeros((*shape, 1), np.uint8), "boxes": np.float32(boxes)}
    return aajax.apply(batch, policy, choices)["boxes"]


@on_backends(cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI)
def test_a_mask_follows_the_warps_alone(backend):
    choices = random_choices(MIXED, len(IMAGES))
    result = aajax.apply({"image": IMAGES, "mask": MASK}, MIXED, choices, ignore_label=-7)
    assert_array_equal(result["mask"], moved_by_pillow(MASK, MIXED, choices, -7), strict=True)
    assert_array_equal(result["image"], pillow_reference.replay(IMAGES, MIXED, choices))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
def test_a_mask_keeps_its_dtype_and_its_last_axis(dtype):
    policy, mask = always("Rotate", 9), (MASK.astype(np.int64) * 77_777).astype(dtype)[..., None]
    choices = random_choices(policy, len(mask))
    with jax.enable_x64(dtype == np.int64):
        result = aajax.apply({"image": IMAGES, "mask": mask}, policy, choices)["mask"]
    assert_array_equal(result, moved_by_pillow(mask, policy, choices, 255), strict=True)


def test_boxes_hug_the_pixels_that_they_held():
    count, height, width = 200, 100, 160
    policy = aajax.Policy.from_sub_policies(
        [[(name, 1.0, m), ("TranslateY", 0.5, 2)] for name in WARPS for m in (2, 5)]
    )
    top, left = np.random.default_rng(1).integers(30, 50, (2, count, 1, 1))
    boxes = np.stack([top, left + 20, top + 20, left + 60], axis=-1)[:, 0] / ([height, width] * 2)
    batch = {"image": np.zeros((count, height, width, 1), np.uint8), "boxes": np.float32(boxes)}
    choices = random_choices(policy, count)
    result = np.asarray(aajax.apply(batch, policy, choices)["boxes"])[:, 0] * ([height, width] * 2)

    sources = sources_by_pillow(policy, choices, height, width)
    y, x = np.divmod(sources, width)
    held = (y >= top) & (y < top + 20) & (x >= left + 20) & (x < left + 60)
    for box, pixels in zip(result, map(np.argwhere, held), strict=True):
        assert_allclose(box, [*pixels.min(axis=0), *pixels.max(axis=0) + 1], atol=1.2)


def test_boxes_are_clipped_or_zeroed_and_padding_stays():
    boxes = [[0.1, 0.5, 0.2, 0.75], [0.1, 0.125, 0.2, 0.5], [0.1, 0.0, 0.2, 0.25], [0, 0, 0, 0]]
    left = [[0.1, 0.25, 0.2, 0.5], [0.1, 0, 0.2, 0.25], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert_allclose(move(boxes, "TranslateX", 8, 1, "authors"), left, atol=1e-6)
    assert not move(boxes, "TranslateX", 8, -1, "authors")[3].any()


def test_a_box_that_turns_past_a_corner_is_zeroed_though_its_hull_is_inside():
    # Turned by 45 degrees, the strip lies across the corner, 0.75 and more from the center.
    strip = [[-0.35, 0.0, -0.25, 1.0]]
    assert not move(strip, "Rotate", 3, 1, "wide").any()


def test_what_one_step_cuts_off_the_next_does_not_bring_back():
    policy = aajax.Policy.from_sub_policies([[("TranslateX", 1.0, 8)] * 2], "authors")
    choices = random_choices(policy, 1)._replace(sign=np.int32([[[1, -1]]]))
    batch = {"image": np.zeros((32, 32, 1), np.uint8), "boxes": np.float32([[0, 0.125, 1, 0.5]])}
    assert_allclose(aajax.apply(batch, policy, choices)["boxes"], [[0, 0.25, 1, 0.5]], atol=1e-6)


def test_color_operations_leave_both_alone():
    policy = random_chains(operations=("Solarize", "Cutout"))
    boxes = np.random.default_rng(0).uniform(-0.2, 1.2, (len(IMAGES), 3, 4)).astype(np.float16)
    batch = {"image": IMAGES, "mask": MASK, "boxes": boxes}
    result = aajax.apply(batch, policy, random_choices(policy, len(IMAGES)))
    assert_array_equal(result["mask"], MASK, strict=True)
    assert_array_equal(result["boxes"], boxes, strict=True)


@on_backends(cpu=ALWAYS, cuda=IN_CI)
def test_every_frame_gets_its_clips_choices(backend):
    policy = random_chains(operations=("Rotate", "Equalize", "Cutout", "SamplePairing"))
    clips = IMAGES.reshape(16, 3, *IMAGES.shape[1:])
    choices = random_choices(policy, 16)
    result = np.asarray(aajax.apply(clips, policy, choices))
    for time in range(3):
        pillow_reference.assert_matches(result[:, time], clips[:, time], policy, choices)


@pytest.mark.parametrize("axis", [pytest.param(AxisType.Auto, marks=IN_CI), AxisType.Explicit])
def test_annotated_clips_stay_on_their_devices(axis):
    policy, mesh = always("ShearX", 9), jax.make_mesh((4,), ("data",), (axis,))
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    batch = {
        "image": np.float32(IMAGES / 255).reshape(16, 3, 12, 20, 3),
        "mask": MASK.reshape(16, 3, 12, 20),
        "boxes": np.tile(np.float32([0.5, 0.4, 1, 0.6]), (16, 3, 2, 1)),
    }
    sharded = jax.device_put(batch, sharding)
    step = jax.jit(aajax.augment).lower(sharded, policy, KEY).compile()
    result, choices = step(sharded, policy, KEY), aajax.draw(policy, KEY, 16)
    assert "all-gather" not in step.as_text()
    assert all(each.sharding.is_equivalent_to(sharding, each.ndim) for each in result.values())
    last = moved_by_pillow(batch["mask"][:, 2], policy, choices, 255)
    assert_array_equal(np.asarray(result["mask"])[:, 2], last)
    # The rows from 6 to 12 slide by 0.3 of their number, in a width of 20.
    slid = np.where(choices.sign > 0, [0.5, 0.22, 1, 0.51], [0.5, 0.49, 1, 0.78])[:, None]
    assert_allclose(result["boxes"], np.broadcast_to(slid, (16, 3, 2, 4)), atol=1e-6)


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"mask": MASK * 1j}, TypeError, "integers, floats or booleans, got complex"),
        ({"mask": MASK[:, :5]}, ValueError, r"\(48, 12, 20\).*got \(48, 5, 20\)"),
        ({"mask": MASK.astype(np.int8)}, ValueError, "`ignore_label=255`.*-128 to 127"),
        ({"mask": list(MASK)}, TypeError, "array, got list"),
        ({"boxes": np.zeros((48, 4))}, ValueError, r"\(48, K, 4\).*got \(48, 4\)"),
        ({"boxes": np.zeros((48, 1, 4), int)}, TypeError, "fractions"),
        ({"boxes": np.full((48, 1, 4), 12.0)}, ValueError, "reach 12.*divide"),
    ],
)
def test_wrong_annotations_are_named(entries, error, message):
    with pytest.raises(error, match=message):
        aajax.augment({"image": IMAGES} | entries, always("Invert"), KEY)


@pytest.mark.parametrize(
    "entries",
    [{"mask": MASK}, {"boxes": np.zeros((48, 1, 4))}, {"keypoints": np.zeros((48, 1, 2))}],
)
def test_sample_pairing_is_refused(entries):
    with pytest.raises(ValueError, match=r"policy\.without\('SamplePairing'\)"):
        aajax.augment({"image": IMAGES} | entries, always("SamplePairing", 5), KEY)
