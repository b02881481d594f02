"""What a run would cost on a TPU, by the TPU compiler's estimates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from aajax.distributed.tpus import Tpu
from aajax.errors import InputError

_GIB = 2**30


class Program(NamedTuple):
    """A jitted or pmapped function as a run calls it.

    Attributes:
        arguments: their shapes and dtypes, with a leading axis over all the function's devices.
        calls: how often the run calls it.
        trips: if the function is a loop, how often that repeats. The compiler counts it once.
        resident_bytes: the size of the other arrays that are on a device while it runs.
    """

    function: Any
    arguments: tuple[Any, ...]
    calls: int
    trips: float = 1
    resident_bytes: int = 0


class Cost(NamedTuple):
    seconds: float  # of one call: the compiler's lower bound, from operations and bytes moved
    memory: int  # bytes a device


@dataclass(frozen=True)
class Forecast:
    """The compiler's estimates for a whole run.

    Attributes:
        costs: of each program.
        memory: the most bytes that a device needs.
        seconds: a lower bound, without reading data, compiling or saving.
        augmentation_share: of the time of a training step. It is a lower bound: on large images,
            some operations run in a loop that depends on the draws, which is counted once.
    """

    tpu: Tpu
    costs: dict[str, Cost]
    memory: int
    seconds: float
    augmentation_share: float


def forecast(
    programs: Mapping[str, Program],
    tpu: Tpu,
    advice: str,
    report: Callable[[Mapping[str, str]], None],
) -> Forecast:
    """Compiles every program, and reports each as a row of a table.

    `programs` has a "step", and that step's "augmentation" alone. `advice` says how to use less
    memory.
    """
    report({"compiling": f"for {tpu.name}; a large model can take minutes"})
    step, alone = programs["step"], programs["augmentation"]
    costs = {"augmentation": cost_of(alone)}
    # A long policy runs as a loop, which the estimate of the step counts only once.
    uncounted = costs["augmentation"].seconds * (1 - 1 / alone.trips)
    for name, program in programs.items():
        cost = costs.get(name) or cost_of(program)
        if program is step:
            cost = cost._replace(seconds=cost.seconds + uncounted * step.trips)
        costs[name] = cost
        if cost.memory > tpu.memory:
            raise InputError(
                f"the {name} needs {cost.memory / _GIB:.1f} GiB a core, and a {tpu.name} has "
                f"{tpu.memory / _GIB:g}; {advice}"
            )
        calls = f", {program.calls:,} time(s)" if program.calls else ""
        report({name: f"{cost.memory / _GIB:5.2f} GiB, {1e3 * cost.seconds:,.2f} ms{calls}"})
    return Forecast(
        tpu,
        costs,
        memory=max(cost.memory for cost in costs.values()),
        seconds=sum(costs[name].seconds * program.calls for name, program in programs.items()),
        augmentation_share=costs["augmentation"].seconds
        * step.trips
        / max(costs["step"].seconds, 1e-12),
    )


def cost_of(program: Program) -> Cost:
    compiled = program.function.lower(*program.arguments).compile()
    sizes = compiled.memory_analysis()
    memory = (
        sizes.argument_size_in_bytes
        + sizes.output_size_in_bytes
        - sizes.alias_size_in_bytes
        + sizes.temp_size_in_bytes
        + sizes.generated_code_size_in_bytes
    )
    seconds = compiled.cost_analysis().get("optimal_seconds", 0.0)
    if seconds < 0:
        # From v4 on, the compiler adds custom calls of its own, and counts each as -1 second. So
        # only the fraction of a second is known. That is too low if the true time is over a second.
        seconds %= 1
    return Cost(seconds * program.trips, memory + program.resident_bytes)


def flops_of(function: Callable[..., Any], *arguments: Any, platform: str | None = None) -> float:
    """The arithmetic of one call, by the compiler's count. Only a CPU counts another `platform`."""
    traced = jax.jit(function).trace(*arguments)
    lowered = traced.lower(lowering_platforms=(platform,) if platform else None)
    # Some backends count only what they have compiled.
    counts: Any = lowered.cost_analysis() or lowered.compile().cost_analysis()
    return counts.get("flops", 0.0)


def shapes_of(tree: Any, *leading: int) -> Any:
    """The shapes and dtypes of `tree`, with more axes in front."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype), tree)


def bytes_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
