"""AmoebaNet-B and C (Real et al. 2019), with the cells that tensorflow/tpu gives them."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from aajax.models.layers import (
    Constructor,
    average_pool,
    batch_norm,
    classify,
    conv,
    factorized_conv,
    he_normal,
    max_pool,
    require_size,
    scale_images,
)

# An operation's kind, its size, and the state that it reads.
Edge = tuple[Literal["identity", "conv", "bottleneck", "separable", "max", "average"], int, int]


@dataclass(frozen=True)
class Wiring:
    """A cell. States 0 and 1 are the last two cells' outputs; each sum adds one more state."""

    sums: tuple[tuple[Edge, Edge], ...]
    outputs: tuple[int, ...]  # As published. These are not simply the unused states.


NORMAL = {
    "b": Wiring(
        sums=(
            (("conv", 1, 1), ("max", 3, 1)),
            (("identity", 1, 1), ("separable", 3, 0)),
            (("conv", 1, 1), ("separable", 3, 0)),
            (("conv", 1, 2), ("identity", 1, 2)),
            (("average", 3, 1), ("conv", 1, 5)),
        ),
        outputs=(0, 3, 4, 6),
    ),
    "c": Wiring(
        sums=(
            (("average", 3, 0), ("separable", 3, 0)),
            (("identity", 1, 0), ("separable", 3, 0)),
            (("average", 3, 2), ("separable", 3, 1)),
            (("identity", 1, 0), ("separable", 3, 1)),
            (("average", 3, 3), ("separable", 3, 0)),
        ),
        outputs=(1, 2, 4, 5, 6),
    ),
}
REDUCTION = {
    "b": Wiring(
        sums=(
            (("max", 2, 0), ("max", 3, 0)),
            (("identity", 1, 2), ("bottleneck", 3, 1)),
            # tensorflow/tpu names this 5x5 as dilated, but runs it without dilation.
            (("separable", 5, 2), ("max", 3, 2)),
            (("identity", 1, 3), ("separable", 3, 1)),
            (("average", 3, 4), ("conv", 1, 3)),
        ),
        outputs=(5, 6),
    ),
    "c": Wiring(
        sums=(
            (("max", 3, 0), ("max", 3, 0)),
            (("separable", 7, 2), ("separable", 3, 0)),
            (("separable", 7, 0), ("max", 3, 1)),
            (("separable", 5, 4), ("separable", 5, 4)),
            (("max", 3, 1), ("separable", 3, 1)),
        ),
        outputs=(0, 2, 3, 4, 5, 6),
    ),
}


@dataclass(frozen=True)
class Variant:
    """What differs between the networks for CIFAR and for ImageNet, besides the stem."""

    epsilon: float  # BatchNorm's
    path_keep: float  # at the end of training
    dropout: float
    auxiliary_widths: tuple[int, int]
    least_size: int  # the smallest image for which the auxiliary head's 5x5 window fits


VARIANTS = {
    "cifar": Variant(1e-5, path_keep=0.6, dropout=0.0, auxiliary_widths=(128, 768), least_size=9),
    "imagenet": Variant(
        1e-3, path_keep=0.7, dropout=0.5, auxiliary_widths=(51, 307), least_size=67
    ),
}


class DropPath(nn.Module):
    """Keeps each image with probability `keep`, scaled up to preserve the mean."""

    @nn.compact
    def __call__(self, x: jax.Array, keep: ArrayLike) -> jax.Array:
        kept = jax.random.bernoulli(self.make_rng("dropout"), keep, (len(x),))
        return scale_images(x, kept / keep)


class Cell(nn.Module):
    wiring: Wiring
    width: int
    stride: int
    epsilon: float
    train: bool

    @nn.compact
    def __call__(self, x: jax.Array, previous: jax.Array | None, keep: ArrayLike) -> jax.Array:
        states = [self._conv(x, self.width), x if previous is None else self._match(previous, x)]
        for left, right in self.wiring.sums:
            states.append(self._edge(left, states, keep) + self._edge(right, states, keep))
        outputs = [self._fit(states[index], states[-1]) for index in self.wiring.outputs]
        return jnp.concatenate(outputs, axis=-1)

    def _match(self, previous: jax.Array, x: jax.Array) -> jax.Array:
        """Brings the earlier input to the resolution of `x` and the width of the cell."""
        if previous.shape[1:3] != x.shape[1:3]:
            return self._norm(factorized_conv(nn.relu(previous), self.width, 2))
        return previous if previous.shape[-1] == self.width else self._conv(previous, self.width)

    def _fit(self, state: jax.Array, last: jax.Array) -> jax.Array:
        """Brings a state to the shape of the last state, so that they can be concatenated."""
        if state.shape[1:3] != last.shape[1:3]:
            return self._norm(factorized_conv(state, self.width, 2))
        return self._project(state)

    def _edge(self, edge: Edge, states: list[jax.Array], keep: ArrayLike) -> jax.Array:
        kind, size, source = edge
        x = states[source]
        stride = self.stride if source < 2 else 1  # Later states are already reduced.
        match kind:
            case "identity":
                fits = stride == 1 and x.shape[-1] == self.width
                return x if fits else self._conv(x, self.width, 1, stride)
            case "conv":
                x = self._conv(x, self.width, size, stride)
            case "bottleneck":
                inner = max(1, self.width // 4)
                x = self._conv(self._conv(self._conv(x, inner), inner, size, stride), self.width)
            case "separable":
                x = self._separable(self._separable(x, size, stride), size, 1)
            case "max":
                x = self._project(max_pool(x, size, stride, "SAME"))
            case "average":
                x = self._project(average_pool(x, size, stride, "SAME"))
        return DropPath()(x, keep) if self.train else x

    def _conv(self, x: jax.Array, width: int, size: int = 1, stride: int = 1) -> jax.Array:
        return self._norm(conv(nn.relu(x), width, size, stride, "SAME"))

    def _separable(self, x: jax.Array, size: int, stride: int) -> jax.Array:
        depthwise = nn.Conv(
            x.shape[-1],
            (size, size),
            stride,
            feature_group_count=x.shape[-1],
            use_bias=False,
            kernel_init=he_normal(size * size),  # Each filter feeds one channel.
            dtype=x.dtype,
        )
        return self._norm(conv(depthwise(nn.relu(x)), self.width, 1))

    def _project(self, x: jax.Array) -> jax.Array:
        return x if x.shape[-1] == self.width else self._norm(conv(x, self.width, 1))

    def _norm(self, x: jax.Array) -> jax.Array:
        return batch_norm(x, self.train, self.epsilon)


class AuxiliaryHead(nn.Module):
    """A second classifier for training. The size of its weights follows the image size."""

    classes: int
    variant: Variant

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        first, second = self.variant.auxiliary_widths
        x = conv(average_pool(nn.relu(x), 5, 3, "VALID"), first, 1)
        x = nn.relu(batch_norm(x, train, self.variant.epsilon))
        x = conv(x, second, (x.shape[1], x.shape[2]), padding="VALID")
        return classify(nn.relu(batch_norm(x, train, self.variant.epsilon)), self.classes)


class AmoebaNet(nn.Module):
    """AmoebaNet-`cells` (`repeats`, `width`): three stages of `repeats` normal cells.

    In training it sows ("auxiliary", "logits"), and drops more paths as the variable
    ("schedule", "progress") goes from 0 to 1; without that variable, as many as at the end.
    """

    classes: int
    cells: Literal["b", "c"]
    repeats: int
    width: int
    stem: Literal["cifar", "imagenet"]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        variant = VARIANTS[self.stem]
        require_size(images, variant.least_size, "This AmoebaNet")
        progress = self.get_variable("schedule", "progress", 1.0)
        keep = 1 - jnp.minimum(progress, 1) * (1 - variant.path_keep)
        normal, reduction = NORMAL[self.cells], REDUCTION[self.cells]

        x = images.astype(self.dtype)
        if self.stem == "cifar":
            x, plan = conv(x, 3 * self.width, 3), []
        else:
            x = conv(x, 32, 3, 2, "VALID")
            plan = [(reduction, self.width // 4, 2), (reduction, self.width // 2, 2)]
        plan += [(normal, self.width, 1)] * self.repeats
        for width in (2 * self.width, 4 * self.width):
            plan += [(reduction, width, 2)] + [(normal, width, 1)] * self.repeats

        outputs = [batch_norm(x, train, variant.epsilon)]
        for wiring, width, stride in plan:
            previous = outputs[-2] if len(outputs) > 1 else None
            cell = Cell(wiring, width, stride, variant.epsilon, train)
            outputs.append(cell(outputs[-1], previous, keep))

        if train or self.is_initializing():
            end_of_second_stage = outputs[-self.repeats - 2]
            head = AuxiliaryHead(self.classes, variant, name="auxiliary_head")
            logits = head(end_of_second_stage, train)
            if train:
                self.sow("auxiliary", "logits", logits)
        return classify(nn.relu(outputs[-1]), self.classes, variant.dropout if train else 0.0)


_MODELS = {
    "amoebanet-b-6-128": partial(AmoebaNet, cells="b", repeats=6, width=128, stem="cifar"),
    "amoebanet-b-6-190": partial(AmoebaNet, cells="b", repeats=6, width=190, stem="imagenet"),
    "amoebanet-c-6-228": partial(AmoebaNet, cells="c", repeats=6, width=228, stem="imagenet"),
}
NAMES = tuple(_MODELS)


def find(name: str) -> Constructor | None:
    return _MODELS.get(name)
