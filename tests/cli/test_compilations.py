"""The commands keep what they compile."""

import os
import subprocess
import sys

import pytest
from PIL import Image

import aajax

pytestmark = pytest.mark.integration

_PREVIEW = "from aajax.cli.main import main; exit(main(['preview', 'policy.json', 'red.png']))"


@pytest.fixture
def preview(tmp_path):
    Image.new("RGB", (8, 8), (255, 0, 0)).save(tmp_path / "red.png")
    aajax.Policy.from_sub_policies([[("Invert", 1, 0)]]).save(tmp_path / "policy.json")

    def run(**variables):
        environment = os.environ | {
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        del environment["JAX_COMPILATION_CACHE_DIR"]
        command, options = [sys.executable, "-c", _PREVIEW], {"capture_output": True, "text": True}
        return subprocess.run(
            command, cwd=tmp_path, env=environment | variables, check=True, **options
        ).stderr

    return run


def test_a_second_run_compiles_nothing(preview, tmp_path):
    assert preview() == ""
    assert list((tmp_path / "cache/aajax/compilations").glob("jit_run_on_images*"))
    log = preview(JAX_LOG_COMPILES="1")
    assert log.count("Persistent compilation cache hit") == log.count("Compiling jit") > 0


def test_a_folder_that_the_user_gave_jax_is_kept(preview, tmp_path):
    preview(JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"))
    assert list((tmp_path / "own").glob("jit_run_on_images*"))
    assert not (tmp_path / "cache/aajax").exists()
