"""For the same drawn parameters, each transform gives what torchvision or timm gives."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from aajax import transforms as T
from tests.ops.samples import varied_images
from tests.transforms.samples import CLASSES, KEY, draws, labeled, noise, rectangles

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("quick_compilation")]

IMAGES, FLOATS = noise(), noise(dtype=np.float32)
MODES = {"bilinear": "bilinear", "bicubic": "bicubic", "nearest": "nearest-exact"}
# Pairs of neighbors, in this order, are pairs of the first and the last, as timm mixes them.
OUTSIDE_IN = [0, 2, 4, 6, 7, 5, 3, 1]


def tensors(torch, images):
    return torch.tensor(np.moveaxis(np.array(images), -1, -3))


def arrays(results):
    return np.stack([np.moveaxis(each.numpy(), 0, -1) for each in results])


@pytest.mark.parametrize("size", [(10, 12), (3, 31)], ids=str)
@pytest.mark.parametrize("interpolation", MODES)
def test_random_resized_crop(torch, torchvision, interpolation, size):
    crop = T.random_resized_crop(size, interpolation=interpolation)
    window, mode = draws(crop, FLOATS.shape), torchvision.InterpolationMode(MODES[interpolation])
    expected = arrays(
        torchvision.functional.resized_crop(image, *place, size, mode)
        for image, place in zip(tensors(torch, FLOATS), rectangles(window), strict=True)
    )
    assert_allclose(crop.apply(FLOATS, window), expected, atol=1e-5)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_random_resized_crop_of_pillow_images(torchvision, interpolation):
    images = IMAGES // 2 + 64  # Pillow clips a cubic's overshoot between its two passes
    crop = T.random_resized_crop((10, 12), interpolation=interpolation)
    window, mode = draws(crop, images.shape), torchvision.InterpolationMode(interpolation)
    expected = [
        torchvision.functional.resized_crop(Image.fromarray(image), *place, (10, 12), mode)
        for image, place in zip(images, rectangles(window), strict=True)
    ]
    assert_allclose(np.int32(crop.apply(images, window)), np.int32(expected), atol=1, rtol=0)


@pytest.mark.parametrize(
    ("size", "interpolation"),
    [(10, "bilinear"), (9, "bicubic"), (23, "bicubic"), ((5, 33), "bilinear"), (11, "nearest")],
    ids=str,
)
@pytest.mark.parametrize("is_tall", [False, True])
def test_resize(torch, torchvision, size, interpolation, is_tall):
    images = FLOATS.swapaxes(1, 2) if is_tall else FLOATS
    theirs = torchvision.Resize(size, torchvision.InterpolationMode(MODES[interpolation]))
    result = T.resize(size, interpolation=interpolation)(images, KEY)
    assert_allclose(result, arrays(theirs(tensors(torch, images))), atol=1e-5)


@pytest.mark.parametrize("size", [14, (9, 12), (11, 15), (13, 17)], ids=str)
def test_center_crop(torch, torchvision, size):
    expected = arrays(torchvision.CenterCrop(size)(tensors(torch, IMAGES)))
    assert_array_equal(T.center_crop(size)(IMAGES, KEY), expected)


@pytest.mark.parametrize("size", [None, (16, 12)], ids=str)
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_pad_and_crop(torchvision, monkeypatch, mode, size):
    crop = T.pad_and_crop(3, size=size, fill=(9, 99, 255), mode=mode)
    window = draws(crop, IMAGES.shape)
    theirs = torchvision.RandomCrop(size or (14, 20), 3, fill=(9, 99, 255), padding_mode=mode)
    places = iter([(top + 3, left + 3, *sides) for top, left, *sides in rectangles(window)])
    monkeypatch.setattr(theirs, "get_params", lambda *_: next(places))
    expected = [np.asarray(theirs(Image.fromarray(image))) for image in IMAGES]
    assert_array_equal(crop.apply(IMAGES, window), expected)


@pytest.mark.parametrize("vertical", [False, True])
def test_flip(torch, torchvision, vertical):
    mirror = torchvision.functional.vflip if vertical else torchvision.functional.hflip
    chosen = np.arange(8) % 3 == 0
    pairs = zip(tensors(torch, IMAGES), chosen, strict=True)
    expected = arrays(mirror(image) if is_chosen else image for image, is_chosen in pairs)
    assert_array_equal(T.flip(vertical=vertical).apply(IMAGES, chosen), expected)


@pytest.mark.parametrize(("hue", "channels"), [(0, 3), (0.5, 3), (0.5, 1)])
def test_color_jitter_in_every_order(torch, torchvision, monkeypatch, hue, channels):
    images, jitter = varied_images(200, 6, 5, channels), T.color_jitter(0.8, 0.8, 0.8, hue)
    floats, drawn = np.float32(images / 255), draws(jitter, images.shape)
    assert len(np.unique(drawn.order, axis=0)) == 24
    theirs = torchvision.ColorJitter()
    parameters = zip(drawn.order.tolist(), *drawn.amounts.T.tolist(), strict=True)
    monkeypatch.setattr(theirs, "get_params", lambda *_: next(parameters))
    expected = arrays(map(theirs, tensors(torch, floats)))
    assert_allclose(jitter.apply(floats, drawn), expected, atol=3e-4)  # its gray sums to 0.9999
    assert_allclose(jitter.apply(images, drawn), 255 * expected, atol=0.6)


def test_normalize(torchvision):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    theirs = torchvision.Compose([torchvision.ToTensor(), torchvision.Normalize(mean, std)])
    assert_allclose(T.normalize(mean, std)(IMAGES, KEY), arrays(map(theirs, IMAGES)), atol=1e-6)


@pytest.mark.parametrize("each", [T.erase(0.4, mode="const"), T.cutout(6)], ids=lambda x: x.name)
def test_erasing(torch, torchvision, each):
    drawn = draws(each, FLOATS.shape)
    places = rectangles(getattr(drawn, "window", drawn))
    expected = arrays(
        torchvision.functional.erase(image, *place, v=0)
        for image, place in zip(tensors(torch, FLOATS), places, strict=True)
    )
    assert_array_equal(each.apply(FLOATS, drawn), expected)


@pytest.mark.parametrize("name", ["mixup", "cutmix", "choice"])
def test_mixing(torch, timm, monkeypatch, name):
    batch = labeled(FLOATS)
    mixup, cutmix = (make(CLASSES, label_smoothing=0.1) for make in (T.mixup, T.cutmix))
    keys = [jax.random.fold_in(KEY, index) for index in (0, 1)]
    blended, pasted = mixup(batch, keys[0]), cutmix(batch, keys[1])
    result = {"mixup": blended, "cutmix": pasted, "choice": T.choice(mixup, cutmix)(batch, KEY)}
    result = jax.device_get(result[name])
    is_pasted = (result["image"] == np.asarray(pasted["image"])).all(axis=(1, 2, 3))
    assert set(is_pasted) == {"mixup": {False}, "cutmix": {True}, "choice": {False, True}}[name]

    weights, window = draws(mixup, FLOATS.shape, keys[0]), draws(cutmix, FLOATS.shape, keys[1])
    places = np.array(rectangles(window))[OUTSIDE_IN][is_pasted[OUTSIDE_IN]]
    boxes = iter([(y, y + rows, x, x + columns) for y, x, rows, columns in places])
    theirs = timm.Mixup(mode="elem", label_smoothing=0.1, num_classes=CLASSES)
    parameters = weights[OUTSIDE_IN], is_pasted[OUTSIDE_IN]
    monkeypatch.setattr(theirs, "_params_per_elem", lambda _: parameters)
    monkeypatch.setattr(timm.mixup, "rand_bbox", lambda *_, **__: next(boxes))
    images, labels = theirs(
        tensors(torch, FLOATS[OUTSIDE_IN]), torch.tensor(batch["label"][OUTSIDE_IN])
    )
    assert_allclose(result["image"][OUTSIDE_IN], arrays(images), atol=1e-6)
    assert_allclose(result["label"][OUTSIDE_IN], labels.numpy(), atol=1e-6)
