"""Counts the work in `aajax.augment`'s programs for a TPU and a GPU, beside the released version's.

python benchmarks/lowering.py [--platforms tpu cuda] [--cases NAME ...] [--no-released]

It needs no accelerator. These are counts of the exported StableHLO program, before a compiler
fuses anything, and not times. `program_counts.py` defines them. A loop whose trips depend on the
draws, called open here, gets its mean over 100 keys. The release cannot read timm's strings, so
there `randaugment(2, 9)` stands for one, and it has no bilinear warps.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import count, product
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from program_counts import MEAN_TRIPS, Counts, count_kernels, count_operations
from released import RELEASED, ROOT, released_source

import aajax

SHAPE = (64, 224, 224, 3)
TIMM = "rand-m9-mstd0.5-inc1"
SEEDS = 100
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "imagenet": ("imagenet", {}),
    TIMM: (TIMM, {}),
    "bilinear": (TIMM, {"interpolation": "bilinear"}),
}
PLATFORMS = ("tpu", "cuda")
_WORKER = "import sys, lowering; lowering.print_counts(*sys.argv[1:])"


def print_counts(version: str, platform: str, case: str) -> None:
    """Runs in a process of its own, whose import path has that version of aajax."""
    name, options = CASES[case]
    is_unknown = version == RELEASED and name == TIMM
    policy = aajax.randaugment(2, 9) if is_unknown else aajax.load_policy(name)
    augment = aajax.augment

    def program(images: jax.Array, seed: jax.Array) -> jax.Array:
        return augment(images, policy, jax.random.key(seed), **options)

    shapes = jax.ShapeDtypeStruct(SHAPE, "uint8"), jax.ShapeDtypeStruct((), "uint32")
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(program), platforms=[platform], disabled_checks=anywhere)
    exported = export(*shapes)
    if count_operations(exported.mlir_module()).open_loops:
        trips = _mean_trips(program, platform)
        with _at_open_loops(platform, lambda loop, _: set_xla_metadata(**trips.get(loop, {}))):
            exported = export(*shapes)
    fused = None
    if platform == "cuda":
        compiled: Any = jax.jit(exported.call).lower(*shapes).compile()
        fused = count_kernels(compiled.as_text()), compiled.cost_analysis()["bytes accessed"] / 1e6
    print(json.dumps([count_operations(exported.mlir_module()), fused]))


def _mean_trips(program: Callable[..., Any], platform: str) -> dict[int, dict[str, str]]:
    """By the number of each open loop. It runs, on the CPU, only what decides their trips."""
    seen: dict[int, list[int]] = defaultdict(list)

    def record(loop: int, trips: jax.Array) -> AbstractContextManager[None]:
        jax.debug.callback(lambda value: seen[loop].append(int(value)), trips)
        return nullcontext()

    @jax.jit
    def run(seed: jax.Array) -> None:
        program(jax.numpy.zeros(SHAPE, "uint8"), seed)

    with _at_open_loops(platform, record):
        for seed in range(SEEDS):
            run(seed)
        jax.effects_barrier()
    return {loop: {MEAN_TRIPS: f"{statistics.mean(each):f}"} for loop, each in seen.items()}


@contextmanager
def _at_open_loops(platform: str, around: Callable[[int, jax.Array], Any]) -> Iterator[None]:
    """Traces only this platform's code, with each open loop within `around(number, trips)`."""
    fori_loop, numbers = jax.lax.fori_loop, count()

    def choose(*arguments: Any, default: Any = None, **branches: Any) -> Any:
        return branches.get(platform, default)(*arguments)

    def loop(lower: Any, upper: Any, *others: Any, **options: Any) -> Any:
        is_open = isinstance(upper, jax.core.Tracer)
        with around(next(numbers), upper - lower) if is_open else nullcontext():
            return fori_loop(lower, upper, *others, **options)

    jax.clear_caches()
    with (
        mock.patch.multiple(jax.lax, platform_dependent=choose, fori_loop=loop),
        # Partitioning changes nothing on one device, but it would drop the callbacks.
        mock.patch("aajax.ops.sharding._partitioned", lambda function, _: function),
    ):
        yield


def _row(source: Path, version: str, platform: str, case: str) -> str:
    path = os.pathsep.join(map(str, (source, Path(__file__).parent)))
    command = [sys.executable, "-P", "-c", _WORKER, version, platform, case]
    environment = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    values, fused = json.loads(subprocess.check_output(command, env=environment))
    counts = Counts(*values)
    cells = [
        *(platform, case, version, f"{counts.operations:,.0f}", f"{counts.elements / 1e6:,.0f}"),
        *(f"{counts.read / 1e6:,.0f}", f"{counts.written / 1e6:,.0f}"),
        *(
            f"{counts.gathers:,.0f}",
            f"{counts.scatters:,.0f}",
            *(("", "") if fused is None else map("{:,.0f}".format, fused)),
        ),
    ]
    note = f" at least: {counts.open_loops:.0f} loop(s) of unknown length count once"
    return f"| {' | '.join(cells)} |{note if counts.open_loops else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=PLATFORMS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--released", action=argparse.BooleanOptionalAction, default=True)
    flags = parser.parse_args()
    print(f"Counts, not times, for {SHAPE}. Kernels are those that XLA's CPU compiler makes.\n")
    print(
        "| Platform | Case | Version | Operations | Million elements | MB read | MB written "
        f"| Gathers | Scatters | Kernels | MB that they move |\n{'|---' * 11}|"
    )
    with ExitStack() as stack:
        sources = {RELEASED: stack.enter_context(released_source())} if flags.released else {}
        sources["working tree"] = ROOT
        for platform, case, version in product(flags.platforms, flags.cases, sources):
            if not (version == RELEASED and CASES[case][1]):
                print(_row(sources[version], version, platform, case), flush=True)


if __name__ == "__main__":
    main()
