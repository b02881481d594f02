"""The weights that a fine-tune starts from: a published checkpoint, or an earlier run's model."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from aajax.data.batches.crops import WHOLE_FROM, CenterCrop
from aajax.data.batches.stream import channel_statistics
from aajax.data.dataset import Dataset, Split, spread
from aajax.data.decoding.parallel import thread_map
from aajax.data.decoding.picture import to_array
from aajax.data.decoding.scale import EIGHT_BITS, PixelScale
from aajax.data.splits.manifest import Manifest
from aajax.distributed.forecast import flops_of
from aajax.distributed.hosts import on_leader
from aajax.errors import InputError, short_repr
from aajax.files import PathLike
from aajax.models.pretrained import ImageInputs, ModelCard, load_pretrained
from aajax.models.registry import build_model
from aajax.runs.config import is_custom
from aajax.runs.progress import Progress
from aajax.runs.workdir import is_workdir
from aajax.train.classifier import logits_of
from aajax.train.config import Tune
from aajax.train.optimizer import HEAD, OptimizerConfig
from aajax.train.options import WeightsOptions
from aajax.train.step import Variables
from aajax.train.summaries import logits_and_summaries
from aajax.train.trained import load_model
from aajax.train.workdir import TrainWorkdir
from aajax.transforms.preprocessing import Preprocessing

# AdamW moves each weight by about the learning rate, whatever the weight's size. Checkpoints
# differ tenfold in that size, so the rate is a share of it. Transformers need a smaller share.
_RELATIVE_RATE = {"convolutional": 0.005, "transformer": 0.001}
_LOGIT_STEP = 1.2  # the most that one step of the new head changes a logit
_MEASURED_IMAGES = 8  # for the head's rate
_LEAST_CONTRAST = 0.25  # of the images that the weights were trained on
_HEADS = (HEAD, "auxiliary_head")  # the layers whose shapes depend on the classes


@dataclass(frozen=True, eq=False)
class Weights:
    """A model without its head.

    Attributes:
        source: what loads it again, from any folder.
        card: None for one of aajax's own architectures, which `arch` then names.
        seen: the images that it trained on, if it comes from a workdir that lists them.
        scale: that of their pixel values.
    """

    source: str
    arch: str
    card: ModelCard | None
    inputs: ImageInputs
    variables: Variables = field(repr=False)
    seen: Manifest | None = field(default=None, repr=False)
    scale: PixelScale = EIGHT_BITS

    @cached_property
    def digest(self) -> str:
        """A hash of the weights, so that moving their files does not change a run."""
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.variables):
            digest.update(np.ascontiguousarray(leaf).data)
        return digest.hexdigest()[:16]

    @property
    def crop(self) -> CenterCrop:
        return CenterCrop(self.inputs.crop_fraction, self.inputs.interpolation, self.inputs.squash)

    def build(self, classes: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
        """With 0 classes, the module returns the features that a head would get."""
        return (
            self.card.build(classes, dtype) if self.card else build_model(self.arch, classes, dtype)
        )

    @property
    def usual_tune(self) -> Tune:
        return "last" if self.card else "all"

    def tuned(self, tune: str) -> tuple[str, ...]:
        """The top-level keys of the parameters that train."""
        if tune != "last":
            return (HEAD,) if tune == "head" else (*sorted(self.variables["params"]), HEAD)
        if not self.card:
            raise InputError(
                f'`tune="last"` needs a published checkpoint, and {self.source} was trained from '
                'scratch; use `tune="all"` or `tune="head"`'
            )
        return *self.card.blocks[math.ceil(len(self.card.blocks) / 2) :], HEAD

    def describe(self, tune: str) -> str:
        layers = {"head": "only that", "last": "that and the last blocks", "all": "every layer"}
        return f"{self.source}, with a new head; training {layers[tune]}"

    def with_new_head(self, like: Variables) -> Variables:
        """A head of zeros starts with equal odds, and sends no noise to the layers before it."""
        heads = {name: each for name, each in like["params"].items() if name in _HEADS}
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), heads)
        return self.variables | {"params": self.variables["params"] | zeros}

    def flops(self, size: int) -> float:
        """Of one image of this side, without training. Call it only on a CPU.

        It counts an accelerator's program, because a CPU's saves multiplications with more copying.
        """
        images = jax.ShapeDtypeStruct((1, size, size, len(self.inputs.mean)), jnp.float32)
        forward = partial(self.build(0).apply, train=False)
        return flops_of(forward, self.variables, images, platform="tpu")

    def images_of(self, split: Split, size: int) -> np.ndarray:
        """Returns a split's images as a fine-tune of this size scores them."""
        crop = self.crop._replace(whole_from=WHOLE_FROM)
        each = thread_map(lambda index: to_array(crop(split.open(index), size)), range(len(split)))
        return np.stack(list(each))

    def features(self, images: np.ndarray) -> np.ndarray:
        """Returns what a head would get."""
        return self._in_batches(self._features, images)

    def summaries(self, images: np.ndarray) -> np.ndarray:
        """Returns how they look to the early layers, as `is_unlike` compares them."""
        return self._in_batches(self._summaries, images)

    def _in_batches(self, function: Any, images: np.ndarray) -> np.ndarray:
        """Batches have one size, so that they compile once. Small ones compile sooner on a CPU."""
        count, variables = len(images), jax.device_put(self.variables)
        size = 8 if count > _MEASURED_IMAGES else 2
        rows = np.arange(count + -count % size).reshape(-1, size) % count
        return np.concatenate([function(variables, images[each]) for each in rows])[:count]

    def with_fitting_rates(
        self,
        optimizer: OptimizerConfig,
        tune: str,
        dataset: Dataset,
        size: int | None,
        keeps_rate: bool,
    ) -> OptimizerConfig:
        """`optimizer` with the rates that suit these weights. The user's own rate may be kept."""
        rate = head = on_leader(self._head_rate)(dataset, size or self.inputs.size)
        if tune != "head":
            rate = self._body_rate(self.tuned(tune)[:-1])
        chosen = optimizer.learning_rate if keeps_rate else _rounded(rate)
        return replace(optimizer, learning_rate=chosen, head_factor=_rounded(head / rate))

    def _body_rate(self, blocks: Sequence[str]) -> float:
        leaves = jax.tree.leaves([self.variables["params"][block] for block in blocks])
        kernels = [leaf for leaf in leaves if leaf.ndim in (2, 4)]
        is_convolutional = 2 * sum(kernel.ndim == 4 for kernel in kernels) > len(kernels)
        size = np.median([np.sqrt(np.mean(np.square(kernel))) for kernel in kernels or leaves])
        share = _RELATIVE_RATE["convolutional" if is_convolutional else "transformer"]
        return share * max(float(size), 1e-3)

    def _head_rate(self, dataset: Dataset, size: int) -> float:
        """A step changes a logit by up to the rate times the sum of the features' sizes."""
        sample = dataset.train.take(spread(np.arange(len(dataset.train)), _MEASURED_IMAGES))
        features = self.features(self.images_of(sample, size))
        return _LOGIT_STEP / max(float(np.abs(features).sum(axis=1).mean()), 1.0)

    @cached_property
    def _features(self) -> Any:
        standardizing = Preprocessing(self.inputs.mean, self.inputs.std)
        return jax.jit(partial(logits_of, self.build(0), standardizing))

    @cached_property
    def _summaries(self) -> Any:
        model = self.build(0)
        standardize = Preprocessing(self.inputs.mean, self.inputs.std).standardize
        return jax.jit(
            lambda variables, x: logits_and_summaries(model, variables, standardize(x))[1]
        )


def load_weights(
    options: WeightsOptions, dataset: Dataset, arch: object, progress: Progress
) -> Weights | None:
    """Returns the weights that the options name, if they name any.

    It refuses images, or an architecture that the user named, that do not go with the weights.
    """
    if not options.weights:
        if options.tune:
            raise InputError("`tune` says which layers of pretrained `weights` train; give those")
        return None
    progress.say(f"Loading {os.fspath(options.weights)}")
    weights = _load(options.weights, progress)
    channels = len(weights.inputs.mean)
    if dataset.channels != channels and (dataset.channels, channels) != (1, 3):
        takes = "gray or RGB images" if channels == 3 else f"{channels} channel(s)"
        is_file = dataset.train.store.shape is None
        has_colors = is_file and channels == 3 < dataset.channels
        advice = "pass `bands=3` to read only RGB colors" if has_colors else "save only such bands"
        raise InputError(
            f"the model in `weights` takes {takes}, and the images of {dataset.name} have "
            f"{dataset.channels} channel(s); {advice}, or train from scratch"
        )
    if arch is not None and str(arch).replace("-", "") != weights.arch.replace("-", ""):
        raise InputError(
            f"`weights` holds a {weights.arch}, not {short_repr(arch)}; leave the architecture out"
        )
    return _on_scale_of(dataset, weights)


def _on_scale_of(dataset: Dataset, weights: Weights) -> Weights:
    """Standardizes deep images by their own statistics, if those of the weights do not fit them.

    Statistics that a run measured fit only its scale. A checkpoint's fit images with contrast.
    """
    if weights.scale == dataset.scale:
        return weights
    mean, std = channel_statistics(dataset.train)
    is_published = weights.card and weights.card.inputs.std == weights.inputs.std
    if is_published and max(std) > _LEAST_CONTRAST * min(weights.inputs.std):
        return weights
    copies = len(weights.inputs.mean) // len(mean)
    return replace(weights, inputs=replace(weights.inputs, mean=mean * copies, std=std * copies))


def source_name(source: PathLike) -> str:
    return str(Path(source).resolve()) if Path(source).exists() else os.fspath(source)


def _load(source: PathLike, progress: Progress) -> Weights:
    name = source_name(source)
    if not is_workdir(source):
        pretrained = load_pretrained(source)
        card, variables = pretrained.card, _without_head(pretrained.variables)
        return Weights(name, card.name, card, card.inputs, variables)
    run = (workdir := TrainWorkdir(source)).read()
    arch = run.settings.arch
    if is_custom(arch):
        raise InputError(f"{source} holds a Flax module of your own, which `weights` cannot load")
    model = load_model(source)
    variables = _without_head(jax.device_get(model.variables))
    if not (seen := workdir.read_manifest() if workdir.has_manifest() else None):
        progress.say(workdir.no_manifest())
    return Weights(name, arch, model.card, model.inputs, variables, seen, run.inputs.scale)


def _without_head(variables: dict[str, Any]) -> Variables:
    params = {name: each for name, each in variables["params"].items() if name not in _HEADS}
    return {"params": params, "batch_stats": variables["batch_stats"]}


def _rounded(rate: float) -> float:
    return float(f"{rate:.2g}")
