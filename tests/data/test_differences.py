"""The words for how target photos differ from training photos."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from aajax.data.batches.crops import center_crop
from aajax.data.decoding.picture import to_array
from aajax.data.differences import describe_differences
from aajax.data.load import load_dataset

NONE_FOUND = "No simple difference was found"


def clouds(seed, size=(1.5, 1.5), count=40, channels=3):
    """Blotches with a little grain, in light and tints that vary. Values are from 0 to 1."""
    random = np.random.RandomState(seed)
    shapes = gaussian_filter(random.normal(size=(count, 32, 32, channels)), (0, *size, 1))
    light = random.uniform(0.8, 1.2, (count, 1, 1, 1)) + random.normal(
        0, 0.03, (count, 1, 1, channels)
    )
    images = (0.45 + 0.1 * shapes / shapes.std() + random.normal(0, 0.02, shapes.shape)) * light
    return images.clip(0, 1).astype(np.float32)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (lambda: clouds(1) / 2, "the target photos are darker."),
        (lambda: clouds(1) * np.float32([0.8, 1, 1.2]), "the target photos are cooler in color."),
        (lambda: clouds(1) / 3 + 0.3, "have less contrast"),
        (lambda: clouds(1).mean(axis=3, keepdims=True).repeat(3, axis=3), "are less colorful"),
        (lambda: gaussian_filter(clouds(1), (0, 0.8, 0.8, 0)), "are blurrier"),
        (lambda: clouds(1, (0.7, 0.7)), "finer patterns"),
        (lambda: clouds(1, (4, 0.6)), "more vertical edges"),
        (lambda: clouds(1) * (np.arange(32) < 16)[:, None], "more flat areas"),
    ],
)
def test_it_names_the_change(target, words):
    assert words in describe_differences(clouds(0), target().astype(np.float32), None)


@pytest.mark.parametrize(
    ("dtype", "white", "channels", "bands"),
    [(np.uint8, 255, 1, None), (np.uint16, 4095, 3, None), (np.uint16, 65535, 5, 5)],
)
def test_gray_deep_and_banded_photos_differ_only_if_they_were_changed(
    dtype, white, channels, bands
):
    old, new = ((clouds(seed, channels=channels) * white).astype(dtype) for seed in (0, 1))
    assert describe_differences(old, new, bands).startswith(NONE_FOUND)
    assert describe_differences(new // 2, old, bands).endswith("photos are brighter.")


def test_blank_or_few_photos_give_no_claim():
    blank = np.zeros((20, 8, 8, 3), np.uint8)
    assert describe_differences(blank, blank, None).startswith(NONE_FOUND)
    assert "too few photos" in describe_differences(clouds(0), clouds(1)[:3] / 2, None)


def test_two_halves_of_real_photos_do_not_differ(real_data):
    split = load_dataset(real_data / "imagenette/val").train
    images = np.stack([to_array(center_crop(split.open(i), 48)) for i in range(len(split))])
    for seed in range(5):
        halves = np.split(np.random.RandomState(seed).permutation(images), 2)
        assert describe_differences(*halves, None).startswith(NONE_FOUND)
