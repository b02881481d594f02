"""From the trials of a search to its result."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from aajax.policy.operations import uses_magnitude
from aajax.search.findings import Finding
from aajax.search.space import LENGTH, MAGNITUDES, Table
from aajax.search.trials import Trial, best_first

JOINED = 5  # the best policies, whose sub-policies make up the paper's result
ENOUGH_TO_FIT = 100  # trials

_REACH = 1.5  # bins: magnitudes this near each other have like effects
_RIDGE = 1.0
_CHOICE = 1.3  # widens an interval for the choice among about four independent magnitudes
_MOST_IMAGES = 0.6  # the share that one operation may meet: inverting all would add no variety

# What an operation that always fires adds to a reward, by magnitude.
Effects = dict[str, np.ndarray]
Pooled = Annotated[int, msgspec.Meta(ge=0, le=10_000)]


def select(trials: Sequence[Trial], pooled: int = 0, composed: bool = False) -> Table:
    """Returns the sub-policies of the best five trials.

    With `pooled` and at least `ENOUGH_TO_FIT` trials, it returns that many sub-policies instead.
    With `composed`, these are new ones, if two operations or more help. Otherwise they are the best
    that were tried, and `pooled` is halved until it is at most the number of trials.
    """
    ranked = best_first(trials)
    if not pooled or len(ranked) < ENOUGH_TO_FIT:
        return [row for trial in ranked[:JOINED] for row in trial.sub_policies]
    helpful = {name: curve for name, curve in effects_of(ranked).items() if curve.max() > 0}
    if composed and len(helpful) >= LENGTH:
        return compose(helpful, pooled)
    while pooled > len(ranked):
        pooled //= 2
    rows = [tuple(row) for trial in ranked for row in trial.sub_policies]
    credit = dict(zip(rows, credits_of(ranked), strict=True))
    best = sorted(credit, key=lambda row: -credit[row])
    # A search of few operations may have tried fewer that differ.
    return [list(best[index % len(best)]) for index in range(pooled)]


def compose(effects: Effects, count: int) -> Table:
    """Pairs of different operations, each drawn in proportion to the square of what it adds.

    If gains grow as the square root of use, that is the best way to share the slots out.
    """
    names = list(effects)
    weights = np.maximum(list(effects.values()), 0) ** 2
    pairs = np.einsum("am,bn,ab->ambn", weights, weights, 1 - np.eye(len(names)))
    drawn = np.random.RandomState(0).choice(pairs.size, count, p=pairs.ravel() / pairs.sum())
    rows = np.transpose(np.unravel_index(drawn, pairs.shape)).reshape(count, LENGTH, 2).tolist()
    uses = Counter(code for row in rows for code, _ in row)
    chance = {code: round(min(_MOST_IMAGES * count / uses[code], 1.0), 1) for code in uses}
    return [[(names[code], chance[code], magnitude) for code, magnitude in row] for row in rows]


def effects_of(trials: Sequence[Trial]) -> Effects:
    names, _, weights = _fit(trials)
    curves = zip(names, weights.reshape(len(names), -1), strict=True)
    return {name: _basis(name) @ own for name, own in curves}


def findings_of(trials: Sequence[Trial], table: Table) -> tuple[Finding, ...]:
    """What each operation would add if every image met it, at its best or its surest magnitude.

    The errors allow for that choice of a magnitude. Too few trials give no findings.
    """
    if len(ranked := best_first(trials)) < ENOUGH_TO_FIT:
        return ()
    names, of_rows, weights = _fit(ranked)
    of_trials, rewards = of_rows.sum(axis=1), np.array([trial.reward for trial in ranked])
    of_trials -= of_trials.mean(axis=0)
    inverse = np.linalg.inv(of_trials.T @ of_trials + _RIDGE * np.eye(len(weights)))
    freedom = len(ranked) - 1 - np.sum(of_trials @ inverse * of_trials)
    variance = np.sum((rewards - rewards.mean() - of_trials @ weights) ** 2) / freedom
    findings = []
    for index, name in enumerate(names):
        own = slice(index * MAGNITUDES, (index + 1) * MAGNITUDES)
        basis = of_rows.shape[1] * _basis(name)
        effects = basis @ weights[own]
        errors = np.sqrt(variance * np.sum(basis @ inverse[own, own] * basis, axis=1))
        errors *= _CHOICE if uses_magnitude(name) else 1
        surest = int(np.argmax(np.abs(effects) / (errors + 1e-12)))
        best = int(np.argmax(effects)) if (effects > 1.96 * errors).any() else surest
        entries = [(p, magnitude) for row in table for op, p, magnitude in row if op == name]
        magnitudes = tuple(sorted({magnitude for _, magnitude in entries} or {best}))
        share = sum(p for p, _ in entries) / len(table)
        findings.append(Finding(name, magnitudes, share, float(effects[best]), float(errors[best])))
    return tuple(sorted(findings, key=lambda finding: -(finding.effect or 0)))


def credits_of(trials: Sequence[Trial]) -> np.ndarray:
    """What each sub-policy added to its trial's reward, for one trial after another."""
    _, of_rows, weights = _fit(trials)
    each = zip(trials, of_rows @ weights, strict=True)
    return np.concatenate([own[: len(trial.sub_policies)] for trial, own in each])


def _fit(trials: Sequence[Trial]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """A ridge regression of rewards: the operations, each sub-policy's features, and the weights.

    A trial's reward is noisy, and its five sub-policies share it. But each operation is in many
    trials, so its effect is known well: its probability times a smooth curve over the magnitudes.
    """
    names = sorted({name for trial in trials for row in trial.sub_policies for name, _, _ in row})
    bases = {name: _basis(name) for name in names}
    rows = max(len(trial.sub_policies) for trial in trials)  # a user's strategy may vary them
    features = np.zeros((len(trials), rows, len(names), MAGNITUDES))
    for trial, own in zip(trials, features, strict=True):
        for row, effects in zip(trial.sub_policies, own, strict=False):
            for name, probability, magnitude in row:
                effects[names.index(name)] += probability * bases[name][magnitude]
    of_rows = features.reshape(*features.shape[:2], -1)
    of_trials = of_rows.sum(axis=1)
    of_trials -= of_trials.mean(axis=0)
    rewards = np.array([trial.reward for trial in trials])
    gram = of_trials.T @ of_trials + _RIDGE * np.eye(of_trials.shape[1])
    return names, of_rows, np.linalg.solve(gram, of_trials.T @ (rewards - rewards.mean()))


def _basis(name: str) -> np.ndarray:
    """The features of each magnitude, which are the more alike the nearer two magnitudes are."""
    bins = np.arange(MAGNITUDES)
    likeness = 0.5 + np.exp(-0.5 * ((bins[:, None] - bins) / _REACH) ** 2)
    return np.linalg.cholesky(likeness)[bins if uses_magnitude(name) else 0 * bins]
