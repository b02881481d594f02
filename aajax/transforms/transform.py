"""`Transform`: draw, then apply. This is what all transforms share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from aajax.checks import frozen
from aajax.errors import InputError, short_repr
from aajax.files import PathLike, as_path, write_atomically
from aajax.fusion import in_memory
from aajax.ops import annotations
from aajax.ops.batch import annotations_of, count_in, images_of, with_entries, without_trail
from aajax.ops.choices import check_key
from aajax.ops.other_entries import check_other_entries
from aajax.ops.pixel_format import (
    Fill,
    PixelFormat,
    ValueRange,
    check_values,
    fill_color,
    pixel_format,
    require_range,
)
from aajax.ops.sharding import on_auto_axes
from aajax.transforms.calls import Call
from aajax.transforms.file import recipe_bytes
from aajax.transforms.printing import as_calls

Entries = dict[str, Any]  # "image" and its annotations, each with an axis of examples
Shape = tuple[int, ...]
Key = jax.Array | np.random.Generator | None

# Inside a choice, the entries have a flag for each example under this key. The results of the
# examples that are not flagged will not be used, so a transform need not compute them.
WANTED = "~wanted"


class AboutArguments(TypedDict, total=False):
    """What every transform can be told about the batch. They mean the same as in `augment`."""

    value_range: ValueRange
    bands: int
    ignore_label: annotations.IgnoreLabel
    keypoint_pairs: Sequence[tuple[int, int]]


class About(NamedTuple):
    """`AboutArguments` in a hashable form. A field of None takes the enclosing chain's value."""

    value_range: ValueRange | None = None
    bands: int | None = None
    ignore_label: Any = None
    keypoint_pairs: tuple[tuple[int, int], ...] | None = None

    @classmethod
    def of(cls, arguments: AboutArguments) -> "About":
        if unknown := [name for name in arguments if name not in cls._fields]:
            advice = "; the chance is called `probability`" * (unknown[0] == "p")
            raise TypeError(f"this transform has no argument `{unknown[0]}`{advice}")
        values = {name: frozen(value) for name, value in arguments.items()}
        if isinstance(labels := values.get("ignore_label"), dict):
            values["ignore_label"] = frozen(list(labels.items()))
        for name, value in values.items():
            try:
                hash(value)
            except TypeError:
                got = short_repr(value)
                raise TypeError(f"`{name}` must hold only fixed numbers, got {got}") from None
        return cls(**values)

    def within(self, outer: "About") -> "About":
        pairs = zip(self, outer, strict=True)
        return About._make(theirs if own is None else own for own, theirs in pairs)

    def pixels(self, images: jax.Array) -> PixelFormat:
        return pixel_format(images, self.value_range, self.bands)

    def fill_for(self, fill: Fill, images: jax.Array) -> jax.Array:
        pixels = self.pixels(images)
        return pixels.fill_for(fill_color(fill, images.shape[-1], pixels.has_alpha), images.dtype)


@dataclass(frozen=True)
class Transform:
    """A pure function of a batch and a key. The functions of `aajax.transforms` make them.

    A batch is what `aajax.augment` takes: images, or a dict with an "image". Calling a transform
    is `draw` followed by `apply`. One that has no randomness needs no key. Outside jit, a NumPy
    `Generator` can be the key, as in grain's `random_map`: each call draws a JAX key from it.

    Attributes:
        about: the `value_range`, `bands`, `ignore_label` and `keypoint_pairs` that it was given.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> images, flip = np.uint8([[[[1], [2]]]] * 2), T.flip()
        >>> flip.draw(jax.random.key(0), images.shape).shape
        (2,)
        >>> flip.apply(images, np.array([True, False]))[:, 0, :, 0].tolist()
        [[2, 1], [1, 2]]
    """

    about: About = field(default=About(), kw_only=True, repr=False)
    call: Call | None = field(default=None, init=False, repr=False, compare=False)

    name: ClassVar[str] = "the transform"
    moves_pixels: ClassVar[bool] = False
    is_random: ClassVar[bool] = True
    reads_range: ClassVar[bool] = False  # whether the images must lie between black and white
    reads_label: ClassVar[bool] = False
    mixes_examples: ClassVar[bool] = False  # whether an example's result can depend on another
    skips_examples: ClassVar[bool] = False  # whether those that are not WANTED stay as they are

    def __init_subclass__(cls) -> None:
        # `dataclass` writes a __repr__ for every subclass that has none of its own.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return as_calls(self)

    def __call__(self, batch: Any, key: Key = None) -> Any:
        if isinstance(key, np.random.Generator) and _is_traced(batch):
            raise TypeError(
                "under jit, a NumPy Generator would give every call the same random choices; "
                "pass a JAX key as an argument"
            )
        key = self._checked_key(key)
        return without_trail(self.run(self._checked(batch), key, About()))

    def save(self, path: PathLike) -> None:
        """Writes the transform as a JSON file, which you can edit and `load` can read.

        Its policies are stored whole. A recipe with a function of your own is refused.

        Args:
            path: the file to write, local or `gs://`. An existing file is replaced.

        Example:
            >>> from aajax import transforms as T
            >>> T.flip(vertical=True).save("recipe.json")
            >>> T.load("recipe.json")
            T.flip(vertical=True)
        """
        write_atomically(as_path(path), recipe_bytes(self))

    def draw(self, key: Key, shape: Shape) -> Any:
        """Makes the random choices that a call with this key would make.

        Args:
            key: one JAX key for the whole batch, or a NumPy `Generator` to draw one from.
            shape: that of the images.

        Returns:
            Arrays with an item for each example, or None if the transform has no randomness.

        Example:
            >>> import jax
            >>> from aajax import transforms as T
            >>> T.pad_and_crop(4).draw(jax.random.key(0), (2, 32, 24, 3)).width.tolist()
            [24, 24]
        """
        return _draw(self, self._checked_key(key), count_in(shape), *shape[-3:-1])

    def apply(self, batch: Any, drawn: Any) -> Any:
        """Applies choices that were made before.

        Args:
            batch: images, or a dict with an "image".
            drawn: what `draw` returned, or your own values in the same form. Only their shapes are
                checked, so keep a window within the places where `draw` could put it.

        Returns:
            The transformed batch.

        Example:
            >>> import numpy as np
            >>> from aajax import transforms as T
            >>> T.flip().apply(np.uint8([[[1], [2]]]), [True]).tolist()
            [[[2], [1]]]
        """
        drawn = self._checked_draws(drawn, images_of(batch, self.about.bands).shape)
        return without_trail(self._to_batch(self._checked(batch), drawn, self.about))

    def run(self, batch: Any, key: jax.Array | None, outer: About, wanted: Any = None) -> Any:
        """Like a call, inside a chain that has checked the annotations. See also `WANTED`."""
        about = self.about.within(outer)
        drawn = self.draw(key, images_of(batch, about.bands).shape)
        return self._to_batch(batch, drawn, about, wanted)

    def _draw(self, key: jax.Array, count: int, height: int, width: int) -> Any:
        return None

    def _apply(self, entries: Entries, drawn: Any, about: About) -> Entries:
        """Returns the entries that change."""
        raise NotImplementedError

    def _other_entries(self, batch: Mapping[str, Any]) -> Entries:
        """Returns the entries that it changes besides the image and its annotations."""
        has_label = self.reads_label and batch.get("label") is not None
        return {"label": jnp.asarray(batch["label"])} if has_label else {}

    def _check(self, entries: Entries) -> None:
        """Refuses entries that it cannot take. Outside jit, it can also check their values."""

    def _needs_range(self) -> bool:
        """Whether its result depends on the values of black and white."""
        return self.reads_range

    def _checked_key(self, key: Key) -> jax.Array | None:
        if isinstance(key, np.random.Generator):
            bits = jnp.asarray(key.integers(2**32, size=2, dtype=np.uint32))
            return jax.random.wrap_key_data(bits, impl="threefry2x32")
        self._check_key(key)
        return key

    def _check_key(self, key: jax.Array | None) -> None:
        if key is not None:
            check_key(key, "key")
        elif self.is_random:
            raise TypeError(f"{self.name} is random, so it needs a key, such as jax.random.key(0)")

    def _checked(self, batch: Any) -> Any:
        if not (entries := annotations_of(batch, self.moves_pixels)):
            return batch
        # Only the transforms of a chain know their `bands`, so any number passes here.
        images = images_of(batch, channels_of(batch))
        return with_entries(batch, annotations.checked(entries, images.shape))

    def _checked_draws(self, drawn: Any, shape: Shape) -> Any:
        """Checks the shapes of a user's own draws, and gives them the dtypes of `draw`."""
        expected = jax.eval_shape(lambda: self.draw(jax.random.key(0), shape))
        error = InputError(f"{self.name} needs parameters like {expected}, as `draw` returns")
        try:
            drawn = jax.tree.map(lambda like, own: jnp.asarray(own, like.dtype), expected, drawn)
        except (TypeError, ValueError):
            raise error from None
        if jax.tree.map(jnp.shape, drawn) != jax.tree.map(jnp.shape, expected):
            raise error
        return drawn

    def _to_batch(self, batch: Any, drawn: Any, about: About, wanted: Any = None) -> Any:
        images = images_of(batch, about.bands)
        if self.moves_pixels:
            check_other_entries(batch, images.shape, self.name)
        if self._needs_range():
            require_range(images, about.value_range, self.name)
        if self.reads_range:
            check_values(images, about.pixels(images).value_range)  # type: ignore[arg-type]
        entries = annotations_of(batch, self.moves_pixels) | {"image": images}
        if isinstance(batch, Mapping):
            entries |= self._other_entries(batch)
        self._check(entries)
        if wanted is not None:
            entries[WANTED] = wanted
        return with_entries(batch, _apply(self, entries, drawn, about))


@partial(jax.jit, static_argnums=(0, 2, 3, 4))
def _draw(transform: Transform, key: Any, count: int, height: int, width: int) -> Any:
    return in_memory(transform._draw(key, count, height, width))


@partial(jax.jit, static_argnums=(0, 3))
def _apply(transform: Transform, entries: Entries, drawn: Any, about: About) -> Entries:
    if entries["image"].ndim > 3:
        return transform._apply(entries, drawn, about)
    batch_of_one = jax.tree.map(lambda value: value[None], entries)
    return jax.tree.map(lambda value: value[0], transform._apply(batch_of_one, drawn, about))


def _is_traced(batch: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(batch))


def channels_of(batch: Any) -> int | None:
    """Returns the length of the images' last axis, or None if the batch holds no such array."""
    images = batch.get("image") if isinstance(batch, Mapping) else batch
    return shape[-1] if (shape := getattr(images, "shape", ())) else None


def on_batch(function: Callable[..., jax.Array], images: jax.Array, *drawn: Any) -> jax.Array:
    """Calls a function of NHWC images, for clips on every frame. The result keeps the sharding."""
    if images.ndim == 5:
        function = jax.vmap(function, (1, *[None] * len(drawn)), 1)
    return on_auto_axes(function, like=images)(images, *drawn)


def on_mask(
    function: Callable[..., jax.Array], entries: Entries, *drawn: Any, about: About | None = None
) -> Entries:
    """`on_batch` for each mask, if there is any. The function sees images with channels.

    With `about`, it also gets the value of uncovered pixels, as the keyword `fill`.
    """

    def move(mask: jax.Array, *fill: Any) -> jax.Array:
        return on_batch(partial(function, fill=fill[0]) if fill else function, mask, *drawn)

    if (masks := entries.get("mask")) is None:
        return {}
    fills = [annotations.fills_for(about.ignore_label, masks)] if about else []
    return {"mask": annotations.map_masks(move, entries["image"].ndim, masks, *fills)}


def per_image(values: jax.Array) -> jax.Array:
    """Gives a value for each example the axes of NHWC images."""
    return values[:, None, None, None]
