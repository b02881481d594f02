"""From the hardware options of a run to its cluster."""

import os
import re
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies

from aajax.distributed import hosts
from aajax.distributed.devices import Cluster, use_every_core
from aajax.distributed.tpus import Tpu, tpu_named
from aajax.errors import InputError, first_line
from aajax.options import SWITCH, Options, count, option, text


@dataclass(frozen=True, kw_only=True)
class HardwareOptions(Options):
    """Hardware (several hosts on Cloud TPU or Slurm need no options)."""

    tpu: str | None = option("the type of TPU that this must run on, such as v3-8", text("TYPE"))
    simulate: bool = option("run on as many CPU devices as that TPU has", SWITCH, default=False)
    compile_only: bool = option(
        "only compile for that TPU, which works on any x86 Linux", SWITCH, default=False
    )
    coordinator: str | None = option("where process 0 of several hosts listens", text("HOST:PORT"))
    num_processes: int | None = option("how many hosts there are", count())
    process_id: int | None = option("this host's number, from 0", count(0))


def find_cluster(options: HardwareOptions | None = None) -> Cluster:
    """Returns the devices of a run. It starts JAX, so call it before anything uses a device."""
    _check_together(options := options or HardwareOptions())
    tpu = tpu_named(options.tpu) if options.tpu else None
    if tpu:
        prepare_compiler(tpu)
    if tpu and options.compile_only:
        return aot_topology(tpu)
    if tpu and options.simulate:
        _simulate(tpu, options.num_processes or 1)
    else:
        use_every_core()
    if options.coordinator:
        hosts.join(options.coordinator, options.num_processes or 1, options.process_id or 0)
    elif not options.simulate:
        hosts.join_if_launched_together()
    return _attached(tpu) if tpu and not options.simulate else Cluster.found()


def prepare_compiler(tpu: Tpu) -> None:
    """Call it before JAX runs. The user's own compiler options stay last, where they win.

    For v6e the compiler recurses so deeply on a ResNet-200 that its stacks of 1 MiB overflow.
    """
    if tpu.name.startswith("v6e"):
        stacks = "xla_internal_thread_stack_size_bytes", "fibers_default_thread_stack_size"
        options = "".join(f"--{name}={64 * 2**20} " for name in stacks)
        os.environ["LIBTPU_INIT_ARGS"] = options + os.environ.get("LIBTPU_INIT_ARGS", "")


def aot_topology(tpu: Tpu) -> Cluster:
    """Devices to compile for ahead of time. They cannot run anything."""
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
            '`compile_only` needs the TPU compiler, which runs on x86 Linux: pip install "jax[tpu]"'
            f" ({first_line(error)})"
        ) from None
    return Cluster(tuple(devices), tpu.hosts)


def _check_together(options: HardwareOptions) -> None:
    modes = [name for name in ("simulate", "compile_only") if getattr(options, name)]
    if modes and not options.tpu:
        raise InputError(f'`{modes[0]}` needs a TPU type, such as `tpu="v3-8"`')
    if len(modes) > 1:
        raise InputError("`simulate` is not allowed with `compile_only`")
    address, total, index = options.coordinator, options.num_processes, options.process_id
    if (address, total, index) == (None, None, None):
        return
    if address is None or total is None or index is None:
        raise InputError("give `coordinator`, `num_processes` and `process_id` together")
    if not (match := re.fullmatch(r"\S+:(\d{1,5})", address)) or not 0 < int(match[1]) < 2**16:
        raise InputError(f"`coordinator` must be HOST:PORT, got {address!r}")
    if index >= total:
        raise InputError(f"`process_id` counts from 0, so it is at most {total - 1}")


def _simulate(tpu: Tpu, processes: int) -> None:
    if tpu.devices % processes:
        raise InputError(f"{processes} processes cannot share {tpu.name}'s {tpu.devices} devices")
    try:
        jax.config.update("jax_num_cpu_devices", tpu.devices // processes)
    except RuntimeError:
        raise InputError("`simulate` needs a process in which JAX has not run yet") from None
    jax.config.update("jax_platforms", "cpu")


def _attached(tpu: Tpu) -> Cluster:
    asked = f'`tpu="{tpu.name}"`'
    advice = "`simulate` runs on CPU devices instead, and `compile_only` compiles for the TPU here"
    try:
        cluster = Cluster.found()
    except RuntimeError as error:
        raise InputError(f"{asked}, but JAX cannot start ({first_line(error)}); {advice}") from None
    found = f"{asked} is {tpu.devices} x {tpu.kinds[0]}, but JAX has {cluster.describe()}"
    if cluster.devices[0].platform != "tpu":
        raise InputError(f'{found}. On a TPU VM, pip install ".[tpu]". Elsewhere, {advice}')
    if cluster.devices[0].device_kind not in tpu.kinds or len(cluster.devices) != tpu.devices:
        raise InputError(f"{found}. Give this slice's type, and start the command on every host")
    return cluster
