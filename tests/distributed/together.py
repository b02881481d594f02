"""Two hosts of two CPU devices that run one command, in one network namespace.

As a script it is their parent: python -m tests.distributed.together FOLDER flags|slurm ARGUMENT...
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Hosts:
    def __init__(self, parent, folder):
        self._parent, self._folder = parent, folder

    def wait_until(self, condition):
        deadline = time.monotonic() + 400
        while not condition():
            assert self._parent.poll() is None, self.output(0) + self.output(1)
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def send(self, host, number):
        os.kill(int((self._folder / f"{host}.pid").read_text()), number)

    def statuses(self, within=400):
        return [int(text) for text in self._parent.communicate(timeout=within)[0].split()]

    def output(self, host):
        return (self._folder / f"{host}.out").read_text()


@contextmanager
def two_hosts(arguments, folder, found_by="flags"):
    from tests.isolation import isolated

    command = isolated([sys.executable, "-m", __name__, folder, found_by, *arguments])
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, start_new_session=True
    ) as parent:
        try:
            yield Hosts(parent, folder)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)


def _start(host, folder, found_by, command, *flags):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    if found_by == "flags":
        flags += "--coordinator=127.0.0.1:12399", "--num-processes=2", f"--process-id={host}"
    else:
        step = {"JOB_ID": 1, "STEP_NODELIST": "localhost", "NTASKS": 2, "STEP_NUM_TASKS": 2}
        step |= {"PROCID": host, "LOCALID": host}
        environment |= {f"SLURM_{name}": str(value) for name, value in step.items()}
    with (Path(folder) / f"{host}.out").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, f"launch/{command}.py", *flags],
            env=environment,
            stdout=output,
            stderr=output,
        )
    (Path(folder) / f"{host}.pid").write_text(str(process.pid))
    return process


if __name__ == "__main__":
    print(*(process.wait() for process in [_start(host, *sys.argv[1:]) for host in (0, 1)]))
