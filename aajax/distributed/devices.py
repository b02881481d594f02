"""Which devices a run has, and putting arrays on them the way pmap wants."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Cluster:
    """Devices in order of host, the same number on each. This process is host number `host`."""

    devices: tuple[Any, ...]
    hosts: int = 1
    host: int = 0

    @classmethod
    def found(cls) -> Self:
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        return cls(tuple(devices), jax.process_count(), jax.process_index())

    @property
    def local_devices(self) -> tuple[Any, ...]:
        each = len(self.devices) // self.hosts
        return self.devices[self.host * each :][:each]

    @property
    def is_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def is_gpu(self) -> bool:
        return self.devices[0].platform == "gpu"

    @property
    def compute_dtype(self) -> DTypeLike:
        is_slow = self.is_cpu or any(map(_lacks_bfloat16, self.devices))
        return jnp.float32 if is_slow else jnp.bfloat16

    def at_most(self, count: int) -> Self:
        """Keeps the first `count` devices, except on several hosts, which must all take part."""
        return self if self.hosts > 1 else type(self)(self.devices[:count])

    def describe(self) -> str:
        hosts = f" on {self.hosts} hosts" if self.hosts > 1 else ""
        return f"{len(self.devices)} x {self.devices[0].device_kind}{hosts}"


def use_every_core() -> None:
    """Gives a CPU one JAX device a core, unless the user chose a number or JAX has started.

    A small network trains almost as fast on one core as on two, so one device would waste cores.
    """
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 1:
        with suppress(RuntimeError):  # JAX has started, and keeps the devices that it has
            jax.config.update("jax_num_cpu_devices", CORES)


def copy_to_each(tree: Any, devices: Sequence[Any]) -> Any:
    """`tree` with a leading axis that holds one copy on each device, ready for pmap."""
    copies = jax.tree.map(lambda x: np.broadcast_to(x, (len(devices), *np.shape(x))), tree)
    return spread_over(copies, devices)


def spread_over(tree: Any, devices: Sequence[Any]) -> Any:
    """`tree` with one row of its leading axis on each device."""
    return jax.pmap(_unchanged, devices=devices)(tree)


def _lacks_bfloat16(device: Any) -> bool:
    """NVIDIA's GPUs have it from compute capability "8.0". AMD's give a name, such as "gfx90a"."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return major.isdigit() and int(major) < 8


def _unchanged(tree: Any) -> Any:
    return tree


def one_thread() -> threadpool_limits:
    """For small NumPy products, which BLAS's threads make far slower on a busy machine."""
    return threadpool_limits(1, user_api="blas")
