"""Which devices there are, and putting arrays on them the way pmap wants."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_every_core() -> None:
    """Gives a CPU one JAX device a core, unless the user chose a number. Call it before JAX runs.

    A small network trains almost as fast on one core as on two, so cores pay only as devices.
    """
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 1:
        jax.config.update("jax_num_cpu_devices", CORES)


def compute_dtype() -> DTypeLike:
    return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16


def describe(devices: Sequence[Any]) -> str:
    return f"{len(devices)} x {devices[0].device_kind}"


def copy_to_each(tree: Any, devices: Sequence[Any]) -> Any:
    """`tree` with a leading axis that holds one copy on each device, ready for pmap."""
    copies = jax.tree.map(lambda x: np.broadcast_to(x, (len(devices), *np.shape(x))), tree)
    return jax.pmap(lambda x: x, devices=devices)(copies)
