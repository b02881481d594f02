"""Names: how people spell their splits, and how to show a user's names safely."""

import re
import unicodedata
from collections.abc import Iterable

from aajax.errors import verbatim

SPLITS = ("train", "validation", "test")
OTHER = "other"  # a split, but its name does not say which of the three
UNLABELED = "unlabeled"

# Every source of data finds its splits by this list.
SPLIT_WORDS = {
    word: split
    for split, words in {
        "train": "train training",
        "validation": "val valid validation",
        "test": "test testing",
        OTHER: "dev eval evaluation holdout heldout trainval trn tst validate",
        UNLABELED: "unlabeled unlabelled unsupervised",
    }.items()
    for word in words.split()
}
# The Hugging Face `datasets` library reads these words so, in the names of files and folders.
_WEAKER_WORDS = {"dev": "validation", "eval": "test", "evaluation": "test"}
# These are also ordinary names of classes, as in "car" and "train", or "valid" and "invalid".
_ALSO_CLASSES = ("train", "training", "valid", "dev", "unsupervised")
_FILLER = "(?:sets?|data|images?|imgs?|photos?|pics|pictures|files|samples|split|folder|dir|v)*"
_PLAIN_SPLIT_NAME = re.compile(f"{_FILLER}({'|'.join(SPLIT_WORDS)}){_FILLER}")

# Control codes, line separators, marks that reverse the direction of text, and surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_SHOWN_LENGTH = 500


def split_named(name: str) -> str | None:
    """Returns the split of a plain name, which says nothing else: `Training`, `valid_set_2`."""
    return SPLIT_WORDS.get(_split_word(name))


def split_in(name: str) -> str | None:
    """Like `split_named`, but the name may have other words too, as `seg_test` has.

    If no other word names the split, `dev` means validation and `eval` means test.
    """
    words = {_split_word(name)} - {""} or set(map(_split_word, words_of(name))) - {""}
    found = {SPLIT_WORDS[word] for word in words}.intersection(SPLITS)
    found = found or {_WEAKER_WORDS.get(word) or SPLIT_WORDS[word] for word in words}
    return found.pop() if len(found) == 1 else None


def is_also_a_class(name: str) -> bool:
    return _letters(name) in _ALSO_CLASSES


def printable(name: object) -> str:
    r"""Returns `name` as text that is safe to print and to store as UTF-8.

    Control codes and bytes that are not UTF-8 become escapes, such as `\n` and `\xe9`. All other
    text is unchanged.
    """

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        if 0xDC80 <= code <= 0xDCFF:  # This is how Python keeps a byte that is not UTF-8.
            return f"\\x{code - 0xDC00:02x}"
        return match[0].encode("unicode_escape").decode()

    return _UNPRINTABLE.sub(escape, str(name))


def shortened(name: object) -> str:
    """Returns `printable(name)`, cut to a length that suits a message."""
    text = str(name)
    ending = "..." if len(text) > _MAX_SHOWN_LENGTH else ""
    return verbatim(printable(text[:_MAX_SHOWN_LENGTH]) + ending)


def some(names: Iterable[object], limit: int = 5) -> str:
    """Lists the first few names for a message, and says how many more there are."""
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(shortened, names[:limit])) + rest


def counted(count: int, noun: str) -> str:
    """Returns "1 image" or "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def safe_name(text: str) -> str:
    """Returns at most 40 ASCII letters, digits, dashes and underscores that resemble `text`."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "_", plain).strip("_-")[:40] or "data"


def words_of(name: str) -> list[str]:
    """Splits a name such as `testImages_v2` into lowercase words, and drops the digits."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _split_word(name: str) -> str:
    match = _PLAIN_SPLIT_NAME.fullmatch(_letters(name))
    return match[1] if match else ""


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))
