"""Children that are not trained, on a clock that only they advance, for tests of all else."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from aajax import Policy
from aajax.cli.search import add_search_flags
from aajax.distributed.devices import Cluster
from aajax.runs.progress import Progress
from aajax.search.children.training import Children, StepTiming
from aajax.search.loop import run_search
from aajax.search.methods.ppo.capacity import CapacityCheck
from aajax.search.options import SearchOptions
from aajax.search.trials import derive_seed
from aajax.search.verdict.comparison import (
    CompareOptions,
    load_candidates,
    open_comparison,
    run_comparison,
)
from aajax.search.verdict.verdict import GIVEN_ARMS
from aajax.train.metrics import Score

FITS = CapacityCheck(none=0.6, random=0.7, fit=1.0)


class Child(NamedTuple):
    split: str
    seed: int
    policy: Policy


def mean_probability(policy):
    """Above 0.6 the child diverges."""
    score = float(np.mean(policy.probabilities))
    return None if score > 0.6 else score


def options_from(*flags):
    add_search_flags(parser := argparse.ArgumentParser())
    return SearchOptions(**vars(parser.parse_args(list(map(str, flags)))))


@dataclass
class World:
    """What pretend children score, and what they have done.

    Attributes:
        score: a child's accuracy for its policy. Its balanced accuracy is half of that.
        checks: what the two children that train shared weights score, by their architecture.
        checked: the architecture of each such pair.
        trained: all children of the latest search, apart from the two that it starts with.
    """

    workdir: Path
    score: Callable = lambda policy: 0.5
    now: float = 0.0
    seconds_a_child: float = 0.5
    timing: StepTiming = StepTiming(step=0.01, scoring=0.1)
    checks: dict = field(default_factory=dict)
    checked: list = field(default_factory=list)
    trained: list = field(default_factory=list)

    def children(self, config, setup):
        return PretendChildren(config, setup, world=self)

    def run(self, options):
        self.trained, start = [], self.now
        return run_search(options, self.children, lambda: self.now - start)

    def search(self, data, **options):
        return self.run(SearchOptions(data, **options))

    def compare(self, policies, data, **keywords):
        options = CompareOptions(policies, data, **keywords)
        candidates, self.trained = load_candidates(options, GIVEN_ARMS), []
        run = open_comparison(options, candidates, Cluster.found(), Progress())
        children = self.children(run.setup.config, run.setup.setup)
        return run_comparison(replace(run, setup=children), candidates, Progress())

    def command(self, *flags):
        return self.run(options_from(*flags))


@dataclass(frozen=True, eq=False)
class PretendChildren(Children):
    world: World = None
    slots = 4

    @property
    def timing(self):
        return self.world.timing

    def fit(self, policies, seeds, on_progress):
        return PretendRound(self, policies, seeds, partial(on_progress, 0.9))


@dataclass
class PretendRound:
    children: PretendChildren
    policies: list
    seeds: list
    report: Callable
    check: CapacityCheck = None

    def scores(self, split):
        world, config = self.children.world, self.children.config
        if split == "train":  # Only the children of the shared weights are scored on it.
            world.now += 20
            world.checked.append(config.child_arch)
            self.check = world.checks.get(config.child_arch, FITS)
            return [Score(self.check.fit, 0, 0)]
        if self.check:
            return [Score(self.check.random, 0, 0), Score(self.check.none, 0, 0)]
        if self.seeds[0] != derive_seed(config.seed, "probe"):
            world.trained += map(partial(Child, split), self.seeds, self.policies)
        scores = []
        for policy in self.policies:
            world.now += world.seconds_a_child
            scores.append(world.score(policy))
        self.report()
        return [None if s is None else Score(s, s, s / 2, None, s, s / 2) for s in scores]

    def weights(self):
        shapes = self.children.train_step.state_shapes(self.children.setup.image_shape).variables
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def probe(self, rows, policy, seed):
        """An operation's strangeness is about 2% for each step of its magnitude."""
        data = self.children.setup.data
        classes, answers = len(data.class_names), data.validation.labels[rows].copy()
        magnitude = policy.sub_policies[0][0][2] if policy else 0
        answers[: round(0.02 * magnitude * (1 - 1 / classes) * len(rows))] += 1
        return np.eye(classes)[answers % classes], 1.0 + magnitude
