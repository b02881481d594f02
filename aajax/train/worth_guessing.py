"""Whether a run should train on guesses for its target's photos.

Guesses teach a model what is new in those photos. If nothing is, only their mistakes are left.
"""

from dataclasses import replace

from aajax.data.dataset import Dataset
from aajax.data.target import Target
from aajax.distributed.hosts import on_leader
from aajax.runs.progress import Progress
from aajax.train.trained import to_compare
from aajax.train.unlike import is_unlike, reference_sample
from aajax.train.weights import Weights


def target_to_train_on(
    target: Target, dataset: Dataset, weights: Weights, size: int, progress: Progress
) -> Target | None:
    """Returns the target without its unlabeled photos, if those are like the training photos."""
    if not on_leader(_is_alike)(target, dataset, weights, size):
        return target
    progress.say(
        f"The {len(target.unlabeled):,} unlabeled target photos are like the training photos, so "
        "they are not trained on. A small difference shows only in more photos"
    )
    return replace(target, photos=target.labeled) if target.labeled else None


def _is_alike(target: Target, dataset: Dataset, weights: Weights, size: int) -> bool:
    if not (photos := target.unlabeled) or not (sample := reference_sample(dataset.train)):
        return False
    splits = photos.take(to_compare(len(photos))), sample
    new, known = (weights.summaries(weights.images_of(each, size)) for each in splits)
    return is_unlike(new, known, len(dataset.class_names), is_target=True) is False
