"""A policy shown on images, as in the paper's Figure 1."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from PIL import Image

from aajax.data.decoding.measurement import white_of
from aajax.data.decoding.scale import rounded
from aajax.ops.augment import augment
from aajax.ops.batch import images_of
from aajax.ops.pixel_format import full_range
from aajax.policy.sampling import Sampling
from aajax.policy.table import Policy

DRAWS = 3
LARGEST_TILE = 96  # pixels; larger images are shrunk after they are augmented

_COLUMNS = 3
_SHOWN_QUANTILE = 0.995


class Display(NamedTuple):
    """Shows images of any depth and bands as 8-bit gray, RGB or RGBA.

    Attributes:
        brightest: the share of the images' range that is shown as white.
        bands: the number of channels, unless the images are gray, RGB or RGBA.
    """

    brightest: float = 1.0
    bands: int | None = None

    @classmethod
    def of(cls, originals: np.ndarray, bands: int | None) -> Self:
        """A few very bright pixels often leave the rest of a deep image too dark to see."""
        if originals.dtype == np.uint8:
            return cls(1.0, bands)
        share = float(np.quantile(originals[..., :3], _SHOWN_QUANTILE)) / white_of(originals.dtype)
        return cls(share if 0 < share < 0.5 else 1.0, bands)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        if self.bands:
            images = images[..., [0, 1, min(self.bands - 1, 2)]]
        return rounded(images * (255 / self.brightest / white_of(images.dtype)), np.uint8)

    def describe(self) -> str:
        notes = {
            "The first band is shown as red, and the second as cyan.": self.bands == 2,
            "The first three bands are shown as red, green and blue.": (self.bands or 0) > 2,
            f"All pictures are shown {1 / self.brightest:.1f} times as bright.": self.brightest < 1,
        }
        return " ".join(note for note, applies in notes.items() if applies)


def sub_policy_grids(
    policy: Policy, images: np.ndarray, bands: int | None = None
) -> Iterator[bytes]:
    """For each sub-policy, a picture with a column for each image and a row for each draw."""
    batch, display = np.concatenate([images] * DRAWS), Display.of(images, bands)
    for number in range(len(policy.sub_policies)):
        yield grid(display(through_sub_policy(batch, policy, number, bands=bands)), len(images))


def side_by_side(
    policy: Policy | None, training: np.ndarray, target: np.ndarray, bands: int | None
) -> tuple[list[bytes], str]:
    """Returns pictures of the training images, of them after any policy, and of the target.

    All are shown equally bright. The text is that of `Display.describe`.
    """
    batches, display = [training, target], Display.of(np.concatenate([training, target]), bands)
    if policy:
        key, value_range = jax.random.key(0), full_range(training.dtype)
        changed = augment(training, policy, key, bands=bands, value_range=value_range)
        batches.insert(1, np.asarray(changed))
    return [grid(display(each), _COLUMNS) for each in batches], display.describe()


def through_sub_policy(
    batch: Any, policy: Policy, number: int, seed: int = 0, bands: int | None = None
) -> Any:
    """Applies the sub-policy with this number to every image, once. It returns NumPy arrays.

    Its magnitudes vary as the policy's do.
    """
    row, sampling = policy.sub_policies[number], policy.sampling
    uniform = tuple(name for name in sampling.uniform if name in (entry[0] for entry in row))
    alone = Policy.from_sub_policies(
        [row],
        policy.scale,
        bins=policy.bins,
        operations=policy.operations,
        sampling=Sampling(sampling.magnitude_std, sampling.magnitude_max, uniform),
    )
    key = jax.random.fold_in(jax.random.key(seed), number)
    value_range = full_range(images_of(batch, bands).dtype)
    return jax.device_get(augment(batch, alone, key, bands=bands, value_range=value_range))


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
