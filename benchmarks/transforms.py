"""Times a segmentation recipe, single transforms and Keras's RandAugment, on one core.

python benchmarks/transforms.py PHOTOS [--peers PY] [--cases NAME ...] [--contenders NAME ...]
    [--rounds N]

PHOTOS is any folder with images in it. They are decoded beforehand and made 256 pixels square.
Each library has one process for all cases, and the libraries take turns in every case. It needs
Linux.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import transform_contenders
from contenders import TURN_SECONDS, Job
from race import Entrant, add_race_flags, started, turn
from recipe import decoded
from transform_contenders import BATCH_SIZE, LAYERS, LIBRARIES, PEERS, SIDE, SINGLE_TRANSFORMS

Processes = Mapping[str, "subprocess.Popen[str]"]


class Table(NamedTuple):
    title: str
    cases: tuple[str, ...]
    libraries: tuple[str, ...]  # the lead is that of the first


TABLES = (
    Table(
        "Affine, flip, jitter, blur and noise, with a mask", ("segmentation",), ("aajax", *PEERS)
    ),
    Table("Single transforms", SINGLE_TRANSFORMS, ("aajax", *PEERS)),
    Table("RandAugment as a Keras layer", ("randaugment",), (*LAYERS, "Keras")),
)


def rates_of(case: str, processes: Processes, rounds: int) -> dict[str, float]:
    """The median of images a second, for the libraries that have the case."""
    able = {name: each for name, each in processes.items() if turn(name, each, f"{case} 0")[0]}
    turns = [
        [turn(name, each, f"{case} {TURN_SECONDS}")[0] for name, each in able.items()]
        for _ in range(rounds)
    ]
    return dict(zip(able, map(statistics.median, zip(*turns, strict=True)), strict=True))


def print_table(table: Table, processes: Processes, rounds: int) -> None:
    ours, columns = table.libraries[0], [name for name in table.libraries if name in processes]
    if not (columns and table.cases):
        return
    print(f"\n{table.title}: images a second at {SIDE} px, on one core\n")
    print(f"| | {' | '.join(columns)} | Lead of {ours} over the fastest peer |")
    print("|---" * (len(columns) + 2) + "|")
    for case in table.cases:
        rates = rates_of(case, {name: processes[name] for name in columns}, rounds)
        cells = [_as_text(rates[name]) if name in rates else "" for name in columns]
        peers = [rates[name] for name in PEERS if name in rates]
        lead = f"{rates[ours] / max(peers):.2f}" if peers and ours in rates else ""
        print(f"| {case} | {' | '.join(cells)} | {lead} |", flush=True)


def _as_text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"


def main() -> None:
    cases = [case for table in TABLES for case in table.cases]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases, help="default: all")
    add_race_flags(parser, list(LIBRARIES), rounds=5)
    flags = parser.parse_args()
    tables = [t._replace(cases=tuple(c for c in t.cases if c in flags.cases)) for t in TABLES]
    needed = {name for table in tables if table.cases for name in table.libraries}
    if not find_spec("keras"):
        print("aajax's Keras layer is left out: it needs aajax[keras]")
        needed -= set(LAYERS)
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        Job(decoded(flags.photos, BATCH_SIZE, SIDE), "", []).save(Path(folder))
        processes = {}
        for name in flags.contenders:
            if name in needed and (python := flags.peers if name in PEERS else sys.executable):
                entrant = Entrant(transform_contenders.__file__, name, python)
                processes[name] = stack.enter_context(started(entrant, folder, cores))
                turn(name, processes[name], "nothing 0")  # waits for its imports, and stops it
        for table in tables:
            print_table(table, processes, flags.rounds)


if __name__ == "__main__":
    main()
