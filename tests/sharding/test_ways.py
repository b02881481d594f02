"""A step with a policy or transforms, in each way of sharding it over eight devices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import aajax
from tests import pillow_reference as pillow
from tests.lowerings import ALLOWED_CUSTOM_CALLS, collectives
from tests.sharding import checks
from tests.sharding.ways import DEVICES, WAYS

IN_CI = pytest.mark.integration
ALWAYS = {("Auto", 224, True), ("Explicit", 224, True)}

TABLE = pytest.mark.parametrize(
    ("way", "side", "pairs"),
    [
        pytest.param(*case, marks=() if case in ALWAYS else IN_CI)
        for way in WAYS
        for side in (32, 224)
        for case in [(way, side, False), (way, side, True)]
    ],
)
accelerators = pytest.mark.parametrize("platform", ["tpu", "cuda"])


def by_pillow(policy, images, parts, blocks):
    """The step sees `parts` batches, and SamplePairing's partners stay within `blocks`."""
    choices = aajax.draw(policy, checks.KEY, len(images) // parts)
    repeated = [np.concatenate([field] * parts) for field in choices[:5]]
    return pillow.replay_in_blocks(images, policy, repeated, blocks)


def assert_is_allowed(exported, way, platform):
    assert exported.devices == (1 if way == "one device" else DEVICES)
    assert exported.custom_calls <= ALLOWED_CUSTOM_CALLS
    indexes = exported.operations & {"stablehlo.gather", "stablehlo.scatter"}
    assert bool(indexes) == (platform == "cuda")


@TABLE
@accelerators
def test_a_step_is_serialized_with_no_call_into_python(
    on_eight_devices, way, side, pairs, platform
):
    exported = on_eight_devices(checks.export_augment, way, side, pairs, platform)
    assert_is_allowed(exported, way, platform)


@IN_CI
@pytest.mark.parametrize("way", WAYS)
@accelerators
def test_so_is_every_transform(on_eight_devices, way, platform):
    assert_is_allowed(on_eight_devices(checks.export_every_transform, way, platform), way, platform)


@IN_CI
@pytest.mark.parametrize(("way", "platform"), [*((way, "tpu") for way in WAYS), ("Auto", "cuda")])
def test_so_are_warps_and_cameras(on_eight_devices, way, platform):
    exported = on_eight_devices(checks.export_warps_and_cameras, way, platform)
    assert_is_allowed(exported, way, platform)


@TABLE
def test_a_tpus_code_gives_pillows_bytes_and_moves_nothing(on_eight_devices, way, side, pairs):
    ran, own = on_eight_devices(checks.run_augment, way, side, pairs, "tpu"), WAYS[way]
    blocks = own.shards if own.is_known else DEVICES
    expected = by_pillow(*checks.policy_and_images(side, pairs), own.parts, blocks)
    assert_array_equal(ran.result, expected, strict=True)
    assert ran.collectives == []
    # One loop for the images that drew the warp, and one for those that drew the table.
    assert len(ran.open_loops) == (2 if side == 224 and own.is_known else 0)


@IN_CI
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_so_does_the_code_of_other_platforms(on_eight_devices, way, platform):
    ran, own = on_eight_devices(checks.run_augment, way, 32, True, platform), WAYS[way]
    blocks = own.shards if own.is_known or platform == "cpu" else DEVICES
    expected = by_pillow(*checks.policy_and_images(32, True), own.parts, blocks)
    assert_array_equal(ran.result, expected, strict=True)
    assert ran.collectives == []
    assert bool(ran.open_loops) == (platform == "cpu")


@IN_CI
@pytest.mark.parametrize("is_explicit", [False, True])
def test_sharded_rows_put_no_collective_in_a_loop_over_draws(on_eight_devices, is_explicit):
    ran = on_eight_devices(checks.run_with_sharded_rows, is_explicit)
    assert_array_equal(ran.result, by_pillow(*checks.policy_and_images(224, False), 1, 1))
    assert ran.collectives
    assert [collectives(each) for each in ran.open_loops] == [[], []] * is_explicit


@pytest.mark.parametrize(
    ("way", "count"),
    [("replicated, Auto", 8), ("replicated, Auto", 3), ("data and model, Auto", 8)],
)
def test_every_image_has_a_partner_however_many_devices_there_are(on_eight_devices, way, count):
    images, result = on_eight_devices(checks.run_on_few_images, way, count, "tpu")
    own, mixed = images[:, 0, 0, 0].astype(int), result[:, 0, 0, 0]
    partners = own + np.round((mixed - own) / 0.4 / 20) * 20  # the colors are 20 levels apart
    assert (partners != own).all()
    assert np.isin(partners, own).all()
