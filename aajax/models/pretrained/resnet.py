"""Residual networks (He et al. 2016) as timm and transformers build them, for fine-tuning."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import he_normal, max_pool
from aajax.models.pretrained.activations import ACTIVATIONS, require_activation
from aajax.models.pretrained.convolution import convolve

_EPSILON = 1e-5  # PyTorch's, which neither library's config can change


class ConvSpec(NamedTuple):
    """A convolution and the BatchNorm after it."""

    inputs: int
    outputs: int
    size: int
    stride: int = 1
    groups: int = 1

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        return self.size, self.size, self.inputs // self.groups, self.outputs


@dataclass(frozen=True)
class BlockSpec:
    """A residual block, and its position: block `index` of stage `stage`, both from 0."""

    stage: int
    index: int
    convs: tuple[ConvSpec, ...]

    @property
    def shortcut(self) -> ConvSpec | None:
        """The projection of the input, where the block changes its shape."""
        inputs, outputs = self.convs[0].inputs, self.convs[-1].outputs
        stride = max(conv.stride for conv in self.convs)
        return ConvSpec(inputs, outputs, 1, stride) if stride > 1 or inputs != outputs else None


@dataclass(frozen=True)
class ResNetSpec:
    """Everything about a ResNet except its weights and its head.

    Attributes:
        activation: follows each convolution of the stem, and each block.
        inner_activation: is between the convolutions of a block.
        pooled_shortcut: a shortcut averages 2x2 pixels instead of skipping (He et al. 2019).
    """

    name: str
    stem: tuple[ConvSpec, ...]
    residual_blocks: tuple[BlockSpec, ...]
    activation: str = "relu"
    inner_activation: str = "relu"
    pooled_shortcut: bool = False

    def __post_init__(self) -> None:
        require_activation(self.activation)
        require_activation(self.inner_activation)

    @property
    def blocks(self) -> tuple[str, ...]:
        return "stem", *(f"block_{i}" for i in range(len(self.residual_blocks)))

    @property
    def features(self) -> int:
        return self.residual_blocks[-1].convs[-1].outputs

    @property
    def size_step(self) -> int:
        return 32

    def build(self, classes: int, dtype: DTypeLike) -> nn.Module:
        return ResNet(self, classes, dtype)


class ConvNorm(nn.Module):
    """A convolution, then BatchNorm with its stored statistics, which is one multiply-add."""

    spec: ConvSpec

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        spec, shape = self.spec, (self.spec.outputs,)
        kernel = self.param("kernel", he_normal(spec.size**2 * spec.outputs), spec.kernel_shape)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape).value
        variance = self.variable("batch_stats", "var", jnp.ones, shape).value
        factor = scale * jax.lax.rsqrt(variance + _EPSILON)
        offset = bias - mean * factor
        y = convolve(x, kernel.astype(x.dtype), spec.stride, spec.groups)
        return (y * factor[None, None, None] + offset[None, None, None]).astype(x.dtype)


class Stem(nn.Module):
    spec: ResNetSpec

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for i, conv in enumerate(self.spec.stem):
            x = ACTIVATIONS[self.spec.activation](ConvNorm(conv, name=f"conv_{i}")(x))
        return max_pool(x, 3, 2, padding=1)


class Block(nn.Module):
    spec: ResNetSpec
    block: BlockSpec

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = x
        for i, conv in enumerate(self.block.convs):
            if i:
                y = ACTIVATIONS[self.spec.inner_activation](y)
            y = ConvNorm(conv, name=f"conv_{i}")(y)
        if shortcut := self.block.shortcut:
            if self.spec.pooled_shortcut and shortcut.stride > 1:
                x, shortcut = _halve(x), shortcut._replace(stride=1)
            x = ConvNorm(shortcut, name="shortcut")(x)
        return ACTIVATIONS[self.spec.activation](x + y)


def _halve(x: jax.Array) -> jax.Array:
    """Averages 2x2 pixels. An odd last row or column is averaged with a copy of itself."""
    count, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    return x.reshape(count, x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels).mean(axis=(2, 4))


class ResNet(nn.Module):
    """Returns float32 logits, or with `classes=0` the pooled features. `train` has no effect."""

    spec: ResNetSpec
    classes: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = Stem(self.spec, name="stem")(images.astype(self.dtype))
        for i, block in enumerate(self.spec.residual_blocks):
            x = Block(self.spec, block, name=f"block_{i}")(x)
        features = jnp.mean(x, axis=(1, 2), dtype=jnp.float32)
        return nn.Dense(self.classes, name="Dense_0")(features) if self.classes else features
