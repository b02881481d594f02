"""The pixels that the first release gave."""

import hashlib
import json

import jax
import numpy as np
import pytest

import aajax
from tests.released import RELEASED

HASHES = json.loads((RELEASED / "pixels.json").read_text())


@pytest.mark.parametrize("name", HASHES)
def test_a_named_policy_gives_the_same_pixels_for_the_same_key(name):
    images = np.random.RandomState(0).randint(20, 230, (128, 24, 32, 3)).astype(np.uint8)
    result = np.asarray(aajax.augment(images, aajax.load_policy(name), jax.random.key(7)))
    assert hashlib.sha256(result).hexdigest() == HASHES[name]
