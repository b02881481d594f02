"""The policies that the Bayesian search chooses from.

Every image may be flipped, transposed or inverted. Half or all of the images may be shifted, and
zoomed. A share of them then gets one operation from a pool. The operations of a pool are about
equally hard for the child.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aajax.policy.table import Entry
from aajax.search.config import SearchConfig
from aajax.search.methods.bayesian.probes import Probe
from aajax.search.space import FLIPS, PLAIN, Table, is_built_in

# Each undoes itself, so it gives the most variety on half of the images.
INVOLUTIONS = (*FLIPS, "Invert")
# Each has a magnitude of its own, and comes on top of the pool.
GRADED, GRADED_SHARES = ("Shift", "Zoom"), (0.5, 1.0)
MOST_POOLED = 10  # so that any pool divides a child's `padded_size`
SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)
STRENGTHS = (0.03, 0.06, 0.12, 0.2, 0.3)  # the most strangeness in a pool

Usage = Mapping[Probe, float]  # a policy, as the share of the images that meet each operation


class Space(NamedTuple):
    """`graded` and `pooled` have each operation's probes, from the mildest to the strongest."""

    involutions: list[Probe]
    graded: dict[str, list[Probe]]
    pooled: dict[str, list[Probe]]
    extras: tuple[str, ...]

    @classmethod
    def of(cls, probes: Sequence[Probe], config: SearchConfig) -> "Space":
        space = cls([], {}, {}, config.extras)
        for name in config.choices:
            own = [probe for probe in probes if probe.operation == name]
            if is_built_in(name, *INVOLUTIONS):
                space.involutions.extend([] if name == "FlipX" and config.flip else own)
            elif own:
                (space.graded if is_built_in(name, *GRADED) else space.pooled)[name] = own
        return space

    @property
    def moves(self) -> list[Probe]:
        """All probes that are not pooled."""
        return [*self.involutions, *itertools.chain(*self.graded.values())]

    def pool_of(self, usage: Usage) -> dict[Probe, float]:
        return {p: usage[p] for own in self.pooled.values() for p in own if p in usage}

    def at_strength(self, strength: float) -> list[Probe]:
        """Each operation's strongest probe within `strength`, or its mildest if that is near."""
        probes = []
        for own in self.pooled.values():
            within = [probe for probe in own if probe.strangeness <= strength]
            probes += within[-1:] or [own[0]] * (own[0].strangeness <= 2 * strength)
        return probes

    def table(self, usage: Usage) -> Table:
        moves: list[Entry] = [
            (p.operation, usage[p], p.magnitude) for p in self.moves if p in usage
        ]
        share = round(sum((pool := self.pool_of(usage)).values()), 6)
        rows = [[*moves, (probe.operation, share, probe.magnitude)] for probe in pool]
        return rows or ([moves] if moves else PLAIN)

    def usage(self, table: Sequence[Sequence[Entry]]) -> Usage:
        shares: Counter[tuple[str, int]] = Counter()
        for row in table:
            shares.update({(name, magnitude): p / len(table) for name, p, magnitude in row})
        return {
            probe: round(shares[probe.operation, probe.magnitude], 9)
            for probe in itertools.chain(self.moves, *self.pooled.values())
            if shares[probe.operation, probe.magnitude]
        }
