"""The views of an image whose features are computed, and a policy as a mixture of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aajax.policy.operations import Operation, uses_magnitude
from aajax.policy.table import Entry

_BANDS = (1, 2, 3), (4, 5, 6), (7, 8, 9)
_ZERO = 0, 0, 0
_RISING_SCALES = ("torchvision", "wide", "quick")  # on these, magnitude 0 changes nothing


class View(NamedTuple):
    """One operation, at a magnitude that each image draws from three."""

    operation: str
    magnitudes: tuple[int, ...]

    def sub_policies(self, probability: float = 1.0) -> list[list[Entry]]:
        return [[(self.operation, probability, magnitude)] for magnitude in self.magnitudes]


@dataclass(frozen=True)
class Views:
    """A mixture has a share for each of `each`. The images that are left over stay as they are."""

    operations: tuple[str, ...]
    scale: str
    bands: tuple[tuple[int, ...], ...] = _BANDS

    @cached_property
    def each(self) -> list[View]:
        return [View(name, band) for name in self.operations for band in self._bands(name)]

    def mixture(self, table: Sequence[Sequence[Entry]], strengths: np.ndarray) -> np.ndarray:
        """An image that meets several operations counts as meeting the strongest of them.

        `strengths` says how far each view moves the features.
        """
        mixture = np.zeros(len(self.each))
        for row in table:
            entries = [(self._nearest(name, magnitude), p) for name, p, magnitude in row]
            left = 1 / len(table)
            for shares, probability in sorted(entries, key=lambda entry: -entry[0] @ strengths):
                mixture += left * probability * shares
                left *= 1 - probability * shares.sum()
        return mixture

    def _bands(self, name: str) -> tuple[tuple[int, ...], ...]:
        if not uses_magnitude(name):
            return (_ZERO,)
        rises = self.scale in _RISING_SCALES and not isinstance(name, Operation)
        return self.bands if rises else (_ZERO, *self.bands)

    def _nearest(self, name: str, magnitude: int) -> np.ndarray:
        """Interpolates between the operation's views, and below the first toward no change."""
        own = [index for index, view in enumerate(self.each) if view.operation == name]
        centers = [self.each[index].magnitudes[1] for index in own]
        shares = np.zeros(len(self.each))
        for index, peak in zip(own, np.eye(len(own)), strict=True):
            knots = ([0, *centers], [0, *peak]) if centers[0] else (centers, peak)
            shares[index] = np.interp(magnitude, *knots)
        return shares
