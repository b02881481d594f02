from types import SimpleNamespace

import jax
import numpy as np
import pytest

from aajax.policy.operations import uses_magnitude
from aajax.search.bayesian.affinity import PROBED_MAGNITUDES, Affinity, Probe, first_tables
from aajax.search.capacity import CapacityCheck
from aajax.search.plan import SearchPlan
from aajax.search.rounds import pad_policy
from tests.search.pretend import PretendChildren

FITS = CapacityCheck(none=0.6, random=0.7, fit=1.0)


@pytest.fixture
def world(monkeypatch, tmp_path, no_report):
    """Searches whose children are not trained, on a clock that only those children advance."""
    world = SimpleNamespace(now=0.0, checks={}, checked=[], workdir=tmp_path)
    world.seconds_a_child, world.score = 0.5, lambda policy: 0.5

    def score(policy):
        world.now += world.seconds_a_child
        return world.score(policy)

    def train_shared_weights(plan, progress):
        world.now += 20
        world.checked.append(plan.config.child_arch)
        shapes = plan.train_step.state_shapes(plan.image_shape).variables
        weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return world.checks.get(plan.config.child_arch, FITS), weights

    def measure_affinity(plan, value, progress):
        """Its probes tell only how strong each operation is."""
        config = plan.config
        probes = [
            Probe(name, magnitude, 0.02 * magnitude)
            for name in config.choices
            for magnitude in (PROBED_MAGNITUDES if uses_magnitude(name) else [0])
            if name != "Identity"
        ]
        rewards = (score(pad_policy(table, config)) or 0.0 for table in first_tables(config))
        return Affinity(tuple(rewards), tuple(probes))

    monkeypatch.setattr("aajax.search.loop.measure_affinity", measure_affinity)
    world.children = PretendChildren(score)
    monkeypatch.setattr("aajax.search.plan.time", SimpleNamespace(monotonic=lambda: world.now))
    monkeypatch.setattr("aajax.search.rewards.fine_tune.train_shared_weights", train_shared_weights)
    monkeypatch.setattr(SearchPlan, "children", world.children)
    return world
