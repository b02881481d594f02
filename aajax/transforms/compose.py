"""Transforms that are made of others: one after another, or one at random for each example."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import isfunction
from typing import Any, NoReturn, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import checked_number, frozen
from aajax.errors import InputError, short_repr
from aajax.ops.annotations import trail_of
from aajax.ops.batch import TRAIL, count_in, images_of, with_entries, without_trail
from aajax.ops.choices import fractions
from aajax.ops.sharding import on_auto_axes
from aajax.ops.visibility import equally_long
from aajax.transforms.calls import parts_in, recorded
from aajax.transforms.mixing import as_weights
from aajax.transforms.transform import About, AboutArguments, Transform, channels_of

Part = Callable[[Any, jax.Array], Any]


@recorded
def chain(*transforms: Part, **about: Unpack[AboutArguments]) -> Transform:
    """Applies transforms one after another. With none, it changes nothing.

    Args:
        *transforms: transforms, or your own functions of a batch and a key. The one at index i
            gets the key `jax.random.fold_in(key, i)`, or None if the call has no key.
        **about: what all of them need to know about the batch, as `aajax.augment` takes it:
            `value_range`, `bands`, `ignore_label` and `keypoint_pairs`. A transform's own
            arguments take precedence.

    Returns:
        The transform.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> prepare = T.chain(T.center_crop(4), T.normalize(0, 1), value_range=(0, 4096))
        >>> prepare(np.full((2, 8, 8, 1), 1024, np.uint16), jax.random.key(0))[0, 0, 0].tolist()
        [0.25]
    """
    return Chain(_checked(transforms), about=About.of(about))


@recorded
def choice(
    *transforms: Part, weights: Sequence[float] | None = None, **about: Unpack[AboutArguments]
) -> Transform:
    """Gives each example the result of one of the transforms, at random.

    Their results must have the same shapes and dtypes. On a CPU, a costly transform runs only on
    the examples that drew it. Your own function gets the whole batch.

    Args:
        *transforms: transforms, or your own functions of a batch and a key. `chain()` stands for
            no change.
        weights: how likely each is; by default, equally.
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> batch = {"image": np.zeros((4, 8, 8, 3), np.float32), "label": np.arange(4)}
        >>> T.choice(T.mixup(10), T.cutmix(10))(batch, jax.random.key(0))["label"].shape
        (4, 10)
    """
    if not _checked(transforms):
        raise InputError("choice needs at least one transform")
    given = (1,) * len(transforms) if weights is None else frozen(weights)
    if not isinstance(given, tuple) or len(given) != len(transforms):
        raise InputError(
            f"`weights` must have a number for each transform, got {short_repr(given)}"
        )
    shares = [checked_number("weights", each, 0, 1e30) for each in given]
    if not sum(shares):
        raise InputError("`weights` must not all be 0")
    ends = tuple(np.cumsum(shares)[:-1] / sum(shares))
    return Choice(transforms, ends, about=About.of(about))


def _checked(transforms: tuple[Part, ...]) -> tuple[Part, ...]:
    for each in transforms:
        is_uncalled = isfunction(each) and each.__module__.startswith("aajax.transforms")
        if not callable(each) or is_uncalled:
            raise TypeError(f"expected a transform, such as T.flip(); got {short_repr(each)}")
    return transforms


@dataclass(frozen=True)
class _Composite(Transform):
    parts: tuple[Part, ...]

    @property
    def moves_pixels(self) -> bool:  # type: ignore[override]
        return any(isinstance(part, Transform) and part.moves_pixels for part in self.parts)

    @property
    def mixes_examples(self) -> bool:  # type: ignore[override]
        return any(map(_mixes, self.parts))

    @property
    def skips_examples(self) -> bool:  # type: ignore[override]
        return all(map(_skips, self.parts))

    def draw(self, *_: Any) -> NoReturn:  # type: ignore[override]
        raise TypeError("a chain or a choice has no parameters of its own; use its `parts`")

    def _run_part(self, index: int, batch: Any, key: Any, about: About, wanted: Any) -> Any:
        part, key = self.parts[index], None if key is None else jax.random.fold_in(key, index)
        if isinstance(part, Transform):
            return part.run(batch, key, about, wanted)
        result = part(given := without_trail(batch), key)
        # The trail describes the boxes only as long as the user's function leaves them alone.
        keeps_trail = given is not batch and isinstance(result, Mapping)
        if keeps_trail and all(result.get(n) is batch[n] for n in ("boxes", "box_visibility")):
            return with_entries(result, {TRAIL: batch[TRAIL]})
        return result


def _mixes(part: Part) -> bool:
    return not isinstance(part, Transform) or part.mixes_examples


def _skips(part: Part) -> bool:
    return isinstance(part, Transform) and part.skips_examples


def _count_of_points(batch: Any) -> int:
    points = batch.get("keypoints") if isinstance(batch, Mapping) else None
    return math.prod(getattr(points, "shape", ()))


def _refuse_pairs(parts: tuple[Part, ...], about: About) -> None:
    for part in (inner for outer in parts for inner in parts_in(outer)):
        if (
            isinstance(part, Transform)
            and part.moves_pixels
            and part.about.within(about).keypoint_pairs
        ):
            raise InputError(
                "after mosaic, `keypoint_pairs` would describe only a quarter of the keypoints; "
                "flip before it, and give the pairs only to the flip"
            )


class Chain(_Composite):
    is_random = False  # a part that is random asks for the key itself

    def run(self, batch: Any, key: jax.Array | None, outer: About, wanted: Any = None) -> Any:
        about = self.about.within(outer)
        for index in range(len(self.parts)):
            later, points = self.parts[index + 1 :], _count_of_points(batch)
            needs_all = any(map(_mixes, later))
            batch = self._run_part(index, batch, key, about, None if needs_all else wanted)
            if isinstance(self.parts[index], Transform) and _count_of_points(batch) > points:
                _refuse_pairs(later, about)
            if about.bands is not None:  # `normalize` can turn one band into three
                about = about._replace(bands=channels_of(batch))
        return batch


@dataclass(frozen=True)
class Choice(_Composite):
    ends: tuple[float, ...]  # the cumulative chance of each part but the last

    name = "choice"

    def run(self, batch: Any, key: Any, outer: About, wanted: Any = None) -> Any:
        self._check_key(key)
        about, images = self.about.within(outer), images_of(batch, channels_of(batch))
        drawn = fractions(jax.random.fold_in(key, len(self.parts)), count_in(images.shape))
        chosen = jnp.sum(drawn[:, None] >= np.array([self.ends], np.float32), axis=1)
        chosen = chosen if images.ndim > 3 else chosen[0]
        results = self._results(batch, key, about, chosen, True if wanted is None else wanted)
        if not isinstance(batch, Mapping):
            return _select("the images", chosen, *results)
        if any(each.keys() - {TRAIL} != results[0].keys() - {TRAIL} for each in results):
            raise InputError("the transforms of a choice must return the same entries")
        if any(TRAIL in each for each in results):
            trails = zip(results, equally_long(list(map(trail_of, results))), strict=True)
            results = [with_entries(each, {TRAIL: trail}) for each, trail in trails]
        options = {name: [each[name] for each in results] for name in results[0]}
        changed = {
            name: jax.tree.map(partial(_select, repr(name), chosen), *values)
            for name, values in options.items()
            if any(value is not values[0] for value in values)
        }
        return with_entries(results[0], changed)

    def _results(self, batch: Any, key: Any, about: About, chosen: Any, wanted: Any) -> list[Any]:
        """Returns a batch for each part, in which only that part's own examples count.

        A part that `skips_examples` leaves the other parts' examples as they are. So all such parts
        can take turns on one copy of the batch, which saves memory and copying.
        """
        shared, own = batch, {}
        for index, part in enumerate(self.parts):
            its_examples = (chosen == index) & wanted
            if _skips(part):
                shared = self._run_part(index, shared, key, about, its_examples)
            else:
                own[index] = self._run_part(index, batch, key, about, its_examples)
        return [own.get(index, shared) for index in range(len(self.parts))]


def _select(name: str, chosen: jax.Array, *values: Any) -> Any:
    if all(value is values[0] for value in values):
        return values[0]
    options = list(map(jnp.asarray, values))
    if name == "'label'" and (mixed := [each for each in options if each.ndim == 2]):
        options = [as_weights(each, mixed[0].shape[1]) for each in options]
    if len(types := {f"{each.dtype} of shape {each.shape}" for each in options}) > 1:
        raise InputError(
            f"the transforms of a choice must agree on {name}, but they give "
            + " and ".join(sorted(types))
            + ". To apply a transform such as mosaic only sometimes, use its `probability`"
        )

    if options[0].shape[: chosen.ndim] != chosen.shape:
        raise InputError(f"a choice is made for each example, so {name} needs an item for each")

    def select(chosen: jax.Array, result: jax.Array, *others: jax.Array) -> jax.Array:
        chosen = jnp.expand_dims(chosen, range(chosen.ndim, result.ndim))
        for index, other in enumerate(others, start=1):
            result = jnp.where(chosen == index, other, result)
        return result

    return on_auto_axes(select, like=options[0])(chosen, *options)
