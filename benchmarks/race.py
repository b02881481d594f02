"""Timing libraries against each other: each in its own process, taking turns on the same cores."""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from contenders import TURN_SECONDS, Job
from released import ROOT

_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "1",
    "JAX_ENABLE_COMPILATION_CACHE": "false",  # so that a first call compiles
    "NO_ALBUMENTATIONS_UPDATE": "1",  # otherwise its import asks the network for a newer version
}


class Entrant(NamedTuple):
    """`name` is its key in the table of `script`. `source` has the aajax that it imports."""

    script: str
    name: str
    python: str = sys.executable
    cores: int = 1
    source: Path = ROOT


class Result(NamedTuple):
    rates: list[float]  # images a second, for each round
    first_call: float  # seconds
    memory: float  # the peak growth of its main process, in MiB

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def add_race_flags(parser: argparse.ArgumentParser, names: Sequence[str], rounds: int) -> None:
    add = parser.add_argument
    add("--peers", help="the Python of an environment that has peers.txt; without it, no peers")
    add("--contenders", nargs="+", choices=names, default=names, help="default: all")
    add("--rounds", type=int, default=rounds, help=f"default: {rounds}")


def race(
    job: Job, entrants: Mapping[str, Entrant], rounds: int, seconds: float = TURN_SECONDS
) -> dict[str, Result]:
    """They take turns of about `seconds`, so that noise affects all equally."""
    cores = sorted(os.sched_getaffinity(0))
    turns: dict[str, list[list[float]]] = {}
    for name, entrant in entrants.items():
        if entrant.cores <= len(cores):
            turns[name] = []
        else:
            print(f"{name} is left out: it needs {entrant.cores} cores, and there is {len(cores)}")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        job.save(Path(folder))
        processes = {}
        for name in turns:  # one at a time, so that no import slows another's first call
            processes[name] = stack.enter_context(started(entrants[name], folder, cores))
            turns[name].append(turn(name, processes[name], 0))
        for _ in range(rounds):
            for name, process in processes.items():
                turns[name].append(turn(name, process, seconds))
    return {
        name: Result([len(job.images) / each for each, _ in later], first[0], later[-1][1])
        for name, (first, *later) in turns.items()
    }


def print_results(title: str, results: Mapping[str, Result], peers: Sequence[str]) -> None:
    if not results:
        return
    print(f"\n{title}\n")
    print("| | Images a second | Quartiles | aajax's lead | First call | Peak memory |")
    print("|---|---|---|---|---|---|")
    ours = results.get("aajax")
    for name, each in results.items():
        low, _, high = statistics.quantiles(each.rates) if each.rates[1:] else each.rates * 3
        lead = f"{ours.rate / each.rate:.2f}" if ours else ""
        print(
            f"| {name} | {each.rate:,.0f} | {low:,.0f} to {high:,.0f} | {lead} "
            f"| {each.first_call:.2f} s | {each.memory:,.0f} MiB |"
        )
    print()
    if ours and (rates := {name: results[name].rate for name in peers if name in results}):
        best = max(rates, key=rates.__getitem__)
        print(f"Against the fastest peer, {best}: {ours.rate / rates[best]:.2f} times the speed")


@contextmanager
def started(entrant: Entrant, folder: str, cores: list[int]) -> Iterator["subprocess.Popen[str]"]:
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores[: entrant.cores]))]
    with subprocess.Popen(
        [*pinned, entrant.python, entrant.script, entrant.name, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | _ENVIRONMENT | {"PYTHONPATH": str(entrant.source)},
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def turn(name: str, process: "subprocess.Popen[str]", request: float | str) -> list[float]:
    """Between turns it is stopped, with its workers, so that it cannot work in another's time."""
    assert process.stdin
    assert process.stdout
    os.killpg(process.pid, signal.SIGCONT)
    print(request, file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        sys.exit(f"{name} stopped")
    os.killpg(process.pid, signal.SIGSTOP)
    return list(map(float, line.split()))
