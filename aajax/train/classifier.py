"""A model as it is used after training: predicting, and scoring whole splits exactly."""

import math
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aajax.data.crops import center_crop
from aajax.data.dataset import Split
from aajax.data.pixels import UnreadableImageError, decode, to_array, to_pillow
from aajax.data.stream import evaluation_batches
from aajax.distributed.compiling import Program
from aajax.distributed.devices import Cluster
from aajax.errors import InputError
from aajax.train.scores import Hits, count_hits, logits_of
from aajax.train.step import Variables
from aajax.transforms.preprocessing import Preprocessing

ImageSource = np.ndarray | jax.Array | str | os.PathLike[str]


@dataclass(frozen=True)
class Scores:
    top1: float
    top5: float
    count: int


@dataclass(frozen=True)
class Classifier:
    """A model with the way its images are prepared, apart from its weights.

    Attributes:
        image_shape: of the model's input. Other images are resized and cropped, if it is square.
        batch_size: the most images that a device works on at once.
    """

    model: nn.Module
    preprocessing: Preprocessing
    image_shape: tuple[int, int, int]
    crop_fraction: float
    batch_size: int

    def score(self, variables: Variables, split: Split, cluster: Cluster) -> Scores:
        """Counts every example once. With several hosts, each calls this and reads its part."""
        self._check_shape(split.store.shape or split.image(0).shape)
        local, each = len(cluster.local_devices), self._each(split, cluster)
        batches = evaluation_batches(
            split,
            each * len(cluster.devices),
            image_size=self._square_size,
            crop_fraction=self.crop_fraction,
            shard=(cluster.host, cluster.hosts),
        )
        count, hits = self._counter(cluster), []
        with closing(batches):
            for images, labels in batches:
                images = images.reshape(local, each, *images.shape[1:])
                hits.append(jax.device_get(count(variables, images, labels.reshape(local, each))))
        examples, top1, top5, _ = np.sum(hits, axis=0).tolist()
        return Scores(top1 / examples, top5 / examples, examples)

    def program(self, variables: Variables, split: Split, cluster: Cluster, times: int) -> Program:
        """What scoring `split` that many times runs."""
        shape = len(cluster.devices), self._each(split, cluster)
        images = jax.ShapeDtypeStruct((*shape, *self.image_shape), jnp.uint8)
        arguments = variables, images, jax.ShapeDtypeStruct(shape, jnp.int32)
        batches = math.ceil(len(split) / math.prod(shape))
        return Program(self._counter(cluster), arguments, times * batches)

    def predict(self, variables: Variables, images: Iterable[ImageSource]) -> np.ndarray:
        if isinstance(images, str | os.PathLike):
            raise TypeError(f"predict takes a list of images; write [{images!r}]")
        if isinstance(images, np.ndarray | jax.Array) and _is_one_image(images.shape):
            raise TypeError(f"predict takes a list of images; write [image] for one {images.shape}")
        sources = list(images)
        if not sources:
            raise InputError("predict needs at least one image")
        chunks = (sources[i : i + self.batch_size] for i in range(0, len(sources), self.batch_size))
        batches = (np.stack([self._prepare(image) for image in chunk]) for chunk in chunks)
        return np.concatenate(
            [np.asarray(self._probabilities(variables, each)) for each in batches]
        )

    def _each(self, split: Split, cluster: Cluster) -> int:
        return min(self.batch_size, math.ceil(len(split) / len(cluster.devices)))

    def _counter(self, cluster: Cluster) -> Any:
        return jax.pmap(
            self._count, "devices", in_axes=(None, 0, 0), out_axes=None, devices=cluster.devices
        )

    @cached_property
    def _count(self) -> Any:
        """Made once, because pmap finds its compilations by the function's identity."""

        def count(variables: Variables, images: jax.Array, labels: jax.Array) -> Hits:
            logits = logits_of(self.model, self.preprocessing, variables, images)
            return jax.lax.psum(count_hits(logits, labels), "devices")

        return count

    @cached_property
    def _probabilities(self) -> Any:
        return jax.jit(
            lambda *inputs: nn.softmax(logits_of(self.model, self.preprocessing, *inputs))
        )

    @property
    def _square_size(self) -> int | None:
        height, width, _ = self.image_shape
        return height if height == width else None

    def _prepare(self, source: ImageSource) -> np.ndarray:
        pixels = (
            self._read(Path(source))
            if isinstance(source, str | os.PathLike)
            else np.asarray(source)
        )
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.dtype != jnp.uint8 or pixels.ndim != 3:
            raise InputError(
                f"an image is a path or a uint8 HWC array, got {pixels.dtype} {pixels.shape}"
            )
        self._check_shape(pixels.shape)
        if self._square_size is None:
            return pixels
        return to_array(center_crop(to_pillow(pixels), self._square_size, self.crop_fraction))

    def _read(self, path: Path) -> np.ndarray:
        try:
            with path.open("rb") as file:
                image = decode(file)
        except (OSError, UnreadableImageError) as error:
            raise InputError(f"cannot read {path}: {error}") from None
        return to_array(image.convert("L") if self.image_shape[2] == 1 else image)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[2] != self.image_shape[2] or not (self._square_size or shape == self.image_shape):
            raise InputError(
                f"the model takes images of shape {self.image_shape}, and these are {shape}"
            )


def _is_one_image(shape: tuple[int, ...]) -> bool:
    return shape[2:] in ((), (1,), (3,), (4,))
