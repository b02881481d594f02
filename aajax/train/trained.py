"""Opening a training workdir as a model that predicts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from aajax.data.dataset import Split, spread
from aajax.distributed.devices import Cluster
from aajax.files import PathLike
from aajax.models.pretrained import ImageInputs, ModelCard
from aajax.train.classifier import Classifier
from aajax.train.images import ImageSource
from aajax.train.measured import Reference, read_measured
from aajax.train.metrics import METRIC_NAMES, Scores, SplitScores, by_name, meaningful
from aajax.train.step import TrainStep, Variables
from aajax.train.unlike import MOST_IMAGES, is_unlike
from aajax.train.workdir import TrainWorkdir


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """The model of a training run. `train` and `load_model` return one.

    Attributes:
        class_names: in the order of the model's outputs.
        step: how many steps it was trained for. A fine-tune keeps the step that scored best on
            the validation images.
        metrics: its scores on each held-out split, such as `metrics["validation"]["top1"]`. The
            keys of a split are `top1`, `balanced`, `count` and, above five classes, `top5`. With
            several labels an image they are `map`, the mean average precision, and `count`. It is
            empty if an unfinished run was not scored at this step.
        workdir: the run's folder.
        variables: the Flax variables of `module`.
        multi_label: whether an image can have several labels.
        card: the description of a pretrained architecture; None for one of aajax's own.
        class_metrics: for each held-out split of a finished run, each class's accuracy by its name.
            With several labels an image, it is each label's average precision.

    Example:
        >>> from aajax.train import load_model
        >>> model = load_model("runs/stripes")
        >>> model.class_names
        ('across', 'down', 'slanted')
        >>> 0 <= model.metrics["test"]["top1"] <= 1
        True
    """

    class_names: tuple[str, ...]
    step: int
    metrics: dict[str, Scores]
    workdir: Path
    variables: Variables = field(repr=False)
    _classifier: Classifier = field(repr=False)
    card: ModelCard | None = field(default=None, repr=False)
    multi_label: bool = False
    class_metrics: dict[str, dict[str, float]] = field(default_factory=dict, repr=False)

    @property
    def inputs(self) -> ImageInputs:
        """The size, crop, mean and standard deviation of the images that `module` takes."""
        own, size = self._classifier.preprocessing, min(self._classifier.image_shape[:2])
        return ImageInputs(size, own.mean, own.std, *self._classifier.crop[:3])  # type: ignore[arg-type]

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The stored values that became black and white; None for ordinary 8-bit images."""
        return self._classifier.scale.limits

    @property
    def module(self) -> nn.Module:
        """The Flax module. It takes standardized NHWC floats."""
        return self._classifier.model

    def predict(self, images: Iterable[ImageSource], *, views: int = 1) -> np.ndarray:
        """Classifies images, after the resizing and standardizing of the run's own evaluation.

        Args:
            images: an NHWC array, or a list of paths, Pillow images or HWC arrays. They may have
                any size if the model's images are square. Arrays are uint8 or, if the model has a
                `value_range`, values as the training data stored them.
            views: how many views of each image to average: mirror images and closer crops, if the
                model was trained with them.

        Returns:
            Probabilities of shape (images, classes). A row sums to one, unless the model is
            `multi_label`: then each label has a probability of its own.

        Example:
            >>> import numpy as np
            >>> from aajax.train import load_model
            >>> load_model("runs/stripes").predict(np.zeros((2, 12, 12, 3), np.uint8)).shape
            (2, 3)
        """
        classifier = self._classifier.with_views(views)
        sources = classifier.sources(images, "predict")
        return classifier.classify(self.variables, classifier.reader.read_all(sources))

    def is_unlike(self, images: Iterable[ImageSource]) -> bool | None:
        """Returns whether these images, as a set, are unlike those that the model was trained on.

        Args:
            images: as for `predict`. Of many, up to 200 evenly spaced ones are read.

        Returns:
            None if it cannot tell: there are fewer than 20 different images, or the workdir has no
            summaries of training images.

        Example:
            >>> import numpy as np
            >>> from aajax.train import load_model
            >>> print(load_model("runs/stripes").is_unlike(np.zeros((2, 12, 12, 3), np.uint8)))
            None
        """
        classifier = self._classifier
        sources = classifier.sources(images, "is_unlike")
        sample = classifier.reader.read_all([sources[i] for i in to_compare(len(sources))])
        return compare(self, lambda: classifier.summarize(self.variables, sample))


def load_model(workdir: PathLike, *, arch: nn.Module | None = None) -> TrainedModel:
    """Opens the model that a training run left in its folder, on any devices.

    Args:
        workdir: the run's folder.
        arch: the Flax module, if the run trained one of your own. A workdir holds no code.

    Returns:
        The model at the run's latest checkpoint or, for a fine-tune, the best one so far.

    Example:
        >>> from aajax.train import load_model
        >>> load_model("runs/stripes").step
        30
    """
    return model_in(TrainWorkdir(workdir), arch)


def model_in(folder: TrainWorkdir, arch: nn.Module | None) -> TrainedModel:
    config, inputs = (run := folder.read()).settings, run.inputs
    classifier = Classifier.of(config, inputs, Cluster.found(), arch)
    train_step = TrainStep(classifier.model, classifier.preprocessing, config.optimizer, 1)
    step, weights = folder.restore_weights(train_step.state_shapes(inputs.image_shape).variables)
    names, metrics, class_metrics = inputs.class_names, {}, {}
    for line in folder.read_metrics():
        scores: Any = {name: x for name, x in line.items() if name in Scores.__annotations__}
        is_scored = "split" in line and "count" in scores and scores.keys() & METRIC_NAMES.keys()
        if is_scored and line.get("best_step", line["step"]) == step:
            metrics[line["split"]] = meaningful(scores, len(names))
            if "by_class" in line:
                class_metrics[line["split"]] = by_name(names, line["by_class"])
    return TrainedModel(
        names,
        step,
        metrics,
        folder.path,
        jax.device_put(weights),
        classifier,
        inputs.card,
        inputs.multi_label,
        class_metrics,
    )


def score_model(model: TrainedModel, split: Split, views: int = 1) -> SplitScores:
    overall, by_class = model._classifier.with_views(views).score(
        model.variables, split, Cluster.found()
    )
    return SplitScores(meaningful(overall, len(model.class_names)), by_class)


def to_compare(count: int) -> np.ndarray:
    """Returns which of that many new images are compared with the training images."""
    return spread(np.arange(count), MOST_IMAGES)


def compare(model: TrainedModel, summarize: Callable[[], np.ndarray]) -> bool | None:
    """Returns what `TrainedModel.is_unlike` does. It calls `summarize` only if that can help."""
    reference = read_measured(Reference, model.workdir, model.variables)
    classes = len(model.class_names)
    return is_unlike(summarize(), reference.summaries, classes) if reference else None
