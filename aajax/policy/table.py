"""`Policy`: a table of sub-policies, as a pytree that can be passed to jitted functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from aajax.checks import checked_count, checked_number
from aajax.errors import InputError, short_repr
from aajax.files import as_path, write_atomically
from aajax.policy.display import as_html
from aajax.policy.file import policy_bytes
from aajax.policy.operations import known_operations, operation_named, operation_set
from aajax.policy.operations.custom import Operation, custom_among, custom_by_name
from aajax.policy.pytree import register_policy
from aajax.policy.sampling import Sampling, checked_sampling
from aajax.policy.scales import SCALES

Entry = tuple[str, float, int]  # operation, probability, magnitude bin

NO_OPERATION = -1
MAX_BINS = 2001
MAX_STEPS = 100  # operations applied to one image: draws x the longest sub-policy


@register_policy
@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A list of sub-policies. Each image is sent through one of them, chosen at random.

    A sub-policy is a short list of (operation, probability, magnitude bin). Get a policy from
    `aajax.load_policy`, or build one with `Policy.from_sub_policies`.

    A policy is an immutable pytree. Its leaves are three arrays with one row for each sub-policy.
    Policies share a compilation if those arrays have the same shape and the other attributes are
    equal.

    Attributes:
        codes: indices into `operations`. A short sub-policy is padded with -1.
        probabilities: the probability that each operation is applied.
        magnitudes: the magnitude bins.
        scale: what the bins mean, such as "paper", "authors", "torchvision" or "timm".
        bins: the number of magnitude bins.
        draws: how many sub-policies each image goes through, one after another.
        operations: the operations that the table may use. Only these are compiled.
        custom: those of `operations` that are your own.
        sampling: what timm's policies add: noise on magnitudes, weights, and AugMix's chains.

    Example:
        >>> import aajax
        >>> policy = aajax.load_policy("svhn")
        >>> policy.scale, policy.bins, policy.draws, len(policy.sub_policies)
        ('authors', 10, 1, 25)
    """

    codes: np.ndarray | jax.Array
    probabilities: np.ndarray | jax.Array
    magnitudes: np.ndarray | jax.Array
    scale: str
    bins: int
    draws: int
    operations: tuple[str, ...]
    # An Operation equals its name, so without this field jit could not tell a user's "Rotate" from
    # the built-in one.
    custom: tuple[Operation, ...]
    sampling: Sampling = Sampling()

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
        sampling: Sampling | Mapping[str, Any] | None = None,
    ) -> Self:
        """Builds a policy from lists of (operation, probability, magnitude bin).

        Args:
            sub_policies: a list of sub-policies, each a list of such triples. An operation is a
                name, in any letter case, or an `aajax.Operation`.
            scale: what the bins mean, such as "paper", "authors", "torchvision" or "timm".
            bins: the number of magnitude bins. Magnitudes go from 0 to `bins - 1`.
            draws: how many sub-policies each image goes through, one after another.
            operations: the operations to compile; by default, those in `sub_policies`. Give
                several policies the same list so that they can share a compilation.
            custom: your own operations, if `sub_policies` has only their names.
            sampling: an `aajax.Sampling`, or a dict of its fields.

        Returns:
            The policy.

        Example:
            >>> import aajax
            >>> rows = [[("Rotate", 0.7, 2), ("Invert", 0.1, 7)], [("equalize", 1.0, 0)]]
            >>> aajax.Policy.from_sub_policies(rows).operations
            ('Rotate', 'Invert', 'Equalize')
        """
        if not isinstance(scale, str) or scale.strip().lower() not in SCALES:
            raise InputError(f"unknown scale {short_repr(scale)}; use one of {', '.join(SCALES)}")
        bins = checked_count("bins", bins, 2, MAX_BINS)
        draws = checked_count("draws", draws, 1, MAX_STEPS)
        length = _longest_row(sub_policies)
        if draws * length > MAX_STEPS:
            raise InputError(
                f"{draws} draw(s) of {length} operations is over the limit of {MAX_STEPS} "
                "operations for one image"
            )
        own = tuple(custom_by_name(custom).values()) + _custom_in(sub_policies)
        allowed = None if operations is None else operation_set(operations, own)
        own += custom_among(allowed or ())
        rows = _checked_rows(sub_policies, bins, known_operations(own))
        used = operation_set({name for row in rows for name, _, _ in row})
        allowed = used if allowed is None else allowed
        if missing := [name for name in used if name not in allowed]:
            raise InputError(f"the sub-policies use {', '.join(missing)}; add that to `operations`")

        table = np.full((len(rows), length, 3), (NO_OPERATION, 0.0, 0))
        for index, row in enumerate(rows):
            table[index, : len(row)] = [(allowed.index(name), p, m) for name, p, m in row]
        codes, probabilities, magnitudes = (
            _read_only(table[..., column].astype(dtype))
            for column, dtype in enumerate((np.int32, np.float64, np.int32))
        )
        sampling = checked_sampling(
            Sampling() if sampling is None else sampling,
            rows=len(rows),
            bins=bins,
            draws=draws,
            operations=used,
        )
        static = scale.strip().lower(), bins, draws, allowed, custom_among(allowed), sampling
        return cls(codes, probabilities, magnitudes, *static)

    @property
    def sub_policies(self) -> list[list[Entry]]:
        """The table as plain lists.

        Returns:
            A list of sub-policies, each a list of (operation, probability, magnitude bin).

        Example:
            >>> import aajax
            >>> aajax.load_policy("cifar10").sub_policies[0]
            [('Invert', 0.1, 7), ('Contrast', 0.2, 6)]
        """
        columns = map(np.asarray, (self.codes, self.probabilities, self.magnitudes))
        return [
            [
                # Going through str keeps 0.7 as 0.7 after jit has made it a float32.
                (self.operations[code], float(str(probability)), int(magnitude))
                for code, probability, magnitude in zip(*row, strict=True)
                if code != NO_OPERATION
            ]
            for row in zip(*columns, strict=True)
        ]

    @property
    def used_operations(self) -> list[str]:
        """Those of `operations` that the table uses."""
        return [self.operations[code] for code in np.unique(self.codes) if code != NO_OPERATION]

    def without(self, *operations: str) -> Self:
        """Returns a copy of this policy with some operations removed.

        Args:
            *operations: the names of the operations to remove.

        Returns:
            A policy with the same number of sub-policies. One that would be empty becomes
            Identity, so that the others are chosen as often as before.

        Example:
            >>> import aajax
            >>> aajax.load_policy("cifar10").without("Invert").sub_policies[0]
            [('Contrast', 0.2, 6)]
        """
        dropped = operation_set(operations, self.custom)
        rows = [
            [entry for entry in row if entry[0] not in dropped] or [("Identity", 1.0, 0)]
            for row in self.sub_policies
        ]
        allowed = {*self.operations} - {*dropped} | {entry[0] for row in rows for entry in row}
        uniform = tuple(name for name in self.sampling.uniform if name not in dropped)
        return self.from_sub_policies(
            rows,
            self.scale,
            bins=self.bins,
            draws=self.draws,
            operations=allowed,
            sampling=self.sampling._replace(uniform=uniform),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the policy as a JSON file, which you can edit and `load_policy` can read.

        Args:
            path: the file to write, local or `gs://`. An existing file is replaced.

        Example:
            >>> import aajax
            >>> policy = aajax.load_policy("svhn")
            >>> policy.save("my_policy.json")
            >>> aajax.load_policy("my_policy.json") == policy
            True
        """
        write_atomically(as_path(path), policy_bytes(self))

    def _meaning(self) -> tuple[object, ...]:
        rows = tuple(map(tuple, self.sub_policies))
        return self.scale, self.bins, self.draws, rows, _custom_in(rows), self.sampling

    def __eq__(self, other: object) -> bool:
        """Whether the two do the same to images. Unused `operations` do not count."""
        return isinstance(other, Policy) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self._meaning())

    def __repr__(self) -> str:
        return (
            f"Policy(shape={np.shape(self.codes)}, scale={self.scale!r}, bins={self.bins}, "
            f"draws={self.draws}, operations={self.operations})"
        )

    def _repr_html_(self) -> str | None:
        """The table that a notebook shows. A stack of policies has none."""
        if np.ndim(self.codes) != 2:
            return None
        return as_html(self.sub_policies, self.scale, self.bins, self.draws, self.sampling)


def _longest_row(sub_policies: object) -> int:
    rows = _non_empty_list("sub_policies", sub_policies)
    return max(len(_non_empty_list(f"sub_policies[{i}]", row)) for i, row in enumerate(rows))


def _custom_in(rows: Sequence[Sequence[Any]]) -> tuple[Operation, ...]:
    """Finds the Operation objects in a table whose entries have not been checked yet."""
    entries = (entry for row in rows for entry in row if isinstance(entry, list | tuple))
    return custom_among(entry[0] for entry in entries if entry)


def _checked_rows(
    sub_policies: Sequence[Sequence[object]], bins: int, known: dict[str, str]
) -> list[list[Entry]]:
    rows: list[list[Entry]] = []
    for index, row in enumerate(sub_policies):
        rows.append([])
        for place, entry in enumerate(row):
            try:
                rows[-1].append(_checked_entry(entry, bins, known))
            except (TypeError, InputError) as error:
                raise type(error)(f"sub_policies[{index}][{place}]: {error}") from None
    return rows


def _checked_entry(entry: object, bins: int, known: dict[str, str]) -> Entry:
    if not isinstance(entry, list | tuple) or len(entry) != 3:
        raise TypeError(
            f"expected (operation, probability, magnitude) such as ('Rotate', 0.7, 2), "
            f"got {short_repr(entry)}; a policy is a list of lists of these"
        )
    name, probability, magnitude = entry
    name = operation_named(name, known)
    probability = checked_number("the probability", probability, 0, 1)
    return name, probability, checked_count("the magnitude", magnitude, 0, bins - 1)


def _non_empty_list(name: str, value: object) -> Sequence[object]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, got {short_repr(value)}")
    if not value:
        raise InputError(f"{name} is empty; to do nothing, write an ('Identity', 1.0, 0) entry")
    return value


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
