"""Lowers the paper's child step and ResNet-200's training step for eight TPU cores.

`jax.export` needs no libtpu, only eight devices of any kind: python -m tests.distributed.lowering
"""

from types import SimpleNamespace
from unittest import mock

import jax

from aajax.distributed.devices import Cluster
from aajax.search import search
from aajax.train import train


def lowered_step(programs, tpu, advice, report):
    step = programs["step"]
    return jax.export.export(jax.jit(step.function), platforms=["tpu"])(*step.arguments)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    with (
        mock.patch("jax.experimental.topologies.get_topology_desc") as topology,
        mock.patch.object(Cluster, "is_cpu", False),
        mock.patch("aajax.search.run.forecast", lowered_step),
        mock.patch("aajax.train.run.forecast", lowered_step),
    ):
        topology.return_value = SimpleNamespace(devices=jax.devices())
        on_a_tpu = {"tpu": "v3-8", "compile_only": True}
        steps = {
            "wrn-40-2": search("cifar10", verdict_seeds=0, **on_a_tpu),
            "resnet200": train("imagenet", arch="resnet200", **on_a_tpu),
        }
    for name, step in steps.items():
        assert "bf16" in step.mlir_module()
        print(f"{name}: {step.nr_devices} x {step.platforms[0]}")
