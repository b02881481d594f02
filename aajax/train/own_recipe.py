"""Training with a recipe of transforms in place of a policy.

The recipe is all of the augmentation on the device. Evaluation never runs it, but takes its size
and its `normalize`, so that the model sees the same kind of input.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp

from aajax.data.dataset import Dataset
from aajax.errors import InputError, verbatim
from aajax.ops.pixel_format import full_range
from aajax.runs.config import override
from aajax.train.config import MeanAndStd, ModelInputs, TrainConfig
from aajax.train.options import TrainOptions
from aajax.transforms import Transform
from aajax.transforms.calls import call_of, parts_in, values_of
from aajax.transforms.color import Normalize
from aajax.transforms.fitting import Letterbox
from aajax.transforms.policies import ApplyPolicy
from aajax.transforms.preprocessing import Preprocessing
from aajax.transforms.walking import stages_of

# The options that a recipe replaces, each with the value that turns it off.
_REPLACED = {"flip": False, "pad": 0, "cutout": 0, "erase": 0.0, "mixup": 0.0, "cutmix": 0.0}


def config_for(
    recipe: Transform, config: TrainConfig, options: TrainOptions, dataset: Dataset
) -> TrainConfig:
    """Turns off what the recipe replaces, and gives the model the recipe's size."""
    given = options.given()
    if twice := [name for name in (*_REPLACED, "policy_interpolation") if name in given]:
        raise InputError(
            f"the recipe in `policy` is all of the augmentation, so leave out `{twice[0]}` and "
            "say it in the recipe"
        )
    config = override(config, _REPLACED | {"color_jitter": False})
    if any(values_of("label_smoothing", recipe)):
        if options.label_smoothing:
            raise InputError("the recipe smooths the labels, so leave out `label_smoothing`")
        config = override(config, {"optimizer.label_smoothing": 0.0})
    if not (size := size_of(recipe)):
        return config
    (height, width), text = size, f"the recipe makes images of {size[0]}x{size[1]}"
    if options.preprocessing not in (None, "none"):
        raise InputError(f"{text} itself, so leave out `preprocessing`")
    if options.image_size and size != (options.image_size,) * 2:
        raise InputError(f"{text}, so leave out `image_size` or change the recipe")
    if size == dataset.image_shape and not (config.image_size and height == width):
        return replace(config, image_size=None, crop="none", crop_fraction=1.0)
    if height != width:
        raise InputError(f"{text}, but a model takes squares, or the size that all images have")
    return replace(config, image_size=height, crop="none")


def loaded_size(recipe: Transform, config: TrainConfig) -> int | None:
    """The side of the squares that a recipe gets. None keeps the size that the images share.

    A recipe that crops gets the square from which evaluation takes the middle.
    """
    if config.image_size and size_of(recipe):
        return math.floor(config.image_size / config.crop_fraction + 1e-9)
    return config.image_size


def statistics_of(recipe: Transform, channels: Sequence[int]) -> MeanAndStd | None:
    """The mean and std of the recipe's `normalize`, with a value for each of a model's channels.

    `channels` has the numbers of them that the model can take, with the usual one first.
    """
    stages = list(stages_of(recipe))
    found = [part for part in parts_in(recipe) if isinstance(part, Normalize)]
    if not found:
        return None
    if len(found) > 1 or found[0] not in stages:
        raise InputError(
            "evaluation must standardize as training does, so a recipe can have only one "
            "normalize, and not inside a choice"
        )
    for part in (
        part for stage in stages[stages.index(found[0]) + 1 :] for part in parts_in(stage)
    ):
        if part.reads_range or isinstance(part, ApplyPolicy):
            raise InputError(
                f"{_name(part)} needs the values of black and white, so put it before normalize"
            )
    mean, std = found[0].mean, found[0].std
    for count in channels:
        if {len(mean), len(std)} <= {1, count}:
            return mean * (count // len(mean)), std * (count // len(std))
    raise InputError(
        f"the recipe's normalize has {len(mean)} and {len(std)} values, but the model takes "
        f"{channels[0]} channel(s); give one value, or one for each"
    )


def check_recipe(
    recipe: Transform, config: TrainConfig, inputs: ModelInputs, preprocessing: Preprocessing
) -> None:
    """Refuses a recipe that cannot prepare these images for this model. It only traces."""
    classes, white = len(inputs.class_names), full_range(inputs.scale.dtype)
    if wrong := [each for each in values_of("num_classes", recipe) if each != classes]:
        raise InputError(
            f"the recipe's num_classes is {wrong[0]}, but the data has {classes} classes"
        )
    if any(each != white for each in values_of("value_range", recipe)):
        raise InputError(
            f"train brings these images to {white[0]} to {white[1]} itself, so leave value_range "
            "out of the recipe"
        )
    for part in parts_in(recipe):
        if isinstance(part, Letterbox):
            raise InputError(
                "train cuts or stretches images to squares before the recipe, and evaluation does "
                "not letterbox; leave letterbox out"
            )
        if part.reads_label and config.group_size == 1:
            raise InputError(
                f"{_name(part)} mixes the images of a BatchNorm group, and these groups have one; "
                "raise `group_size` or `batch_size`"
            )
    count, shape = config.group_size, inputs.loaded_shape(loaded_size(recipe, config))
    batch = {
        "image": jax.ShapeDtypeStruct((count, *shape), inputs.scale.dtype),
        "label": jax.ShapeDtypeStruct((count, *[classes] * inputs.multi_label), jnp.int32),
    }
    try:
        result = jax.eval_shape(
            lambda batch: preprocessing.for_training(batch, recipe, jax.random.key(0)), batch
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"the recipe cannot take these images: {verbatim(str(error))}") from None
    if (made := result["image"].shape[1:3]) != inputs.image_shape[:2]:
        raise InputError(
            f"the recipe makes images of {made[0]}x{made[1]}, but the model takes "
            f"{inputs.image_shape[0]}x{inputs.image_shape[1]}"
        )


def size_of(recipe: Transform) -> tuple[int, int] | None:
    """The height and width that the recipe gives its images, if it sets them."""
    found = []
    for stage in stages_of(recipe):
        moving = (each for each in parts_in(stage) if each.moves_pixels)  # not cutout's `size`
        calls = filter(None, map(call_of, moving))
        if sizes := [size for call in calls if (size := call.arguments.get("size"))]:
            found.append((_name(stage), sizes[0]))
    if len(found) > 1:
        raise InputError(
            f"both {found[0][0]} and {found[1][0]} set the size in this recipe, and evaluation "
            "could not match their zoom. Keep only the last: train resizes the images for it"
        )
    if not found:
        return None
    height, width = size if isinstance(size := found[0][1], tuple) else (size, size)
    return int(height), int(width)


def _name(part: Transform) -> str:
    return call.function if (call := call_of(part)) else part.name
