"""Temperature and Tint. test_exactness.py has them at every bin, sign and scale."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from aajax.policy.display import in_units
from aajax.policy.load import POLICY_NAMES
from aajax.policy.operations import PAPER_OPERATIONS, REGISTRY
from aajax.search.space import SearchSpace
from tests import pillow_reference as pillow
from tests.ops.samples import (
    ALWAYS,
    IN_CI,
    WHITE_BALANCE,
    always,
    every_entry,
    on_backends,
    random_choices,
)

pytestmark = pytest.mark.usefixtures("quick_compilation")

POLICY, CHOICES = every_entry(WHITE_BALANCE)
RAMPS = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16, 1), (len(CHOICES.fired), 1, 1, 1))


@on_backends(cpu=ALWAYS, cuda=IN_CI, tpu=IN_CI)
@pytest.mark.parametrize("channels", [1, 4])
def test_every_level_of_gray_and_alpha_images(backend, channels):
    images = RAMPS.repeat(channels, axis=-1)
    results = aajax.apply(images, POLICY, CHOICES)
    pillow.assert_matches(results, images, POLICY, CHOICES)
    assert_array_equal(results[..., -1], images[..., -1])


def test_the_colors_are_those_in_the_docs_and_masks_stay():
    batch = {"image": np.full((40, 16, 16, 3), 160, np.uint8), "mask": RAMPS[..., 0]}
    result = aajax.apply(batch, POLICY, CHOICES)
    colors = np.reshape(result["image"][:, 0, 0], (2, 10, 2, 3))  # name, bin, sign, channel
    assert (colors[:, 0] == 160).all()
    orange, blue, green, magenta = [255, 160, 40], [40, 160, 255], [100, 255, 100], [220, 40, 220]
    assert colors[:, 9].tolist() == [[orange, blue], [green, magenta]]
    assert_array_equal(result["mask"], batch["mask"])
    assert in_units("Tint", 9, "paper", 10, (32, 32)).endswith("75%")


def test_they_are_in_no_named_policy_and_not_among_the_papers_operations():
    for name in POLICY_NAMES:
        assert not set(aajax.load_policy(name).operations) & set(WHITE_BALANCE)
    # A search stores operations by their numbers in this order.
    assert SearchSpace().operations == PAPER_OPERATIONS == tuple(REGISTRY)[:16]
    assert tuple(REGISTRY)[16:19] == ("Identity", *WHITE_BALANCE)


@pytest.mark.parametrize("name", WHITE_BALANCE)
def test_a_users_operation_of_the_same_name_wins(name, tmp_path):
    own = aajax.Operation(name, lambda image, _: jnp.full_like(image, 7))
    always(name, 9).save(path := tmp_path / "policy.json")
    policy = aajax.load_policy(path, custom=[own])
    assert (aajax.apply(RAMPS.repeat(3, axis=-1), policy, random_choices(policy, 40)) == 7).all()
    policy.save(path)
    with pytest.raises(ValueError, match=f"'{name}' in this file is a user's own"):
        aajax.load_policy(path)
