"""The released version of aajax, for the benchmarks that compare the working tree with it."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RELEASED = "4ba45e2"
ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def released_source() -> Iterator[Path]:
    """A folder that has the released package, from git. Put it on a new process's PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", RELEASED, "aajax"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)
