"""Searching for a policy, and measuring whether a policy helps."""

from aajax.search.loop import search
from aajax.search.result import SearchResult
from aajax.search.searcher import Searcher
from aajax.search.verdict.comparison import compare
from aajax.search.verdict.verdict import Verdict

__all__ = ["SearchResult", "Searcher", "Verdict", "compare", "search"]
