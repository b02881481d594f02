"""The `aajax` command: a first line at once, and errors without tracebacks.

JAX and Flax take seconds to load, so nothing that is imported at the top of this file loads them.
"""

import argparse
import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import aajax
from aajax.cli.allocator import keep_freed_memory
from aajax.cli.commands import COMMANDS, Command
from aajax.cli.console import Console, force_exit, with_flags
from aajax.errors import (
    NOT_ARGUMENTS,
    DivergedError,
    InputError,
    PreemptedError,
    first_line,
    verbatim,
)
from aajax.files import bucket_errors, cache_folder
from aajax.runs.progress import duration, printable_lines


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. A user's mistake gives one message and exit status 2."""
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.unraisablehook = _ignore_late_callbacks
    console, command = Console(), None
    NOT_ARGUMENTS.clear()  # of an earlier command in this process
    arguments = list(map(verbatim, sys.argv[1:] if arguments is None else arguments))
    try:
        verbatim(str(Path.cwd()))  # Messages show paths in full.
        command, values, console.flags = _parse(arguments, console)
        _keep_compilations(has_coordinator=bool(values.get("coordinator")))
        with bucket_errors():
            result = command.run(**values, progress=console)
        console.say(_describe(result))
    except (InputError, OSError) as error:
        return _stop(console, f"error: {error}", 2)
    except DivergedError as error:
        return _stop(console, f"error: {error}", 1)
    except PreemptedError as error:
        return _stop(console, f"stopped by SIGTERM {error}; the same command resumes", 143)
    except KeyboardInterrupt:
        return _stop(console, "interrupted; the same command resumes", 130)
    except Exception as error:
        reason = first_line(error)
        if command and (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in reason):
            return _stop(console, f"error: out of memory; {command.advice} ({reason})", 2)
        if "Gloo" in reason:
            return _stop(console, f"lost another host; the same command resumes ({reason})", 1)
        force_exit(1)
        raise
    return 0


def _parse(
    arguments: Sequence[str], console: Console
) -> tuple[Command, dict[str, object], dict[str, str]]:
    """The command, the values of its flags, and each flag by the name of its value."""
    parser = _Parser(
        prog="aajax",
        description="Find and measure image augmentation policies, and train with them.",
    )
    subcommands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    chosen = next((each for each in arguments if not each.startswith("-")), None)
    for name, command in COMMANDS.items():
        # Abbreviations would stop working whenever a flag is added.
        flag_parser = subcommands.add_parser(
            name, help=command.summary, description=command.summary, allow_abbrev=False
        )
        if name == chosen:
            is_logged = command.logs_progress and not {"-h", "--help"} & set(arguments)
            with _loading(console, is_logged), _keeping_interrupts():
                command.add_flags(flag_parser)
    values = vars(parser.parse_args(arguments))
    actions = subcommands.choices[name := values.pop("command")]._actions
    flags = {each.dest: each.option_strings[0] for each in actions if each.option_strings}
    return COMMANDS[name], values, flags


@contextmanager
def _loading(console: Console, is_logged: bool) -> Iterator[None]:
    """Says what the wait is for: as the first line of a log, or else only on a terminal."""
    line = f"aajax {aajax.__version__}: loading JAX"
    must_wait = "jax" not in sys.modules
    if must_wait and is_logged:
        console.say(line)
    is_shown = must_wait and not is_logged and sys.stderr.isatty()
    if is_shown:
        print(line, end="\r", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if is_shown:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)


@contextmanager
def _keeping_interrupts() -> Iterator[None]:
    """Raises Ctrl-C after an import. Within one, a library may swallow it, rename it or crash."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = []

    def note(*_: object) -> None:
        pressed.append(True)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one ends the process at once

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt


def _keep_compilations(has_coordinator: bool) -> None:
    """Turns on JAX's persistent cache, unless the user has given it a folder already.

    Only process 0 writes that cache, so on several GPU hosts the others could wait for it.
    """
    import jax

    from aajax.distributed.hosts import is_slurm_step

    several_hosts = has_coordinator or is_slurm_step()
    if jax.config.values["jax_compilation_cache_dir"] is None and not several_hosts:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compilations"))


def _ignore_late_callbacks(unraisable: Any) -> None:
    """After Orbax has reported a failure, its other reads and writes end in a closed event loop."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _describe(result: object) -> str:
    from aajax.distributed.forecast import Forecast

    if not isinstance(result, Forecast):
        return str(result)
    forecast, tpu = result, result.tpu
    return (
        f"It compiles for {tpu.name}. Nothing was run; these are the compiler's figures.\n"
        f"  memory         {forecast.memory / 2**30:.1f} GiB a core, of {tpu.memory / 2**30:g}\n"
        f"  augmentation   at least {forecast.augmentation_share:.1%} of the step\n"
        f"  time           at least {duration(forecast.seconds)}: an estimate of the lower bound, "
        "without reading data, compiling or saving"
    )


def _stop(console: Console, message: str, status: int) -> int:
    console.clear()
    print(
        printable_lines(f"aajax: {with_flags(message, console.flags)}"), file=sys.stderr, flush=True
    )
    force_exit(status)
    return status
