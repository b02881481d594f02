"""Does PPO beat random sampling? python benchmarks/controller.py WORKDIR

WORKDIR holds a search with --strategy=random. A Gaussian process that is fitted to its trials
stands in for the children, noise included. Each strategy is judged as in the paper, by its five
best policies. The figure is their noiseless reward, in points above that of a random policy.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.stats import spearmanr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import cross_val_predict

from aajax.policy.operations import uses_magnitude
from aajax.search.config import preset_config
from aajax.search.ppo import PPO, PPOConfig
from aajax.search.selection import JOINED, effects_of
from aajax.search.space import SearchSpace, Table
from aajax.search.strategies import RandomSearch, Strategy
from aajax.search.trials import Trial, best_first, derive_seed
from aajax.search.workdir import SearchWorkdir

PAPER, QUICK = preset_config("paper", ""), preset_config("quick", "")
QUICK_SAMPLES = 560  # the fine-tunes that two cores manage in ten minutes
REHEARSALS = 4


class Surrogate:
    """A policy is described by how often it uses each operation, and how strongly."""

    def __init__(self, space: SearchSpace, trials: Sequence[Trial]) -> None:
        self._space, rewards = space, np.array([trial.reward for trial in trials])
        features = self._features([trial.sub_policies for trial in trials])
        kernel = ConstantKernel() * RBF(3.0, (1, 100)) + WhiteKernel(0.3)
        model = GaussianProcessRegressor(kernel, normalize_y=True)
        self.correlation = spearmanr(cross_val_predict(model, features, rewards), rewards).statistic
        self._model, self.mean = model.fit(features, rewards), rewards.mean()
        self.noise = rewards.std() * np.sqrt(model.kernel_.k2.noise_level)

    def __call__(self, tables: Sequence[Table]) -> np.ndarray:
        return self._model.predict(self._features(tables))

    def _features(self, tables: Sequence[Table]) -> np.ndarray:
        features = np.zeros((len(tables), len(self._space.operations), 3))
        for own, table in zip(features, tables, strict=True):
            for name, p, magnitude in (entry for row in table for entry in row):
                nearness = 1 - abs(magnitude * uses_magnitude(name) / 4.5 - np.arange(3))
                own[self._space.operations.index(name)] += p * np.maximum(nearness, 0)
        return features.reshape(len(tables), -1)


class PPOWithCritic(PPO):
    """After each update it takes more, on rewards from a ridge regression of all trials."""

    trials: tuple[Trial, ...] = ()

    def tell(self, tables: Sequence[Table], rewards: Sequence[float]) -> None:
        super().tell(tables, rewards)
        each = zip(tables, rewards, strict=True)
        self.trials += tuple(Trial(0, 0, "search", 0, 0, table, "ok", r) for table, r in each)
        effects = effects_of(self.trials)

        def criticize(table: Table) -> float:
            return sum(p * effects[op][m] for row in table for op, p, m in row if op in effects)

        for number in range(REHEARSALS):
            seeds = (derive_seed(len(self.trials), str(number), n) for n in range(len(tables)))
            imagined = list(map(self.ask, seeds))
            super().tell(imagined, list(map(criticize, imagined)))


def gain_of(strategy: Strategy, surrogate: Surrogate, samples: int, size: int, seed: int) -> float:
    random, tables, rewards = np.random.default_rng(seed), [], []
    for start in range(0, samples, size):
        tables += [strategy.ask(derive_seed(seed, "policy", start + n)) for n in range(size)]
        rewards += list(surrogate(tables[start:]) + random.normal(0, surrogate.noise, size))
        strategy.tell(tables[start:], rewards[start:])
    best = [tables[index] for index in np.argsort(rewards)[-JOINED:]]
    return 100 * (surrogate(best).mean() - surrogate.mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    config = (workdir := SearchWorkdir(flags.workdir)).read().settings
    space, trials = SearchSpace(config.operations), best_first(workdir.trial_log(config).trials)
    surrogate = Surrogate(space, sorted(trials, key=lambda trial: trial.trial))
    print(
        f"{len(trials)} trials: a rank correlation of {surrogate.correlation:.2f} in five-fold "
        f"cross-validation, and noise of {100 * surrogate.noise:.2f} points"
    )
    strategies: dict[str, Callable[[PPOConfig, int], Strategy]] = {
        "random": lambda *_: RandomSearch(space),
        "PPO": partial(PPO, space),
        "PPO with a critic": partial(PPOWithCritic, space),
    }
    for name, preset, samples in [
        *((name, PAPER, PAPER.samples) for name in ("random", "PPO")),
        *((name, QUICK, QUICK_SAMPLES) for name in strategies),
    ]:
        gains = []
        for seed in range(flags.seeds):
            own = strategies[name](preset.controller, seed)
            gains.append(gain_of(own, surrogate, samples, preset.samples_per_update, seed))
        each = ", ".join(f"{gain:.2f}" for gain in gains)
        print(f"{name}, {samples:,} samples: {np.mean(gains):.2f} ({each})", flush=True)


if __name__ == "__main__":
    main()
