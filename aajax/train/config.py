"""The settings of a training run."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import msgspec

from aajax.data.batches.crops import CROPS, CenterCrop
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.models.pretrained import ModelCard
from aajax.models.registry import family
from aajax.runs.config import Alpha, Aspect, Count, Fraction, Pixels, Rate, Side, Whole, is_custom
from aajax.train.optimizer import OptimizerConfig

MeanAndStd = tuple[tuple[float, ...], tuple[float, ...]]
Tune = Literal["head", "last", "all"]
TUNES = get_args(Tune)

FINE_GRAINED = ("flowers102", "caltech101", "pets", "aircraft", "cars")
# The datasets for which the paper has a recipe.
RECIPES = (
    *("cifar10", "cifar100", "reduced_cifar10", "svhn", "reduced_svhn"),
    *("imagenet", "reduced_imagenet", *FINE_GRAINED),
)


@dataclass(frozen=True)
class TrainConfig:
    """Everything but the data on which a trained model depends.

    Attributes:
        group_size: the images that BatchNorm normalizes together, on any hardware.
        micro_batch: the most images that a device works on at once. It changes memory, not results.
        policy: "none", or in a recipe a policy's name, and in a run a hash of the policy, or
            of the transforms that take its place.
        image_size: None keeps the size that the images share.
        crop: how the host cuts a training image: a key of `CROPS`.
        crop_fraction: the share of the shorter side that evaluation keeps.
        interpolation: the filter with which evaluation resizes.
        squash: whether evaluation makes images square by stretching them.
        whole_from: the aspect ratio from which an image is stretched to a square, in training and
            in evaluation, which then crops nothing. With None, no image is.
        statistics: for standardizing; None measures them on the training images.
        with_validation: whether the validation images are trained on too.
        weights: a hash of the weights that a fine-tune starts from; empty from scratch.
        tune: which of their layers train.
        keep_best: whether the model is the one that scored best on validation, or the last.
        balance: whether an epoch draws every class equally often.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
        policy_interpolation: how the policy's warps sample an image.
        erase: the chance that a rectangle of an image is filled with noise.
        mixup: Mixup's alpha; 0 for none.
        cutmix: CutMix's alpha; 0 for none.
        near_copies: whether resized and re-encoded images count as copies when the splits are made.
        policy_ramp: the share of the steps over which the policy's strength rises from 0 to 1.
        target: the fingerprint of the target photos; empty without a target.
        follows_search: whether a search's workdir as the policy gives the settings that it assumed.
        budget: the seconds that the run was fitted to, if any.
    """

    arch: str
    optimizer: OptimizerConfig
    group_size: Count = 16
    micro_batch: Count = 128
    policy: str = "none"
    image_size: Side | None = None
    crop: str = "none"
    crop_fraction: Annotated[float, msgspec.Meta(ge=0.1, le=1)] = 1.0
    flip: bool = False
    pad: Pixels = 0
    color_jitter: bool = False
    cutout: Pixels = 0
    statistics: MeanAndStd | None = None
    with_validation: bool = False
    seed: Whole = 0
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    squash: bool = False
    weights: str = ""
    tune: Tune = "all"
    keep_best: bool = False
    balance: bool = False
    bands: Count | None = None
    policy_interpolation: Literal["nearest", "bilinear", "bicubic"] = "nearest"
    erase: Fraction = 0.0
    mixup: Alpha = 0.0
    cutmix: Alpha = 0.0
    whole_from: Aspect | None = None
    near_copies: bool = False
    policy_ramp: Fraction = 0.0
    target: str = ""
    follows_search: bool = False
    budget: Rate | None = None

    def __post_init__(self) -> None:
        if self.crop not in CROPS:
            raise ValueError(f"crop must be one of {', '.join(CROPS)}")

    @property
    def center_crop(self) -> CenterCrop:
        return CenterCrop(self.crop_fraction, self.interpolation, self.squash, self.whole_from)

    @property
    def is_extendable(self) -> bool:
        """Whether a longer run begins exactly as a shorter one does.

        A cosine, a policy's ramp, the rounds of guesses for a target and AmoebaNet's drop-path all
        depend on the length of the run.
        """
        is_ours = not (self.weights or is_custom(self.arch))
        has_drop_path = is_ours and family(self.arch) == "amoebanet"
        depends_on_length = has_drop_path or self.policy_ramp or self.target
        return self.optimizer.schedule != "cosine" and not depends_on_length


@dataclass(frozen=True)
class ModelInputs:
    """What a model takes and gives. It is measured once, when a run begins.

    `card` describes a pretrained architecture. Such a model takes RGB, also if the images are gray.
    With `multi_label`, an image can have any number of the classes. `scale` turns stored
    values into the pixels that `mean` and `std` describe.
    """

    image_shape: tuple[Side, Side, Count]
    mean: tuple[Fraction, ...]
    std: tuple[Rate, ...]
    class_names: tuple[str, ...]
    card: ModelCard | None = None
    multi_label: bool = False
    scale: PixelScale = EIGHT_BITS

    def __post_init__(self) -> None:
        channels = len(self.mean)
        if len(self.std) != channels or self.image_shape[2] not in (1, channels) or 0 in self.std:
            raise ValueError("mean and std must have one value a channel, and std must not be 0")

    def loaded_shape(self, size: int | None) -> tuple[int, int, int]:
        """The shape of a training image that the loader makes `size` pixels square, if given."""
        return (size, size, self.image_shape[2]) if size else self.image_shape
