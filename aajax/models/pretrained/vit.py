"""Vision transformers (Dosovitskiy et al. 2021) and DINOv2 (Oquab et al. 2024), for fine-tuning."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.errors import InputError
from aajax.models.pretrained.activations import ACTIVATIONS, require_activation
from aajax.models.pretrained.positions import resize_positions

Pooling = Literal["token", "avg", "token_and_avg"]


@dataclass(frozen=True)
class ViTSpec:
    """Everything about a vision transformer except its weights and its head.

    The tokens are the class token, then the registers, then the patches.

    Attributes:
        hidden: the width inside an MLP. A gated MLP has two inputs of this width.
        grid: the number of patches along each side that have a stored position embedding.
        positioned_prefix: how many of the tokens before the patches have a position embedding.
        antialias: how position embeddings are resized for another image size.
        pooling: the head gets the class token, the mean of the patches, or both joined.
        pre_norm: the stem ends with a LayerNorm and has no bias, as in CLIP.
        norm_after_pooling: the last LayerNorm is applied to the pooled features.
    """

    name: str
    width: int
    depth: int
    heads: int
    hidden: int
    patch: int
    grid: int
    epsilon: float
    activation: str = "gelu"
    gated: bool = False
    qkv_bias: bool = True
    layer_scale: bool = False
    class_token: bool = True
    registers: int = 0
    positioned_prefix: int = 1
    antialias: bool = False
    pooling: Pooling = "token"
    pre_norm: bool = False
    norm_after_pooling: bool = False

    def __post_init__(self) -> None:
        require_activation(self.activation)
        if self.width % self.heads:
            raise InputError(f"a width of {self.width} cannot be split into {self.heads} heads")
        if not self.grid or not self.hidden:
            raise InputError("the image is smaller than one patch, or the MLP has no width")
        if self.pooling != "avg" and not self.class_token:
            raise InputError("the head reads the class token, but the model has none")

    @property
    def blocks(self) -> tuple[str, ...]:
        return "stem", *(f"block_{i}" for i in range(self.depth)), "norm"

    @property
    def features(self) -> int:
        return self.width * (2 if self.pooling == "token_and_avg" else 1)

    @property
    def size_step(self) -> int:
        return self.patch

    def build(self, classes: int, dtype: DTypeLike) -> nn.Module:
        return ViT(self, classes, dtype)

    def patches_along(self, pixels: int) -> int:
        """The number of patches along a side of an image."""
        count, rest = divmod(pixels, self.patch)
        if rest or not count:
            nearest = " or ".join(str(n * self.patch) for n in (count, count + 1) if n)
            raise InputError(
                f"{self.name} cuts images into patches of {self.patch} pixels, so `image_size` "
                f"must be a multiple of {self.patch}, such as {nearest}, not {pixels}"
            )
        return count


def _layer_norm(x: jax.Array, spec: ViTSpec, name: str) -> jax.Array:
    # The fast variance loses digits on the very large activations that trained ViTs have.
    return nn.LayerNorm(spec.epsilon, dtype=x.dtype, use_fast_variance=False, name=name)(x)


class Stem(nn.Module):
    """Turns images into tokens."""

    spec: ViTSpec

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        spec, small = self.spec, nn.initializers.normal(0.02)
        count, height, width, channels = images.shape
        rows, columns = spec.patches_along(height), spec.patches_along(width)
        # A matrix product, which a CPU differentiates faster than the same convolution.
        patches = images.reshape(count, rows, spec.patch, columns, spec.patch, channels)
        x = nn.DenseGeneral(
            spec.width, (-3, -2, -1), use_bias=not spec.pre_norm, dtype=images.dtype, name="patches"
        )(patches.swapaxes(2, 3)).reshape(count, rows * columns, spec.width)

        prefix = [
            jnp.tile(self.param(name, small, (1, number, spec.width)), (count, 1, 1))
            for name, number in (("token", int(spec.class_token)), ("registers", spec.registers))
            if number
        ]
        x = jnp.concatenate([*prefix, x.astype(jnp.float32)], axis=1)
        stored = self.param(
            "positions", small, (1, spec.positioned_prefix + spec.grid**2, spec.width)
        )
        positions = resize_positions(stored, spec.grid, rows, columns, spec.antialias)
        before, after = jnp.split(positions, [spec.positioned_prefix], axis=1)
        none = jnp.zeros((1, x.shape[1] - positions.shape[1], spec.width), jnp.float32)
        x = (x + jnp.concatenate([before, none, after], axis=1)).astype(images.dtype)
        return _layer_norm(x, spec, "norm") if spec.pre_norm else x


class Block(nn.Module):
    """Self-attention and then an MLP, each after a LayerNorm and added to its input."""

    spec: ViTSpec

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x += self._scaled(self._attention(_layer_norm(x, self.spec, "norm_0")), "scale_0")
        return x + self._scaled(self._mlp(_layer_norm(x, self.spec, "norm_1")), "scale_1")

    def _attention(self, x: jax.Array) -> jax.Array:
        spec = self.spec
        qkv = nn.Dense(3 * spec.width, spec.qkv_bias, x.dtype, name="qkv")(x)
        heads = qkv.reshape(*x.shape[:2], 3, spec.heads, spec.width // spec.heads)
        query, key, value = heads.transpose(2, 0, 3, 1, 4)
        scores = jnp.einsum("nhqd,nhkd->nhqk", query * query.shape[-1] ** -0.5, key)
        weights = jax.nn.softmax(scores.astype(jnp.float32)).astype(x.dtype)
        mixed = jnp.einsum("nhqk,nhkd->nhqd", weights, value).swapaxes(1, 2).reshape(x.shape)
        return nn.Dense(spec.width, dtype=x.dtype, name="projection")(mixed)

    def _mlp(self, x: jax.Array) -> jax.Array:
        spec, activation = self.spec, ACTIVATIONS[self.spec.activation]
        x = nn.Dense(spec.hidden * (2 if spec.gated else 1), dtype=x.dtype, name="mlp_0")(x)
        if spec.gated:
            gate, value = jnp.split(x, 2, axis=-1)
            x = activation(gate) * value
        else:
            x = activation(x)
        return nn.Dense(spec.width, dtype=x.dtype, name="mlp_1")(x)

    def _scaled(self, x: jax.Array, name: str) -> jax.Array:
        if not self.spec.layer_scale:
            return x
        scale = self.param(name, nn.initializers.ones, (self.spec.width,))
        return x * scale.astype(x.dtype)[None, None]


class ViT(nn.Module):
    """Returns float32 logits, or with `classes=0` the pooled features. `train` has no effect."""

    spec: ViTSpec
    classes: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        spec = self.spec
        x = Stem(spec, name="stem")(images.astype(self.dtype))
        for i in range(spec.depth):
            x = Block(spec, name=f"block_{i}")(x)
        x = x.astype(jnp.float32)
        if spec.norm_after_pooling:
            features = _layer_norm(_pool(x, spec), spec, "norm")
        else:
            features = _pool(_layer_norm(x, spec, "norm"), spec)
        return nn.Dense(self.classes, name="Dense_0")(features) if self.classes else features


def _pool(tokens: jax.Array, spec: ViTSpec) -> jax.Array:
    if spec.pooling == "token":
        return tokens[:, 0]
    mean = tokens[:, spec.class_token + spec.registers :].mean(axis=1)
    return mean if spec.pooling == "avg" else jnp.concatenate([tokens[:, 0], mean], axis=-1)
