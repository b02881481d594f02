"""Sizing a training step's micro-batches to a GPU's memory."""

from dataclasses import replace

import numpy as np

from aajax.distributed.forecast import bytes_of, cost_of
from aajax.distributed.hosts import from_every_host
from aajax.runs.progress import Progress
from aajax.train.data_parallel import plan_layout
from aajax.train.plan import TrainPlan
from aajax.train.programs import step_program

_USABLE = 0.7  # of the memory that JAX may take. The rest is for fragmentation and autotuning.
_MOST_GROWTH = 8  # so that the estimate stays near the size that was measured


def sized_to_memory(plan: TrainPlan, progress: Progress) -> TrainPlan:
    """On a GPU, the plan with as many groups at once as fit, by the compiler's count of bytes.

    It goes by the memory that JAX may take, and not by what is free, so that a resumed run on the
    same devices gets the same size.
    """
    layout, cluster = plan.layout, plan.cluster
    if not cluster.is_gpu or layout.groups * layout.accumulation_steps == 1:
        return plan
    limit = min((each.memory_stats() or {}).get("bytes_limit", 0) for each in cluster.local_devices)
    if not (limit := int(from_every_host(np.array([limit >> 20], np.int32)).min()) << 20):
        return plan  # JAX's "platform" allocator states no limit
    progress.say("Compiling one step, to size the micro-batches to the GPU's memory")
    step = step_program(plan)
    fixed = step.resident_bytes + bytes_of(step.arguments[0].variables)
    times = min((_USABLE * limit - fixed) / max(cost_of(step).memory - fixed, 1), _MOST_GROWTH)
    # Every host must take the same steps, and each has compiled its own program.
    groups = from_every_host(np.array([max(times * layout.groups, 1)], np.int32)).min()
    batch_size, micro_batch = plan.config.optimizer.batch_size, int(groups) * layout.group_size
    sized = plan_layout(batch_size, layout.group_size, cluster, micro_batch)
    return plan if sized == layout else replace(plan, layout=sized)
