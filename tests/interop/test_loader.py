import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.isolation import isolated
from tests.test_examples import needs_torch


@needs_torch
@pytest.mark.integration
def test_workers_and_epochs_draw_differently_and_torchs_seed_repeats_them():
    command = isolated([sys.executable, Path(__file__).with_name("loader.py"), "fork", "spawn"])
    forked, spawned = json.loads(subprocess.check_output(command))
    assert len(set(forked)) == 4
    assert spawned == forked
