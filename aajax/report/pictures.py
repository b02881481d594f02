"""A policy shown on images, as in the paper's Figure 1."""

import io
from collections.abc import Iterator

import jax
import numpy as np
from PIL import Image

from aajax.ops.augment import augment
from aajax.policy.table import Policy

DRAWS = 3
LARGEST_TILE = 96  # pixels; larger images are shrunk after they are augmented


def sub_policy_grids(policy: Policy, images: np.ndarray) -> Iterator[bytes]:
    """For each sub-policy, a picture with a column for each image and a row for each draw."""
    batch = np.concatenate([images] * DRAWS)
    for number in range(len(policy.sub_policies)):
        yield grid(through_sub_policy(batch, policy, number), len(images))


def through_sub_policy(
    images: np.ndarray, policy: Policy, number: int, seed: int = 0
) -> np.ndarray:
    """What `augment` makes of images that all draw the sub-policy of this number, once."""
    row = policy.sub_policies[number]
    alone = Policy.from_sub_policies(
        [row], policy.scale, bins=policy.bins, operations=policy.operations
    )
    return np.asarray(augment(images, alone, jax.random.fold_in(jax.random.key(seed), number)))


def grid(images: np.ndarray, columns: int) -> bytes:
    """A PNG file."""
    tiles = [Image.fromarray(each[..., 0] if each.shape[-1] == 1 else each) for each in images]
    for tile in tiles:
        tile.thumbnail((LARGEST_TILE, LARGEST_TILE))
    width, height = (side + 1 for side in tiles[0].size)
    sheet = Image.new("RGBA", (columns * width - 1, -(-len(tiles) // columns) * height - 1))
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % columns * width, index // columns * height))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    return content.getvalue()
