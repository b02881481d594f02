"""The failures that are not bugs in aajax. The commands print only their messages.

A message names an argument in backticks, as `child_epochs` or `budget="10m"`. The commands show
such a name as their flag. A label or a path may look like that too, so a message takes other
people's text through `verbatim`, or through a function that calls it, such as `shortened`.
"""

import re
import reprlib

# A name, and its value either with quotation marks or without.
ARGUMENT = re.compile(r"""`(\w+)(?:=(?:"(.*?)"|([^`\s]*)))?`""")
NOT_ARGUMENTS: set[str] = set()  # matches of `ARGUMENT` that are other people's text

_MAX_QUOTED_LENGTH = 80

_REPR = reprlib.Repr()
_REPR.maxlevel, _REPR.maxstring, _REPR.maxother = 3, 40, 40


class InputError(ValueError):
    """A file or an argument that cannot be used."""


class DivergedError(RuntimeError):
    """Training that can no longer give a result, because its numbers are not finite."""


class PreemptedError(RuntimeError):
    """A run that stopped because SIGTERM asked it to, with its work saved."""


def verbatim(text: str) -> str:
    """Returns `text`, and makes sure that the commands show no part of it as a flag."""
    if "`" in text:
        NOT_ARGUMENTS.update(match[0] for match in ARGUMENT.finditer(text))
    return text


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in a message."""
    return verbatim(str(error).strip().partition("\n")[0][:300]) or type(error).__name__


def short_repr(value: object) -> str:
    """Like `repr`, but one short line however large or deeply nested the value is."""
    text = verbatim(" ".join(_REPR.repr(value).splitlines()))
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[: _MAX_QUOTED_LENGTH - 3]}..."
