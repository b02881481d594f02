"""The `aajax` command: its subcommands, and errors without tracebacks."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax

from aajax.cli import model, policy, search, train
from aajax.cli.console import Console
from aajax.distributed.forecast import Forecast
from aajax.distributed.hosts import force_exit, is_slurm_step
from aajax.errors import DivergedError, InputError, PreemptedError, first_line
from aajax.files import bucket_errors, cache_folder
from aajax.runs.progress import duration, printable_lines
from aajax.search import compare
from aajax.search.analyses import ablate, transfer
from aajax.search.run import TO_SAVE_MEMORY as SMALLER_SEARCH
from aajax.train.run import TO_SAVE_MEMORY as SMALLER_TRAINING

_SMALLER_CHILDREN = "lower `image_size` or `train_size`, or use a smaller `child_arch`"
_SAME_DEVICES = "use devices with as much memory as those of the run"


class Command(NamedTuple):
    """`run` takes the flags as keyword arguments, and the console. Its result is printed."""

    summary: str
    add_flags: Callable[[argparse.ArgumentParser], None]
    run: Callable[..., object]
    to_save_memory: str = "lower `image_size`"


COMMANDS = {
    "search": Command(
        "find an augmentation policy for a dataset",
        search.add_search_flags,
        search.run_search,
        SMALLER_SEARCH,
    ),
    "report": Command(
        "write report.html for a search, even one that is still running",
        search.add_report_flags,
        search.run_report,
        "set JAX_PLATFORMS=cpu, because the search may hold the accelerator",
    ),
    "show": Command(
        "print a policy's table, with magnitudes in physical units",
        policy.add_show_flags,
        policy.run_show,
    ),
    "preview": Command(
        "draw what a policy does to some images", policy.add_preview_flags, policy.run_preview
    ),
    "compare": Command(
        "measure whether any policies help", search.add_compare_flags, compare, _SMALLER_CHILDREN
    ),
    "ablate": Command(
        "plot accuracy against the number of sub-policies, as in the paper's Figure 3",
        search.add_ablate_flags,
        ablate,
        _SAME_DEVICES,
    ),
    "transfer": Command(
        "plot what each policy gains on each of several datasets",
        search.add_transfer_flags,
        transfer,
        _SMALLER_CHILDREN,
    ),
    "train": Command(
        "train one of the paper's models, on its datasets or on your own",
        train.add_train_flags,
        train.run_train,
        SMALLER_TRAINING,
    ),
    "evaluate": Command(
        "score trained models on any test set",
        train.add_evaluate_flags,
        train.run_evaluate,
        _SAME_DEVICES,
    ),
    "predict": Command(
        "classify image files with a trained model, and write the answers as a CSV file",
        model.add_predict_flags,
        model.run_predict,
        _SAME_DEVICES,
    ),
    "export-model": Command(
        "write a fine-tuned model as files that timm or transformers loads",
        model.add_export_flags,
        model.run_export,
        _SAME_DEVICES,
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. A user's mistake gives one message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.unraisablehook = _ignore_late_callbacks
    console = Console()
    try:
        command, values, console.flags = _parse(arguments)
        _keep_compilations(several_hosts=bool(values.get("coordinator")) or is_slurm_step())
        with bucket_errors():
            result = command.run(**values, progress=console)
        console.say(_describe_forecast(result) if isinstance(result, Forecast) else str(result))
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
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in reason:
            return _stop(console, f"error: out of memory; {command.to_save_memory} ({reason})", 2)
        if "Gloo" in reason:
            return _stop(console, f"lost another host; the same command resumes ({reason})", 1)
        force_exit(1)
        raise
    return 0


def _parse(arguments: Sequence[str] | None) -> tuple[Command, dict[str, object], dict[str, str]]:
    """The command, the values of its flags, and each flag by the name of its value."""
    parser = _Parser(prog="aajax", description="AutoAugment in JAX.")
    subcommands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, add_flags, *_) in COMMANDS.items():
        # Abbreviations would stop working whenever a flag is added.
        add_flags(
            subcommands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    values = vars(parser.parse_args(arguments))
    actions = subcommands.choices[name := values.pop("command")]._actions
    flags = {each.dest: each.option_strings[0] for each in actions if each.option_strings}
    return COMMANDS[name], values, flags


def _keep_compilations(several_hosts: bool) -> None:
    """Turns on JAX's persistent cache, unless the user has given it a folder already.

    Only process 0 writes that cache, so on several GPU hosts the others could wait for it.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and not several_hosts:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compilations"))


def _ignore_late_callbacks(unraisable: Any) -> None:
    """After Orbax has reported a failure, its other reads and writes end in a closed event loop."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _describe_forecast(forecast: Forecast) -> str:
    tpu = forecast.tpu
    return (
        f"It compiles for {tpu.name}. Nothing was run; these are the compiler's figures.\n"
        f"  memory         {forecast.memory / 2**30:.1f} GiB a core, of {tpu.memory / 2**30:g}\n"
        f"  augmentation   {forecast.augmentation_share:.1%} of the step, by its estimate\n"
        f"  time           at least {duration(forecast.seconds)}: an estimate of the lower bound, "
        "without reading data, compiling or saving"
    )


def _stop(console: Console, message: str, status: int) -> int:
    console.clear()
    print(printable_lines(f"aajax: {console.with_flags(message)}"), file=sys.stderr, flush=True)
    force_exit(status)
    return status
