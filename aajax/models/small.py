"""Plain networks for a CPU. The smallest, of four layers, trains in seconds on one core."""

import math
import re
from functools import partial
from itertools import pairwise

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from aajax.models.layers import Constructor, batch_norm, classify, conv, require_limits


class SmallNet(nn.Module):
    classes: int
    widen: int = 1
    depth: int = 4
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = _space_to_depth(images.astype(self.dtype))
        for layer, width in enumerate(_widths(self.widen, self.depth)):
            x = nn.relu(batch_norm(conv(x, width, 3, stride=1 + layer % 2), train))
        return classify(x, self.classes)


def _widths(widen: int, depth: int) -> list[int]:
    """Every second layer halves the image's sides and doubles its channels."""
    return [16 * widen * 2 ** ((layer + 1) // 2) for layer in range(depth)]


def _space_to_depth(x: jax.Array) -> jax.Array:
    """Moves each 2x2 block into the channels, which halves each side and loses no pixel."""
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    count, height, width, channels = x.shape
    x = x.reshape(count, height // 2, 2, width // 2, 2 * channels).swapaxes(2, 3)
    return x.reshape(count, height // 2, width // 2, 4 * channels)


NAMES = ("small", "small-WIDTH (as in small-2)", "small-WIDTH-DEPTH (as in small-2-6)")


def name_of(widen: int, depth: int) -> str:
    return f"small-{widen}-{depth}" if depth != 4 else f"small-{widen}".removesuffix("-1")


def size_of(name: str) -> tuple[int, int] | None:
    """Returns `widen` and `depth`, if this is the name of such a network."""
    match = re.fullmatch(r"small(?:-([1-9]\d*)(?:-([1-9]\d?))?)?", name)
    return (int(match[1] or 1), int(match[2] or 4)) if match else None


def depth_for(side: float) -> int:
    """Returns the number of layers that leave about 4x4 places of an image with this side."""
    return 4 + 2 * max(round(math.log2(side / 32)), 0)


def flops(widen: int, depth: int, image_shape: tuple[int, int, int]) -> float:
    """Of one image's forward pass. It counts the padding, which a compiler's figure does not."""
    height, width, channels = image_shape
    layers = enumerate(pairwise([4 * channels, *_widths(widen, depth)]))
    return sum(18 * a * b * height * width / 4 ** (1 + (n + 1) // 2) for n, (a, b) in layers)


def find(name: str) -> Constructor | None:
    if not (size := size_of(name)):
        return None
    widen, depth = size
    require_limits(name, depth, 9 * sum(a * b for a, b in pairwise(_widths(widen, depth))))
    return partial(SmallNet, widen=widen, depth=depth)
