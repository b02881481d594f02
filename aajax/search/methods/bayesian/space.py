"""The policies that the Bayesian search chooses from.

Every image may be flipped, transposed or inverted, and is shifted. A share of the images then gets
one operation from a pool. The operations of a pool are about equally hard for the child.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aajax.policy.table import Entry
from aajax.search.config import SearchConfig
from aajax.search.methods.bayesian.probes import Probe
from aajax.search.space import FLIPS, PLAIN, Table, is_built_in

# Each undoes itself, so it gives the most variety on half of the images.
INVOLUTIONS = (*FLIPS, "Invert")
MOST_POOLED = 10  # so that any pool divides a child's `padded_size`
SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)
STRENGTHS = (0.03, 0.06, 0.12, 0.2, 0.3)  # the most strangeness in a pool

Usage = Mapping[Probe, float]  # a policy, as the share of the images that meet each operation


class Space(NamedTuple):
    """`pooled` has the probes of each other operation, from the mildest to the strongest."""

    involutions: list[Probe]
    shifts: list[Probe]
    pooled: dict[str, list[Probe]]

    @classmethod
    def of(cls, probes: Sequence[Probe], config: SearchConfig) -> "Space":
        space = cls([], [], {})
        for name in config.choices:
            own = [probe for probe in probes if probe.operation == name]
            if is_built_in(name, *INVOLUTIONS):
                space.involutions.extend([] if name == "FlipX" and config.flip else own)
            elif is_built_in(name, "Shift"):
                space.shifts.extend(own)
            elif own:
                space.pooled[name] = own
        return space

    def at_strength(self, strength: float) -> list[Probe]:
        """Each operation's strongest probe within `strength`, or its mildest if that is near."""
        probes = []
        for own in self.pooled.values():
            within = [probe for probe in own if probe.strangeness <= strength]
            probes += within[-1:] or [own[0]] * (own[0].strangeness <= 2 * strength)
        return probes

    def table(self, usage: Usage) -> Table:
        moves: list[Entry] = [
            (probe.operation, usage[probe], probe.magnitude)
            for probe in (*self.involutions, *self.shifts)
            if probe in usage
        ]
        pool = [probe for own in self.pooled.values() for probe in own if probe in usage]
        share = round(sum(usage[probe] for probe in pool), 6)
        rows = [[*moves, (probe.operation, share, probe.magnitude)] for probe in pool]
        return rows or ([moves] if moves else PLAIN)

    def usage(self, table: Sequence[Sequence[Entry]]) -> Usage:
        shares: Counter[tuple[str, int]] = Counter()
        for row in table:
            shares.update({(name, magnitude): p / len(table) for name, p, magnitude in row})
        pooled = (probe for own in self.pooled.values() for probe in own)
        return {
            probe: round(shares[probe.operation, probe.magnitude], 9)
            for probe in (*self.involutions, *self.shifts, *pooled)
            if shares[probe.operation, probe.magnitude]
        }
