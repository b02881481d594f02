"""The paper's search: an LSTM controller, taught by PPO with the accuracy of child models."""

from aajax.search.searcher import Searcher

__all__ = ["Searcher"]
