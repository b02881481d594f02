"""Does PPO beat random sampling? python benchmarks/controller.py WORKDIR

WORKDIR holds a search with --strategy=random. A Gaussian process that is fitted to its trials
stands in for the children, noise included. Each strategy is judged as in the paper, by its five
best policies. The figure is their noiseless reward, in points above that of a random policy.
"""

import argparse
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.stats import spearmanr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import cross_val_predict

from aajax.policy.operations import uses_magnitude
from aajax.search.config import preset_config
from aajax.search.methods.ppo.learning import PPO, QUICK_PPO, PPOConfig
from aajax.search.methods.ppo.selection import JOINED
from aajax.search.methods.ppo.strategies import RandomSearch
from aajax.search.runner import Strategy
from aajax.search.space import SearchSpace, Table
from aajax.search.trials import Trial, best_first, derive_seed
from aajax.search.workdir import SearchWorkdir

PAPER, QUICK = preset_config("paper", ""), preset_config("quick", "")
QUICK_SAMPLES = 560  # the fine-tunes that two cores manage in ten minutes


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
    }
    lengths = (PAPER, PPOConfig(), PAPER.samples), (QUICK, QUICK_PPO, QUICK_SAMPLES)
    for (preset, controller, samples), name in itertools.product(lengths, strategies):
        gains = []
        for seed in range(flags.seeds):
            own = strategies[name](controller, seed)
            gains.append(gain_of(own, surrogate, samples, preset.samples_per_update, seed))
        each = ", ".join(f"{gain:.2f}" for gain in gains)
        print(f"{name}, {samples:,} samples: {np.mean(gains):.2f} ({each})", flush=True)


if __name__ == "__main__":
    main()
