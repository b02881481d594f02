"""A sharded step outlives its process: in `jax.export`'s bytes, and in the compilation cache."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

import aajax
from aajax import transforms as T
from tests import pillow_reference as pillow
from tests.cli.commands import ROOT
from tests.isolation import isolated
from tests.lowerings import ALLOWED_CUSTOM_CALLS, custom_calls
from tests.ops.samples import random_chains, varied_images
from tests.platforms import lowered_for
from tests.sharding.ways import AUTO, EXPLICIT, mesh_of

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
POLICY = random_chains(rows=5, operations=("Rotate", "SamplePairing"), length=1)
RECIPE = T.chain(T.random_resized_crop(128), T.policy(POLICY))


def reloaded(function, platform, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=[platform])(*arguments)
    return jax.export.deserialize(exported.serialize())


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_a_laptop_exports_a_step_for_a_pod(platform, axis_type):
    pod = AbstractMesh((64, 4), ("data", "model"), (axis_type,) * 2)
    images = jax.ShapeDtypeStruct(
        (4096, 160, 160, 3), np.uint8, sharding=NamedSharding(pod, P("data"))
    )
    step = reloaded(RECIPE, platform, images, KEY)
    assert step.nr_devices == 256
    assert custom_calls(step.mlir_module()) <= ALLOWED_CUSTOM_CALLS


def test_a_step_may_have_two_meshes():
    images = jax.device_put(varied_images(8, 8, 8), NamedSharding(mesh_of((4,), AUTO), P("data")))
    other = NamedSharding(mesh_of((2, 2), AUTO, AUTO), P("model"))
    step = jax.jit(lambda images, key: aajax.augment(images, POLICY, key), out_shardings=other)
    lowered = step.trace(images, KEY).lower(lowering_platforms=("tpu",))
    assert custom_calls(lowered.as_text()) <= ALLOWED_CUSTOM_CALLS


@pytest.mark.parametrize("axis_type", [AUTO, EXPLICIT], ids=str)
def test_a_loaded_step_takes_a_policy_and_choices(axis_type):
    policy, images = POLICY.without("SamplePairing"), varied_images(8, 12, 10)
    choices = aajax.draw(policy, KEY, 8)
    sharded = jax.device_put(images, NamedSharding(mesh_of((4,), axis_type), P("data")))
    with lowered_for("tpu"):
        step = reloaded(lambda *each: aajax.apply(*each), "cpu", sharded, policy, choices)
    pillow.assert_matches(step.call(sharded, policy, choices), images, policy, choices)


def test_a_policy_keeps_its_sampling_as_an_argument():
    policy = aajax.load_policy("augmix-m5")
    step = reloaded(lambda policy: policy.magnitudes, "cpu", policy)
    assert step.in_tree == jax.tree.structure(((policy,), {}))


def test_a_users_operation_cannot_be_an_argument_of_a_serialized_step():
    own = aajax.Operation("Same", lambda image, _: image)
    policy = aajax.Policy.from_sub_policies([[(own, 1.0, 0)]])
    with pytest.raises(ValueError, match=r"Same cannot be an argument .* close over the policy"):
        reloaded(lambda policy: policy.magnitudes, "cpu", policy)


@pytest.mark.integration
def test_a_new_process_finds_the_step_in_the_cache(tmp_path):
    def run(hash_seed):
        command = isolated([sys.executable, "-m", "tests.sharding.cached_steps", str(tmp_path)])
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True).splitlines()

    first, second = (np.array([line.split() for line in run(seed)]) for seed in "12")
    assert first[:, 0].tolist() == ["compiled"] * 4
    assert second[:, 0].tolist() == ["cached"] * 4
    assert (first[:, 1] == second[:, 1]).all()
