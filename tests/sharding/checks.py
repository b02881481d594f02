"""What the tests do in the process that has eight devices. These return facts, and assert none."""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np

import aajax
from aajax import transforms as T
from aajax.transforms import camera
from tests.compiling import quickly
from tests.lowerings import collectives, custom_calls, open_loops, operations
from tests.ops.samples import random_chains, varied_images
from tests.platforms import lowered_for
from tests.sharding.ways import AUTO, EXPLICIT, WAYS, jit
from tests.transforms.samples import EVERY, KEY, WARPS, annotated, labeled, noise

COUNT = 32


class Exported(NamedTuple):
    devices: int
    custom_calls: set
    operations: set


class Ran(NamedTuple):
    result: np.ndarray
    collectives: list
    open_loops: list


@cache
def policy_and_images(side, pairs):
    """A warp and a table, which large images get in groups, and one of the cheap operations."""
    names = "Rotate", "Equalize", "SamplePairing" if pairs else "Solarize"
    policy = random_chains(rows=12, operations=names, length=1)
    return policy, varied_images(COUNT, side, side, 3 if side == 32 else 1)


def _export(spread, platform):
    with spread.context:
        exported = jax.export.export(spread.step, platforms=[platform])(spread.batch, KEY)
    loaded = jax.export.deserialize(exported.serialize())
    text = loaded.mlir_module()
    return Exported(loaded.nr_devices, custom_calls(text), operations(text))


def export_augment(way, side, pairs, platform):
    policy, images = policy_and_images(side, pairs)
    return _export(WAYS[way].spread(lambda x, k: aajax.augment(x, policy, k), images), platform)


def export_every_transform(way, platform):
    """With `apply` too, on masks, boxes and keypoints."""
    mixing, reflect = (EVERY["mixup"], EVERY["cutmix"]), EVERY["reflect"]
    policy = EVERY["policy"].policy
    plain = [each for name, each in EVERY.items() if name not in (*WARPS, "mosaic")]

    def step(batch, key):
        scene, pairs = batch
        choices = aajax.draw(policy, key, len(scene["image"]))
        results = [each(scene, key) for each in plain if each not in (*mixing, reflect)]
        results += [each(pairs, key) for each in (*mixing, T.choice(*mixing), reflect)]
        return [*results, aajax.apply(scene, policy, choices)]

    images = noise((COUNT, 14, 20, 3))
    return _export(WAYS[way].spread(step, (annotated(images), labeled(images))), platform)


def export_warps_and_cameras(way, platform):
    """The images are large, so that a TPU collects those that drew a transform."""
    cameras = [getattr(T, name)(probability=0.5) for name in camera.__all__]
    recipe = T.chain(*(each for name, each in WARPS.items() if name != "zoom"), EVERY["mosaic"])
    policy = random_chains(rows=4, operations=("Zoom", "Rotate90", "Stain"), length=1)

    def step(scene, key):
        strength = jax.random.uniform(key)
        policy_step = T.policy(policy, strength=strength)
        return T.chain(T.choice(*cameras), policy_step, recipe)(scene, key)

    return _export(WAYS[way].spread(step, annotated(noise((COUNT, 128, 130, 3)))), platform)


def _run(spread_with, policy, images, platform):
    with lowered_for(platform):
        spread = spread_with(lambda x, k: aajax.augment(x, policy, k), images)
        with spread.context:
            program = spread.step.lower(spread.batch, KEY).compile()
            result = np.asarray(program(spread.batch, KEY))
    return Ran(result, collectives(program.as_text()), open_loops(program.as_text()))


def run_augment(way, side, pairs, platform):
    # In one case, each device runs every operation on all of the large images.
    with quickly(optimize=(way, side) == ("replicated, Auto", 224)):
        return _run(WAYS[way].spread, *policy_and_images(side, pairs), platform)


def run_with_sharded_rows(is_explicit):
    types = [EXPLICIT if is_explicit else AUTO] * 2
    spread_with = jit((4, 2), *types, spec=("data", "model"))
    return _run(spread_with, *policy_and_images(224, False), "tpu")


def run_on_few_images(way, count, platform):
    """Every image draws SamplePairing, and is of one color."""
    policy = aajax.Policy.from_sub_policies([[("SamplePairing", 1.0, 9)]])
    images = np.broadcast_to(
        np.uint8(range(0, 20 * count, 20))[:, None, None, None], (count, 2, 2, 1)
    )
    return images, _run(WAYS[way].spread, policy, images, platform).result
