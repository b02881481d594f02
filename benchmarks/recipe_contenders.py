"""One training recipe in each library, set up as its docs advise. One runs in each process:

    python benchmarks/recipe_contenders.py NAME FOLDER

The recipe is a random resized crop, a flip, RandAugment with bilinear warps, normalizing, random
erasing, and Mixup or CutMix. It gives float32 images, in the library's own order of axes, and soft
labels. RandAugment is timm's: two operations, each applied half of the time. The other libraries
get their nearest equivalent, with as many operations an image.

On one core a library works in its own process. On more, it gets a worker, a thread or a JAX
device for each.
"""

import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from contenders import GRAY, Job, dali_pipeline, device_a_core, serve
from PIL import Image

POLICY = "rand-m9-mstd0.5-inc1"
SIZE = 224
BATCH_SIZE = 64
BATCHES_A_CALL = 2  # one from each of two workers
CLASSES = 1000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ERASED_SHARE = 0.25
MIXUP_ALPHA, CUTMIX_ALPHA = 0.8, 1.0
CORES = len(os.sched_getaffinity(0))
_TIMM_MIXING = {"mixup_alpha": MIXUP_ALPHA, "cutmix_alpha": CUTMIX_ALPHA, "num_classes": CLASSES}

Batches = Iterator[Any]


def aajax_steps() -> dict[str, Any]:
    from aajax import load_policy
    from aajax import transforms as T

    mixup, cutmix = T.mixup(CLASSES, alpha=MIXUP_ALPHA), T.cutmix(CLASSES, alpha=CUTMIX_ALPHA)
    return {
        "crop": T.random_resized_crop(SIZE, interpolation="bilinear"),
        "flip": T.flip(),
        "policy": T.policy(load_policy(POLICY), interpolation="bilinear"),
        "normalize": T.normalize(MEAN, STD),
        "erase": T.erase(probability=ERASED_SHARE),
        "mix": T.choice(mixup, cutmix),
    }


def with_aajax(job: Job, reuse: bool = False) -> Batches:
    """From files, its loader decodes and crops on the host, and the transforms do the rest.

    With `reuse`, each result is written into the memory of the one before.
    """
    import jax

    from aajax import transforms as T
    from aajax.data.batches.stream import train_batches
    from aajax.data.load import load_dataset

    by_core = device_a_core()
    crop, *others = aajax_steps().values()
    recipe = T.chain(*others) if job.files else T.chain(crop, *others)

    @partial(jax.jit, donate_argnames="old", keep_unused=True)
    def prepare(images: jax.Array, labels: jax.Array, seed: int, old: Any) -> Any:
        return recipe({"image": images, "label": labels}, jax.random.key(seed))

    batches: Batches
    if job.files:
        split = load_dataset(job.files).train
        batches = train_batches(split, BATCH_SIZE, seed=0, image_size=SIZE, crop="inception")
    else:
        parts, labels = np.split(job.images, BATCHES_A_CALL), np.arange(BATCH_SIZE)
        batches = itertools.cycle(jax.device_put([(each, labels) for each in parts], by_core))

    def results() -> Batches:
        old = (
            jax.device_put(np.zeros((BATCH_SIZE, SIZE, SIZE, 3), np.float32), by_core)
            if reuse
            else None
        )
        for seed, batch in enumerate(batches):
            result = jax.block_until_ready(prepare(*jax.device_put(batch, by_core), seed, old))
            old = result["image"] if reuse else None
            yield result

    return results()


def with_timm(job: Job) -> Batches:
    """As its training script does: workers mix uint8 images, and whole batches are normalized."""
    import torch
    from timm.data import FastCollateMixup, create_loader
    from torchvision.datasets import ImageFolder

    torch.set_num_threads(1)
    pictures = list(map(Image.fromarray, job.images))
    loader = create_loader(
        ImageFolder(job.files) if job.files else _InMemory(pictures),
        (3, SIZE, SIZE),
        BATCH_SIZE,
        is_training=True,
        auto_augment=POLICY,
        interpolation="bilinear",
        mean=MEAN,
        std=STD,
        re_prob=ERASED_SHARE,
        re_mode="pixel",
        collate_fn=FastCollateMixup(**_TIMM_MIXING),
        use_prefetcher=True,
        device=torch.device("cpu"),
        **_workers(),
    )
    return _endless(loader)


def with_torchvision(job: Job) -> Batches:
    """On uint8 tensors with the channels last in memory, for which its resizing is fastest."""
    import torch
    from torchvision.transforms import InterpolationMode, v2

    one_operation = v2.RandAugment(
        1, 9, num_magnitude_bins=11, interpolation=InterpolationMode.BILINEAR, fill=GRAY[0]
    )
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(SIZE, antialias=True),
            v2.RandomHorizontalFlip(),
            *[v2.RandomApply([one_operation], p=0.5)] * 2,
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD, inplace=True),
            v2.RandomErasing(ERASED_SHARE, value="random", inplace=True),
        ]
    )
    mixup = v2.MixUp(alpha=MIXUP_ALPHA, num_classes=CLASSES)
    cutmix = v2.CutMix(alpha=CUTMIX_ALPHA, num_classes=CLASSES)
    images = list(torch.tensor(job.images).permute(0, 3, 1, 2))
    return _loaded(_InMemory(images, transform), v2.RandomChoice([mixup, cutmix]))


def with_albumentations(job: Job) -> Batches:
    """It has no RandAugment and mixes no batches: this lists the operations, and timm mixes."""
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    warp = {"interpolation": cv2.INTER_LINEAR, "fill": GRAY, "p": 1}
    operations = [
        A.AutoContrast(p=1),
        A.Equalize(p=1),
        A.InvertImg(p=1),
        A.Posterize(1, p=1),
        A.Solarize((0.1, 0.1), p=1),
        A.Solarize((0.5, 0.5), p=1),  # for SolarizeAdd, which is a table look-up too
        A.ColorJitter(brightness=0, contrast=0, saturation=0.81, hue=0, p=1),
        A.RandomBrightnessContrast(brightness_limit=0, contrast_limit=0.81, p=1),
        A.RandomBrightnessContrast(brightness_limit=0.81, contrast_limit=0, p=1),
        A.Sharpen(p=1),
        A.Rotate(27, **warp),
        *(A.Affine(shear={a: (-15, 15), b: (0, 0)}, **warp) for a, b in ("xy", "yx")),
        *(A.Affine(translate_percent={a: (-0.4, 0.4), b: 0}, **warp) for a, b in ("xy", "yx")),
    ]
    transform = A.Compose(
        [
            A.RandomResizedCrop((SIZE, SIZE), interpolation=cv2.INTER_LINEAR),
            A.HorizontalFlip(),
            *[A.OneOf(operations, p=0.5)] * 2,
            A.Erasing(fill="random", p=ERASED_SHARE),
            A.Normalize(MEAN, STD),
            A.ToTensorV2(),
        ]
    )
    dataset = _InMemory(list(job.images), lambda image: transform(image=image)["image"])
    return _loaded(dataset, _timm_mixing())


def with_dali(job: Job) -> Batches:
    """It erases with a constant and mixes no batches: timm mixes its output, in place."""
    import torch
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    parts = np.split(job.images, BATCHES_A_CALL)
    warp = {"shape": (SIZE, SIZE), "interp_type": types.INTERP_LINEAR, "fill_value": GRAY[0]}

    @pipeline_def(enable_conditionals=True)
    def recipe() -> Any:
        images = fn.external_source(parts, cycle=True, layout="HWC", no_copy=True)
        images = fn.random_resized_crop(images, size=SIZE, interp_type=types.INTERP_LINEAR)
        for _ in range(2):
            if fn.random.coin_flip():
                images = rand_augment(images, n=1, m=9, num_magnitude_bins=11, **warp)
        if fn.random.coin_flip(probability=ERASED_SHARE):
            anchor = fn.random.uniform(range=(0, 0.4), shape=2)
            shape = fn.random.uniform(range=(0.15, 0.6), shape=2)
            images = fn.erase(images, anchor=anchor, shape=shape, normalized=True, axis_names="HW")
        mean, std = ([255 * value for value in each] for each in (MEAN, STD))
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip())

    pipeline = dali_pipeline(recipe, batch_size=BATCH_SIZE, num_threads=CORES)
    pipeline_outputs = (pipeline.run()[0] for _ in itertools.count())
    torch.set_num_threads(1)  # DALI's threads prepare the next batch meanwhile
    mix, labels = _timm_mixing(), torch.arange(BATCH_SIZE)
    return (mix(torch.from_dlpack(each.as_tensor()), labels) for each in pipeline_outputs)


CONTENDERS: dict[str, Callable[[Job], Batches]] = {
    "aajax": with_aajax,
    "aajax-reusing": partial(with_aajax, reuse=True),
    "timm": with_timm,
    "torchvision": with_torchvision,
    "Albumentations": with_albumentations,
    "DALI": with_dali,
}


class _InMemory:
    """A PyTorch dataset that repeats decoded images."""

    def __init__(self, images: list[Any], transform: Any = None) -> None:
        self._images, self.transform = images, transform  # timm's loader sets `transform`

    def __len__(self) -> int:
        return 1000 * len(self._images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self._images[index % len(self._images)]), index % CLASSES


def _timm_mixing() -> Any:
    from timm.data import Mixup

    return Mixup(**_TIMM_MIXING)


def _loaded(dataset: Any, mix: Callable[[Any, Any], Any]) -> Batches:
    """It mixes while it collates, so that the workers share that too."""
    import torch
    from torch.utils.data import DataLoader, default_collate

    torch.set_num_threads(1)
    loader = DataLoader(
        dataset,
        BATCH_SIZE,
        shuffle=True,
        drop_last=True,
        collate_fn=lambda examples: mix(*default_collate(examples)),
        **_workers(),
    )
    return _endless(loader)


def _workers() -> dict[str, Any]:
    return {"num_workers": CORES if CORES > 1 else 0, "persistent_workers": CORES > 1}


def _endless(loader: Any) -> Batches:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _serve(name: str, folder: str) -> None:
    multiprocessing.set_start_method("fork")  # workers then need no pickled copy of the data
    batches = CONTENDERS[name](Job.load(folder))

    def run() -> None:
        for _ in range(BATCHES_A_CALL):
            next(batches)

    serve(run)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
