"""On large images, a TPU runs a costly pass only on groups of the images that drew it."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_array_equal

import aajax
from tests import pillow_reference as pillow
from tests.lowerings import collectives
from tests.ops.samples import (
    IN_CI,
    random_chains,
    random_choices,
    varied_images,
)
from tests.platforms import lowered_for

pytestmark = pytest.mark.usefixtures("quick_compilation")

POLICY = random_chains(operations=("Rotate", "Equalize", "Solarize", "SamplePairing"))


@IN_CI
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_tpu_runs_as_many_groups_as_the_draw_needs(share):
    images, choices = varied_images(21, 128, 130), random_choices(POLICY, 21)
    choices = choices._replace(fired=choices.partner < share)
    with lowered_for("tpu"):
        pillow.assert_matches(aajax.apply(images, POLICY, choices), images, POLICY, choices)


@IN_CI
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_tpus_groups_stay_on_their_device_and_keep_floats(axis_type):
    policy = random_chains(operations=("TranslateX", "ShearY"), length=1)
    images, choices = np.float32(varied_images(16, 128, 128, 1) / 256), random_choices(policy, 16)
    mesh = jax.make_mesh((4,), ("data",), (axis_type,))
    sharded = jax.device_put(images, NamedSharding(mesh, PartitionSpec("data")))
    with lowered_for("tpu"):
        program = jax.jit(aajax.apply).lower(sharded, policy, choices).compile()
    assert not collectives(program.as_text())
    assert_array_equal(program(sharded, policy, choices), aajax.apply(images, policy, choices))
