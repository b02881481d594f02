"""The settings of every result in the paper, chosen by dataset and architecture.

docs/recipes.md says which of them are the paper's own.
"""

from dataclasses import dataclass, replace

from aajax.models.registry import family
from aajax.train.optimiser import Optimisation

MeanAndStd = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class Recipe:
    """Everything but the data on which a trained model depends.

    Attributes:
        group_size: the images that BatchNorm normalises together, on any hardware.
        micro_batch: the most images that a device works on at once. It changes memory, not results.
        policy: a name or a file, or "none".
        image_size: None keeps the size that the images share.
        crop: how the host cuts a training image: "none", "resnet" or "inception".
        crop_fraction: the share of the shorter side that evaluation keeps.
        statistics: for standardising; None measures them on the training images.
        with_validation: whether the validation images are trained on too.
    """

    arch: str
    optimisation: Optimisation
    group_size: int = 16
    micro_batch: int = 128
    policy: str = "none"
    image_size: int | None = None
    crop: str = "none"
    crop_fraction: float = 1.0
    flip: bool = False
    pad: int = 0
    colour_jitter: bool = False
    cutout: int = 0
    statistics: MeanAndStd | None = None
    with_validation: bool = False
    seed: int = 0

    @property
    def extendable(self) -> bool:
        """Whether a longer run begins as a shorter one does. AmoebaNet paces its drop-path too."""
        return self.optimisation.schedule != "cosine" and family(self.arch) != "amoebanet"


FINE_GRAINED = ("flowers102", "caltech101", "pets", "aircraft", "cars")

_CIFAR_STATISTICS = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
_MINUS_ONE_TO_ONE = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_LARGEST_SMALL_IMAGE = 64

# By family. The arguments are epochs, batch size, learning rate and weight decay.
_CIFAR = {
    "wrn": Optimisation(200, 128, 0.1, 5e-4),
    "shake-shake": Optimisation(1800, 128, 0.01, 1e-3),
    "pyramidnet": Optimisation(1800, 64, 0.05, 5e-5),
    "amoebanet": Optimisation(600, 32, 0.025, 5e-4),
}
_SMALL_IMAGES = {
    "cifar10": _CIFAR,
    "cifar100": _CIFAR,
    "reduced_cifar10": {
        "wrn": Optimisation(200, 128, 0.05, 5e-3),
        "shake-shake": Optimisation(1800, 128, 0.025, 2.5e-3),
    },
    "svhn": {
        "wrn": Optimisation(160, 128, 0.005, 1e-3),
        "shake-shake": Optimisation(160, 128, 0.01, 1.5e-4),
    },
    "reduced_svhn": {
        "wrn": Optimisation(160, 128, 0.05, 1e-2),
        "shake-shake": Optimisation(160, 128, 0.025, 5e-3),
    },
}
_LARGE = Optimisation(270, 4096, 1.6, 1e-4, decay_everything=False, clip_norm=None)
_RESNET = replace(_LARGE, schedule="steps", drop_epochs=(90, 180, 240), warmup_epochs=15)
_AMOEBANET = Optimisation(
    epochs=270,
    batch_size=256,
    learning_rate=0.12,
    weight_decay=4e-5,
    optimiser="rmsprop",
    schedule="exponential",
    warmup_epochs=3,
    decay_everything=False,
    clip_norm=10.0,
    label_smoothing=0.1,
    average_decay=0.9999,
)
_FINE_GRAINED = replace(_LARGE, epochs=1000, batch_size=128, learning_rate=0.05, warmup_epochs=5)
_OWN_LARGE = replace(_FINE_GRAINED, epochs=90, schedule="steps")
_OWN_SMALL = Optimisation(100, 64, 0.1, 2e-3, warmup_epochs=5)

RECIPES = (*_SMALL_IMAGES, "imagenet", "reduced_imagenet", *FINE_GRAINED)


def choose_recipe(dataset: str, image_shape: tuple[int, int] | None, arch: str | None) -> Recipe:
    """The recipe for the dataset of this name. A user's own data goes by the size of its images."""
    if dataset in _SMALL_IMAGES:
        return _small_images(dataset, arch or "wrn-28-10")
    if dataset in ("imagenet", "reduced_imagenet"):
        recipe = _large_images(arch or "resnet50", _RESNET)
        if family(recipe.arch) == "amoebanet":
            recipe = replace(recipe, optimisation=_AMOEBANET)
        return _as_in_the_paper(recipe)
    if dataset in FINE_GRAINED:
        recipe = _large_images(arch or "inception-v4", _FINE_GRAINED)
        return replace(_as_in_the_paper(recipe), image_size=448, group_size=16, micro_batch=16)

    small = image_shape is not None and max(image_shape) <= _LARGEST_SMALL_IMAGE
    if small:
        return Recipe(arch or "wrn-16-4", _OWN_SMALL)
    return _large_images(arch or "resnet50", _OWN_LARGE)


def with_batch_size(recipe: Recipe, batch_size: int) -> Recipe:
    """The rate follows in proportion; the group size becomes the nearest that divides the batch."""
    old = recipe.optimisation
    rate = old.learning_rate * batch_size / old.batch_size
    # Much smaller groups would give BatchNorm nothing to normalise by.
    least = min(max(recipe.group_size // 2, 1), batch_size)
    group_size = min(
        (size for size in range(least, batch_size + 1) if batch_size % size == 0),
        key=lambda size: max(size / recipe.group_size, recipe.group_size / size),
    )
    optimisation = replace(old, batch_size=batch_size, learning_rate=rate)
    return replace(recipe, optimisation=optimisation, group_size=group_size)


def with_preprocessing(recipe: Recipe, style: str) -> Recipe:
    """Table 5's two kinds, "resnet" and "inception", or "none" for whole images."""
    fraction = 1.0 if style == "none" else 0.875
    return replace(recipe, crop=style, crop_fraction=fraction, colour_jitter=style == "inception")


def _small_images(dataset: str, arch: str) -> Recipe:
    by_family = _SMALL_IMAGES[dataset]
    optimisation = by_family.get(family(arch)) or _CIFAR.get(family(arch)) or by_family["wrn"]
    recipe = Recipe(arch, optimisation)
    if "svhn" in dataset:
        return replace(recipe, policy="svhn", cutout=20 if dataset == "svhn" else 0)
    return replace(
        recipe, policy="cifar10", flip=True, pad=4, cutout=16, statistics=_CIFAR_STATISTICS
    )


def _large_images(arch: str, optimisation: Optimisation) -> Recipe:
    image_size, group_size, micro_batch = {
        "amoebanet": (331, 8, 8),
        "inception": (299, 32, 32),
        "resnet": (224, 32, 64),
    }.get(family(arch), (_LARGEST_SMALL_IMAGE, 32, 64))
    return Recipe(
        arch,
        optimisation,
        group_size,
        micro_batch,
        image_size=image_size,
        crop="inception",
        crop_fraction=0.875,
    )


def _as_in_the_paper(recipe: Recipe) -> Recipe:
    return replace(
        recipe, policy="imagenet", flip=True, colour_jitter=True, statistics=_MINUS_ONE_TO_ONE
    )
