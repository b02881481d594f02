"""Runs in a bucket that is only in memory: python -m tests.distributed.bucket DIR

At the end, the bucket is copied to DIR.
"""

import sys
import time

import fsspec
import jax
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from aajax import files
from aajax.cli.main import main
from aajax.errors import InputError
from aajax.files import as_path
from aajax.runs import lock
from aajax.train import load_model
from tests.distributed.runs import search, train


class Bucket(MemoryFileSystem):
    """As Cloud Storage does, it names objects without the scheme, and cannot append or rename."""

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://"))

    def glob(self, path, **options):
        return [name.lstrip("/") for name in super().glob(path, **options)]

    def _open(self, path, mode="rb", **options):
        assert "a" not in mode
        return super()._open(path, mode, **options)

    def mv(self, *arguments, **options):
        raise NotImplementedError


def check_the_lease():
    workdir, lock.LEASE_SECONDS = as_path("gs://pretend/leased"), 2
    with lock.locked(workdir):
        time.sleep(3)  # so it has been renewed
        with pytest.raises(InputError, match="in use"), lock.locked(workdir):
            pass
        left_by_a_kill = (workdir / ".lease").read_text()
    (workdir / ".lease").write_text(left_by_a_kill)
    time.sleep(2)
    with lock.locked(workdir):
        pass


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    files.BUCKET_WRITE_SECONDS = 0
    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, Bucket, clobber=True)

    assert main(search("gs://pretend/search", "--samples=7")) == 0
    assert main(search("gs://pretend/search")) == 0
    assert main(train("gs://pretend/train", "--epochs=2")) == 0
    Bucket().pipe("pretend/train/checkpoints/9/default/_METADATA", b"an upload that was cut off")
    assert load_model("gs://pretend/train").step == 6
    assert main(train("gs://pretend/train")) == 0
    check_the_lease()
    Bucket().get("pretend/", sys.argv[1], recursive=True)
