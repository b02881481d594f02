"""The `aajax` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

import jax

from aajax.cli import ablate, compare, evaluate, preview, report, search, show, train, transfer
from aajax.cli.console import Console
from aajax.distributed.hosts import leave_soon
from aajax.errors import DivergedError, InputError, PreemptedError
from aajax.files import cache_folder

_COMMANDS = {
    "search": search,
    "report": report,
    "show": show,
    "preview": preview,
    "compare": compare,
    "ablate": ablate,
    "transfer": transfer,
    "train": train,
    "evaluate": evaluate,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. A user's mistake gives one message and exit status 2."""
    parser = _Parser(prog="aajax", description="AutoAugment in JAX.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        summary = str(module.__doc__).partition(": ")[2]
        # Abbreviations would stop working whenever a flag is added.
        module.add_flags(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    console = Console()
    try:
        flags = parser.parse_args(arguments)
        _keep_compilations()
        _COMMANDS[flags.command].run(flags, console)
    except (InputError, OSError) as error:
        return _stop(console, f"error: {error}", 2)
    except DivergedError as error:
        return _stop(console, f"error: {error}", 1)
    except PreemptedError as error:
        return _stop(console, f"stopped by SIGTERM {error}; the same command resumes", 143)
    except KeyboardInterrupt:
        return _stop(console, "interrupted; the same command resumes", 130)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0][:300]
        if "RESOURCE_EXHAUSTED" in reason:
            advice = _COMMANDS[flags.command].TO_SAVE_MEMORY
            return _stop(console, f"error: out of device memory; {advice} ({reason})", 2)
        if "Gloo" in reason:
            return _stop(console, f"lost another host; the same command resumes ({reason})", 1)
        leave_soon(1)
        raise
    except Exception:
        leave_soon(1)
        raise
    return 0


def _keep_compilations() -> None:
    """Turns on JAX's persistent cache, unless the user has given it a folder already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compilations"))


def _stop(console: Console, message: str, status: int) -> int:
    console.close()
    print(f"aajax: {message}", file=sys.stderr, flush=True)
    leave_soon(status)
    return status
