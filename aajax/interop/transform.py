"""A policy as a function from a Pillow image to a Pillow image."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, assert_never

import numpy as np
from PIL import Image

from aajax.ops.batch import Fill, fill_color
from aajax.ops.choices import Choices, check_choices, check_policy, check_unpaired
from aajax.ops.kernels import fixed_point
from aajax.policy.operations import definition_of, kinds, physical_value
from aajax.policy.table import Policy

Color = tuple[int, ...]

_MODES = ("L", "RGB", "RGBA")


class _Step(NamedTuple):
    name: str
    magnitude: int
    sign: int
    center: Sequence[float]  # as fractions of the height and the width


class PillowTransform:
    """A policy as a function from a Pillow image to a Pillow image, for PyTorch and others.

    It draws from Python's `random`, which a PyTorch DataLoader seeds for each worker and epoch. It
    can be pickled, and it starts no JAX backend.

    Args:
        policy: the policy to apply. It must not use SamplePairing, which needs a second image.
        fill: the color of uncovered pixels and of Cutout, from 0 to 255. Give one value, or one
            for each channel.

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

    def __init__(self, policy: Policy, *, fill: Fill = 128) -> None:
        check_policy(policy)
        check_unpaired(policy, "but this transform gets only one")
        self._rows = policy.sub_policies
        # Rebuild it with NumPy arrays: after jit, a policy holds arrays on a device.
        self.policy = Policy.from_sub_policies(
            self._rows, policy.scale, bins=policy.bins, draws=policy.draws
        )
        for name in self.policy.custom:
            if name.pillow is None:
                raise ValueError(
                    f"{name} has no Pillow form; pass aajax.Operation(..., pillow=function), "
                    f"or use policy.without({name!r})"
                )
        self._fill = np.asarray(fill).tolist()
        fill_color(self._fill, 4)  # fail now, and not later in a worker
        self._fills: dict[str, Color] = {}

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
        return self._run(image, self._draw())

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
        each = zip(images, *(np.asarray(field).tolist() for field in choices), strict=True)
        return [self._run(image, self._replay(Choices(*own))) for image, *own in each]

    def __repr__(self) -> str:
        return f"PillowTransform({self.policy}, fill={self._fill})"

    def _draw(self) -> Iterator[_Step]:
        for row in random.choices(self._rows, k=self.policy.draws):
            for name, probability, magnitude in row:
                if random.random() < probability:
                    center = random.random(), random.random()
                    yield _Step(name, magnitude, random.choice((1, -1)), center)

    def _replay(self, choices: Choices) -> Iterator[_Step]:
        for index, *drawn in zip(*choices[:4], strict=True):
            # A short sub-policy leaves its last choices unused.
            for (name, _, magnitude), fired, *rest in zip(self._rows[index], *drawn, strict=False):
                if fired:
                    yield _Step(name, magnitude, *rest)

    def _run(self, image: Image.Image, steps: Iterable[_Step]) -> Image.Image:
        fill, (width, height) = self._fill_for(image), image.size
        scale, bins = self.policy.scale, self.policy.bins
        for name, magnitude, sign, (down, across) in steps:
            operation = definition_of(name)
            value = physical_value(
                operation, magnitude, sign, scale=scale, bins=bins, height=height, width=width
            )
            options = (int(2 * value + 1),) * 2 if isinstance(operation, kinds.Slide) else None
            rows, columns = options or (height, width)
            place = _pick(down, rows), _pick(across, columns)
            image = apply_operation(image, operation, value, place, fill)
        return image

    def _fill_for(self, image: Image.Image) -> Color:
        if not isinstance(image, Image.Image):
            raise TypeError(
                f"expected a Pillow image, got {type(image).__name__}; "
                "put this transform before the one that makes a tensor or an array"
            )
        if image.mode not in _MODES:
            raise ValueError(
                f"the image's mode is {image.mode}, but it must be one of {', '.join(_MODES)}; "
                "use image.convert('RGB')"
            )
        if image.mode not in self._fills:
            color = fill_color(self._fill, channels := len(image.mode))
            self._fills[image.mode] = tuple(np.broadcast_to(color, channels).tolist())
        return self._fills[image.mode]


def apply_operation(
    image: Image.Image,
    operation: kinds.Definition,
    value: float,
    place: tuple[int, int],
    fill: Color,
) -> Image.Image:
    """Applies one operation with Pillow.

    `place` is the row and column of Cutout's center, or of a slide's corner in the padded image.
    """
    if image.mode == "RGBA" and not isinstance(operation, kinds.Warp | kinds.Slide):
        colors = apply_operation(image.convert("RGB"), operation, value, place, fill[:3])
        return Image.merge("RGBA", (*colors.split(), image.getchannel("A")))
    match operation:
        case kinds.Warp():
            return _warp(image, operation.affine(value, image.height, image.width), fill)
        case kinds.Slide():
            edges = [(int(value),) * 2] * 2 + [(0, 0)] * (image.mode != "L")
            top, left = place
            padded = Image.fromarray(np.pad(np.asarray(image), edges, "symmetric"))
            return padded.crop((left, top, left + image.width, top + image.height))
        case kinds.Curve() | kinds.Lookup() | kinds.Blend():
            return operation.pillow(image, value)
        case kinds.Filter():
            return _run_filter(image, operation, value)
        case kinds.Cover():
            side, image = int(value), image.copy()
            top, left = (middle - side // 2 for middle in place)
            image.paste(fill, (left, top, left + side, top + side))
            return image
        case kinds.NoOp():
            return image
        case kinds.Mix():
            raise ValueError(f"{operation.name} needs a second image")
    assert_never(operation)


def _run_filter(image: Image.Image, operation: kinds.Filter, value: float) -> Image.Image:
    """Calls the operation's Pillow form, which may be a user's, and checks its result."""
    result = operation.pillow(image, value)
    if not isinstance(result, Image.Image):
        raise TypeError(
            f"the Pillow form of {operation.name} must return a Pillow image, "
            f"got {type(result).__name__}"
        )
    return result


def _warp(image: Image.Image, affine: kinds.Affine, fill: Color) -> Image.Image:
    if affine[1] == affine[3] == 0 and not affine[0] == affine[4] == 1:
        # Pillow scales in floating point. Round the map first, so that it picks the same pixels as
        # the fixed point that it uses for other maps and that the JAX kernels always use.
        a, _, c, _, e, f = (number / 65536 for number in fixed_point(affine))
        affine = a, 0, c - a / 2, 0, e, f - e / 2
    nearest = Image.Resampling.NEAREST
    return image.transform(image.size, Image.Transform.AFFINE, affine, nearest, fillcolor=fill)


def _pick(fraction: float, options: int) -> int:
    """Turns a fraction into an index, in float32 as `aajax.apply` does."""
    return min(int(np.float32(fraction) * np.float32(options)), options - 1)
