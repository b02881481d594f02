"""The views of an image whose answers a model can average: mirror images and closer crops."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from aajax.train.config import TrainConfig

MOST_VIEWS = 12
VIEWS_HELP = (
    "average the answers for this many views of each image, which takes as many times longer: "
    "mirror images and closer crops, if the model was trained with them; default: 1"
)

_SIDE = 0.85  # of the image that a crop keeps. Every kind of training crop includes this size.
_PLACES = (0.5, 0.5), (0, 0), (1, 1), (0, 1), (1, 0)


class View(NamedTuple):
    """`place` is where a crop lies, from (0, 0) at the top left to (1, 1). None crops nothing."""

    is_mirrored: bool = False
    place: tuple[float, float] | None = None

    def __call__(self, images: jax.Array) -> jax.Array:
        """Takes and returns a batch of floats."""
        if self.place:
            _, height, width, _ = images.shape
            rows, columns = round(_SIDE * height), round(_SIDE * width)
            top = round(self.place[0] * (height - rows))
            left = round(self.place[1] * (width - columns))
            part = images[:, top : top + rows, left : left + columns]
            images = jax.image.resize(part, images.shape, "bilinear")
        return jnp.flip(images, axis=2) if self.is_mirrored else images


def views_of(config: TrainConfig) -> tuple[View, ...]:
    """Returns the views that this run's training showed to the model, the plain image first."""
    places = (None,) if config.crop == "none" else (None, *_PLACES)
    mirrors = (False, True) if config.flip else (False,)
    return tuple(View(is_mirrored, place) for place in places for is_mirrored in mirrors)
