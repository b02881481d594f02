"""Whether a set of images is unlike those that a model was trained on.

The images' mean summary is compared with the nearest weighted mean of training images' summaries.
The weights are free, so any part of the training data counts as alike: one class, uneven classes,
or one site of several. The distance that is left must be well above what chance leaves.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from aajax.data.batches.balance import strata
from aajax.data.dataset import Split
from aajax.data.splits.cuts import IMAGES_A_CLASS, even_sample
from aajax.distributed.devices import one_thread

LEAST_TRAINING_IMAGES = 64
LEAST_IMAGES, MOST_IMAGES = 20, 200  # that are compared with them
NOTICE = (
    "These images are unlike those that {workdir} was trained on, so it may make more mistakes on "
    "them. To adapt a pretrained model to them, without labels, give their folder as `target` to "
    "search and train."
)

MOST_CLASSES = 256
# Squared distances are in units of the variance of images from the training data's source.
_LEAST_DISTANCE = 0.015  # so that a small difference does not count, however many images show it
_MARGIN = 0.65  # times the variance that chance gives to the two means
_RIDGE = 0.25
_FOR_A_TARGET = 0.25  # of that distance. The user says that a target differs, so less is needed


def reference_sample(split: Split) -> Split | None:
    """Returns the images that stand for a split.

    It is None if the classes are so many that a sample cannot show them all.
    """
    return even_sample(split) if len(np.unique(strata(split.labels))) <= MOST_CLASSES else None


def is_unlike(
    summaries: np.ndarray, reference: np.ndarray, classes: int, is_target: bool = False
) -> bool | None:
    """Compares new images' summaries with training images'. None means that it cannot tell."""
    if summaries.shape[1] != reference.shape[1] or not np.isfinite(summaries).all():
        return None
    new, known = (np.unique(each, axis=0).astype(np.float64) for each in (summaries, reference))
    if len(new) < LEAST_IMAGES or len(known) < LEAST_TRAINING_IMAGES:  # Copies count once.
        return None
    with one_thread():
        whitening = _whitening(known)
        new, known = new @ whitening, known @ whitening
        weights = nearest_weights(offsets := known - new.mean(axis=0), _RIDGE)
    noise = new.var(axis=0, ddof=1).sum() / len(new)
    distance = np.square(weights @ offsets).sum() - noise
    # A few images of a class show little of it, and more of that class would seem strange.
    margin = _MARGIN * max(IMAGES_A_CLASS * classes / len(known), 1)
    needed = _LEAST_DISTANCE + margin * (weights @ weights + noise / 2)
    return bool(distance > needed * (_FOR_A_TARGET if is_target else 1))


def nearest_weights(offsets: np.ndarray, ridge: float) -> np.ndarray:
    """Returns the w >= 0 with a sum of 1 that minimizes |w @ offsets|^2 + ridge * |w|^2.

    |w|^2 is the variance of the weighted mean. That term keeps a few odd images from standing for
    a whole set. With G = offsets offsets' + ridge * I, w is in proportion to the v >= 0 that
    minimizes v'Gv - 2 sum(v), which is a least-squares problem.
    """
    count = len(offsets)
    root = cholesky(offsets @ offsets.T + ridge * np.eye(count))
    weights = nnls(root, solve_triangular(root, np.ones(count), trans="T"), maxiter=30 * count)[0]
    return weights / weights.sum()


def _whitening(known: np.ndarray) -> np.ndarray:
    """Returns a matrix that shrinks the directions in which training images vary most anyway.

    The images that it is fitted to shrink more than others do. So its unit is the squared length
    that an image would have if it had been left out, by the formula of Sherman and Morrison.
    """
    deviations = known.std(axis=0)
    deviations += 0.05 * deviations.mean()  # A channel may be constant.
    variances, directions = np.linalg.eigh(np.cov(known / deviations, rowvar=False))
    matrix = directions / np.sqrt(variances + variances.mean()) / deviations[:, None]
    lengths = np.square((known - known.mean(axis=0)) @ matrix).sum(axis=1)
    return matrix / np.sqrt(np.mean(lengths / (1 - lengths / (len(known) - 1))))
