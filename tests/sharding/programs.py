"""Every kind of program that aajax's commands give an accelerator, lowered for eight devices.

This needs no accelerator. It prints all their operations: python -m tests.sharding.programs
"""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

from aajax.distributed.devices import Cluster
from aajax.search import search
from aajax.train import train
from tests.lowerings import custom_calls, operations
from tests.models.tiny_pretrained import write_tiny_resnet, write_tiny_vit
from tests.sharding.ways import use_eight_devices

PLATFORMS = "tpu", "cuda"

_RANDOM = np.random.default_rng(0)
_PHOTOS = _RANDOM.integers(0, 256, (200, 40, 40, 3), np.uint8), np.arange(200) % 4
_DEEP = _RANDOM.integers(0, 4096, (200, 16, 16, 1), np.uint16), _RANDOM.random((200, 3)) < 0.5
_RECIPE = {"policy": "rand-m9-mstd0.5-inc1", "mixup": 0.8, "cutmix": 1.0, "erase": 0.25}
_SMALL = {"arch": "small", "batch_size": 64, "group_size": 8}
_QUICK = {"preset": "quick", "samples": 8, "verdict_seeds": 0}

# The command, its data and its other arguments. `weights` is a function that writes a checkpoint.
RUNS = {
    "the paper's search": (search, "cifar10", {"verdict_seeds": 0}),
    "resnet200": (train, "imagenet", {"arch": "resnet200"}),
    "a Bayesian search": (search, _PHOTOS, _QUICK | {"strategy": "bayesian"}),
    "fine-tuned children": (search, _PHOTOS, _QUICK),
    "a search for weights": (search, _PHOTOS, _QUICK | {"weights": write_tiny_resnet}),
    "a pretrained ResNet": (train, _PHOTOS, {"weights": write_tiny_resnet} | _RECIPE),
    "a pretrained ViT": (train, _PHOTOS, {"weights": write_tiny_vit, "image_size": 48}),
    "deep pixels and several labels": (train, _DEEP, {"policy": "augmix-m5"} | _SMALL),
    "shake-shake": (train, "cifar10", {"arch": "shake-shake-32"}),
    # The batches of these two recipes have too few BatchNorm groups for eight devices.
    "pyramidnet": (train, "cifar10", {"arch": "pyramidnet-272", "batch_size": 128}),
    "amoebanet": (train, "cifar10", {"arch": "amoebanet-b-6-128", "batch_size": 128}),
    "inception": (train, "imagenet", {"arch": "inception-v4"}),
}


class Lowered(NamedTuple):
    devices: int
    text: str


def lowered_programs(run):
    """By the name of the program, and the platform."""
    command, data, arguments = RUNS[run]

    def lower(function, arguments, platform):
        jitted = function if hasattr(function, "trace") else jax.jit(function)  # of a pmap
        exported = jax.export.export(jitted, platforms=[platform])(*arguments)
        return Lowered(exported.nr_devices, exported.mlir_module())

    def lower_all(programs, *_):
        return {
            (name, platform): lower(each.function, each.arguments, platform)
            for name, each in programs.items()
            for platform in PLATFORMS
        }

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("jax.experimental.topologies.get_topology_desc") as topology,
        mock.patch.object(Cluster, "is_cpu", False),
        mock.patch("aajax.search.loop.forecast", lower_all),
        mock.patch("aajax.train.run.forecast", lower_all),
    ):
        topology.return_value = SimpleNamespace(devices=jax.devices())
        if "weights" in arguments:
            arguments = arguments | {"weights": arguments["weights"](Path(folder))}
        return command(data, tpu="v3-8", compile_only=True, progress=False, **arguments)


if __name__ == "__main__":
    use_eight_devices()
    for run in RUNS:
        found = lowered_programs(run)
        for platform in PLATFORMS:
            text = "".join(each.text for (_, own), each in found.items() if own == platform)
            print(f"{run}, {platform}: custom calls {sorted(custom_calls(text))}")
            print(" ", *sorted(operations(text)), flush=True)
