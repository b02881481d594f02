"""Input that would give a wrong result is refused, or gives NaN under jit."""

import pickle
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import FrozenDict
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import aajax
from aajax.interop import PillowTransform
from tests.ops.samples import ALWAYS, IN_CI, always, on_backends, random_choices, varied_images

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
N = 8  # also the height and the width, so that shapes coincide
IMAGES = varied_images(N, N, N)
FLOATS = np.random.default_rng(0).random(IMAGES.shape, np.float32)
MASK = np.zeros((N, N, N), np.int32)
BOXES = np.tile(np.float32([0.25, 0.25, 0.5, 0.5]), (N, 2, 1))
INVERT, SHIFT = always("Invert"), always("TranslateX", 9)
Target = namedtuple("Target", ["label", "bbox"])


def run(batch, policy=INVERT, **options):
    return aajax.apply(batch, policy, random_choices(policy, N), **options)


@pytest.mark.parametrize(
    ("entries", "place", "advice"),
    [
        ({"masks": MASK}, "['masks']", "mask"),
        ({"segmentation_mask": MASK[:, ::2, ::2]}, "['segmentation_mask']", "mask"),
        ({"instanceMasks": np.zeros((N, 3, 2, 2), bool)}, "['instanceMasks']", "mask"),
        ({"masks": [Image.new("L", (N, N))] * N}, "['masks']", "mask"),
        ({"depth": FLOATS[..., :1]}, "['depth']", "mask"),
        ({"label": MASK}, "['label']", "mask"),
        ({"heatmaps": np.zeros((N, 17, N, N))}, "['heatmaps']", "mask"),
        ({"views": [IMAGES, IMAGES]}, "['views'][0]", "mask"),
        ({"target": FrozenDict(mask=MASK[:, :3])}, "['target']['mask']", "mask"),
        ({"bboxes": BOXES}, "['bboxes']", "boxes"),
        ({"bbox": BOXES[:, 0]}, "['bbox']", "boxes"),
        ({"gt_boxes_xyxy": BOXES.tolist()}, "['gt_boxes_xyxy']", "boxes"),
        ({"BoundingBox": {"xmin": np.zeros(N)}}, "['BoundingBox']", "boxes"),
        ({"objects": [{"bbox": [1, 2, 3, 4]}] * N}, "['objects'][0]['bbox']", "boxes"),
        ({"target": Target(np.arange(N), BOXES)}, "['target']['bbox']", "boxes"),
        ({"kpts": BOXES[..., :2]}, "['kpts']", "keypoints"),
        ({"landmarks_2d": BOXES[..., :2]}, "['landmarks_2d']", "keypoints"),
    ],
)
def test_an_entry_that_would_stay_behind_is_refused_by_name(entries, place, advice):
    with pytest.raises(ValueError, match=f"'{advice}'.*take it out of the dict") as error:
        run({"image": IMAGES} | entries, SHIFT)
    assert f"batch{place} " in str(error.value)
    assert_array_equal(run({"image": IMAGES} | entries)["image"], ~IMAGES)  # no pixel moves


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap])
def test_it_is_refused_under_transformations_too(transform):
    with pytest.raises(ValueError, match=r"batch\['depth'\]"):
        transform(lambda batch: aajax.augment(batch, SHIFT, KEY))({"image": IMAGES, "depth": MASK})


def test_labels_ids_and_weights_pass_through_whatever_their_shape():
    others = {
        "label": np.eye(N),
        "id": np.arange(N) + 2**40,
        "weight": np.ones((N, 1, 1, 1)),
        "_mask": np.ones(N, bool),
        "class_mask": np.ones((N, N), bool),
        "attention_mask": np.ones((N, 5, 5), bool),
        "num_boxes": np.ones((N, 1)),
        "box_labels": np.ones((N, 2)),
        "points": [3] * N,
        "mask_path": ["a.png"] * N,
        "masks": np.array(["a.png"] * N),
        "bbox": None,
        "meta": {"size": (N, N), 7: "seven", "rng": KEY},
    }
    result = run({"image": IMAGES} | others, SHIFT)
    assert all(result[key] is value for key, value in others.items())


def mirror(image, _):
    return image[:, ::-1]


@pytest.mark.parametrize(
    "entries", [{"mask": MASK}, {"boxes": BOXES}, {"keypoints": BOXES[..., :2]}]
)
def test_a_custom_operation_may_move_pixels_unless_it_says_otherwise(entries):
    with pytest.raises(ValueError, match=r"Mirror may move.*moves_pixels=False|would not move"):
        run({"image": IMAGES} | entries, always(aajax.Operation("Mirror", mirror)))


def test_a_custom_operation_that_moves_no_pixel_leaves_masks_and_boxes_alone():
    own = aajax.Operation("Rotate", lambda image, _: ~image, moves_pixels=False)
    batch = {"image": IMAGES, "mask": IMAGES[..., 0], "boxes": BOXES, "depth": MASK}
    result = run(batch, always(own, 9))
    jax.tree.map(assert_array_equal, result, batch | {"image": ~IMAGES})


OUT_OF_RANGE = {
    "0 to 255": FLOATS * 255,
    "-1 to 1": FLOATS * 2 - 1,
    "-1 to 1, dark and dull": FLOATS * 0.3 - 0.4,
    "standardized": (FLOATS - 0.5) / 0.25,
    "bfloat16": (FLOATS * 255).astype(jnp.bfloat16),
}


@pytest.mark.parametrize("images", OUT_OF_RANGE.values(), ids=OUT_OF_RANGE)
def test_floats_in_another_range_are_refused_or_become_nan(images):
    for seen in (images, jnp.asarray(images), {"image": images}):
        with pytest.raises(ValueError, match=r"values from .* `value_range` is \(0, 1\)"):
            run(seen)
    assert np.isnan(np.float32(jax.jit(run)(images))).all()


def test_a_given_range_is_checked_too():
    with pytest.raises(ValueError, match=r"`value_range` is \(-1, 1\)"):
        run(FLOATS * 255, value_range=(-1, 1))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_not_hidden(value):
    images = FLOATS.copy()
    images[3, 0, 0, 0] = value
    with pytest.raises(ValueError, match="NaN or infinity"):
        run(images)
    assert np.isnan(jax.jit(run)(images)).all(axis=(1, 2, 3)).tolist() == [i == 3 for i in range(N)]


def test_an_image_is_nan_even_if_nothing_is_applied_and_no_callback_is_used():
    step = jax.jit(lambda images: run(images, always("Identity")))
    assert np.isnan(step(FLOATS * 255)).all()
    assert "callback" not in step.lower(FLOATS).as_text()


@IN_CI
def test_sharded_floats_are_checked():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit,))
    images = jax.device_put(FLOATS * 255, NamedSharding(mesh, PartitionSpec("data")))
    with pytest.raises(ValueError, match="values from"):
        run(images)
    assert np.isnan(jax.jit(run)(images)).all()


def test_dark_images_and_bicubic_overshoot_are_ordinary():
    edges = [Image.fromarray(np.float32(image[:4, :4, 0] > 0.5)) for image in FLOATS]
    resized = np.stack([each.resize((N, N), Image.Resampling.BICUBIC) for each in edges])
    assert resized.min() < -0.1
    assert resized.max() > 1.1
    for images in (np.repeat(resized[..., None], 3, axis=-1), FLOATS / 100, 0 * FLOATS):
        for result in (run(images), jax.jit(run)(images)):
            assert_allclose(result, 1 - images.clip(0, 1), atol=0.51 / 255)


def test_a_traced_fill_is_clipped_and_does_not_wrap():
    result = jax.jit(lambda fill: run(0 * IMAGES, SHIFT, fill=fill))(300)
    assert np.unique(result).tolist() == [0, 255]


@pytest.mark.parametrize("policy", [SHIFT, INVERT], ids=["moving", "not moving"])
def test_boxes_in_pixels_are_refused_or_become_nan(policy):
    boxes = BOXES.copy()
    boxes[2] *= N
    with pytest.raises(ValueError, match=r"boxes reach 4, .*divide"):
        run({"image": IMAGES, "boxes": jnp.asarray(boxes)}, policy)
    result = jax.jit(lambda boxes: run({"image": IMAGES, "boxes": boxes}, policy)["boxes"])(boxes)
    assert np.isnan(result).sum(axis=(1, 2)).tolist() == [0, 0, 8, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("label", [np.int64(2**31), np.int64(-(2**31) - 1), np.uint64(2**32)])
def test_labels_that_would_wrap_are_refused(label):
    with pytest.raises(ValueError, match=f"{label}.*do not fit"):
        run({"image": IMAGES, "mask": np.full(MASK.shape, label)})


def test_64_bit_labels_that_fit_are_kept():
    mask = np.full(MASK.shape, 2**31 - 1, np.int64)
    assert_array_equal(run({"image": IMAGES, "mask": mask})["mask"], mask)


@pytest.mark.parametrize(
    "differentiate",
    [
        jax.grad,
        jax.jacfwd,
        lambda f: jax.jit(jax.grad(f)),
        lambda f: jax.grad(jax.jit(f)),
        lambda f: jax.grad(jax.checkpoint(f)),
        lambda f: jax.grad(lambda x: jax.vmap(f)(x[None]).sum()),
    ],
)
def test_a_gradient_with_respect_to_the_images_is_refused(differentiate):
    with pytest.raises(TypeError, match=r"no gradient.*stop_gradient"):
        differentiate(lambda images: run(images).sum())(FLOATS)


def test_gradients_for_weights_pass_by_the_images():
    def loss(weight, images):
        def step(total, images):
            return total + weight * jax.checkpoint(run)(images).mean(), None

        computed = jax.lax.stop_gradient(weight * images)
        return jax.lax.scan(step, 0.0, images[None])[0] + weight * run(computed).mean()

    gradient = jax.grad(jax.jit(loss))(1.0, np.float32(IMAGES / 255))
    assert gradient == pytest.approx(2 * (1 - IMAGES.mean() / 255), rel=1e-4)


def test_another_policys_choices_are_refused():
    cifar, svhn = aajax.load_policy("cifar10"), aajax.load_policy("svhn")
    short = aajax.Policy.from_sub_policies(cifar.sub_policies[:5])
    choices = aajax.draw(cifar, KEY, N)
    pictures = list(map(Image.fromarray, IMAGES))
    for call in (
        lambda: aajax.apply(IMAGES, svhn, choices),
        lambda: aajax.apply(IMAGES, svhn, pickle.loads(pickle.dumps(choices))),
        lambda: PillowTransform(svhn).apply(pictures, choices),
        lambda: aajax.apply(IMAGES, short, aajax.Choices(*choices)),
        lambda: jax.jit(aajax.apply)(IMAGES, short, choices),
        lambda: jax.jit(lambda key: aajax.apply(IMAGES, svhn, aajax.draw(cifar, key, N)))(KEY),
    ):
        with pytest.raises(ValueError, match="drawn from another policy"):
            call()
    same_table = jax.device_put(aajax.load_policy("cifar10", scale="paper"))
    assert jax.eval_shape(lambda: aajax.apply(IMAGES, same_table, choices)).shape == IMAGES.shape


def test_choices_are_a_named_tuple_that_maps_with_handmade_ones():
    choices = aajax.draw(aajax.load_policy("cifar10"), KEY, N)
    assert " ".join(choices._fields) == "sub_policy fired sign centre partner magnitude mixing"
    augmix = aajax.draw(aajax.load_policy("augmix"), KEY, N)
    *_, magnitude, mixing = aajax.Choices(*augmix)
    assert magnitude is augmix.magnitude is not None
    assert mixing is augmix.mixing is not None
    handmade = aajax.Choices(**choices._asdict())._replace(sign=choices.sign)
    assert jax.tree.all(jax.tree.map(np.array_equal, choices, handmade))


@on_backends(cpu=ALWAYS, cuda=ALWAYS, tpu=IN_CI)
def test_vmap_over_an_empty_axis_gives_an_empty_batch(backend):
    policy = aajax.Policy.from_sub_policies([[("Rotate", 1, 9), ("SamplePairing", 1, 9)]])
    empty = np.zeros((0, *IMAGES.shape), np.uint8)
    assert jax.jit(jax.vmap(lambda images: run(images, policy)))(empty).shape == empty.shape
    nested = jax.vmap(jax.vmap(lambda images: run(images, policy)))
    for shape in [(2, *empty.shape), (0, 2, *IMAGES.shape)]:
        assert jax.jit(nested)(np.zeros(shape, np.uint8)).shape == shape


def test_vmap_over_an_empty_axis_of_annotated_floats_and_keys():
    batch = {"image": FLOATS[None][:0], "mask": MASK[None][:0], "boxes": BOXES[None][:0]}
    mapped = jax.vmap(lambda batch, key: aajax.augment(batch, SHIFT, key))
    result = mapped(batch, jax.random.split(KEY, 0))
    assert jax.tree.map(np.shape, result) == jax.tree.map(np.shape, batch)
