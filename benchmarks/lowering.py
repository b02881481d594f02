"""Counts the work of policies and warps for a TPU and a GPU, alone and in a sharded jit.

python benchmarks/lowering.py [--platforms tpu cuda] [--cases NAME ...] [--shardings NAME ...]

It needs no accelerator. These are counts of the exported StableHLO program, before a compiler
fuses anything, and not times. `program_counts.py` defines them. A loop whose trips depend on the
draws, called open here, gets its mean over 100 keys. A sharded jit has eight devices, each with as
many images as the one device has, and the counts are those of one of them.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count, product
from typing import Any
from unittest import mock

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import AxisType
from program_counts import MEAN_TRIPS, count_kernels, count_operations

import aajax
from aajax import transforms as T

SHAPE = (64, 224, 224, 3)
TIMM = "rand-m9-mstd0.5-inc1"
SEEDS = 100


def _always(name: str, interpolation: str = "nearest") -> T.Transform:
    policy = aajax.Policy.from_sub_policies([[(name, 1.0, 9)]])
    return T.policy(policy, interpolation=interpolation)


CASES = {
    "imagenet": T.policy("imagenet"),
    TIMM: T.policy(TIMM),
    "bilinear": T.policy(TIMM, interpolation="bilinear"),
    "Rotate": _always("Rotate"),
    "Zoom": _always("Zoom"),
    "bilinear-Rotate": _always("Rotate", "bilinear"),
    "bilinear-Zoom": _always("Zoom", "bilinear"),
    "affine-zoom": T.affine(scale=(0.5, 2)),
    "affine-rotation": T.affine(180),
    "affine-both": T.affine(180, scale=(0.5, 2)),
    "elastic": T.elastic(),
    "perspective": T.perspective(),
}
PLATFORMS = ("tpu", "cuda")
DEVICES = 8
SHARDINGS = {"none": None, "Explicit": AxisType.Explicit, "Auto": AxisType.Auto}


def _row(platform: str, case: str, sharding: str) -> str:
    axis_type = SHARDINGS[sharding]

    def program(images: jax.Array, seed: jax.Array) -> jax.Array:
        return CASES[case](images, jax.random.key(seed))

    devices = 1 if axis_type is None else DEVICES
    mesh = None if axis_type is None else jax.make_mesh((devices,), ("data",), (axis_type,))
    by_image = None if mesh is None else jax.NamedSharding(mesh, jax.P("data"))
    images = jax.ShapeDtypeStruct((devices * SHAPE[0], *SHAPE[1:]), "uint8", sharding=by_image)
    shapes = images, jax.ShapeDtypeStruct((), "uint32")
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(program), platforms=[platform], disabled_checks=anywhere)
    jax.clear_caches()
    exported = export(*shapes)
    if count_operations(exported.mlir_module()).open_loops:
        trips = _mean_trips(program, platform)
        with _at_open_loops(platform, lambda loop, _: set_xla_metadata(**trips[loop])):
            exported = export(*shapes)
    counts = count_operations(exported.mlir_module(), devices)
    millions = (each / 1e6 for each in (counts.elements, counts.read, counts.written))
    figures = [counts.operations, *millions, counts.gathers, counts.scatters]
    if platform == "cuda":
        compiled: Any = jax.jit(exported.call).lower(*shapes).compile()
        moved = compiled.cost_analysis()["bytes accessed"] / 1e6
        figures += [count_kernels(compiled.as_text()), moved]
    cells = [platform, case, sharding, *map("{:,.0f}".format, figures), "", ""][:11]
    note = f" at least: {counts.open_loops:.0f} loop(s) of unknown length count once"
    return f"| {' | '.join(cells)} |{note if counts.open_loops else ''}"


def _mean_trips(program: Callable[..., Any], platform: str) -> dict[int, dict[str, str]]:
    """By the number of each open loop. It runs, on the CPU, only what decides their trips."""
    seen: dict[int, list[int]] = defaultdict(list)

    def record(loop: int, trips: jax.Array) -> AbstractContextManager[None]:
        jax.debug.callback(lambda value: seen[loop].append(int(value)), trips)
        return nullcontext()

    @jax.jit
    def run(seed: jax.Array) -> None:
        program(jax.numpy.zeros(SHAPE, "uint8"), seed)

    # On one device `on_each_shard` changes nothing, but it would drop the callbacks.
    unsharded = [
        mock.patch(f"aajax.ops.{module}.on_each_shard", lambda function, **_: function)
        for module in ("running", "where_drawn")
    ]
    with _at_open_loops(platform, record), unsharded[0], unsharded[1]:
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
    with mock.patch.multiple(jax.lax, platform_dependent=choose, fori_loop=loop):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=PLATFORMS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--shardings", nargs="+", choices=SHARDINGS, default=list(SHARDINGS))
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    print(f"Counts, not times, for {SHAPE}. Kernels are those that XLA's CPU compiler makes.\n")
    print(
        "| Platform | Case | Sharding | Operations | Million elements | MB read | MB written "
        f"| Gathers | Scatters | Kernels | MB that they move |\n{'|---' * 11}|"
    )
    for each in product(flags.platforms, flags.cases, flags.shardings):
        print(_row(*each), flush=True)


if __name__ == "__main__":
    main()
