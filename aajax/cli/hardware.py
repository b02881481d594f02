"""The flags that say where a command runs, and finding that hardware."""

import argparse
import re

import jax

from aajax.cli import flags as shared
from aajax.distributed import hosts
from aajax.distributed.compiling import absent_cluster, prepare_compiler
from aajax.distributed.devices import Cluster, use_every_core
from aajax.distributed.tpus import Tpu, tpu_named
from aajax.errors import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware")
    group.add_argument("--tpu", type=_tpu, metavar="TYPE", help="the TPU this must be on, as v3-8")
    add = group.add_mutually_exclusive_group().add_argument
    add("--simulate", action="store_true", help="run on as many CPU devices as that TPU has")
    add("--compile-only", action="store_true", help="compile for that TPU, on any x86 Linux")
    add = parser.add_argument_group("several hosts (Cloud TPU and Slurm need none)").add_argument
    add("--coordinator", type=_address, metavar="HOST:PORT", help="where process 0 listens")
    add("--num-processes", type=shared.whole_number(1), metavar="N")
    add("--process-id", type=shared.whole_number(0), metavar="N", help="from 0")


def cluster_from(flags: argparse.Namespace) -> Cluster:
    """Starts JAX, so nothing that uses a device may come before it."""
    _check_together(flags)
    if flags.compile_only:
        return absent_cluster(flags.tpu)
    if flags.tpu:
        prepare_compiler(flags.tpu)
    if flags.simulate:
        _simulate(flags.tpu, flags.num_processes or 1)
    else:
        use_every_core()
    if flags.coordinator:
        hosts.join(flags.coordinator, flags.num_processes, flags.process_id)
    elif not flags.simulate:
        hosts.join_if_launched_together()
    return _attached(flags.tpu) if flags.tpu and not flags.simulate else Cluster.found()


def _check_together(flags: argparse.Namespace) -> None:
    if (flags.simulate or flags.compile_only) and not flags.tpu:
        raise InputError("--simulate and --compile-only need a type, such as --tpu=v3-8")
    given = [
        each is not None for each in (flags.coordinator, flags.num_processes, flags.process_id)
    ]
    if any(given) and not all(given):
        raise InputError("give --coordinator, --num-processes and --process-id together")
    if all(given) and flags.process_id >= flags.num_processes:
        raise InputError(f"--process-id counts from 0, so it is at most {flags.num_processes - 1}")


def _simulate(tpu: Tpu, processes: int) -> None:
    if tpu.devices % processes:
        raise InputError(f"{processes} processes cannot share {tpu.name}'s {tpu.devices} devices")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", tpu.devices // processes)


def _attached(tpu: Tpu) -> Cluster:
    advice = "--simulate runs on CPU devices instead, and --compile-only compiles for the TPU here"
    try:
        cluster = Cluster.found()
    except RuntimeError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"--tpu={tpu.name}, but JAX cannot start ({reason}); {advice}") from None
    found = f"--tpu={tpu.name} is {tpu.devices} x {tpu.kinds[0]}, but JAX has {cluster.describe()}"
    if cluster.devices[0].platform != "tpu":
        raise InputError(f'{found}. On a TPU VM, pip install ".[tpu]". Elsewhere, {advice}')
    if cluster.devices[0].device_kind not in tpu.kinds or len(cluster.devices) != tpu.devices:
        raise InputError(f"{found}. Give this slice's type, and start the command on every host")
    return cluster


def _tpu(text: str) -> Tpu:
    try:
        return tpu_named(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(error) from None


def _address(text: str) -> str:
    if not (match := re.fullmatch(r"\S+:(\d{1,5})", text)) or not 0 < int(match[1]) < 2**16:
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, got {text!r}")
    return text
