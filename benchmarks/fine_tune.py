"""The default fine-tune of a ResNet-18, beside a PyTorch script with the same recipe.

    python benchmarks/fine_tune.py FOLDER --peers .venv/peers/bin/python

FOLDER has train/, val/ and test/, each with class folders. The two take turns, and each run is a
whole process, so its time includes imports, compilation and scoring.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WEIGHTS = "timm/resnet18.a1_in1k"
HERE = Path(__file__).parent


def timed(*command: object) -> tuple[float, str]:
    start = time.monotonic()
    printed = subprocess.check_output(list(map(str, command)), text=True)
    return time.monotonic() - start, printed


def both(folder: Path, seed: int, workdir: Path, peers: str) -> dict[str, tuple[float, float]]:
    """The test accuracy and the seconds of each. PyTorch reads the recipe from aajax's workdir."""
    flags = f"--dataset={folder}", f"--weights={WEIGHTS}", f"--seed={seed}", f"--workdir={workdir}"
    ours, _ = timed(sys.executable, HERE.parent / "launch/train.py", *flags)
    last = json.loads((workdir / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["split"] == "test"
    script = HERE / "fine_tune_torch.py"
    theirs, printed = timed(peers, script, folder, WEIGHTS, workdir / "config.json")
    return {"aajax": (last["top1"], ours), "PyTorch": (float(printed), theirs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", default=sys.executable, help="a Python with torch and timm")
    flags, runs = parser.parse_args(), []

    def show(label: str, name: str, accuracy: float, seconds: float) -> None:
        print(f"{label:7} {name:8} {accuracy:.2%} in {seconds:.0f} s", flush=True)

    for seed in range(flags.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            runs.append(both(flags.folder, seed, Path(scratch), flags.peers))
        for name, result in runs[-1].items():
            show(f"seed {seed}", name, *result)
    for name in runs[0]:
        show("mean", name, *map(statistics.mean, zip(*(run[name] for run in runs), strict=True)))


if __name__ == "__main__":
    main()
