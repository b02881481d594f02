"""What people call their splits and classes, and what aajax calls a dataset."""

import re
import unicodedata
from collections.abc import Iterable

SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def safe_name(text: str) -> str:
    """At most 40 ASCII letters, digits, dashes and underscores that resemble `text`."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", plain).strip("_-")[:40] or "data"


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
