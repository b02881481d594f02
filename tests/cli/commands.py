"""Running the commands as a user does."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from aajax.cli.main import main

ROOT = Path(__file__).parents[2]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def refusal(arguments, capsys):
    """The one line with which a command refuses."""
    capsys.readouterr()
    assert main(arguments) == 2
    (message,) = capsys.readouterr().err.splitlines()
    return message


@contextmanager
def no_room_past(size):
    """A full disk: no file can grow past that many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def kill_when(condition, arguments, cwd):
    """Starts a launcher on as many devices as the tests have, and kills it with SIGKILL."""
    command = [sys.executable, ROOT / "launch" / f"{arguments[0]}.py", *arguments[1:]]
    with subprocess.Popen(
        command, cwd=cwd, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    ) as process:
        try:
            deadline = time.monotonic() + 300
            while not condition():
                assert process.poll() is None, "the command ended before it could be killed"
                assert time.monotonic() < deadline
                time.sleep(0.01)
        finally:
            process.kill()
