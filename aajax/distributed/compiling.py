"""Compiling for a TPU that is not there, and what the compiler then knows."""

import os
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from aajax.distributed.devices import Cluster
from aajax.distributed.tpus import Tpu
from aajax.errors import InputError


class Program(NamedTuple):
    """A jitted or pmapped function as a run calls it.

    Attributes:
        arguments: their shapes and dtypes, with a leading axis over all the function's devices.
        calls: how often the run calls it.
        trips: of the loop that is its body. The compiler's estimate counts a body once.
        bystanders: bytes of other arrays that are on a device while it runs.
    """

    function: Any
    arguments: tuple[Any, ...]
    calls: int
    trips: float = 1
    bystanders: int = 0


class Cost(NamedTuple):
    seconds: float  # a call: the compiler's lower bound, from operations and bytes moved
    memory: int  # bytes a device


def prepare_compiler(tpu: Tpu) -> None:
    """Call it before JAX runs. The user's own flags stay last, where they win.

    For v6e the compiler recurses so deeply on a ResNet-200 that its stacks of 1 MiB overflow.
    """
    if tpu.name.startswith("v6e"):
        stacks = "xla_internal_thread_stack_size_bytes", "fibers_default_thread_stack_size"
        flags = "".join(f"--{name}={64 * 2**20} " for name in stacks)
        os.environ["LIBTPU_INIT_ARGS"] = flags + os.environ.get("LIBTPU_INIT_ARGS", "")


def absent_cluster(tpu: Tpu) -> Cluster:
    """Devices that can be compiled for and cannot run. Call it before JAX runs."""
    prepare_compiler(tpu)
    jax.config.update("jax_platforms", "cpu")
    # Without these, libtpu asks a cloud's metadata server where it is.
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
        TPU_ACCELERATOR_TYPE="v3-8",  # of the pretended host; the topology decides the target
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",  # its lock guards chips, and none is used
    )
    options: dict[str, Any] = {"chip_config_name": "megacore"} if tpu.megacore else {}
    if tpu.devices == 1:
        options["chips_per_host_bounds"] = 1, 1, 1
    try:
        devices = topologies.get_topology_desc(tpu.topology, "tpu", **options).devices
    except RuntimeError as error:
        raise InputError(
            '--compile-only needs the TPU compiler, which runs on x86 Linux: pip install "jax[tpu]"'
            f" ({str(error).splitlines()[0]})"
        ) from None
    return Cluster(tuple(devices), tpu.hosts)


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
        # The compiler counts -1 second for each custom call, such as the joins of prefetched slices
        # that it makes from v4 on. The fraction is the rest: too low, if that is over a second.
        seconds %= 1
    return Cost(seconds * program.trips, memory + program.bystanders)


def shapes_of(tree: Any, *leading: int) -> Any:
    """The shapes and dtypes of `tree`, with more axes in front."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype), tree)


def bytes_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
