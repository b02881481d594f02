"""Whether a fine-tune may flip: it must not if a mirror turns one class into another.

A linear classifier is fitted to the frozen features of some training images. It then classifies
each of them, as it is and mirrored, without having seen it. If flips are harmless, a mirror mends
an answer as often as it spoils one.
"""

import numpy as np
from scipy.special import bdtrc

from aajax.data.batches.balance import strata
from aajax.data.dataset import Dataset, Split
from aajax.data.splits.cuts import fixed_permutation
from aajax.distributed.devices import one_thread
from aajax.distributed.hosts import on_leader
from aajax.runs.progress import Progress
from aajax.train.weights import Weights

_SIZE = 96  # pixels; a larger image takes longer, and shows its direction no better
_IMAGES_A_CLASS, _LEAST_IMAGES, _MOST_IMAGES = 16, 128, 4096
_RIDGE = 0.3  # times an image's mean squared length
_LEAST_SHARE = 1 / 3  # of a class that must turn into one other class
_SIGNIFICANCE = 0.005  # 8 answers spoiled and none mended


def may_flip(weights: Weights, dataset: Dataset, size: int, progress: Progress) -> bool:
    """Returns the default of `flip` for a fine-tune at this image size. It says why, if False."""
    if not (pair := on_leader(_mirrored_pair)(weights, dataset, size)):
        return True
    progress.say(f"A mirror turns {pair[0]} into {pair[1]}, so the default is not to flip")
    return False


def mirrored_classes(
    plain: np.ndarray, mirrored: np.ndarray, labels: np.ndarray
) -> tuple[int, int] | None:
    """Returns a class and the class that a mirror turns it into, if there are such classes.

    Args:
        plain: the features of some images, with the shape (images, features).
        mirrored: those of their mirror images.
        labels: a class for each image, or a matrix of 0 and 1. With a matrix of N labels, the
            number N + i in the result stands for the images without label i.
    """
    has_several = labels.ndim == 2
    truth = np.hstack([labels, 1 - labels]) if has_several else np.eye(labels.max() + 1)[labels]
    with one_thread():
        outputs = _held_out_outputs(plain, mirrored, truth)
    before, after = (
        each > 0.5 if has_several else each == each.max(axis=1, keepdims=True) for each in outputs
    )

    def turned(right: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        """Counts the images of class a that are called a in one view, and b in the other."""
        return (truth * (right & ~wrong)).T @ ((1 - truth) * (wrong & ~right))

    spoiled, mended = turned(before, after), turned(after, before)
    share = (spoiled - mended) / np.maximum(truth.sum(axis=0), 1)[:, None]
    spoiled, mended = ((each + each.T).astype(int) for each in (spoiled, mended))
    share[bdtrc(spoiled - 1, spoiled + mended, 0.5) > _SIGNIFICANCE] = 0  # a sign test
    first, second = divmod(int(share.argmax()), len(share))
    return (first, second) if share[first, second] >= _LEAST_SHARE else None


def _mirrored_pair(weights: Weights, dataset: Dataset, size: int) -> list[str] | None:
    step = weights.card.size_step if weights.card else 1
    sample, size = _sample(dataset.train), min(size, step * max(round(_SIZE / step), 1))
    images = weights.images_of(sample, size)
    plain, mirrored = weights.features(images), weights.features(images[:, :, ::-1])
    if not (np.isfinite(plain).all() and np.isfinite(mirrored).all()):
        return None  # Training reports such weights.
    names = [*dataset.class_names, *(f"not {name}" for name in dataset.class_names)]
    pair = mirrored_classes(plain, mirrored, sample.labels)
    return [names[label] for label in pair] if pair else None


def _sample(split: Split) -> Split:
    """Returns equally many images of each class, as far as it has them."""
    order = fixed_permutation(len(split))
    classes = strata(split.labels)[order]
    count = len(present := np.unique(classes))
    each = min(max(_IMAGES_A_CLASS, _LEAST_IMAGES // count), max(_MOST_IMAGES // count, 1))
    chosen = np.concatenate([order[classes == label][:each] for label in present])
    return split.take(chosen[:_MOST_IMAGES])


def _held_out_outputs(
    plain: np.ndarray, mirrored: np.ndarray, truth: np.ndarray
) -> list[np.ndarray]:
    """Returns a ridge regression's outputs for both views of each image, fitted to the others.

    Most checkpoints were trained with flips, so a mirror changes their features little. The part
    that it changes is therefore scaled to the same size as the part that it keeps.
    """
    kept, changed = plain.astype(np.float64) + mirrored, plain.astype(np.float64) - mirrored
    kept, changed = (
        part @ part.T / max(np.square(part).sum(axis=1).mean(), 1e-12)
        for part in (kept - kept.mean(axis=0), changed)
    )
    kept += 1  # for the bias
    inverse = np.linalg.inv(kept + changed + _RIDGE * np.eye(len(truth)))
    coefficients = inverse @ truth
    # Taking image i out of the fit subtracts column i of the inverse, times this row.
    own = coefficients / inverse.diagonal()[:, None]
    return [
        kernel @ coefficients - (kernel * inverse).sum(axis=1)[:, None] * own
        for kernel in (kept + changed, kept - changed)
    ]
