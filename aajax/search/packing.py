"""How children are shared out over devices, and how much a device is given at once."""

import math
from dataclasses import dataclass

from aajax.distributed.devices import Cluster

FILLING_FLOPS = 20e9  # a step with fewer leaves most of an accelerator waiting
MAX_CHILDREN_A_DEVICE = 8
MAX_STEPS_A_DISPATCH = 200  # progress and SIGTERM are noticed between dispatches


@dataclass(frozen=True)
class Packing:
    """A round trains `children` on each device, `steps` of their steps to a call from Python."""

    children: int = 1
    steps: int = 1


def plan_packing(
    cluster: Cluster, samples: int, step_flops: float, total_steps: int, children: int | None = None
) -> Packing:
    """For updates of `samples` policies. `children` overrides the choice of how many to a device.

    A CPU is slower for both: many times inside `lax.scan`, and a few times under `vmap`.
    """
    if cluster.is_cpu:
        return Packing(children or 1)
    steps = max(n for n in range(1, MAX_STEPS_A_DISPATCH + 1) if total_steps % n == 0)
    share = math.ceil(samples / len(cluster.devices))
    most = min(max(int(FILLING_FLOPS / step_flops), 1), MAX_CHILDREN_A_DEVICE)
    return Packing(children or max(n for n in range(1, most + 1) if share % n == 0), steps)


def filling(samples: int, cluster: Cluster, children: int = 1) -> int:
    """The least number of samples an update, from `samples` up, that leaves no slot spare."""
    slots = children * len(cluster.devices)
    return math.ceil(samples / slots) * slots
