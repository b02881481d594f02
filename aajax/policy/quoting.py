"""Quoting a user's value in an error message."""

import reprlib

_MAX_LENGTH = 80

_REPR = reprlib.Repr()
_REPR.maxlevel, _REPR.maxstring, _REPR.maxother = 3, 40, 40


def short_repr(value: object) -> str:
    """Like `repr`, but one short line however large or deeply nested the value is."""
    text = " ".join(_REPR.repr(value).splitlines())
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 3]}..."
