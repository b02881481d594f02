"""A policy as a function from a Pillow image to a Pillow image."""

import math
import random
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, assert_never

import jax
import numpy as np
from PIL import Image

from aajax.ops.choices import Choices, check_choices, check_policy, check_unpaired
from aajax.ops.pixel_format import Fill, fill_color
from aajax.ops.warps import checked_interpolation, fixed_point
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
        self._interpolation = checked_interpolation(interpolation)
        check_policy(policy)
        check_unpaired(policy, "but this transform gets only one")
        self._rows = policy.sub_policies
        # Rebuild it with NumPy arrays: after jit, a policy holds arrays on a device.
        self.policy = Policy.from_sub_policies(
            self._rows, policy.scale, bins=policy.bins, draws=policy.draws, sampling=policy.sampling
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
        return self._mix(image, self._draw(), self._draw_mixing())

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
        choices = jax.tree.map(np.asarray, choices)
        each = (jax.tree.map(itemgetter(index), choices) for index in range(len(images)))
        return [
            self._mix(image, self._replay(own), own.mixing)
            for image, own in zip(images, each, strict=True)
        ]

    def __repr__(self) -> str:
        interpolation = self._interpolation
        return f"PillowTransform({self.policy}, fill={self._fill}, {interpolation=})"

    def _draw(self) -> list[list[_Step]]:
        """Returns the steps of each draw."""
        sampling, draws = self.policy.sampling, self.policy.draws
        if sampling.weights:  # the first to arrive in a race are a sample without replacement
            times = [random.expovariate(weight) for weight in sampling.weights]
            rows = [self._rows[i] for i in sorted(range(len(times)), key=times.__getitem__)[:draws]]
        else:
            rows = random.choices(self._rows, k=draws)
        if sampling.random_depth:
            depth = draws // sampling.chains
            lengths = [random.randint(1, depth) for _ in range(sampling.chains)]
            rows = [row if i % depth < lengths[i // depth] else [] for i, row in enumerate(rows)]
        return [
            [
                self._draw_step(name, m)
                for name, probability, m in row
                if random.random() < probability
            ]
            for row in rows
        ]

    def _draw_step(self, name: str, magnitude: float) -> _Step:
        sampling, last = self.policy.sampling, self.policy.bins - 1
        std, top, uniform = sampling.magnitude_std, sampling.magnitude_max, sampling.uniform
        center, sign = (random.random(), random.random()), random.choice((1, -1))
        if std:
            magnitude = random.gauss(magnitude, std)
        if name in uniform:
            magnitude = min(magnitude, last) * random.random()
        return _Step(
            name, round(min(max(magnitude, 0), last if top is None else top)), sign, center
        )

    def _draw_mixing(self) -> list[float] | None:
        chains, alpha = self.policy.sampling.chains, self.policy.sampling.alpha
        return [*_dirichlet(alpha, chains), _dirichlet(alpha, 2)[0]] if chains else None

    def _replay(self, choices: Choices) -> list[list[_Step]]:
        """Returns the steps of each draw, from one image's choices."""
        bins = choices.magnitude
        bins = self.policy.magnitudes[choices.sub_policy] if bins is None else bins
        fields = choices.sub_policy, choices.fired, bins, choices.sign, choices.centre
        return [
            # A short sub-policy leaves its last choices unused.
            [
                _Step(name, *rest)
                for (name, _, _), fired, *rest in zip(self._rows[index], *drawn, strict=False)
                if fired
            ]
            for index, *drawn in zip(*(field.tolist() for field in fields), strict=True)
        ]

    def _mix(self, image: Image.Image, draws: list[list[_Step]], mixing: Any) -> Image.Image:
        if mixing is None:
            return self._run(image, chain(*draws))
        *weights, share = np.asarray(mixing, np.float32)
        depth, total = len(draws) // len(weights), np.float32(0)
        for index, weight in enumerate(weights):
            result = self._run(image, chain(*draws[index * depth : (index + 1) * depth]))
            total += weight * np.asarray(result, np.float32)
        return Image.blend(image, Image.fromarray(total.clip(0, 255).astype(np.uint8)), share)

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
            image = apply_operation(image, operation, value, place, fill, self._interpolation)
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
    interpolation: str = "nearest",
) -> Image.Image:
    """Applies one operation with Pillow.

    `place` is the row and column of Cutout's center, or of a slide's corner in the padded image.
    """
    if image.mode == "RGBA" and not isinstance(operation, kinds.Warp | kinds.Slide):
        colors = apply_operation(image.convert("RGB"), operation, value, place, fill[:3])
        return Image.merge("RGBA", (*colors.split(), image.getchannel("A")))
    match operation:
        case kinds.Warp():
            affine = operation.affine(value, image.height, image.width)
            if interpolation == "nearest" or isinstance(operation, kinds.Reflection):
                return _warp(image, affine, fill)
            return _interpolate(image, affine, fill, Image.Resampling[interpolation.upper()])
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
    if affine[1] == affine[3] == 0 and any(number % 1 for number in affine):
        # Pillow scales in floating point. Round the map first, so that it picks the same pixels as
        # the fixed point that it uses for other maps and that the JAX kernels always use.
        a, _, c, _, e, f = (number / 65536 for number in fixed_point(affine))
        affine = a, 0, c - a / 2, 0, e, f - e / 2
    nearest = Image.Resampling.NEAREST
    return image.transform(image.size, Image.Transform.AFFINE, affine, nearest, fillcolor=fill)


def _interpolate(
    image: Image.Image, affine: kinds.Affine, fill: Color, resample: Image.Resampling
) -> Image.Image:
    if image.mode == "RGBA":  # Pillow would weigh the colors by alpha
        bands = zip(image.split(), fill, strict=True)
        return Image.merge("RGBA", [_interpolate(b, affine, (f,), resample) for b, f in bands])
    return image.transform(image.size, Image.Transform.AFFINE, affine, resample, fillcolor=fill)


def _dirichlet(alpha: float, count: int) -> list[float]:
    """In logarithms, because a Gamma variate of a small `alpha` is often zero in floating point."""
    logs = [
        math.log(random.gammavariate(alpha + 1, 1)) - random.expovariate(alpha)
        for _ in range(count)
    ]
    weights = [math.exp(each - max(logs)) for each in logs]
    return [each / sum(weights) for each in weights]


def _pick(fraction: float, options: int) -> int:
    """Turns a fraction into an index, in float32 as `aajax.apply` does."""
    return min(int(np.float32(fraction) * np.float32(options)), options - 1)
