"""The TPU compiler's estimates of augmentation beside a training step. Nothing runs on a TPU.

python benchmarks/tpu_estimates.py [--tpu=v3-8]      # needs: pip install "jax[tpu]"
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp

import aajax
from aajax.distributed.forecast import Program, cost_of, shapes_of
from aajax.distributed.hardware import aot_topology
from aajax.distributed.tpus import tpu_named
from aajax.models.registry import build_model
from aajax.policy.operations import PAPER_OPERATIONS
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import TrainState, TrainStep
from aajax.transforms.preprocessing import Preprocessing


def milliseconds(function: Any, arguments: tuple[Any, ...], device: Any) -> float:
    mapped = jax.pmap(function, devices=[device])
    return 1e3 * cost_of(Program(mapped, shapes_of(arguments, 1), calls=1)).seconds


def compare(arch: str, classes: int, dtype: Any, shape: Any, policy: Any, device: Any) -> None:
    images = jax.ShapeDtypeStruct(shape, jnp.uint8)
    key, policy = jax.random.key(0), jax.tree.map(jnp.asarray, policy)
    plain = Preprocessing((0.5,) * 3, (0.25,) * 3)
    train_step = TrainStep(
        build_model(arch, classes, dtype), plain, OptimizerConfig(1, 1, 0.1, 1e-4), 1
    )

    def step(state: TrainState, images: jax.Array, labels: jax.Array) -> TrainState:
        group = jnp.zeros(1, jnp.int32)
        return train_step.update(
            state, train_step.compute_grads(state, images[None], labels[None], group, None, key)
        )

    augmenting = milliseconds(aajax.augment, (images, policy, key), device)
    labels = jax.ShapeDtypeStruct(shape[:1], jnp.int32)
    training = milliseconds(step, (train_step.state_shapes(shape[1:]), images, labels), device)
    print(
        f"{shape}: augment {augmenting:.3f} ms; {jnp.dtype(dtype)} {arch} step without it "
        f"{training:.2f} ms; {augmenting / training:.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tpu", type=tpu_named, default="v3-8")
    device = aot_topology(parser.parse_args().tpu).devices[0]
    rows = aajax.load_policy("cifar10").sub_policies
    all_sixteen = aajax.Policy.from_sub_policies(rows, "authors", operations=PAPER_OPERATIONS)
    compare("wrn-40-2", 10, jnp.float32, (128, 32, 32, 3), all_sixteen, device)
    compare(
        "resnet50", 1000, jnp.bfloat16, (64, 224, 224, 3), aajax.load_policy("imagenet"), device
    )


if __name__ == "__main__":
    main()
