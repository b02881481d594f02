"""The TPU's warp at sizes where its correction and its margins matter, against Pillow."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import aajax
from aajax.ops.indexing import slide
from tests import pillow_reference as pillow
from tests.ops.samples import (
    IN_CI,
    WARPS,
    every_entry,
)
from tests.platforms import lowered_for


@pytest.mark.parametrize(
    ("height", "width", "scale", "bins"),
    [
        pytest.param(448, 448, "paper", 4, marks=IN_CI),
        pytest.param(224, 224, "wide", 31, marks=IN_CI),
        pytest.param(301, 40, "wide", 31, marks=IN_CI),
        pytest.param(7, 5000, "paper", 4, marks=IN_CI),
        (60, 1, "authors", 10),
    ],
)
def test_every_warp_moves_every_pixel_where_pillow_does(height, width, scale, bins):
    policy, choices = every_entry(WARPS, scale, bins)
    # Every pixel has a color of its own.
    numbered = np.arange(height * width, dtype="<u4").view(np.uint8).reshape(height, width, 4)
    images = np.broadcast_to(numbered[..., :3], (len(choices.fired), height, width, 3))
    with lowered_for("tpu"):
        result = aajax.apply(images, policy, choices)
    assert np.array_equal(result, pillow.replay(images, policy, choices))


@pytest.mark.usefixtures("quick_compilation")
@given(st.integers(1, 20), st.integers(1, 20), st.integers(-30, 30), st.integers(0, 70))
def test_slide_is_indexing(size, length, least, span):
    offsets = np.arange(least, least + span + 1, dtype=np.int32)[:, None]
    lines = np.tile(np.arange(size, dtype=np.int32), (len(offsets), 1))
    result = jax.jit(lambda: slide(lines, offsets, (least, least + span), length, axis=1))()
    wanted = np.arange(length) + offsets
    inside = (wanted >= 0) & (wanted < size)
    assert_array_equal(np.asarray(result)[inside], wanted[inside])
