"""`--compile-only`: what the TPU's compiler says of a run, before anyone pays for it."""

from collections.abc import Mapping

from aajax.cli.console import Console
from aajax.distributed.compiling import Program, cost_of
from aajax.distributed.tpus import Tpu
from aajax.errors import InputError
from aajax.train.progress import duration

_GIB = 2**30


def forecast(programs: Mapping[str, Program], tpu: Tpu, advice: str, console: Console) -> None:
    """`programs` has a "step", and its "augmentation" alone. `advice` says how to need less."""
    console.say(f"\nCompiling for {tpu.name}; a large model can take minutes")
    alone = programs["augmentation"]
    costs = {"augmentation": cost_of(alone)}
    uncounted = costs["augmentation"].seconds * (1 - 1 / alone.trips)  # a long policy's loop
    for name, program in programs.items():
        cost = costs.get(name) or cost_of(program)
        if name == "step":
            cost = cost._replace(seconds=cost.seconds + uncounted * program.trips)
        costs[name] = cost
        if cost.memory > tpu.memory:
            raise InputError(
                f"the {name} needs {cost.memory / _GIB:.1f} GiB a core, and a {tpu.name} has "
                f"{tpu.memory / _GIB:g}; {advice}"
            )
        calls = f", {program.calls:,} time(s)" if program.calls else ""
        console.table({name: f"{cost.memory / _GIB:5.2f} GiB, {1e3 * cost.seconds:,.2f} ms{calls}"})

    memory = max(cost.memory for cost in costs.values())
    share = costs["augmentation"].seconds * programs["step"].trips / costs["step"].seconds
    seconds = sum(costs[name].seconds * program.calls for name, program in programs.items())
    console.say(f"\nIt compiles for {tpu.name}. Nothing was run; these are the compiler's figures.")
    console.table(
        {
            "memory": f"{memory / _GIB:.1f} GiB a core, of {tpu.memory / _GIB:g}",
            "augmentation": f"{share:.1%} of the step, by its estimate",
            "time": f"at least {duration(seconds)}: an estimate of the lower bound, without "
            "reading data, compiling or saving",
        }
    )
