"""What version 0.1.0 (commit 4c6033e) wrote, with the commands that made it from stripes.npz."""

import shutil
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "format_1"

_SEARCH = ["search", "--dataset=stripes.npz", "--samples-per-update=4", "--child-epochs=30"]
COMMANDS = {
    "finished": [*_SEARCH, "--samples=6", "--verdict-seeds=2"],
    # It was killed after six trials.
    "unfinished": [
        *_SEARCH,
        *("--samples=40", "--verdict-seeds=0", "--seed=1", "--flip", "--exclude=Invert"),
    ],
    "compare": [
        "compare",
        "policy.json",
        "--dataset=stripes.npz",
        "--child-epochs=30",
        "--seeds=1",
    ],
    "train": [
        *("train", "--dataset=stripes.npz", "--arch=small", "--epochs=10", "--batch-size=32"),
        *("--group-size=8", "--schedule=steps", f"--policy={FIXTURES / 'policy_format_1.json'}"),
    ],
}
WORKDIRS = {
    "finished": Path("runs/search-stripes-quick-seed0-905a40"),
    "unfinished": Path("runs/search-stripes-quick-seed1-54da6f"),
    "compare": Path("runs/compare-stripes-seed0-3a9c67"),
    "train": Path("runs/train-stripes-small-own-seed0-2757e7"),
}


def copy_workdir(name, target):
    return shutil.copytree(RELEASED / WORKDIRS[name], target)


def copy_everything(folder):
    """Makes `folder` the working directory in which those commands ran."""
    shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    shutil.copy(FIXTURES / "stripes.npz", folder)
