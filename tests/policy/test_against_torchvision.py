"""The published tables and two of the scales, against what torchvision itself prints."""

import math
from functools import partial

import pytest

import aajax
from aajax.policy.operations import REGISTRY, physical_value
from tests.pillow_reference import ENHANCERS, TORCHVISION


@pytest.mark.parametrize(
    ("name", "scale"), [("cifar10", "authors"), ("svhn", "authors"), ("imagenet", "paper")]
)
def test_published_tables(name, scale):
    policy = aajax.load_policy(name)
    unscaled = ("Invert", "Equalize", "AutoContrast")  # torchvision drops their magnitudes
    rows = [
        [[op, p, None if op in unscaled else m] for op, p, m in row] for row in policy.sub_policies
    ]
    assert rows == TORCHVISION["policies"][name]
    assert policy.scale == scale
    assert aajax.load_policy(name, scale="torchvision").scale == "torchvision"


@pytest.mark.parametrize(
    ("scale", "bins"), [("torchvision", 10), ("torchvision", 31), ("wide", 31)]
)
def test_scales(scale, bins):
    size = {side: TORCHVISION[side] for side in ("height", "width")}
    for name, printed in TORCHVISION[f"{scale} {bins}"].items():
        value = partial(physical_value, REGISTRY[name], sign=1, scale=scale, bins=bins, **size)
        ours = list(map(value, range(bins)))
        if name in ENHANCERS:
            assert ours == [1 + offset for offset in printed]
        elif name == "Solarize":
            assert list(map(math.ceil, ours)) == list(map(math.ceil, printed))
        elif name.startswith(("Translate", "Posterize")):
            assert ours == list(map(int, printed))
        else:
            assert ours == pytest.approx(printed, rel=3e-7)  # torchvision's are float32


def test_search_free_policies():
    names = {*TORCHVISION["wide 31"], "Identity", "AutoContrast", "Equalize"}
    rand, trivial = aajax.randaugment(3, 14), aajax.load_policy("trivialaugment")
    assert sorted(rand.sub_policies) == sorted([(name, 1, 14)] for name in names)
    assert (rand.draws, rand.bins, rand.scale) == (3, 31, "torchvision")
    assert sorted(trivial.sub_policies) == sorted([(n, 1, m)] for n in names for m in range(31))
    assert (trivial.draws, trivial.bins, trivial.scale) == (1, 31, "wide")
    assert aajax.load_policy("randaugment") == aajax.randaugment(2, 9)
