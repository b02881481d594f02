"""The camera's transforms beside other libraries, for the same drawn parameters."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from aajax import transforms as T
from tests import camera_reference as reference
from tests.transforms.samples import KEY, assert_same_distribution, draws, noise

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("quick_compilation")]

IMAGES = noise((24, 19, 29, 3))
FLOATS = noise(IMAGES.shape, np.float32)


def values_of(each, images=IMAGES):
    return draws(each, images.shape).value


def by_torch(torch, function, images, *values):
    """Calls a function of a CHW tensor and that image's values."""
    tensors = torch.from_numpy(np.float32(images)).permute(0, 3, 1, 2)
    results = map(function, tensors, *(each.tolist() for each in values))
    return torch.stack(list(results)).permute(0, 2, 3, 1).numpy()


def test_blur(torch, torchvision):
    def theirs(image, sigma):
        return torchvision.functional.gaussian_blur(image, 2 * math.ceil(3 * sigma) + 1, sigma)

    sigmas = values_of(blur := T.blur((0.1, 3)))
    assert_allclose(blur(FLOATS, KEY), by_torch(torch, theirs, FLOATS, sigmas), atol=1e-5)
    edges = IMAGES // 128 * 255
    assert_allclose(blur(edges, KEY), by_torch(torch, theirs, edges, sigmas), atol=3)


def test_gamma(torch, torchvision):
    exponents = values_of(gamma := T.gamma((0.3, 3)))
    theirs = torchvision.functional.adjust_gamma
    assert_allclose(gamma(FLOATS, KEY), by_torch(torch, theirs, FLOATS, exponents), atol=1e-5)
    expected = 255 * by_torch(torch, theirs, IMAGES / 255, exponents)
    assert_allclose(gamma(IMAGES, KEY), expected, atol=0.501)


def test_grayscale(torch, torchvision):
    expected = [reference.gray(image).repeat(3, axis=-1) for image in IMAGES]
    assert_array_equal(T.grayscale()(IMAGES, KEY), expected)
    expected = by_torch(torch, torchvision.Grayscale(3), FLOATS)
    assert_allclose(T.grayscale()(FLOATS, KEY), expected, atol=2e-4)  # its gray sums to 0.9999


@pytest.mark.parametrize("shape", [(19, 29, 3), (32, 4, 3), (10, 8, 1)], ids=str)
def test_jpeg_gives_pillows_bytes(shape):
    images, jpeg = noise((100, *shape)), T.jpeg()
    images[::2] = images[::2] // 128 * 255
    drawn = draws(jpeg, images.shape)._replace(value=np.arange(1, 101))
    expected = list(map(reference.compressed, images, drawn.value))
    assert_array_equal(jpeg.apply(images, drawn), expected)


def test_jpeg_of_floats_differs_from_pillows_by_its_rounding():
    expected = np.array(list(map(reference.compressed, IMAGES, values_of(T.jpeg()))))
    errors = np.abs(255 * T.jpeg()(np.float32(IMAGES / 255), KEY) - expected)
    assert errors.mean() < 3  # pure noise is the worst case


def test_noise(torch, torchvision):
    from torchvision.transforms import v2

    gray = np.full((2, 64, 64, 3), 0.5, np.float32)
    ours, theirs = T.noise(0.1)(gray, KEY), by_torch(torch, v2.GaussianNoise(sigma=0.1), gray)
    assert_same_distribution(np.ravel(ours), theirs.ravel())
    pairs = np.corrcoef([ours[0, 1:].ravel(), ours[0, :-1].ravel(), ours[1, 1:].ravel()])
    assert_allclose(pairs, np.eye(3), atol=0.04)
    expected = 255 * T.noise()(np.float32(IMAGES / 255), KEY)
    assert_allclose(T.noise()(IMAGES, KEY), expected, atol=0.52)


def test_motion_blur(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")

    def theirs(image, length, degrees):
        """Its angles are clockwise."""
        line = albumentations.MotionBlur((length,) * 2, False, (180 - degrees,) * 2, (0, 0), p=1)
        return line(image=image)["image"]

    drawn = draws(each := T.motion_blur((3, 9)), IMAGES.shape)
    expected = list(map(reference.smeared, np.float64(FLOATS), *drawn.value))
    assert_allclose(each.apply(FLOATS, drawn), expected, atol=1e-5)
    streak = drawn.value._replace(degrees=np.resize([0, 90, 10, 110], len(IMAGES)))
    expected = list(map(theirs, IMAGES, *(field.tolist() for field in streak)))
    assert_array_equal(each.apply(IMAGES, drawn._replace(value=streak)), expected)


def test_stain():
    color = pytest.importorskip("skimage.color")
    # It measures densities in units of log(1e6), and clips amounts that are negative.
    unit, amounts = math.log(1e6), 0.02 + 0.05 * np.float64(FLOATS)
    levels = 256 * color.hed2rgb(amounts) - 1
    stain = T.stain(0.2)
    alpha, beta = (field[:, None, None] for field in values_of(stain))

    def theirs(levels):
        return 256 * color.hed2rgb(alpha * color.rgb2hed((levels + 1) / 256) + beta / unit) - 1

    assert_allclose(255 * stain(np.float32(levels / 255), KEY), theirs(levels), atol=1e-3)
    images = reference.as_bytes(levels)
    assert_allclose(stain(images, KEY), theirs(np.float64(images)), atol=0.501)


@pytest.mark.parametrize("channels", [3, 5])
def test_random_convolution(torch, channels):
    def theirs(image, size, mix, seed):
        mean, reach = reference.mean_gray(image.permute(1, 2, 0).numpy()), size // 2
        kernel = np.float32(reference.random_kernel(size, mix, seed, channels))
        padded = torch.nn.functional.pad(image - mean, [reach] * 4, "reflect")
        weights = torch.from_numpy(kernel).permute(3, 2, 0, 1)
        return (torch.nn.functional.conv2d(padded, weights) + mean).clip(0, 255)

    images, each = noise((24, 19, 29, channels)), T.random_convolution()
    assert_allclose(each(images, KEY), by_torch(torch, theirs, images, *values_of(each)), atol=0.5)


def test_the_weights_of_a_random_convolution_have_a_variance_of_one_over_their_fan_in():
    dots = np.full((40, 11, 11, 3), 128 / 255, np.float32)
    dots[:, 5, 5, 0] += 0.1
    weights = (T.random_convolution(5, mix=1)(dots, KEY)[:, 3:8, 3:8] - 128 / 255) / 0.1
    assert stats.kstest(np.ravel(weights), stats.norm(0, 75**-0.5).cdf).pvalue > 1e-3
