"""All that is to be checked on a GPU: exactness, speed, repeatability, packing, and a real gain.

python benchmarks/gpu.py cifar10_reduced.npz [PART ...] [--rehearse]

Each part is meant to take under ten minutes: it is made of short measurements, and starts no more
of them after seven. It needs aajax's requirements and torchvision, but aajax need not be installed.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import contenders
import jax
import jax.numpy as jnp
import numpy as np
import recipe_contenders
from measuring import medians
from PIL import Image

import aajax
from aajax import transforms as T
from aajax.data.batches.reduced import SearchData, search_data
from aajax.data.dataset import Examples
from aajax.data.load import load_dataset
from aajax.distributed.devices import Cluster
from aajax.interop import PillowTransform
from aajax.policy.operations import REGISTRY
from aajax.policy.operations.kinds import Mix, Warp
from aajax.search.children.rounds import no_policy
from aajax.search.children.setup import Setup
from aajax.search.children.training import Children
from aajax.search.config import SearchConfig, preset_config
from aajax.search.methods.ppo.learning import PPO, QUICK_PPO
from aajax.search.space import SearchSpace
from aajax.train.optimizer import OptimizerConfig
from aajax.train.plan import TrainPlan
from aajax.train.recipes import choose_recipe, with_batch_size

PART_SECONDS = 420
MODEL_SECONDS = 180  # the most that `gain` spends on training one model
COMMAND_BUFFERS = "--xla_gpu_enable_command_buffer=+CONVOLUTION"
NOT_EXACT = "DIFFER from Pillow"

Lines = Iterator[str]


class Case(NamedTuple):
    policy: str  # also the name of the training recipe
    side: int
    arch: str


class Sizes(NamedTuple):
    cases: tuple[Case, ...]
    batch: int
    presets: tuple[str, ...]  # the child of "quick" is small, and that of "paper" is WRN-40-2
    children: tuple[int, ...]
    magnitudes: tuple[int, ...]
    epochs: int
    rounds: int


FULL = Sizes(
    cases=(Case("cifar10", 32, "wrn-28-10"), Case("imagenet", 224, "resnet50")),
    batch=128,
    presets=("quick", "paper"),
    children=(1, 2, 4, 8),
    magnitudes=tuple(range(10)),
    epochs=200,
    rounds=5,
)
REHEARSAL = Sizes((Case("cifar10", 32, "wrn-10-1"),), 16, ("quick",), (1, 2), (3, 9), 1, 1)


def exactness(data: SearchData, sizes: Sizes) -> Lines:
    """The operations against Pillow, and the transforms against their own results on the CPU."""
    unmixed = [name for name, each in REGISTRY.items() if not isinstance(each, Mix)]
    warps = [name for name in unmixed if isinstance(REGISTRY[name], Warp)]
    groups = {"nearest": unmixed, "bilinear": warps, "bicubic": warps}
    for case, (interpolation, names) in product(sizes.cases, groups.items()):
        errors = _errors(data, case.side, names, sizes.magnitudes, interpolation)
        if interpolation == "nearest":
            errors["SamplePairing"] = _pairing_error(_resized(data, 2, case.side))
        allowed = 0 if interpolation == "nearest" else 1  # Pillow interpolates in float64
        wrong = ", ".join(f"{name} by {error}" for name, error in errors.items() if error > allowed)
        right = "are within one level of Pillow" if allowed else "give Pillow's bytes"
        verdict = f"{NOT_EXACT}, in levels: {wrong}" if wrong else f"all {len(errors)} {right}"
        yield f"Operations at {case.side} px, {interpolation}: {verdict}"
    arguments = _photos(data, 16), jax.random.key(0)
    for name, transform in _transforms().items():
        here, on_cpu = (
            jax.jit(transform)(*jax.device_put(arguments, device))["image"]
            for device in (jax.devices()[0], jax.devices("cpu")[0])
        )
        errors_by_value = np.abs(np.asarray(here, float) - np.asarray(on_cpu, float))
        yield (
            f"{name}: {np.mean(errors_by_value > 0):.3%} of the {here.dtype} values differ from "
            f"the CPU's, by at most {errors_by_value.max():.3g}"
        )


def _errors(
    data: SearchData, side: int, names: list[str], magnitudes: tuple[int, ...], interpolation: str
) -> dict[str, int]:
    """Each operation's largest difference from Pillow, over four images a magnitude."""
    rows = [[(name, 1.0, magnitude)] for name, magnitude in product(names, magnitudes)]
    policy = aajax.Policy.from_sub_policies(rows)
    row_of = np.arange(4 * len(rows), dtype=np.int32) // 4
    choices = aajax.draw(policy, jax.random.key(0), len(row_of))
    choices = choices._replace(sub_policy=jnp.asarray(row_of[:, None]))
    images = _resized(data, len(row_of), side)
    reference = PillowTransform(policy, interpolation=interpolation)
    expected = np.array(reference.apply(list(map(Image.fromarray, images)), choices), np.int16)
    found = np.asarray(aajax.apply(images, policy, choices, interpolation=interpolation))
    largest = np.abs(found - expected).reshape(len(names), -1).max(axis=1)
    return dict(zip(names, largest.tolist(), strict=True))


def _pairing_error(two: np.ndarray) -> int:
    first, second = map(Image.fromarray, two)

    def error(magnitude: int) -> int:
        policy = aajax.Policy.from_sub_policies([[("SamplePairing", 1.0, magnitude)]])
        found = np.asarray(aajax.augment(two, policy, jax.random.key(0))[0], int)
        expected = Image.blend(first, second, 0.4 * magnitude / 9)
        return np.abs(found - np.array(expected)).max()

    return max(map(error, range(10)))


def speed(data: SearchData, sizes: Sizes) -> Lines:
    """Beside torchvision on the same device, and within the step that `aajax train` takes."""
    key = jax.random.key(0)
    for case in sizes.cases:
        images, policy = _resized(data, sizes.batch, case.side), aajax.load_policy(case.policy)
        job = contenders.Job(images, case.policy, [])
        bilinear = T.policy(policy, interpolation="bilinear")
        runs = {
            "aajax": contenders.with_aajax(job),
            "bilinear": _jitted(bilinear, images, key),
            "torchvision": contenders.with_torchvision(job, _torch_device()),
        }
        ours, smooth, theirs = medians(runs, sizes.rounds).values()
        yield (
            f"{case.policy} on {images.shape}: {1e3 * ours:.3f} ms, {theirs / ours:.1f} times as "
            f"fast as torchvision; {1e3 * smooth:.3f} ms with bilinear warps"
        )
        steps = {"with": _training(case, images, policy), "without": _training(case, images, None)}
        full, plain = medians(steps, sizes.rounds).values()
        yield (
            f"the trainer's {case.arch} step: {1e3 * full:.1f} ms with the policy and "
            f"{1e3 * plain:.1f} ms without, {full / plain - 1:+.1%}"
        )
    batch = _photos(data, sizes.batch)
    for name, transform in _transforms().items():
        seconds = medians({name: _jitted(transform, batch, key)}, sizes.rounds)[name]
        yield f"{name} on {batch['image'].shape}: {1e3 * seconds:.3f} ms"


def _training(case: Case, images: np.ndarray, policy: aajax.Policy | None) -> contenders.Run:
    """With the recipe's BatchNorm groups and micro-batches, and a batch from the host."""
    config = with_batch_size(choose_recipe(case.policy, None, case.arch), len(images))
    batch = Examples(images, np.arange(len(images), dtype=np.int32) % 2)
    dataset, cluster = load_dataset(batch), Cluster.found().at_most(1)
    step = TrainPlan.of(config, dataset, policy, cluster).parallel_step
    state = step.start()

    def run() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(step(state, batch))

    return run


def repeatability(data: SearchData, sizes: Sizes) -> Lines:
    """Whether one seed gives the same weights twice, as resuming exactly would need."""
    for preset in sizes.presets:
        children = _children(_config(preset, min(sizes.epochs, 5)), data)
        fit = partial(children.fit, [children.sample_policy], [0], lambda _: None)
        yield f"{children.config.describe_child()}: {_agreement(fit().weights(), fit().weights())}"
    yield f"the controller: {_agreement(_trained_controller(), _trained_controller())}"


def _trained_controller() -> Any:
    ppo = PPO(SearchSpace(), QUICK_PPO, seed=0)
    for update in range(10):
        ppo.tell([ppo.ask(8 * update + index) for index in range(8)], np.linspace(0, 1, 8).tolist())
    return ppo.params


def _agreement(first: Any, second: Any) -> str:
    differences = jax.tree.map(lambda a, b: np.abs(np.asarray(a) - b).max(), first, second)
    if largest := np.max(jax.tree.leaves(differences)):
        return f"two runs of one seed DIFFER, by up to {largest:.3g} in a weight"
    return "two runs of one seed agree exactly"


def packing(data: SearchData, sizes: Sizes) -> Lines:
    """The best number for --children-per-device."""
    for preset in sizes.presets:
        config, hourly = _config(preset, sizes.epochs), {}
        for children in sizes.children:
            hourly[children] = (
                3600 * children / _children(config, data, children).seconds_for(rounds=1)
            )
            yield f"{config.child_arch}, {children} to a device: {hourly[children]:,.0f} an hour"
        yield f"The best for {config.describe_child()} is {max(hourly, key=hourly.__getitem__)}"


def child_step(data: SearchData, sizes: Sizes) -> Lines:
    for preset in sizes.presets:
        children = _children(_config(preset, sizes.epochs), data)
        yield f"{children.config.child_arch}: {1e3 * children.timing.step:.3f} ms a step"


def command_buffers(data: SearchData, sizes: Sizes) -> Lines:
    """XLA reads its flags once, so `child_step` runs in a new process for each setting."""
    rehearse = ["--rehearse"] * (sizes is REHEARSAL)
    command = [sys.executable, __file__, _parse().dataset, child_step.__name__, *rehearse]
    for flag in ("", COMMAND_BUFFERS):
        environment = os.environ | {
            "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flag}".strip()
        }
        output = subprocess.check_output(command, env=environment, text=True)
        yield f"With {flag or 'the default flags'}:\n{output.strip()}"


def gain(data: SearchData, sizes: Sizes) -> Lines:
    """One model with the paper's policy and one without, both with flips, crops and Cutout."""
    config = replace(preset_config("paper", "cifar10"), child=OptimizerConfig(1, 128, 0.1, 5e-4))
    config = replace(config, child_arch=_config(sizes.presets[-1], 1).child_arch)
    affordable = max(int(MODEL_SECONDS / _children(config, data).seconds_for(rounds=1)), 1)
    config = replace(config, child=replace(config.child, epochs=min(sizes.epochs, affordable)))
    children = _children(config, data)
    policies = {"no policy": no_policy(config), "cifar10": aajax.load_policy("cifar10")}
    for name, policy in policies.items():
        (score,) = children.fit([policy], [0], lambda _: None).scores("test")
        accuracy = score.accuracy if score else 0
        yield f"{config.describe_child()}, {name}: {accuracy:.1%} of the test images"


def _config(preset: str, most_epochs: int) -> SearchConfig:
    config = preset_config(preset, "cifar10")
    epochs = min(config.child.epochs, most_epochs)
    return replace(config, child=replace(config.child, epochs=epochs))


def _children(config: SearchConfig, data: SearchData, children: int = 1) -> Children:
    return Children(config, Setup(data, Cluster.found().at_most(1), children))


def _transforms() -> dict[str, Any]:
    """Each takes uint8 images, so those that follow normalizing in a recipe include it."""
    steps = recipe_contenders.aajax_steps()
    return {
        "random_resized_crop": steps["crop"],
        "resize": T.resize(224),
        "center_crop": T.center_crop(224),
        "pad_and_crop": T.pad_and_crop(4),
        "flip": steps["flip"],
        "color_jitter": T.color_jitter(0.4, 0.4, 0.4, 0.1),
        f"{recipe_contenders.POLICY}, bilinear": steps["policy"],
        "normalize": steps["normalize"],
        "normalize, erase": T.chain(steps["normalize"], steps["erase"]),
        "normalize, mixup or cutmix": T.chain(steps["normalize"], steps["mix"]),
        "the whole recipe": T.chain(*steps.values()),
    }


def _jitted(function: Callable[..., Any], *arguments: Any) -> contenders.Run:
    function, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(function(*arguments))


def _photos(data: SearchData, count: int) -> dict[str, np.ndarray]:
    return {"image": _resized(data, count, 256), "label": data.train.labels[:count]}


def _resized(data: SearchData, count: int, side: int) -> np.ndarray:
    return np.array([Image.fromarray(x).resize((side, side)) for x in data.train.images[:count]])


def _torch_device() -> str:
    return "cpu" if Cluster.found().is_cpu else "cuda"


PARTS = {
    part.__name__: part
    for part in (exactness, speed, repeatability, gain, packing, command_buffers, child_step)
}
DEFAULT_PARTS = [name for name in PARTS if name != child_step.__name__]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="reduced CIFAR-10, as an .npz file")
    parser.add_argument("parts", nargs="*", help=f"by default: {' '.join(DEFAULT_PARTS)}")
    parser.add_argument("--rehearse", action="store_true", help="at sizes that a CPU can manage")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    if Cluster.found().is_cpu and not flags.rehearse:
        parser.error("JAX found no GPU; --rehearse tries this script on a CPU")
    return flags


def main() -> None:
    # PyTorch and the processes of `command_buffers` need some of the GPU's memory too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    flags, is_exact = _parse(), True
    data = search_data(load_dataset(flags.dataset), 4000, None)
    for name in flags.parts or DEFAULT_PARTS:
        start = time.perf_counter()
        for line in PARTS[name](data, REHEARSAL if flags.rehearse else FULL):
            print(line, flush=True)
            is_exact &= NOT_EXACT not in line
            if time.perf_counter() - start > PART_SECONDS:
                print(f"{name} is out of time; anything that it has not printed was not measured")
                break
        seconds = time.perf_counter() - start
        print(f"({name}: {seconds:.0f} s on {jax.devices()[0].device_kind})\n", flush=True)
    if not is_exact:
        sys.exit(f"Some operations {NOT_EXACT}")


if __name__ == "__main__":
    main()
