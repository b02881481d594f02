"""Thompson sampling from the model of rewards, and what the model says at the end."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from aajax.policy.table import Policy
from aajax.search.config import SearchConfig
from aajax.search.findings import POOL, Finding
from aajax.search.methods.bayesian.model import RewardModel, merit_of, reward_of
from aajax.search.methods.bayesian.probes import FirstChildren, Probe, first_tables
from aajax.search.methods.bayesian.space import (
    GRADED_SHARES,
    MOST_POOLED,
    SHARES,
    STRENGTHS,
    Space,
    Usage,
)
from aajax.search.space import FLIPS, Table

_SYMMETRIC = 0.05  # a flip that is no stranger is a symmetry of the data
_DESTRUCTIVE = 0.5  # a flip that is stranger changes the labels


class BayesianSearch:
    """Tries the policy that is best by one draw from the posterior."""

    def __init__(self, config: SearchConfig, first: FirstChildren) -> None:
        self._config, self._space = config, Space.of(first.probes, config)
        self.plain_reward = first.rewards[1]  # of the child with no policy
        self._usages: list[Usage] = []
        self._rewards: list[float] = []
        self.tell(first_tables(config), first.rewards)

    def ask(self, seed: int) -> Table:
        return self._space.table(self._best_by(self._model.sample(seed)))

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        self._usages += map(self._space.usage, tables)
        self._rewards += rewards
        self._model = RewardModel(self._space, self._usages, self._rewards)

    def predict(self, table: Table) -> float:
        """The reward that the model expects."""
        return self._model.predict(self._space.usage(table))

    def noise(self) -> float:
        """The standard deviation of the reward of a good child."""
        best = max(self._rewards)
        return best - reward_of(merit_of(best) - self._model.noise)

    def finalists(self) -> list[Table]:
        """Returns the model's best policy, the sure parts of that, and a runner-up.

        The runner-up is the best other policy by the model and its own child alike.
        """
        each = zip(self._usages, self._rewards, strict=True)
        tried = sorted(each, key=lambda pair: -self._model.predict(pair[0]) - pair[1])
        usages = self._best_by(self._model.mean), *(usage for usage, _ in tried)
        best, *others = map(self._with_harmless_flips, usages)
        tables = [self._space.table(usage) for usage in (best, self._sure_parts(best))]
        return [
            *tables,
            next((t for t in map(self._space.table, others) if t not in tables), tables[0]),
        ]

    def likely_flips(self, policy: Policy) -> list[str]:
        """Returns its flips. With two, the images have no up, so the third may well help too."""
        probes = [probe for probe in self._space.involutions if probe.operation in FLIPS]
        used = [probe for probe in probes if probe.operation in policy.operations]
        harmless = [probe for probe in probes if len(used) > 1 and probe.strangeness < _DESTRUCTIVE]
        return [probe.operation for probe in probes if probe in (*used, *harmless)]

    def _sure_parts(self, usage: Usage) -> Usage:
        """Returns the flips, and each addition whose gain is more than its standard error."""
        additions = [[p] for p in self._space.moves if p in usage and p.operation not in FLIPS]
        for probes in (*additions, list(self._space.pool_of(usage))):
            effect, error = self._effect(usage, without := _without(usage, probes), usage)
            usage = usage if effect > error else without
        return usage

    def _with_harmless_flips(self, usage: Usage) -> Usage:
        """A small child may gain nothing from a symmetry of the data, but a larger model may."""
        for probe in self._space.involutions:
            effect, error = self._effect(flipped := {**usage, probe: 0.5}, usage, usage)
            if probe.strangeness <= _SYMMETRIC and effect + 1.96 * error > 0:
                usage = flipped
        return usage

    def findings(self, policy: Policy) -> tuple[Finding, ...]:
        """What the policy gains from each operation in it, or would gain from one that is not.

        The model knows nothing of random policies and the like, so its own best stands in for them.
        """
        table = policy.sub_policies
        if policy.scale != self._config.scale or len(table) > MOST_POOLED:
            table = self.finalists()[0]
        space, usage = self._space, self._space.usage(table)
        findings = [self._finding(usage, [probe], 0.5) for probe in space.involutions]
        findings += (self._finding(usage, options, 1.0) for options in space.graded.values())
        if len(pool := space.pool_of(usage)) > 1:
            effect = self._effect(usage, _without(usage, pool), usage)
            findings.append(Finding(POOL, (), round(sum(pool.values()), 6), *effect))
        findings += (self._finding(usage, options, SHARES[0]) for options in space.pooled.values())
        return tuple(findings)

    def _finding(self, usage: Usage, options: Sequence[Probe], share: float) -> Finding:
        """An unused operation is judged on `share` of the images, as it was tried most often."""
        counts = [sum(probe in tried for tried in self._usages) for probe in options]
        probe = next((p for p in options if p in usage), options[int(np.argmax(counts))])
        without = _without(usage, [probe])
        effect = self._effect({**without, probe: usage.get(probe, share)}, without, usage)
        gain, error = effect if any(counts) else (None, None)
        share = usage.get(probe, 0)
        return Finding(probe.operation, (probe.magnitude,), share, gain, error, probe.strangeness)

    def _effect(self, one: Usage, other: Usage, found: Usage) -> tuple[float, float]:
        """The difference in reward and its standard error. One of the two is the `found` policy."""
        model = self._model
        change = model.features(one) - model.features(other)
        effect = model.predict(one) - model.predict(other)
        unsure = model.features(other if one == found else one) @ model.mean
        return effect, float(np.sqrt(change @ model.covariance @ change) * np.exp(-unsure))

    def _best_by(self, weights: np.ndarray) -> Usage:
        """The model is a sum, so each part of a policy is chosen alone."""

        def merit(usage: Usage) -> float:
            return self._model.features(usage) @ weights

        def pools() -> Iterator[Usage]:
            for strength, share in itertools.product(STRENGTHS, SHARES):
                probes = self._space.at_strength(strength)
                for count in range(1, min(len(probes), MOST_POOLED) + 1):
                    each = share / count
                    ranked = sorted(probes, key=lambda probe: -merit({probe: each}))
                    yield dict.fromkeys(ranked[:count], each)

        parts: list[list[Usage]] = [[{probe: 0.5}] for probe in self._space.involutions]
        for probes in self._space.graded.values():
            parts.append([{probe: share} for probe in probes for share in GRADED_SHARES])
        best = (max([{}, *options], key=merit) for options in (*parts, list(pools())))
        return {probe: share for part in best for probe, share in part.items()}


def _without(usage: Usage, probes: Collection[Probe]) -> Usage:
    return {probe: share for probe, share in usage.items() if probe not in probes}
