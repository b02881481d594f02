"""Counts the work in `aajax.augment`'s programs for a TPU and a GPU, beside the released version's.

python benchmarks/lowering.py [--platforms tpu cuda] [--cases NAME ...] [--no-released]

It needs no accelerator. These are counts of the exported StableHLO program, before a compiler
fuses anything, and not times. `program_counts.py` defines them. The release cannot read timm's
strings, so there `randaugment(2, 9)` stands for one, and it has no bilinear warps.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import jax
from program_counts import Counts, count_kernels, count_operations
from released import RELEASED, ROOT, released_source

import aajax

SHAPE = (64, 224, 224, 3)
TIMM = "rand-m9-mstd0.5-inc1"
CASES = {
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
    jitted = jax.jit(lambda images, seed: augment(images, policy, jax.random.key(seed), **options))
    shapes = jax.ShapeDtypeStruct(SHAPE, "uint8"), jax.ShapeDtypeStruct((), "uint32")
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jitted, platforms=[platform], disabled_checks=anywhere)(*shapes)
    kernels = None
    if platform == "cuda":
        kernels = count_kernels(jax.jit(exported.call).lower(*shapes).compile().as_text() or "")
    print(json.dumps([count_operations(exported.mlir_module()), kernels]))


def _row(source: Path, version: str, platform: str, case: str) -> str:
    path = os.pathsep.join(map(str, (source, Path(__file__).parent)))
    command = [sys.executable, "-P", "-c", _WORKER, version, platform, case]
    environment = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    values, kernels = json.loads(subprocess.check_output(command, env=environment))
    counts = Counts(*values)
    cells = [
        *(platform, case, version, f"{counts.operations:,}", f"{counts.elements / 1e6:,.0f}"),
        *(f"{counts.read / 1e6:,.0f}", f"{counts.written / 1e6:,.0f}"),
        *(f"{counts.gathers:,}", f"{counts.scatters:,}", "" if kernels is None else f"{kernels:,}"),
    ]
    note = f" at least: {counts.open_loops} loop(s) depend on the data, and count once"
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
        f"| Gathers | Scatters | Kernels |\n{'|---' * 10}|"
    )
    with ExitStack() as stack:
        sources = {RELEASED: stack.enter_context(released_source())} if flags.released else {}
        sources["working tree"] = ROOT
        for platform, case, version in product(flags.platforms, flags.cases, sources):
            if not (version == RELEASED and CASES[case][1]):
                print(_row(sources[version], version, platform, case), flush=True)


if __name__ == "__main__":
    main()
