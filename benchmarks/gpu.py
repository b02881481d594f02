"""All that is to be checked on a GPU: exactness, speed, children to a device, and a real gain.

python benchmarks/gpu.py cifar10_reduced.npz [PART ...] [--rehearse]

It needs jax, flax, optax, orbax, Pillow, dm-pix and torchvision, and aajax need not be installed.
"""

import argparse
import sys
import time
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import contenders
import jax
import jax.numpy as jnp
import numpy as np
from measuring import medians
from PIL import Image

import aajax
from aajax.data.load import load_dataset
from aajax.data.reduced import SearchData, search_data
from aajax.distributed.devices import Cluster
from aajax.interop import PillowTransform
from aajax.models.registry import build_model
from aajax.policy.operations import PAPER_OPERATIONS
from aajax.search.config import SearchConfig, preset_config
from aajax.search.plan import SearchPlan
from aajax.search.rounds import no_policy, pad_policy
from aajax.train.optimizer import OptimizerConfig
from aajax.train.step import TrainState, TrainStep
from aajax.transforms.preprocessing import Preprocessing


class Case(NamedTuple):
    policy: str
    side: int
    arch: str


class Sizes(NamedTuple):
    cases: tuple[Case, ...]
    batch: int
    child_arch: str
    children: tuple[int, ...]
    epochs: int
    rounds: int


FULL = Sizes(
    cases=(Case("cifar10", 32, "wrn-28-10"), Case("imagenet", 224, "resnet50")),
    batch=128,
    child_arch="wrn-40-2",
    children=(1, 2, 4, 8),
    epochs=200,
    rounds=5,
)
REHEARSAL = Sizes((Case("cifar10", 32, "small"),), 16, "small", (1, 2), epochs=1, rounds=1)


def exactness(data: SearchData, sizes: Sizes) -> None:
    """Every operation at every magnitude, against Pillow."""
    names = [name for name in PAPER_OPERATIONS if name != "SamplePairing"]
    rows = [[(name, 1.0, magnitude)] for name, magnitude in product(names, range(10))]
    policy = aajax.Policy.from_sub_policies(rows)
    row_of = np.arange(4 * len(rows), dtype=np.int32) % len(rows)
    choices = aajax.draw(policy, jax.random.key(0), len(row_of))
    choices = choices._replace(sub_policy=jnp.asarray(row_of[:, None]))
    for case in sizes.cases:
        images = _resized(data, len(row_of), case.side)
        expected = PillowTransform(policy).apply(list(map(Image.fromarray, images)), choices)
        differs = np.any(aajax.apply(images, policy, choices) != np.array(expected), axis=(1, 2, 3))
        wrong = {rows[row][0][0] for row in row_of[differs]} | _wrong_pairings(images[:2])
        if wrong:
            sys.exit(f"{case.side} px: {', '.join(sorted(wrong))} differ from Pillow")
        print(f"{case.side} px: all 16 operations give Pillow's bytes at every magnitude")


def _wrong_pairings(two: np.ndarray) -> set[str]:
    for magnitude in range(10):
        policy = aajax.Policy.from_sub_policies([[("SamplePairing", 1.0, magnitude)]])
        share = 0.4 * magnitude / 9
        expected = Image.blend(Image.fromarray(two[0]), Image.fromarray(two[1]), share)
        if not np.array_equal(aajax.augment(two, policy, jax.random.key(0))[0], np.array(expected)):
            return {"SamplePairing"}
    return set()


def speed(data: SearchData, sizes: Sizes) -> None:
    """Beside torchvision on the same device, and beside a training step that has no policy."""
    for case in sizes.cases:
        images = _resized(data, sizes.batch, case.side)
        job = contenders.Job(images, case.policy, [])
        runs = {
            "aajax": contenders.with_aajax(job),
            "torchvision": contenders.with_torchvision(job, _torch_device()),
            "step": _training(case.arch, images),
        }
        ours, theirs, step = medians(runs, sizes.rounds).values()
        print(
            f"{case.policy} on {images.shape}: {1e3 * ours:.3f} ms, {theirs / ours:.1f} times as "
            f"fast as torchvision, and {ours / step:.1%} of a {1e3 * step:.1f} ms {case.arch} step"
        )


def _training(arch: str, images: np.ndarray) -> contenders.Run:
    model = build_model(arch, 10, Cluster.found().compute_dtype)
    plain = Preprocessing((0.5,) * 3, (0.25,) * 3)
    train_step = TrainStep(model, plain, OptimizerConfig(1, len(images), 0.1, 1e-4), 1000)
    state = jax.jit(train_step.init, static_argnums=1)(jax.random.key(0), images.shape[1:])
    batch, labels = jax.device_put((images[None], np.zeros((1, len(images)), np.int32)))

    @jax.jit
    def step(state: TrainState, batch: jax.Array, labels: jax.Array, seed: int) -> TrainState:
        groups, key = jnp.zeros(1, jnp.int32), jax.random.key(seed)
        return train_step.update(
            state, train_step.compute_grads(state, batch, labels, groups, None, key)
        )

    seeds = count()
    return lambda: jax.block_until_ready(step(state, batch, labels, next(seeds)))


def packing(data: SearchData, sizes: Sizes) -> None:
    """The best number for --children-per-device."""
    config, hourly = _paper_config(sizes), {}
    for children in sizes.children:
        plan = SearchPlan(config, data, Cluster.found().at_most(1), children)
        seconds = plan.seconds_for(rounds=1)
        hourly[children] = 3600 * children / seconds
        print(f"{children} to a device: {hourly[children]:,.0f} children an hour")
    print(f"The best for {config.describe_child()} is {max(hourly, key=lambda n: hourly[n])}")


def gain(data: SearchData, sizes: Sizes) -> None:
    """One model with the paper's policy and one without, both with flips, crops and Cutout."""
    config = _paper_config(sizes)
    config = replace(config, child=OptimizerConfig(sizes.epochs, 128, 0.1, 5e-4))
    children = SearchPlan(config, data, Cluster.found().at_most(1), 1).children
    policies = {"no policy": no_policy(config), "cifar10": aajax.load_policy("cifar10")}
    for name, policy in policies.items():
        (score,) = children.train([pad_policy(policy, config)], [0], "test")
        accuracy = score.accuracy if score else 0
        print(f"{config.describe_child()}, {name}: {accuracy:.1%} of the test images")


def _paper_config(sizes: Sizes) -> SearchConfig:
    config = preset_config("paper", "cifar10")
    child = replace(config.child, epochs=min(config.child.epochs, sizes.epochs))
    return replace(config, child_arch=sizes.child_arch, child=child)


def _resized(data: SearchData, count: int, side: int) -> np.ndarray:
    return np.array([Image.fromarray(x).resize((side, side)) for x in data.train.images[:count]])


def _torch_device() -> str:
    return "cpu" if Cluster.found().is_cpu else "cuda"


PARTS = {part.__name__: part for part in (exactness, speed, gain, packing)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="reduced CIFAR-10, as an .npz file")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--rehearse", action="store_true", help="at sizes that a CPU can manage")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    if Cluster.found().is_cpu and not flags.rehearse:
        parser.error("JAX found no GPU; --rehearse tries this script on a CPU")
    data = search_data(load_dataset(flags.dataset), 4000, None)
    for name in flags.parts or PARTS:
        start = time.perf_counter()
        PARTS[name](data, REHEARSAL if flags.rehearse else FULL)
        print(f"({name}: {time.perf_counter() - start:.0f} s on {jax.devices()[0].device_kind})\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
