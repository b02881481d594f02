"""`Policy`: a table of sub-policies that JAX can carry through its transformations."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import jax
import numpy as np

from aajax.errors import InputError
from aajax.files import as_path, write_atomically
from aajax.policy.display import as_html
from aajax.policy.file import policy_bytes
from aajax.policy.operations import Operation, custom_by_name, operation_named, operation_set
from aajax.policy.scales import SCALES

Entry = tuple[str, float, int]  # operation, probability, magnitude bin

NO_OPERATION = -1
MAX_BINS = 256
MAX_STEPS = 100  # operations that one image can meet: draws x the longest sub-policy

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Sub-policies, of which every image draws its own. Build one with `from_sub_policies`.

    A policy is an immutable pytree. Its leaves are three arrays with a row a sub-policy, so
    policies with the same table shape and static part share one compilation.

    Attributes:
        codes: indices into `operations`; a short sub-policy is padded with `NO_OPERATION`.
        probabilities: the chance that each operation fires.
        magnitudes: magnitude bins.
        scale: what the bins mean: "paper", "authors", "torchvision" or "wide".
        bins: the number of magnitude bins.
        draws: how many sub-policies an image draws and goes through in turn.
        operations: the operations that the table may use. Only these are compiled.
    """

    codes: np.ndarray | jax.Array
    probabilities: np.ndarray | jax.Array
    magnitudes: np.ndarray | jax.Array
    scale: str = field(metadata=_STATIC)
    bins: int = field(metadata=_STATIC)
    draws: int = field(metadata=_STATIC)
    operations: tuple[str, ...] = field(metadata=_STATIC)

    @classmethod
    def from_sub_policies(
        cls,
        sub_policies: Sequence[Sequence[Entry]],
        scale: str = "paper",
        *,
        bins: int = 10,
        draws: int = 1,
        operations: Iterable[str] | None = None,
        custom: Iterable[Operation] = (),
    ) -> Self:
        """A policy from lists of (operation, probability, magnitude bin).

        `operations` defaults to those that the table names. Widen it to let different tables
        share a compilation. An `Operation` of your own may stand in the table itself, or be named
        there and given in `custom`.
        """
        if not isinstance(scale, str) or scale.lower() not in SCALES:
            raise InputError(f"unknown scale {scale!r}; use one of {', '.join(SCALES)}")
        bins = _whole_number("bins", bins, 2, MAX_BINS)
        draws = _whole_number("draws", draws, 1, MAX_STEPS)
        own = custom_by_name(custom)
        rows = _checked_rows(sub_policies, bins, own)
        length = max(map(len, rows))
        if draws * length > MAX_STEPS:
            raise InputError(
                f"{draws} draw(s) of {length} operations is past the limit of {MAX_STEPS} an image"
            )
        used = operation_set(name for row in rows for name, _, _ in row)
        allowed = used if operations is None else operation_set(operations, own)
        if missing := [name for name in used if name not in allowed]:
            raise InputError(f"the sub-policies use {', '.join(missing)}; add that to operations")

        table = np.full((len(rows), length, 3), (NO_OPERATION, 0.0, 0))
        for index, row in enumerate(rows):
            table[index, : len(row)] = [(allowed.index(name), p, m) for name, p, m in row]
        codes, probabilities, magnitudes = (
            _read_only(table[..., column].astype(dtype))
            for column, dtype in enumerate((np.int32, np.float64, np.int32))
        )
        return cls(codes, probabilities, magnitudes, scale.lower(), bins, draws, allowed)

    @property
    def sub_policies(self) -> list[list[Entry]]:
        """The table as lists of (operation, probability, magnitude bin)."""
        columns = map(np.asarray, (self.codes, self.probabilities, self.magnitudes))
        return [
            [
                # Through its shortest decimal, 0.7 is still 0.7 after jit made it a float32.
                (self.operations[code], float(str(probability)), int(magnitude))
                for code, probability, magnitude in zip(*row, strict=True)
                if code != NO_OPERATION
            ]
            for row in zip(*columns, strict=True)
        ]

    def without(self, *operations: str) -> Self:
        """This policy less `operations`. An emptied sub-policy keeps its turn, as Identity."""
        own = custom_by_name(name for name in self.operations if isinstance(name, Operation))
        dropped = operation_set(operations, own)
        rows = [
            [entry for entry in row if entry[0] not in dropped] or [("Identity", 1.0, 0)]
            for row in self.sub_policies
        ]
        allowed = {*self.operations} - {*dropped} | {entry[0] for row in rows for entry in row}
        return self.from_sub_policies(
            rows, self.scale, bins=self.bins, draws=self.draws, operations=allowed
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that a person can edit and `load_policy` reads."""
        write_atomically(as_path(path), policy_bytes(self))

    def _meaning(self) -> tuple[object, ...]:
        return self.scale, self.bins, self.draws, tuple(map(tuple, self.sub_policies))

    def __eq__(self, other: object) -> bool:
        """Whether the two do the same to images, whatever else their `operations` allow."""
        return isinstance(other, Policy) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self._meaning())

    def __repr__(self) -> str:
        return (
            f"Policy(shape={np.shape(self.codes)}, scale={self.scale!r}, bins={self.bins}, "
            f"draws={self.draws}, operations={self.operations})"
        )

    def _repr_html_(self) -> str | None:
        """A notebook's table. A stack of policies has none."""
        if np.ndim(self.codes) != 2:
            return None
        return as_html(self.sub_policies, self.scale, self.bins, self.draws)


def _checked_rows(sub_policies: object, bins: int, own: dict[str, Operation]) -> list[list[Entry]]:
    rows: list[list[Entry]] = []
    for index, row in enumerate(_filled_list("sub_policies", sub_policies)):
        rows.append([])
        for place, entry in enumerate(_filled_list(f"sub_policies[{index}]", row)):
            try:
                rows[-1].append(_checked_entry(entry, bins, own))
            except (TypeError, InputError) as error:
                raise type(error)(f"sub_policies[{index}][{place}]: {error}") from None
    return rows


def _checked_entry(entry: object, bins: int, own: dict[str, Operation]) -> Entry:
    if not isinstance(entry, list | tuple) or len(entry) != 3:
        raise TypeError(
            f"expected (operation, probability, magnitude) such as ('Rotate', 0.7, 2), "
            f"got {entry!r}; a policy is a list of lists of these"
        )
    name, probability, magnitude = entry
    name = operation_named(name, own)
    if not 0 <= _number("the probability", probability) <= 1:
        raise InputError(f"the probability must be from 0 to 1, got {probability!r}")
    return name, float(probability), _whole_number("the magnitude", magnitude, 0, bins - 1)


def _filled_list(name: str, value: object) -> Sequence[object]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, got {value!r}")
    if not value:
        raise InputError(f"{name} is empty; to do nothing, write an ('Identity', 1.0, 0) entry")
    return value


def _number(name: str, value: object) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return value


def _whole_number(name: str, value: Any, low: int, high: int) -> int:
    if not low <= _number(name, value) <= high or value % 1:
        raise InputError(f"{name} must be a whole number from {low} to {high}, got {value!r}")
    return int(value)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
