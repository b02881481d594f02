"""Several hosts that run the same command. Only the first, the leader, touches the workdir."""

import functools
import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from aajax.errors import DivergedError, InputError
from aajax.files import bucket_errors

HEARTBEAT_SECONDS = 30  # a host that is silent for this long stops the others
_EXIT_SECONDS = 10
_SHARED_ERRORS = {kind.__name__: kind for kind in (InputError, DivergedError, OSError)}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_leader_is_alone = threading.Lock()


def join(coordinator: str, count: int, index: int) -> None:
    """Waits for all the hosts. A coordinator on loopback accepts only local connections."""
    on_loopback = coordinator.startswith(("localhost:", "127.", "[::1]:"))
    _initialize(
        coordinator_address=coordinator,
        num_processes=count,
        process_id=index,
        coordinator_bind_address=coordinator if on_loopback else None,
        cluster_detection_method="deactivate",
    )


def join_if_launched_together() -> None:
    """Joins the other hosts of a Cloud TPU slice or of a Slurm job step, if this is in one."""
    if is_slurm_step():
        _initialize(cluster_detection_method="slurm")
    elif "tpu" in (jax.config.values["jax_platforms"] or ""):  # as JAX sets it where it sees chips
        with suppress(ValueError):  # no slice is described, as in a notebook: this host is alone
            _initialize()


def is_leader() -> bool:
    """It starts no backend."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def is_slurm_step() -> bool:
    """Whether this process is one of several that `srun` started."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1


def force_exit(status: int) -> None:
    """Makes sure that this process ends: on exit JAX waits for hosts that may never come."""
    if jax.distributed.is_initialized():
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()


def on_leader(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a function run only on the leader. Every host gets its result (as JSON) or error."""

    @functools.wraps(function)
    def shared(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if jax.process_count() == 1 or _leader_is_alone.locked():
            with bucket_errors():
                return function(*arguments, **options)
        result = failure = None
        if jax.process_index() == 0:
            try:
                with _leader_is_alone, bucket_errors():
                    result = function(*arguments, **options)
            except tuple(_SHARED_ERRORS.values()) as error:
                kinds = (name for name, kind in _SHARED_ERRORS.items() if isinstance(error, kind))
                failure = next(kinds), str(error)
        result, failure = _broadcast_json([result, failure])
        if failure:
            raise _SHARED_ERRORS[failure[0]](failure[1])
        return result

    return shared


def arrays_from_leader(read: Callable[[], Result], like: Any) -> Result:
    """As `on_leader`, for a tree of arrays with the shapes of `like`."""
    tree = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)

    @on_leader
    def fill() -> None:
        nonlocal tree
        tree = read()

    fill()
    return multihost_utils.broadcast_one_to_all(tree)


def from_every_host(rows: np.ndarray) -> np.ndarray:
    """Each host's rows, joined in the order of the hosts."""
    return multihost_utils.process_allgather(rows, tiled=True)


def _initialize(**settings: Any) -> None:
    if jax.distributed.is_initialized():  # by an earlier run, or by the user's own program
        return
    # JAX's own handler would replace the SIGTERM handler in `preemption`.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS, **settings)


def _broadcast_json(value: Any) -> Any:
    text = json.dumps(value).encode()
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
    room = 2 ** max(length.bit_length(), 12)  # every new size is a new compilation
    padded = np.frombuffer(text[:room].ljust(room), np.uint8)
    return json.loads(multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes())
