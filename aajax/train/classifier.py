"""A model as it is used after training: predicting, and scoring whole splits exactly."""

import itertools
import math
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import checked_count
from aajax.data.batches.crops import CenterCrop
from aajax.data.batches.stream import Batches, evaluation_batches
from aajax.data.dataset import Examples, Split
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.models.registry import build_model
from aajax.ops.batch import MAX_PIXELS, MAX_SIDE
from aajax.runs.config import is_custom, name_of
from aajax.train.config import ModelInputs, TrainConfig
from aajax.train.halves import logits_after
from aajax.train.images import ImageReader, ImageSource
from aajax.train.metrics import SplitScores, ranks_of, split_scores
from aajax.train.step import TrainStep, Variables
from aajax.train.summaries import logits_and_summaries
from aajax.train.views import MOST_VIEWS, View, views_of
from aajax.transforms.preprocessing import Preprocessing


def scale_of_model(inputs: ModelInputs) -> PixelScale:
    """Returns the scale on which a trained model reads new images.

    An 8-bit scale is stored without a mean. With one, it can refuse nearly black 16-bit files.
    """
    return (
        inputs.scale if inputs.scale.limits else replace(inputs.scale, mean=255 * max(inputs.mean))
    )


def build_arch(arch: str, classes: int, cluster: Cluster, module: nn.Module | None) -> nn.Module:
    """The model of this name, or the user's `module` that the name stands for."""
    if not is_custom(arch):
        return build_model(arch, classes, cluster.compute_dtype)
    if module is None or name_of(module) != arch:
        raise InputError(
            f"this run used a Flax module of your own, {arch}. Pass that module from Python"
        )
    return module


def logits_of(
    model: nn.Module, preprocessing: Preprocessing, variables: Variables, images: jax.Array
) -> jax.Array:
    return jnp.asarray(model.apply(variables, preprocessing.standardize(images), train=False))


def check_model(train_step: TrainStep, image_shape: tuple[int, ...], classes: int) -> None:
    """Refuses images that are too large, or a model that does not fit the images or the classes."""
    height, width, _ = image_shape
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise InputError(
            f"the images are {height}x{width}, and the limit is {MAX_PIXELS:,} pixels and "
            f"{MAX_SIDE:,} a side; give a smaller `image_size`"
        )
    variables = train_step.state_shapes(image_shape).variables
    if type(train_step.model).__module__.startswith("aajax."):  # built for that many classes
        return
    images = jax.ShapeDtypeStruct((2, *image_shape), jnp.uint8)
    forward = partial(logits_of, train_step.model, train_step.preprocessing)
    logits = jax.eval_shape(forward, variables, images)
    if logits.shape != (2, classes):
        raise InputError(
            f"the model gives logits of shape {logits.shape} for 2 images, and the data has "
            f"{classes} classes; it must give {(2, classes)}"
        )


@dataclass(frozen=True)
class Classifier:
    """A model with the way its images are prepared, apart from its weights.

    Attributes:
        image_shape: of the model's input. Other images are resized and cropped, if it is square.
        batch_size: the most images that a device works on at once.
        multi_label: whether each label has a probability of its own, or they sum to one.
        scale: that of the training data's pixel values.
        known_views: those that training showed to the model.
        views: how many of them are averaged.
        after_block: if set, `score_batches` takes this block's output in place of images.
    """

    model: nn.Module
    preprocessing: Preprocessing
    image_shape: tuple[int, int, int]
    crop: CenterCrop
    batch_size: int
    multi_label: bool = False
    scale: PixelScale = EIGHT_BITS
    known_views: tuple[View, ...] = (View(),)
    views: int = 1
    after_block: str = ""

    @classmethod
    def of(
        cls, config: TrainConfig, inputs: ModelInputs, cluster: Cluster, module: nn.Module | None
    ) -> Self:
        classes, card = len(inputs.class_names), inputs.card
        preprocessing = Preprocessing(
            inputs.mean,
            inputs.std,
            flip=config.flip,
            pad=config.pad,
            color_jitter=config.color_jitter,
            cutout=config.cutout,
            bands=config.bands,
            interpolation=config.policy_interpolation,
            erase=config.erase,
            mixup=config.mixup,
            cutmix=config.cutmix,
            classes=classes,
        )
        return cls(
            card.build(classes, cluster.compute_dtype)
            if card
            else build_arch(config.arch, classes, cluster, module),
            preprocessing,
            inputs.image_shape,
            config.center_crop,
            config.micro_batch,
            inputs.multi_label,
            scale_of_model(inputs),
            views_of(config),
        )

    def with_views(self, views: int) -> "Classifier":
        """Returns the classifier that averages this many views, in the same memory."""
        views, most = checked_count("views", views, low=1, high=MOST_VIEWS), len(self.known_views)
        if views > most:
            has = {"flips": self.preprocessing.flip, "crops": self.known_views[-1].place}
            lacking = " or ".join(name for name, is_known in has.items() if not is_known)
            raise InputError(
                f"`views` can be at most {most} for this model, because its run's own "
                f"preprocessing had no {lacking}"
            )
        if views == self.views:
            return self
        averaging = replace(self, views=views, batch_size=max(self.batch_size // views, 1))
        return self._by_views.setdefault(views, averaging)

    @property
    def reader(self) -> ImageReader:
        return ImageReader(self.image_shape, self.crop, self.scale)

    def score(self, variables: Variables, split: Split, cluster: Cluster) -> SplitScores:
        """Counts every example once. With several hosts, each calls this and reads its part."""
        with closing(self.batches_to_score(split, cluster)) as batches:
            return self.score_batches(variables, batches, cluster)

    def batches_to_score(self, split: Split, cluster: Cluster) -> Batches:
        """Yields this host's images and labels, with a leading axis for its devices."""
        reader, is_files = self.reader, split.store.shape is None
        reader.check_shape(reader.with_channels(split.image(0), is_files).shape)
        local, each = len(cluster.local_devices), self.images_per_device(split, cluster)
        batches = evaluation_batches(
            split,
            each * len(cluster.devices),
            image_size=reader.square_size,
            crop=self.crop,
            shard=(cluster.host, cluster.hosts),
        )
        with closing(batches):
            for pixels, classes in batches:
                batch = reader.with_channels(pixels, is_files), classes
                yield Examples(*(array.reshape(local, each, *array.shape[1:]) for array in batch))

    def score_batches(
        self, variables: Variables, batches: Iterable[Examples], cluster: Cluster
    ) -> SplitScores:
        score_batch = self.scorer(cluster)
        results = [jax.tree.map(np.array, score_batch(variables, *batch)) for batch in batches]
        answers, labels = map(np.concatenate, zip(*results, strict=True))
        return split_scores(answers, labels, self.preprocessing.classes or labels.max() + 1)

    def sources(self, images: Iterable[ImageSource], method: str) -> list[ImageSource]:
        """Checks the images that the user gave to a method of `TrainedModel`."""
        if isinstance(images, str | os.PathLike):
            raise TypeError(f"{method} takes a list of images; write [{images!r}]")
        if isinstance(images, np.ndarray | jax.Array) and self._is_one_image(images.shape):
            raise TypeError(
                f"{method} takes a list of images; write [image] for one {images.shape}"
            )
        sources = list(images)
        if not sources:
            raise InputError(f"{method} needs at least one image")
        return sources

    def classify(self, variables: Variables, images: Iterable[np.ndarray]) -> np.ndarray:
        """Returns the probabilities for images that `reader` has prepared."""
        return self.classify_and_summarize(variables, images)[0]

    def classify_and_summarize(
        self, variables: Variables, images: Iterable[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.in_batches(self._answers, variables, images)

    def summarize(self, variables: Variables, images: Iterable[np.ndarray]) -> np.ndarray:
        """It computes only the first half of the model."""
        return self.in_batches(self._summaries, variables, images)

    def images_per_device(self, split: Split, cluster: Cluster) -> int:
        return min(self.batch_size, math.ceil(len(split) / len(cluster.devices)))

    def scorer(self, cluster: Cluster) -> Any:
        """Returns the pmap from variables, images and labels to all devices' answers and labels."""
        return jax.pmap(
            self._score, "devices", in_axes=(None, 0, 0), out_axes=None, devices=cluster.devices
        )

    @cached_property
    def _score(self) -> Any:
        """Made once, because pmap finds its compilations by the function's identity."""

        def gather(variables: Variables, images: jax.Array, labels: jax.Array) -> Any:
            if self.views > 1:
                answers = self._answers(variables, images)[0]
            else:
                logits = self._logits(variables, images)
                answers = nn.sigmoid(logits) if self.multi_label else logits
            answers = answers if self.multi_label else ranks_of(answers, labels)
            # After a gather, a CPU's devices go on in one thread. So all work must come before it.
            both = jnp.stack([answers, labels.astype(answers.dtype)])
            both = jax.lax.all_gather(both, "devices", axis=1, tiled=True)
            return both[0], both[1].astype(labels.dtype)

        return gather

    def _logits(self, variables: Variables, inputs: jax.Array) -> jax.Array:
        if not self.after_block:
            return logits_of(self.model, self.preprocessing, variables, inputs)
        images = jnp.zeros((len(inputs), *self.image_shape), self.scale.dtype)
        blank = self.preprocessing.standardize(images)
        return logits_after(self.after_block, self.model, variables, inputs, blank)

    @cached_property
    def _answers(self) -> Any:
        """Gives the mean of the views' probabilities, and the summaries of the plain images."""
        activation: Any = nn.sigmoid if self.multi_label else nn.softmax

        def answer(variables: Variables, images: jax.Array) -> tuple[jax.Array, jax.Array]:
            plain = self.preprocessing.standardize(images)
            inputs = jnp.concatenate([view(plain) for view in self.known_views[: self.views]])
            logits, summaries = logits_and_summaries(self.model, variables, inputs)
            by_view = activation(logits).reshape(self.views, len(images), -1)
            return by_view.mean(axis=0), summaries[: len(images)]

        return jax.jit(answer)

    @cached_property
    def _summaries(self) -> Any:
        return jax.jit(lambda *inputs: self._answers(*inputs)[1])

    @cached_property
    def _by_views(self) -> dict[int, "Classifier"]:
        """Keeps each classifier of `with_views`, and so its compilations."""
        return {}

    def in_batches(self, function: Any, variables: Variables, images: Iterable[np.ndarray]) -> Any:
        """The last of several batches is filled up, so that it needs no compilation of its own."""
        images, results, count = iter(images), [], 0
        while batch := list(itertools.islice(images, self.batch_size)):
            filling = batch[:1] * (self.batch_size - len(batch)) if count else []
            results.append(jax.device_get(function(variables, np.stack(batch + filling))))
            count += len(batch)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        return shape[2:] in ((), (1,), (3,), (4,), self.image_shape[2:])
