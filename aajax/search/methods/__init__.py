"""The ways to search. To add one, give it a folder here and a line in `METHODS`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from aajax.search.methods.bayesian.method import BayesianMethod
from aajax.search.methods.direct.method import DirectMethod
from aajax.search.methods.features.method import FeaturesMethod
from aajax.search.methods.method import Method
from aajax.search.methods.ppo.method import PPOMethod

if TYPE_CHECKING:
    from aajax.search.options import SearchOptions

# A workdir stores the key. The first method that accepts the options runs the search.
METHODS: dict[str, type[Method[Any, Any]]] = {
    "bayesian": BayesianMethod,
    "direct": DirectMethod,
    "features": FeaturesMethod,
    "ppo": PPOMethod,
}

STRATEGIES = list(dict.fromkeys(name for each in METHODS.values() for name in each.strategies))
REWARDS = list(dict.fromkeys(name for each in METHODS.values() for name in each.rewards))


def method_for(options: SearchOptions) -> str:
    return next(name for name, method in METHODS.items() if method.accepts(options))
