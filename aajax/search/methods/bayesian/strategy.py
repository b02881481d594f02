"""Thompson sampling from the model of rewards, and what the model says at the end."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from aajax.policy.table import Policy
from aajax.search.config import SearchConfig
from aajax.search.findings import POOL, Finding
from aajax.search.methods.bayesian.model import RewardModel, merit_of, reward_of
from aajax.search.methods.bayesian.probes import FirstChildren, Probe, first_tables
from aajax.search.methods.bayesian.space import MOST_POOLED, SHARES, STRENGTHS, Space, Usage
from aajax.search.space import Table

_SYMMETRIC = 0.05  # a flip that is no stranger is a symmetry of the data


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
        """The model's best policy, and the best other one by the model and its own child alike."""
        each = zip(self._usages, self._rewards, strict=True)
        tried = sorted(each, key=lambda pair: -self._model.predict(pair[0]) - pair[1])
        usages = self._best_by(self._model.mean), *(usage for usage, _ in tried)
        tables = (self._space.table(self._with_harmless_flips(usage)) for usage in usages)
        best = next(tables)
        return [best, *itertools.islice((table for table in tables if table != best), 1)]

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
        findings: list[Finding] = []
        for options, share in (*(([p], 0.5) for p in space.involutions), (space.shifts, 1.0)):
            findings += self._finding(usage, options, share)
        pool = {p: usage[p] for own in space.pooled.values() for p in own if p in usage}
        if len(pool) > 1:
            without = {probe: share for probe, share in usage.items() if probe not in pool}
            effect = self._effect(usage, without, usage)
            findings.append(Finding(POOL, (), round(sum(pool.values()), 6), *effect))
        for options in space.pooled.values():
            findings += self._finding(usage, options, SHARES[0])
        return tuple(findings)

    def _finding(self, usage: Usage, options: Sequence[Probe], share: float) -> Iterator[Finding]:
        """An unused operation is judged on `share` of the images, as it was tried most often."""
        if not options:
            return
        counts = [sum(probe in tried for tried in self._usages) for probe in options]
        probe = next((p for p in options if p in usage), options[int(np.argmax(counts))])
        without = {other: own for other, own in usage.items() if other != probe}
        effect = self._effect({**without, probe: usage.get(probe, share)}, without, usage)
        gain, error = effect if any(counts) else (None, None)
        share = usage.get(probe, 0)
        yield Finding(probe.operation, (probe.magnitude,), share, gain, error, probe.strangeness)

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
        parts += [[{probe: 1.0} for probe in self._space.shifts], list(pools())]
        best = (max([{}, *options], key=merit) for options in parts)
        return {probe: share for part in best for probe, share in part.items()}
