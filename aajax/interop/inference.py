"""A recipe at inference: nothing is random, and the results have the same shapes and scale."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from aajax import transforms as T
from aajax.errors import InputError, short_repr
from aajax.transforms.compose import Chain, Choice, Part
from aajax.transforms.geometry import PadAndCrop, RandomResizedCrop
from aajax.transforms.joining import Mosaic
from aajax.transforms.mixing import CutMix, Mixup, as_weights
from aajax.transforms.sometimes import Draw
from aajax.transforms.transform import About, Entries, Transform
from aajax.transforms.windows import Window

_ADVICE = "pass the transform for inference as `inference`, which may be T.chain()"


def for_inference(recipe: Transform) -> Transform:
    """Keeps the parts that are not random, and centers the crops. It refuses what is unclear."""
    return T.chain(*_steps(recipe))


def _steps(part: Part) -> tuple[Transform, ...]:
    match part:
        case Chain():
            return _within(part.about, tuple(step for each in part.parts for step in _steps(each)))
        case Choice():
            return _within(part.about, _common_steps(list(map(_steps, part.parts))))
        case RandomResizedCrop():
            crop = part.size, part.interpolation, part.scale, part.ratio
            return (_ResizedMiddle(*crop, about=part.about),)
        case PadAndCrop() if part.size is not None:
            return (_PaddedMiddle(part.pad, part.size, part.fill, part.mode, about=part.about),)
        case Mixup() | CutMix():
            return (_LabelWeights(part.num_classes),)
        case Mosaic():
            return (_NoMosaic(0, 0.5, part.num_classes),)
        case Transform():
            return () if part.is_random else (part,)
    raise InputError(
        f"aajax cannot know whether your function {short_repr(part)} should run at inference; "
        + _ADVICE
    )


def _within(about: About, steps: tuple[Transform, ...]) -> tuple[Transform, ...]:
    given = {name: value for name, value in about._asdict().items() if value is not None}
    return (T.chain(*steps, **given),) if steps and given else steps  # type: ignore[arg-type]


def _common_steps(options: list[tuple[Transform, ...]]) -> tuple[Transform, ...]:
    """All labels of a choice get the form that any part gives them. All else must agree."""
    every = dict.fromkeys(step for steps in options for step in steps)
    labels = tuple(step for step in every if isinstance(step, _LabelWeights | _NoMosaic))
    first, *others = (tuple(step for step in steps if step not in labels) for steps in options)
    if any(steps != first for steps in others):
        raise InputError(f"the transforms of a choice differ even without randomness; {_ADVICE}")
    return first + labels


class _ResizedMiddle(RandomResizedCrop):
    """Resizes the largest central part that has the result's proportions."""

    is_random = False

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Window:
        scale = min(height / self.size[0], width / self.size[1])
        rows, columns = (max(round(scale * side), 1) for side in self.size)
        return _middle(count, rows, columns, height, width)


class _PaddedMiddle(PadAndCrop):
    is_random = False

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Window:
        super()._draw(jax.random.key(0), count, height, width)  # refuses images that are too small
        return _middle(count, *(self.size or (height, width)), height, width)


def _middle(count: int, rows: int, columns: int, height: int, width: int) -> Window:
    """It is rounded as in `center_crop`."""
    fields = round((height - rows) / 2), round((width - columns) / 2), rows, columns
    return Window(*(jnp.full(count, each, jnp.int32) for each in fields))


class _NoMosaic(Mosaic):
    """Joins nothing, but gives labels, boxes and keypoints the shapes that a mosaic's have."""

    is_random = False

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Draw:
        return super()._draw(jax.random.key(0), count, height, width)

    def _apply(self, entries: Entries, drawn: Draw, about: About) -> Entries:
        results = super()._apply(entries, drawn, about)
        return {name: value for name, value in results.items() if name not in ("image", "mask")}


@dataclass(frozen=True)
class _LabelWeights(Transform):
    """Gives labels the form that they have after mixing, so that the same loss takes them."""

    num_classes: int

    reads_label, is_random = True, False

    def _apply(self, entries: Entries, drawn: None, about: About) -> Entries:
        labels = entries.get("label")
        return {} if labels is None else {"label": as_weights(labels, self.num_classes)}
