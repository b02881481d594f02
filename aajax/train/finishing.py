"""What a run measures on its finished model: how its training images look, and what views gain."""

from collections.abc import Sequence

import jax
import numpy as np

from aajax.data.dataset import Split
from aajax.data.splits.cuts import fixed_permutation
from aajax.errors import InputError
from aajax.files import bucket_errors
from aajax.runs.progress import Progress
from aajax.train.classifier import Classifier
from aajax.train.measured import Reference, ViewsGain, read_measured, write_measured
from aajax.train.metrics import METRIC_NAMES
from aajax.train.plan import TrainPlan
from aajax.train.trained import TrainedModel
from aajax.train.unlike import LEAST_TRAINING_IMAGES, reference_sample

_VIEWS = 4
_MOST_SCORED = 256  # validation images


def finish(
    model: TrainedModel, plan: TrainPlan, trained_on: Sequence[Split], progress: Progress
) -> TrainedModel:
    """Measures what the workdir lacks for this model, and returns the model.

    New images that are like any mixture of `trained_on` get no notice. A label there may be -1.
    A run on several hosts measures nothing.
    """
    if jax.process_count() > 1:
        return model
    try:
        with bucket_errors():
            if not read_measured(Reference, model.workdir, model.variables):
                _store_reference(model, trained_on)
            if scoring := scoring_of_views(plan):
                _report_views(model, plan, *scoring, progress)
    except (InputError, OSError) as error:  # The model is saved, and works without these.
        progress.say(f"The model is trained, but its last measurements failed: {error}")
    return model


def scoring_of_views(plan: TrainPlan) -> tuple[Classifier, Split] | None:
    """Returns the classifier that averages views at the end of a run, and the images it scores."""
    split, views = plan.dataset.validation, min(_VIEWS, len(plan.classifier.known_views))
    if not split or views == 1 or plan.cluster.hosts > 1:
        return None
    sample = split.take(np.sort(fixed_permutation(len(split))[:_MOST_SCORED]))
    if sample.labels.ndim == 2 and not sample.labels.any():
        return None
    return plan.classifier.with_views(views), sample


def _store_reference(model: TrainedModel, trained_on: Sequence[Split]) -> None:
    samples = [each for each in map(reference_sample, trained_on) if each is not None]
    if len(samples) < len(trained_on) or sum(map(len, samples)) < LEAST_TRAINING_IMAGES:
        return
    classifier = model._classifier
    images = (image for sample in samples for image in classifier.reader.read_split(sample))
    summaries = classifier.summarize(model.variables, images)
    if summaries.size and np.isfinite(summaries).all():
        write_measured(Reference.of(summaries), model.workdir, model.variables)


def _report_views(
    model: TrainedModel, plan: TrainPlan, averaging: Classifier, sample: Split, progress: Progress
) -> None:
    def score(classifier: Classifier) -> float:
        return classifier.score(model.variables, sample, plan.cluster).overall[plan.metric]

    if not (gain := read_measured(ViewsGain, model.workdir, model.variables)):
        stored = model.metrics.get("validation")
        is_same = stored and stored["count"] == len(sample)
        plain = stored[plan.metric] if stored and is_same else score(plan.classifier)
        gain = ViewsGain(averaging.views, len(sample), plain, score(averaging))
        write_measured(gain, model.workdir, model.variables)
    progress.say(
        f"Averaging {gain.views} views (`views={gain.views}` of predict and evaluate) gives "
        f"{METRIC_NAMES[plan.metric]} {gain.averaged:.2%} on {gain.count:,} validation images, "
        f"and one view gives {gain.plain:.2%}"
    )
