"""A policy as a function from a Pillow image to a Pillow image."""

from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import jax
import numpy as np
from PIL import Image

from aajax.interop.pillow_forms import FORMS, How, run_form
from aajax.interop.pillow_module import checked_options, loaded_module
from aajax.ops.choices import Choices, check_choices, check_policy, check_unpaired
from aajax.ops.pixel_format import Fill
from aajax.policy.operations.kinds import Definition, Slide, Warp
from aajax.policy.table import Policy


class PillowTransform:
    """A policy as a function from a Pillow image to a Pillow image, for PyTorch and others.

    It draws from Python's `random`, which a PyTorch DataLoader seeds for each worker and epoch. It
    can be pickled, and it starts no JAX backend.

    Args:
        policy: the policy to apply. It must not use SamplePairing, which needs a second image.
        fill: the color of uncovered pixels and of Cutout, from 0 to 255. Give one value, or one
            for each channel.
        interpolation: how warps sample the image: "nearest", "bilinear" or "bicubic".

    Attributes:
        policy: the policy that it applies.

    Example:
        >>> import aajax
        >>> from aajax.interop import PillowTransform
        >>> from PIL import Image
        >>> transform = PillowTransform(aajax.load_policy("imagenet"))
        >>> transform(Image.new("RGB", (32, 24))).size
        (32, 24)
    """

    def __init__(self, policy: Policy, *, fill: Fill = 128, interpolation: str = "nearest") -> None:
        self._fill, self._interpolation = checked_options(fill, interpolation)
        check_policy(policy)
        check_unpaired(policy, "but this transform gets only one")
        # Rebuild it with NumPy arrays: after jit, a policy holds arrays on a device.
        rows, scale = policy.sub_policies, policy.scale
        self.policy = Policy.from_sub_policies(
            rows, scale, bins=policy.bins, draws=policy.draws, sampling=policy.sampling
        )
        for name in self.policy.custom:
            if name.pillow is None:
                raise ValueError(
                    f"{name} has no Pillow form; pass aajax.Operation(..., pillow=function), "
                    f"or use policy.without({name!r})"
                )

    def __call__(self, image: Image.Image) -> Image.Image:
        """Applies a random sub-policy.

        Args:
            image: a Pillow image in mode L, RGB or RGBA. It is not modified.

        Returns:
            A Pillow image of the same size and mode.

        Example:
            >>> import aajax
            >>> from aajax.interop import PillowTransform
            >>> from PIL import Image
            >>> transform = PillowTransform(aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]]))
            >>> transform(Image.new("L", (4, 4), 5)).getpixel((0, 0))
            250
        """
        return self._module.transform(image)

    def apply(self, images: Sequence[Image.Image], choices: Choices) -> list[Image.Image]:
        """Applies choices that `aajax.draw` made, with the same results as `aajax.apply`.

        Args:
            images: Pillow images in mode L, RGB or RGBA.
            choices: the result of `aajax.draw` for this policy and this number of images.

        Returns:
            A list of Pillow images.

        Example:
            >>> import jax, aajax
            >>> from aajax.interop import PillowTransform
            >>> from PIL import Image
            >>> policy = aajax.Policy.from_sub_policies([[("Invert", 1.0, 0)]])
            >>> choices = aajax.draw(policy, jax.random.key(0), 2)
            >>> images = PillowTransform(policy).apply([Image.new("L", (4, 4), 5)] * 2, choices)
            >>> [image.getpixel((0, 0)) for image in images]
            [250, 250]
        """
        check_choices(choices, self.policy, len(images))
        module, choices = self._module, jax.tree.map(np.asarray, choices)
        draws = (module.from_choices(choices, index) for index in range(len(images)))
        return list(map(module.apply, images, draws))

    @cached_property
    def _module(self) -> ModuleType:
        return loaded_module(self.policy, self._fill, self._interpolation)

    def __getstate__(self) -> dict[str, Any]:
        """A module cannot be pickled, so each worker loads its own."""
        return {name: value for name, value in vars(self).items() if name != "_module"}

    def __repr__(self) -> str:
        interpolation = self._interpolation
        return f"PillowTransform({self.policy}, fill={self._fill}, {interpolation=})"


def apply_operation(
    image: Image.Image,
    operation: Definition,
    value: float,
    centre: tuple[float, float],
    fill: tuple[int, ...],
) -> Image.Image:
    """Applies one built-in operation. `centre` is as in `Choices`, and warps do not interpolate."""
    how = How(centre, fill, Image.Resampling.NEAREST)
    return run_form(FORMS[operation.name], image, value, how, isinstance(operation, Warp | Slide))
