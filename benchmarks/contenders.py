"""The libraries that are timed, each set up as its own docs advise. One runs in each process:

    python benchmarks/contenders.py NAME FOLDER

Each gets the batch in its preferred form, and conversions are not timed. All resample by nearest
neighbor.
"""

import json
import os
import random
import re
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

TURN_SECONDS = 0.2
GRAY = (128, 128, 128)

Run = Callable[[], object]


class Job(NamedTuple):
    images: np.ndarray
    policy: str
    sub_policies: list[list[tuple[str, float, int]]]
    files: str = ""  # a folder of class folders, to read in place of the images

    def save(self, folder: Path) -> None:
        np.save(folder / "images.npy", self.images)
        (folder / "policy.json").write_text(json.dumps(self[1:]))

    @classmethod
    def load(cls, folder: str) -> "Job":
        others = json.loads(Path(folder, "policy.json").read_text())
        return cls(np.load(Path(folder, "images.npy")), *others)


def device_a_core() -> Any:
    """Gives JAX a CPU device for each core, and returns the sharding of a batch over them."""
    import jax

    jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
    return jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("batch",)), jax.P("batch"))


def with_aajax(job: Job, sharded: bool = False) -> Run:
    import jax

    from aajax import augment, load_policy

    images = jax.device_put(job.images, device_a_core() if sharded else None)
    policy, seeds = load_policy(job.policy), count()
    jitted = jax.jit(lambda images, seed: augment(images, policy, jax.random.key(seed)))
    return lambda: jitted(images, next(seeds)).block_until_ready()


def with_pillow(job: Job) -> Run:
    """Computes all arguments beforehand, so that only Pillow's work is timed."""
    import aajax
    from aajax.interop.transform import apply_operation
    from aajax.policy.operations import REGISTRY, physical_value

    policy, (height, width) = aajax.load_policy(job.policy), job.images.shape[1:3]
    value = partial(
        physical_value, scale=policy.scale, bins=policy.bins, height=height, width=width
    )
    table = [
        [
            (REGISTRY[name], p, [value(REGISTRY[name], magnitude, sign) for sign in (1, -1)])
            for name, p, magnitude in row
        ]
        for row in job.sub_policies
    ]

    def transform(image: Image.Image) -> Image.Image:
        for operation, probability, by_sign in random.choice(table):
            if random.random() < probability:
                image = apply_operation(image, operation, random.choice(by_sign), (0, 0), GRAY)
        return image

    return _one_by_one(transform, list(map(Image.fromarray, job.images)))


def with_timm(job: Job) -> Run:
    """timm ships only ImageNet's table, so every table is built from its operations."""
    from timm.data.auto_augment import AugmentOp, AutoAugment

    names = {
        "Posterize": "PosterizeOriginal",
        "TranslateX": "TranslateXRel",
        "TranslateY": "TranslateYRel",
    }
    settings = {"img_mean": GRAY, "interpolation": Image.Resampling.NEAREST}
    table = [
        [AugmentOp(names.get(name, name), p, magnitude, settings) for name, p, magnitude in row]
        for row in job.sub_policies
    ]
    return _one_by_one(AutoAugment(table), list(map(Image.fromarray, job.images)))


def with_torchvision(job: Job, device: str = "cpu") -> Run:
    """On uint8 tensors, and image by image, since a batch would get one draw."""
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    transform = v2.AutoAugment(v2.AutoAugmentPolicy(job.policy), fill=128)
    images = torch.tensor(job.images, device=device).permute(0, 3, 1, 2).contiguous()
    run = _one_by_one(transform, list(images))
    return run if device == "cpu" else lambda: (run(), torch.cuda.synchronize())


def with_kornia(job: Job) -> Run:
    """It takes floats, and draws one sub-policy for the whole batch."""
    import torch
    from kornia.augmentation.auto import AutoAugment

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    images = torch.tensor(job.images).permute(0, 3, 1, 2).contiguous() / 255
    return partial(AutoAugment(job.policy), images)


def with_dali(job: Job) -> Run:
    """Prefetching is off, because on one core it has nothing to gain."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.auto_augment import auto_augment

    name = {"cifar10": "reduced_cifar10", "imagenet": "image_net"}.get(job.policy, job.policy)

    @pipeline_def(enable_conditionals=True)
    def augmenting() -> Any:
        images = fn.external_source(lambda: job.images, layout="HWC", no_copy=True)
        shape = job.images.shape[1:3]
        return auto_augment(images, name, shape=shape, interp_type=types.INTERP_NN)

    pipeline = dali_pipeline(
        augmenting,
        batch_size=len(job.images),
        num_threads=1,
        prefetch_queue_depth=1,
        exec_async=False,
        exec_pipelined=False,
    )
    return pipeline.run


def dali_pipeline(definition: Any, **options: Any) -> Any:
    """For the CPU. DALI warns about deprecated operators that its own policies use."""
    with warnings.catch_warnings(record=True):
        return definition(device_id=None, **options)


def one_pass(job: Job) -> Run:
    """The limit: every byte is read once and written once."""
    return partial(np.invert, job.images, out=job.images.copy())


OWN: dict[str, Callable[[Job], Run]] = {
    "aajax": with_aajax,
    "two-devices": partial(with_aajax, sharded=True),
    "one-pass": one_pass,
    "Pillow": with_pillow,
}
PEERS: dict[str, Callable[[Job], Run]] = {
    "timm": with_timm,
    "torchvision": with_torchvision,
    "kornia": with_kornia,
    "DALI": with_dali,
}


def seconds_a_call(run: Run, at_least: float = TURN_SECONDS) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < at_least:
        run()
        calls += 1
    return (time.perf_counter() - start) / calls


def serve(run: Run) -> None:
    """For each number of seconds that it reads, prints a call's time and the peak growth in MiB."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _mebibytes("VmRSS")
    for line in sys.stdin:
        print(seconds_a_call(run, float(line)), _mebibytes("VmHWM") - before, flush=True)


def _one_by_one(transform: Callable[[Any], Any], images: list[Any]) -> Run:
    return lambda: [transform(image) for image in images]


def _mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


if __name__ == "__main__":
    serve((OWN | PEERS)[sys.argv[1]](Job.load(sys.argv[2])))
