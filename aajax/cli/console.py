"""The library's messages on a terminal, with the arguments that they name shown as flags."""

import os
import re
import shlex
import sys
from collections.abc import Mapping

from aajax.errors import ARGUMENT, NOT_ARGUMENTS
from aajax.runs.progress import PrintedProgress

# It loads JAX, so it is not imported here. A command that has not loaded it joined no other host.
_HOSTS = "aajax.distributed.hosts"
_CLOSED_PIPE = 141  # the status of a program that SIGPIPE ends
_ADVISED = {"target": "--target", "views": "--views"}  # One command advises them for another.


class Console(PrintedProgress):
    """`flags` has the running command's flag for each argument of the library."""

    def __init__(self) -> None:
        super().__init__()
        self.flags: Mapping[str, str] = {}

    def say(self, message: str) -> None:
        if (hosts := sys.modules.get(_HOSTS)) and not hosts.is_leader():
            return
        try:
            super().say(with_flags(message, {**_ADVISED, **self.flags}))
        except BrokenPipeError:  # the reader has stopped, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            force_exit(_CLOSED_PIPE)
            sys.exit(_CLOSED_PIPE)


def with_flags(message: str, flags: Mapping[str, str]) -> str:
    """Shows `child_arch="small"` as --child-arch=small, and `flip=False` as --no-flip."""

    def flag(match: re.Match[str]) -> str:
        name, text, plain = match.groups()
        if name not in flags or match[0] in NOT_ARGUMENTS:
            return match[0]
        if plain == "False":
            return f"--no-{flags[name].removeprefix('--')}"
        if text is None and plain in (None, "True"):
            return flags[name]
        return f"{flags[name]}={shlex.quote(plain if text is None else text)}"

    return ARGUMENT.sub(flag, message)


def force_exit(status: int) -> None:
    """Makes sure that this process ends, even if other hosts never answer."""
    if hosts := sys.modules.get(_HOSTS):
        hosts.force_exit(status)
