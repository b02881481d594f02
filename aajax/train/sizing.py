"""The model, image size and length that suit the data and the machine.

The search and `train` both ask here, so they agree. Nothing is timed, so the same command gives
the same answer again.
"""

import math
from typing import NamedTuple

from aajax.data.dataset import Dataset
from aajax.distributed.devices import Cluster
from aajax.models import small
from aajax.runs.budget import flops_within
from aajax.train.weights import Weights

LARGEST_SMALL_IMAGE = 64  # Images of one size up to this keep it.
FINE_TUNE_IMAGES = 3500  # a fine-tune sees about this many, or more if the data is large
# A training step costs this many forward passes, by the layers that train.
PASSES = {"head": 1, "last": 2, "all": 3}

_USUAL_SECONDS = 900.0  # for up to `_FEW_IMAGES`. It grows with the root of their number
_FEW_IMAGES = 1000
# A batch has so many BatchNorm groups, and no more devices than that get work.
_GROUP_SIZE, _GROUPS_OF_FEW, _GROUPS_OF_MANY, _MANY_IMAGES = 16, 2, 4, 4000
_FOR_STEPS = 0.7  # of the time. The rest reads, augments, compiles and scores.
# Photos get one of these sides and widths, from the cheapest to the best.
_FOR_PHOTOS = (32, 1), (32, 2), (48, 2), (64, 2), (64, 3), (96, 3), (128, 4)
_WIDTHS = 1, 2, 3, 4, 6
_ENOUGH_SEEN = 100_000  # images, before a larger model is worth more than a longer run
_LEAST_EPOCHS, MOST_EPOCHS = 30, 400
_SEEN_OF_VERY_FEW = 32_000  # Very few images get more epochs, to have enough steps.
_ENOUGH_FOR_RESNET = 10_000  # photos
SMALLEST_PRETRAINED = 96  # pixels. A pretrained model recognizes little in smaller images.


class Sizing(NamedTuple):
    """`image_size` is None if the images keep theirs. `seen` counts the images of all steps."""

    arch: str
    image_size: int | None
    seen: int = 0
    batch_size: int = 0


def has_small_images(image_shape: tuple[int, int] | None) -> bool:
    return image_shape is not None and max(image_shape) <= LARGEST_SMALL_IMAGE


def from_scratch(
    dataset: Dataset, cluster: Cluster, budget: float | None, image_size: int | None
) -> Sizing | None:
    """Returns the best plain network that sees enough images in the time.

    It is None where an accelerator is better used by the usual large model.
    """
    count, shape = len((dataset.as_loaded or dataset).train), dataset.image_shape
    is_small = has_small_images(shape)
    if not cluster.is_cpu and (is_small or count >= _ENOUGH_FOR_RESNET):
        return None
    seconds = budget or _USUAL_SECONDS * math.sqrt(max(count / _FEW_IMAGES, 1))
    groups = _GROUPS_OF_FEW if count < _MANY_IMAGES else _GROUPS_OF_MANY
    flops = _FOR_STEPS * _flops(seconds, cluster, groups)

    def sized(side: int | None, widen: int) -> Sizing:
        height, width = shape if shape and not side else (side or 0,) * 2
        depth = small.depth_for(math.sqrt(height * width))
        each = PASSES["all"] * small.flops(widen, depth, (height, width, dataset.channels))
        return Sizing(small.name_of(widen, depth), side, int(flops / each), groups * _GROUP_SIZE)

    choices = [(image_size, widen) for widen in _WIDTHS] if image_size or is_small else _FOR_PHOTOS
    cheapest, *others = (sized(*choice) for choice in choices)
    least, most = _LEAST_EPOCHS * count, max(MOST_EPOCHS * count, _SEEN_OF_VERY_FEW)
    enough = min(max(_ENOUGH_SEEN, least), most)
    best = [cheapest, *(each for each in others if each.seen >= enough)][-1]
    return best._replace(seen=min(max(best.seen, least), most))


def fine_tune(weights: Weights, tune: str, cluster: Cluster, budget: float | None) -> Sizing:
    """Returns the size at which a fine-tune of a few hundred images takes the usual time.

    A shorter budget is left to `within_budget`, which times the real run.
    """
    flops = _flops(max(budget or 0, _USUAL_SECONDS), cluster, _GROUPS_OF_MANY)
    each = flops / FINE_TUNE_IMAGES / PASSES[tune]
    return Sizing(weights.arch, affordable_size(weights, each, cluster))


def affordable_size(weights: Weights, flops: float, cluster: Cluster) -> int:
    """Returns the model's own size, or on a CPU a lower one whose forward pass costs `flops`."""
    own, step = weights.inputs.size, weights.card.size_step if weights.card else 1
    if not cluster.is_cpu or own <= SMALLEST_PRETRAINED:
        return own
    share = flops / weights.flops(own)
    return min(step * round(max(own * math.sqrt(share), SMALLEST_PRETRAINED) / step), own)


def _flops(seconds: float, cluster: Cluster, groups: int) -> float:
    return flops_within(seconds, cluster) * min(groups / len(cluster.devices), 1)
