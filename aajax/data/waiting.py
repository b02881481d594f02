"""Telling the user how far the reading of a large dataset has come."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

FIRST_SECONDS = 3.0
LINE_SECONDS = 10.0
MANY = 50_000  # For this many items, the first line comes at once.


def reported(items: Iterable[T], work: str, total: int = 0) -> Iterator[T]:
    """Yields `items`. If they take long, it prints their count to stderr now and then."""
    due = time.monotonic() + (FIRST_SECONDS if total < MANY else 0)
    for count, item in enumerate(items, 1):
        if time.monotonic() >= due:
            print(f"{work}: {count:,}" + (f"/{total:,}" if total else ""), file=sys.stderr)
            due = time.monotonic() + LINE_SECONDS
        yield item
