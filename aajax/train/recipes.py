"""The settings of every result in the paper, chosen by dataset and architecture.

docs/recipes.md says which of them are the paper's own.
"""

import math
import os
from dataclasses import replace

from aajax.data.batches.aspect import whole_from
from aajax.data.batches.balance import is_uneven
from aajax.data.dataset import Dataset
from aajax.data.target import Target
from aajax.errors import InputError
from aajax.models.registry import family
from aajax.runs.config import differences, is_custom, name_of, override
from aajax.runs.run import Request
from aajax.train.config import FINE_GRAINED, RECIPES, TrainConfig
from aajax.train.optimizer import OptimizerConfig
from aajax.train.options import TrainOptions
from aajax.train.sizing import (
    FINE_TUNE_IMAGES,
    LARGEST_SMALL_IMAGE,
    Sizing,
    has_small_images,
)
from aajax.train.weights import Weights

_CIFAR_STATISTICS = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
_MINUS_ONE_TO_ONE = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)

# By family. The arguments are epochs, batch size, learning rate and weight decay.
_CIFAR = {
    "wrn": OptimizerConfig(200, 128, 0.1, 5e-4),
    "shake-shake": OptimizerConfig(1800, 128, 0.01, 1e-3),
    "pyramidnet": OptimizerConfig(1800, 64, 0.05, 5e-5),
    "amoebanet": OptimizerConfig(600, 32, 0.025, 5e-4),
}
_SMALL_IMAGES = {
    "cifar10": _CIFAR,
    "cifar100": _CIFAR,
    "reduced_cifar10": {
        "wrn": OptimizerConfig(200, 128, 0.05, 5e-3),
        "shake-shake": OptimizerConfig(1800, 128, 0.025, 2.5e-3),
    },
    "svhn": {
        "wrn": OptimizerConfig(160, 128, 0.005, 1e-3),
        "shake-shake": OptimizerConfig(160, 128, 0.01, 1.5e-4),
    },
    "reduced_svhn": {
        "wrn": OptimizerConfig(160, 128, 0.05, 1e-2),
        "shake-shake": OptimizerConfig(160, 128, 0.025, 5e-3),
    },
}
_LARGE = OptimizerConfig(270, 4096, 1.6, 1e-4, decay_everything=False, clip_norm=None)
_RESNET = replace(_LARGE, schedule="steps", drop_epochs=(90, 180, 240), warmup_epochs=15)
_AMOEBANET = OptimizerConfig(
    epochs=270,
    batch_size=256,
    learning_rate=0.12,
    weight_decay=4e-5,
    name="rmsprop",
    schedule="exponential",
    warmup_epochs=3,
    decay_everything=False,
    clip_norm=10.0,
    label_smoothing=0.1,
    ema_decay=0.9999,
)
_FINE_GRAINED = replace(_LARGE, epochs=1000, batch_size=128, learning_rate=0.05, warmup_epochs=5)
_OWN_LARGE = replace(_FINE_GRAINED, epochs=90, schedule="steps")
_OWN_SMALL = OptimizerConfig(100, 64, 0.1, 2e-3, warmup_epochs=5)
# Small data gets smaller batches, and then more epochs, until it has this many steps.
_LEAST_STEPS, _LEAST_BATCH = 1000, 16

# `Weights.with_fitting_rates` sets the rates, and `fine_tune_epochs` the length.
FINE_TUNE = OptimizerConfig(
    epochs=6,
    batch_size=32,
    learning_rate=1e-4,
    weight_decay=0.01,
    name="adamw",
    warmup_epochs=3,
    decay_everything=False,
    clip_norm=None,
    label_smoothing=0.1,
)
_FINE_TUNE_STEPS = 100
_MOST_FINE_TUNE_EPOCHS = 25
_WITH_TARGET = 1.5  # times the epochs, because target photos take part of each batch


def training_request(
    options: TrainOptions,
    dataset: Dataset,
    weights: Weights | None = None,
    target: Target | None = None,
    sizing: Sizing | None = None,
) -> Request[TrainConfig]:
    """Returns the recipe for this data and this `sizing`, with the options applied."""
    arch = None if options.arch is None else name_of(options.arch)
    if weights and options.recipe:
        raise InputError("a `recipe` trains from scratch, so it cannot go with `weights`")
    balance = dataset.name not in RECIPES and is_uneven(dataset.train.labels)

    def sized_recipe(name: str) -> TrainConfig:
        count = len(dataset.train)
        if weights:
            recipe = _fine_tuning(weights, dataset)
            recipe = replace(recipe, image_size=sizing.image_size) if sizing else recipe
        elif sizing:
            recipe = _plain_network(sizing, dataset)
            recipe = with_batch_size(recipe, max(sizing.batch_size, options.group_size or 0))
        else:
            recipe = choose_recipe(name, dataset.image_shape, None if is_custom(arch) else arch)
            recipe = replace(recipe, arch=arch or recipe.arch)
        group_size = options.group_size or recipe.group_size
        recipe = replace(recipe, group_size=group_size, balance=balance, bands=dataset.bands)
        size, epochs = recipe.optimizer.batch_size, recipe.optimizer.epochs
        is_own = not weights and name not in RECIPES
        least_steps = _LEAST_STEPS if is_own else _FINE_TUNE_STEPS if weights else 0
        least_size = max(_LEAST_BATCH, options.group_size or 0)
        while size // 2 >= least_size and count // size * epochs < least_steps:
            size //= 2
        recipe = with_batch_size(recipe, options.batch_size or min(size, count))
        recipe = _for_target(recipe, target) if target else recipe
        is_open = is_own and not (options.epochs or sizing)
        return _with_enough_steps(recipe, count) if is_open else recipe

    config = sized_recipe(options.recipe or dataset.name)
    if options.preprocessing:
        config = with_preprocessing(config, options.preprocessing)
    given = options.settings()
    if isinstance(options.policy, str | os.PathLike):
        given["policy"] = os.fspath(options.policy)
    config = override(config, given)

    chosen = {"policy", *given, *differences(sized_recipe(""), config)}
    chosen |= options.given().keys() & {"arch", "group_size", "bands", "weights"}
    chosen |= {"target"} if target else set()
    return Request("train", config, frozenset(chosen), free_settings(config))


def free_settings(config: TrainConfig) -> frozenset[str]:
    """Returns the settings that may change when this run continues."""
    return frozenset({"micro_batch", *["optimizer.epochs"] * config.is_extendable})


def choose_recipe(
    dataset: str, image_shape: tuple[int, int] | None, arch: str | None
) -> TrainConfig:
    """The recipe for the dataset of this name. A user's own data goes by the size of its images."""
    if dataset in _SMALL_IMAGES:
        return _small_images(dataset, arch or "wrn-28-10")
    if dataset in ("imagenet", "reduced_imagenet"):
        recipe = _large_images(arch or "resnet50", _RESNET)
        if family(recipe.arch) == "amoebanet":
            recipe = replace(recipe, optimizer=_AMOEBANET)
        return _as_in_the_paper(recipe)
    if dataset in FINE_GRAINED:
        recipe = _large_images(arch or "inception-v4", _FINE_GRAINED)
        return replace(_as_in_the_paper(recipe), image_size=448, group_size=16, micro_batch=16)

    if has_small_images(image_shape):
        return TrainConfig(arch or "wrn-16-4", _OWN_SMALL)
    if arch and family(arch) == "small":
        return with_preprocessing(
            TrainConfig(arch, _OWN_SMALL, image_size=LARGEST_SMALL_IMAGE), "mild"
        )
    return _large_images(arch or "resnet50", _OWN_LARGE)


def fine_tune_epochs(images: int, share: float = 1.0) -> int:
    """For that many training images. With `share`, that much of the usual length."""
    epochs = min(max(FINE_TUNE_IMAGES / images, FINE_TUNE.epochs), _MOST_FINE_TUNE_EPOCHS)
    return math.ceil(share * epochs)


def with_batch_size(recipe: TrainConfig, batch_size: int) -> TrainConfig:
    """The rate follows in proportion; the group size becomes the nearest that divides the batch."""
    old = recipe.optimizer
    rate = old.learning_rate * batch_size / old.batch_size
    # Much smaller groups would give BatchNorm nothing to normalize by.
    least = min(max(recipe.group_size // 2, 1), batch_size)
    group_size = min(
        (size for size in range(least, batch_size + 1) if batch_size % size == 0),
        key=lambda size: max(size / recipe.group_size, recipe.group_size / size),
    )
    optimizer = replace(old, batch_size=batch_size, learning_rate=rate)
    return replace(recipe, optimizer=optimizer, group_size=group_size)


def with_preprocessing(recipe: TrainConfig, style: str) -> TrainConfig:
    """Table 5's two kinds, "resnet" and "inception"; "mild"; or "none" for whole images."""
    fraction = recipe.crop_fraction if recipe.weights else 0.875
    fraction = 1.0 if style == "none" else fraction
    return replace(recipe, crop=style, crop_fraction=fraction, color_jitter=style == "inception")


def with_whole_images(recipe: TrainConfig, dataset: Dataset) -> TrainConfig:
    """Makes the model see the whole of an image that is far from square."""
    recipe = replace(recipe, whole_from=whole_from(dataset))
    return replace(recipe, squash=True, crop_fraction=1.0) if recipe.whole_from == 1 else recipe


def forced_by_few_images(stored: TrainConfig, dataset: Dataset) -> frozenset[str]:
    """Returns the settings of a stored run whose batch is all of a very small training set.

    Such a batch may have been the largest that fit, and then the user did not choose it.
    """
    recipe, count = choose_recipe("", dataset.image_shape, None), len(dataset.train)
    is_whole = stored.optimizer.batch_size == count < recipe.optimizer.batch_size
    is_whole &= not stored.weights
    if is_whole and stored.group_size == with_batch_size(recipe, count).group_size:
        return frozenset({"optimizer.batch_size", "group_size"})
    return frozenset()


def _plain_network(sizing: Sizing, dataset: Dataset) -> TrainConfig:
    """The weight decay goes from the paper's for 4,000 CIFAR images to that for all of them."""
    recipe, count = choose_recipe("", dataset.image_shape, sizing.arch), len(dataset.train)
    optimizer = replace(
        recipe.optimizer,
        epochs=math.ceil(sizing.seen / count),
        weight_decay=round(min(max(20 / count, 5e-4), 5e-3), 4),
    )
    size = recipe.image_size and sizing.image_size
    return replace(recipe, optimizer=optimizer, image_size=size)


def _fine_tuning(weights: Weights, dataset: Dataset) -> TrainConfig:
    return TrainConfig(
        weights.arch,
        replace(FINE_TUNE, epochs=fine_tune_epochs(len(dataset.train))),
        group_size=4,  # BatchNorm keeps its statistics, so this only shares a batch among devices
        micro_batch=16,
        image_size=weights.inputs.size,
        crop="mild",
        crop_fraction=weights.inputs.crop_fraction,
        interpolation=weights.inputs.interpolation,
        squash=weights.inputs.squash,
        flip=True,
        statistics=(weights.inputs.mean, weights.inputs.std),
        weights=weights.digest,
        tune=weights.usual_tune,
        keep_best=dataset.validation is not None,
    )


def _for_target(recipe: TrainConfig, target: Target) -> TrainConfig:
    """The validation images are not from the target, so they cannot choose the best weights.

    On unlike photos, the answers swing from step to step. A moving average of the weights is
    steadier, so it makes the guesses and becomes the model.
    """
    epochs = math.ceil(_WITH_TARGET * recipe.optimizer.epochs)
    optimizer = replace(recipe.optimizer, epochs=epochs, ema_decay=0.95)
    return replace(recipe, optimizer=optimizer, keep_best=False, target=target.fingerprint)


def _with_enough_steps(recipe: TrainConfig, images: int) -> TrainConfig:
    old = recipe.optimizer
    times = math.ceil(_LEAST_STEPS / (old.epochs * max(images // old.batch_size, 1)))
    drops = tuple(times * epoch for epoch in old.drop_epochs)
    return replace(recipe, optimizer=replace(old, epochs=times * old.epochs, drop_epochs=drops))


def _small_images(dataset: str, arch: str) -> TrainConfig:
    by_family = _SMALL_IMAGES[dataset]
    optimizer = by_family.get(family(arch)) or _CIFAR.get(family(arch)) or by_family["wrn"]
    recipe = TrainConfig(arch, optimizer)
    if "svhn" in dataset:
        return replace(recipe, policy="svhn", cutout=20 if dataset == "svhn" else 0)
    return replace(
        recipe, policy="cifar10", flip=True, pad=4, cutout=16, statistics=_CIFAR_STATISTICS
    )


def _large_images(arch: str, optimizer: OptimizerConfig) -> TrainConfig:
    image_size, group_size, micro_batch = {
        "amoebanet": (331, 8, 8),
        "inception": (299, 32, 32),
        "resnet": (224, 32, 64),
    }.get(family(arch), (LARGEST_SMALL_IMAGE, 32, 64))
    return TrainConfig(
        arch,
        optimizer,
        group_size,
        micro_batch,
        image_size=image_size,
        crop="inception",
        crop_fraction=0.875,
    )


def _as_in_the_paper(recipe: TrainConfig) -> TrainConfig:
    return replace(
        recipe, policy="imagenet", flip=True, color_jitter=True, statistics=_MINUS_ONE_TO_ONE
    )
