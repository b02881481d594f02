"""What the releases wrote, with the commands that made it.

Commit 4c6033e wrote format 1, and commit 4ba45e2 format 2, both on four CPU devices. Of format 2,
`unfinished` has each search as it was after half of its trials. To keep them small, they have no
report, no controller and only their last checkpoint, and the path of their weights is relative.
"""

import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = FIXTURES / "format_1"
FORMAT_2 = FIXTURES / "format_2"
FORMAT_2_COMMANDS = json.loads((FORMAT_2 / "commands.json").read_text())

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


def copy_everything(folder, release=RELEASED):
    """Makes `folder` the working directory in which those commands ran."""
    shutil.copytree(release, folder, dirs_exist_ok=True)
    shutil.copy(FIXTURES / "stripes.npz", folder)
