"""Searching for a policy, and measuring whether a policy helps."""

from aajax.search.comparison import compare
from aajax.search.loop import SearchResult
from aajax.search.run import search
from aajax.search.searcher import Searcher
from aajax.search.verdict import Verdict

__all__ = ["SearchResult", "Searcher", "Verdict", "compare", "search"]
