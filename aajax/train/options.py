"""The options of `train`, and the groups of them that the search's children share."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import flax.linen as nn

from aajax.checks import checked_choice, invalid, is_number
from aajax.data.batches.crops import CROPS
from aajax.data.load import Data
from aajax.data.target import TargetOptions
from aajax.distributed.hardware import HardwareOptions
from aajax.errors import InputError
from aajax.files import PathLike
from aajax.ops.warps import INTERPOLATIONS
from aajax.options import (
    POLICY,
    PYTHON_ONLY,
    SWITCH,
    YES_OR_NO,
    Kind,
    Options,
    count,
    number,
    one_of,
    option,
    path,
)
from aajax.policy.operations import Operation
from aajax.policy.table import Policy
from aajax.runs.budget import TIME
from aajax.runs.options import RunOptions
from aajax.train.config import RECIPES, TUNES
from aajax.train.optimizer import SCHEDULES
from aajax.transforms import Transform

MODULE_HELP = (
    "In Python it may be a Flax module, which is called as module(images, train=...) on "
    "standardized images and returns logits"
)


def _checked_arch(name: str, value: Any) -> str | nn.Module:
    if not isinstance(value, str | nn.Module):
        raise invalid(name, "a name or an instance of a Flax Linen module", value)
    return value


def _checked_alpha(name: str, value: Any) -> float:
    if not (is_number(value) and (value == 0 or 1e-3 <= value <= 1e6)):
        raise invalid(name, "an alpha from 0.001 to 1,000,000, or 0 for none", value)
    return float(value)


def _checked_policy(name: str, value: Any) -> Any:
    return value if isinstance(value, Transform) else POLICY.check(name, value)


def _checked_recipe(name: str, value: Any) -> str:
    is_file = isinstance(value, str | os.PathLike) and os.fspath(value).lower().endswith(".json")
    if is_file or isinstance(value, Transform):
        raise InputError("`recipe` names one of the paper's datasets; give transforms as `policy`")
    return checked_choice(name, value, RECIPES)


ARCH = Kind(_checked_arch, {"metavar": "NAME"})
_ALPHA = Kind(_checked_alpha, {"type": float, "metavar": "ALPHA"})


@dataclass(frozen=True, kw_only=True)
class WeightsOptions(Options):
    """A pretrained model."""

    weights: PathLike | None = option(
        "the pretrained model to fine-tune: a Hugging Face name such as timm/resnet18.a1_in1k, a "
        "safetensors file or folder, or a training run's workdir",
        path("NAME"),
    )
    tune: str | None = option(
        "which of its layers train beside the new head; by default the last blocks",
        one_of(TUNES),
        setting="tune",
    )


@dataclass(frozen=True, kw_only=True)
class BaselineOptions(Options):
    """Preprocessing that is applied with any policy."""

    image_size: int | None = option(
        "make the images this many pixels square", count(1, 4096), setting="image_size"
    )
    flip: bool | None = option(
        "mirror half of the training images, before the policy", YES_OR_NO, setting="flip"
    )
    pad: int | None = option(
        "pad by this many pixels and crop at random, before the policy",
        count(0, 256),
        setting="pad",
    )
    cutout: int | None = option(
        "cover a random square with this side, after the policy", count(0, 4096), setting="cutout"
    )
    balance: bool | None = option(
        "count all classes alike. It is on for your own data if one class has twice the training "
        "images of another",
        YES_OR_NO,
        setting="balance",
    )


@dataclass(frozen=True)
class TrainOptions(WeightsOptions, BaselineOptions, RunOptions, TargetOptions, HardwareOptions):
    """Training (defaults come from the recipe)."""

    data: Data
    _: KW_ONLY
    policy: Policy | Transform | PathLike | None = option(
        "none, a policy's name or file, a timm string, or a search's workdir; in Python also a "
        "Policy. The paper's datasets get their published one by default, and yours none. A "
        "recipe of transforms, or its file, replaces all other augmentation on the device. A "
        "search's workdir also gives the weights and the preprocessing that the search assumed",
        Kind(_checked_policy, {}),
    )
    policy_ramp: float | None = option(
        "grow the policy from no effect to its full strength over this share of the training, "
        "such as 0.5",
        number("SHARE", 0, 1),
        setting="policy_ramp",
    )
    arch: str | nn.Module | None = option(
        f"the model, such as wrn-28-10, shake-shake-96 or resnet200. {MODULE_HELP}", ARCH
    )
    recipe: str | None = option(
        f"train as the paper does on this dataset: one of {', '.join(RECIPES)}",
        Kind(_checked_recipe, {"metavar": "DATASET"}),
    )
    budget: str | float | None = option(
        "how long the run may take, such as 10m or 2h; in Python also a number of seconds. It "
        "decides the length, the image size and, for your own data from scratch, the model",
        TIME,
        setting="budget",
    )
    epochs: int | None = option(
        "how long to train. Raise it to extend a run whose schedule is not a cosine",
        count(),
        setting="optimizer.epochs",
    )
    batch_size: int | None = option(
        "from scratch, the recipe's learning rate is scaled in proportion to it",
        count(),
        setting="optimizer.batch_size",
    )
    learning_rate: float | None = option(
        "its peak value", number("RATE"), setting="optimizer.learning_rate"
    )
    weight_decay: float | None = option(
        "the weights times this are added to the gradient. A fine-tune uses AdamW's decay",
        number("DECAY"),
        setting="optimizer.weight_decay",
    )
    schedule: str | None = option(
        "how the learning rate falls", one_of(SCHEDULES), setting="optimizer.schedule"
    )
    label_smoothing: float | None = option(
        "the share of each label's weight that is spread over all classes, such as 0.1",
        number("SHARE", 0, 1),
        setting="optimizer.label_smoothing",
    )
    preprocessing: str | None = option(
        "how training images are cut from larger ones", one_of(CROPS), setting="crop"
    )
    policy_interpolation: str | None = option(
        "how the policy's warps sample an image; bilinear for timm's policies, or else nearest",
        one_of(INTERPOLATIONS),
        setting="policy_interpolation",
    )
    erase: float | None = option(
        "the chance that a random rectangle of an image is filled with noise, such as 0.25",
        number("CHANCE", 0, 1),
        setting="erase",
    )
    mixup: float | None = option(
        "Mixup's alpha, such as 0.8. It blends two images and their labels", _ALPHA, setting="mixup"
    )
    cutmix: float | None = option(
        "CutMix's alpha, such as 1. It pastes part of another image. With `mixup` too, each image "
        "gets one of the two",
        _ALPHA,
        setting="cutmix",
    )
    with_validation: bool = option(
        "train on the validation images too", SWITCH, setting="with_validation", default=False
    )
    group_size: int | None = option("how many images BatchNorm normalizes together", count())
    micro_batch: int | None = option(
        "the most images on a device at once. Lower it to save memory",
        count(),
        setting="micro_batch",
    )
    tensorboard: bool = option("write metrics for TensorBoard too", SWITCH, default=False)
    custom: Iterable[Operation] = option(
        "your own operations, if a policy file names them", PYTHON_ONLY, default=()
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget and self.compile_only:
            raise InputError("`budget` times the real devices; with `compile_only`, give `epochs`")
