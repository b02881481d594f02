"""`Operation`: an operation that a user defines."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp

from aajax.errors import InputError, short_repr
from aajax.policy.operations.kinds import Filter, ImageFunction, linear

PillowFunction = Callable[[Any, float], Any]


class Operation(str):
    """An operation of your own. It is a string, its name, so you can use it wherever a name goes.

    If it has the name of a built-in operation, it replaces that one in the policies that use it.

    Args:
        name: what policy files call it. It is one word.
        function: `function(image, value)`, in pure JAX. It takes one uint8 HWC image, without
            alpha, and a float32 scalar. It returns a uint8 image of the same shape.
        low: the value at the first magnitude bin.
        high: the value at the last bin. The bins between are evenly spaced.
        signed: whether the value is negated for half of the images, at random.
        pillow: the same function for a Pillow image and a float. `PillowTransform` needs it.
        moves_pixels: pass False if every pixel stays in its place, as in a color change or a
            blur. Only then can the operation be used on a batch with masks or boxes.
        on_floats: the same function for a float image from 0 to 1. Without it, a float image that
            draws the operation is rounded to 256 levels for it, and uint16 images are refused.

    Attributes:
        function, low, high, signed, pillow, moves_pixels, on_floats: the arguments, as given.

    Example:
        >>> import jax, numpy as np, aajax
        >>> def darken(image, factor):
        ...     return (image * factor).astype(np.uint8)
        >>> DARKEN = aajax.Operation("Darken", darken, low=1.0, high=0.5, moves_pixels=False)
        >>> policy = aajax.Policy.from_sub_policies([[(DARKEN, 1.0, 9)]])
        >>> aajax.augment(np.full((1, 2, 1), 200, np.uint8), policy, jax.random.key(0)).tolist()
        [[[100], [100]]]
    """

    function: ImageFunction
    low: float
    high: float
    signed: bool
    pillow: PillowFunction | None
    moves_pixels: bool
    on_floats: ImageFunction | None

    def __new__(
        cls,
        name: str,
        function: ImageFunction,
        low: float = 0.0,
        high: float = 1.0,
        *,
        signed: bool = False,
        pillow: PillowFunction | None = None,
        moves_pixels: bool = True,
        on_floats: ImageFunction | None = None,
    ) -> Self:
        if not isinstance(name, str) or not callable(function):
            raise TypeError(
                f"expected a name and a function, got {short_repr(name)} and {short_repr(function)}"
            )
        if not name.isidentifier():
            raise InputError(f"`name` must be one word, such as 'Blur'; got {short_repr(name)}")
        if name.lower() == "identity":
            raise InputError("the name Identity is reserved for doing nothing; choose another name")
        if not math.isfinite(low) or not math.isfinite(high):
            raise InputError(f"`low` and `high` must be finite, got {low!r} and {high!r}")
        if not isinstance(moves_pixels, bool):
            raise TypeError(f"`moves_pixels` must be True or False, got {short_repr(moves_pixels)}")
        self = super().__new__(cls, name)
        vars(self).update(function=function, low=low, high=high, signed=signed)
        vars(self).update(pillow=pillow, moves_pixels=moves_pixels, on_floats=on_floats)
        return self

    def __eq__(self, other: object) -> bool:
        """It equals its plain name, but not a different operation of that name.

        So a function that is redefined in a notebook is compiled again.
        """
        differs = isinstance(other, Operation) and vars(self) != vars(other)
        return isinstance(other, str) and str(self) == str(other) and not differs

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __getnewargs__(self) -> tuple[str, ImageFunction]:  # type: ignore[override]
        return str(self), self.function


def as_filter(operation: Operation) -> Filter:
    """Returns the operation in the form that the registry's entries have."""
    function: ImageFunction = partial(_checked, operation, operation.function)

    def continuous(levels: jax.Array, value: jax.Array, _: object) -> jax.Array:
        if operation.on_floats is None:
            return function(jnp.round(levels).astype(jnp.uint8), value).astype(levels.dtype)
        return 255 * _checked(operation, operation.on_floats, levels / 255, value)

    return Filter(
        name=str(operation),
        magnitude=linear(operation.low, operation.high, signed=operation.signed),
        function=function,
        continuous=continuous,
        moves_pixels=operation.moves_pixels,
    )


def _checked(name: str, function: ImageFunction, image: jax.Array, value: jax.Array) -> jax.Array:
    """Calls a user's function, and checks its result."""
    result = function(image, value)
    if getattr(result, "dtype", None) != image.dtype or result.shape != image.shape:
        got = jax.typeof(result) if isinstance(result, jax.Array) else type(result).__name__
        advice = "; end it with jnp.clip(jnp.round(x), 0, 255).astype(jnp.uint8)"
        raise TypeError(
            f"{name} must return a {image.dtype} image of shape {image.shape}, got {got}"
            + (advice if image.dtype == jnp.uint8 else "")
        )
    return result


def custom_by_name(custom: Iterable[Operation]) -> dict[str, Operation]:
    """Returns the operations by their names in lowercase, which must be different."""
    by_name: dict[str, Operation] = {}
    for operation in [custom] if isinstance(custom, str) else custom:
        if not isinstance(operation, Operation):
            raise TypeError(f"`custom` is a list of aajax.Operation, got {short_repr(operation)}")
        if by_name.setdefault(operation.lower(), operation) != operation:
            raise InputError(f"two different operations are named {operation!r}; rename one")
    return by_name


def custom_among(names: Iterable[object]) -> tuple[Operation, ...]:
    """Returns the names that are a user's operations."""
    return tuple(name for name in names if isinstance(name, Operation))
