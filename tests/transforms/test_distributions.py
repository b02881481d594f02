"""Each transform's draws have the distribution that torchvision's or timm's have."""

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from aajax import transforms as T
from tests.transforms.samples import KEY, assert_same_distribution, draws, rectangles

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("quick_compilation")]

COUNT = 4000
SHAPE = COUNT, 30, 44, 3


def described(places):
    """Adds what depends on two numbers at once: area, shape, and the far edges."""
    top, left, height, width = np.array(places).T
    joint = height * width, (1 + width) / (1 + height), top + height, left + width
    return np.stack([top, left, height, width, *joint], axis=1)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((30, 44), {}),
        ((44, 30), {"scale": (0.3, 0.9), "ratio": (0.4, 1.1)}),
        ((20, 150), {}),  # here and below, many draws fall back to the middle
        ((150, 21), {}),
        ((30, 33), {"scale": (0.97, 1.0), "ratio": (0.3, 3.0)}),
    ],
    ids=str,
)
def test_random_resized_crop(torchvision, timm, size, options):
    ours = rectangles(draws(T.random_resized_crop(8, **options), (COUNT, *size, 3)))
    image = Image.new("RGB", size[::-1])
    for make in (torchvision.RandomResizedCrop, timm.RandomResizedCropAndInterpolation):
        crop = make(8, **options)
        theirs = [crop.get_params(image, crop.scale, crop.ratio) for _ in range(COUNT)]
        assert_same_distribution(described(ours), described(theirs))


@pytest.mark.parametrize("size", [(9, 200), (201, 10), (10, 10)], ids=str)
def test_the_crop_when_no_try_fits(torchvision, size):
    options = {"scale": (0.99, 1.0), "ratio": (1.3, 1.9)}
    ours = rectangles(draws(T.random_resized_crop(8, **options), (2, *size, 3)))
    theirs = torchvision.RandomResizedCrop.get_params(Image.new("RGB", size[::-1]), **options)
    assert ours == [list(theirs)] * 2


def test_pad_and_crop(torch, torchvision):
    ours = np.add(rectangles(draws(T.pad_and_crop(3, size=(32, 40)), SHAPE)), [3, 3, 0, 0])
    padded = torch.zeros(3, 36, 50)
    theirs = [torchvision.RandomCrop.get_params(padded, (32, 40)) for _ in range(COUNT)]
    assert_same_distribution(described(ours), described(theirs))
    assert set(map(tuple, ours)) == set(theirs)


@pytest.mark.parametrize("options", [(), (0.2,)], ids=str)
def test_flip(torch, torchvision, options):
    flip, image = torchvision.RandomHorizontalFlip(*options), torch.tensor([[[0, 1]]])
    theirs = [int(flip(image)[0, 0, 0]) for _ in range(COUNT)]
    assert_same_distribution(np.int32(draws(T.flip(*options), SHAPE)), theirs)


def test_color_jitter(torchvision):
    options = 1.5, (0.7, 1.1), 0.3, 0.1
    ours, jitter = draws(T.color_jitter(*options), SHAPE), torchvision.ColorJitter(*options)
    ranges = jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue
    theirs = [jitter.get_params(*ranges) for _ in range(COUNT)]
    assert_same_distribution(ours.amounts, [amounts for _, *amounts in theirs])
    assert_same_distribution(ours.order, [order.tolist() for order, *_ in theirs])
    counts = np.unique(ours.order, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"probability": 0.25}),
        ({"probability": 1}, {"probability": 1}),
        (  # so tall that some images get no rectangle
            {"probability": 1, "scale": (0.2, 0.6), "ratio": (1.5, 6)},
            {
                "probability": 1,
                "min_area": 0.2,
                "max_area": 0.6,
                "min_aspect": 1.5,
                "max_aspect": 6,
            },
        ),
    ],
    ids=["default", "always", "tall"],
)
def test_the_erased_rectangle(torch, timm, ours, theirs):
    erase = timm.random_erasing.RandomErasing(**theirs, device="cpu")
    erased = erase(torch.ones(COUNT, 1, *SHAPE[1:3])).numpy()[:, 0] == 0
    rows, columns = erased.any(axis=2), erased.any(axis=1)
    places = np.stack([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)], axis=1)
    window = draws(T.erase(**ours), SHAPE).window
    assert_same_distribution(described(rectangles(window)), described(places))


@pytest.mark.parametrize("mode", ["pixel", "rand", "const"])
def test_the_erased_values(torch, timm, mode):
    def first_values(images):
        """The first erased pixel, and how the second differs from it."""
        pixels = np.array([image[image[..., 0] != 9][:2] for image in images])
        return np.concatenate([pixels[:, 0], pixels[:, 0] - pixels[:, 1]], axis=1)

    nines = np.full((COUNT, 12, 14, 3), 9, np.float32)
    erase = timm.random_erasing.RandomErasing(1, mode=mode, device="cpu")
    theirs = erase(torch.tensor(nines).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()
    ours = np.asarray(T.erase(1, mode=mode)(nines, KEY))
    assert_same_distribution(first_values(ours), first_values(theirs))


@pytest.mark.parametrize(("alpha", "probability"), [(0.8, 1), (0.2, 0.6), (8, 1)])
def test_mixup(timm, alpha, probability):
    theirs = timm.Mixup(alpha, prob=probability)._params_per_elem(COUNT)[0]
    assert_same_distribution(draws(T.mixup(10, alpha, probability=probability), SHAPE), theirs)


@pytest.mark.parametrize(("alpha", "probability"), [(1, 1), (0.3, 0.6)])
def test_cutmix(timm, alpha, probability):
    weights = timm.Mixup(0, alpha, prob=probability)._params_per_elem(COUNT)[0]
    boxes = [timm.mixup.rand_bbox(SHAPE[1:3], weight) for weight in weights]
    theirs = [(top, left, bottom - top, right - left) for top, bottom, left, right in boxes]
    ours = rectangles(draws(T.cutmix(10, alpha, probability=probability), SHAPE))
    assert_same_distribution(described(ours), described(theirs))


def test_choice(torchvision):
    weights = [1, 0, 5, 2]
    theirs = torchvision.RandomChoice([lambda _, i=i: i for i in range(4)], p=weights)
    ours = T.choice(*(lambda images, _, i=i: images + i for i in range(4)), weights=weights)
    chosen = ours(np.zeros((COUNT, 1, 1, 1), np.uint8), KEY)
    assert_same_distribution(np.asarray(chosen), [theirs(None) for _ in range(COUNT)])
