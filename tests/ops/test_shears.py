"""The TPU's warp at sizes where its reach and its canvas matter, against Pillow."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import aajax
from aajax.ops.geometry import WARPS
from aajax.ops.sliding import slide
from tests import pillow_reference as pillow
from tests.platforms import lowered_for


@pytest.mark.parametrize(
    ("height", "width", "scale", "bins"),
    [
        (448, 448, "paper", 10),
        (224, 224, "wide", 31),
        (301, 40, "wide", 31),
        (7, 5000, "torchvision", 10),
        (60, 1, "authors", 10),
    ],
)
def test_every_warp_moves_every_pixel_where_pillow_does(height, width, scale, bins):
    rows = [[(name, 1.0, magnitude)] for name in WARPS for magnitude in range(bins)]
    policy = aajax.Policy.from_sub_policies(rows, scale, bins=bins)
    # Every pixel has a colour of its own.
    numbered = np.arange(height * width, dtype="<u4").view(np.uint8).reshape(height, width, 4)
    images = np.broadcast_to(numbered[..., :3], (len(rows), height, width, 3))
    for sign in (1, -1):
        choices = aajax.draw(policy, jax.random.key(0), len(rows))._replace(
            sub_policy=np.arange(len(rows))[:, None], sign=np.full((len(rows), 1, 1), sign)
        )
        with lowered_for("tpu"):
            result = aajax.apply(images, policy, choices)
        assert np.array_equal(result, pillow.replay(images, policy, choices))


@given(st.integers(1, 20), st.integers(1, 20), st.integers(-30, 30), st.integers(0, 70))
def test_slide_is_indexing(size, length, least, span):
    offsets = np.arange(least, least + span + 1, dtype=np.int32)[:, None]
    lines = np.tile(np.arange(size, dtype=np.int32), (len(offsets), 1))
    result = jax.jit(lambda: slide(lines, offsets, (least, least + span), length, axis=1))()
    wanted = np.arange(length) + offsets
    inside = (wanted >= 0) & (wanted < size)
    assert_array_equal(np.asarray(result)[inside], wanted[inside])
