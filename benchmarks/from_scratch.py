"""Do `search` and `train` work together on photos? python benchmarks/from_scratch.py FOLDER ...

Each folder has train/, val/ and test/. It runs the two commands with their defaults, and then the
same training without a search: with only flips, and with crops and flips. It prints the times
beside those that the plans gave. A command that has finished is not run again.
"""

import argparse
import io
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from aajax import Policy
from aajax.files import write_atomically
from aajax.train import load_model

LAUNCH = Path(__file__).parents[1] / "launch"
SECONDS = {"second": 1, "minute": 60, "hour": 3600}
SHAPES = ("same", "oblong", "mixed")


def reshaped(folder: Path, shape: str, copy: Path) -> Path:
    """Oblong photos are all 171x128. Mixed ones have sides from 96 to 256, at up to 3:2."""
    if shape == "same":
        return folder
    random = np.random.RandomState(0)
    for file in sorted(folder.glob("*/*/*.*")):
        size = (171, 128)
        if shape == "mixed":
            side, aspect = random.uniform(118, 209), 1.5 ** random.uniform(-0.5, 0.5)
            size = round(side * aspect), round(side / aspect)
        if not (path := copy / file.relative_to(folder).with_suffix(".png")).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            image = Image.open(file).convert("RGB").resize(size, Image.Resampling.BICUBIC)
            image.save(png := io.BytesIO(), "PNG")
            write_atomically(path, png.getvalue())
    return copy


def timed(script: str, workdir: Path, *flags: str) -> dict[str, Any]:
    """Returns the minutes that a command took, from its start, and those that its plan gave."""
    if not (result := workdir.with_suffix(".json")).exists():
        command = [sys.executable, str(LAUNCH / script), f"--workdir={workdir}", *flags]
        is_new, start = not workdir.exists(), time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        took = (time.monotonic() - start) / 60 if is_new else np.nan
        workdir.with_suffix(".log").write_text(output)
        time_row = re.search(r"time +about ([\d.]+) (second|minute|hour)", output)
        planned = float(time_row[1]) * SECONDS[time_row[2]] / 60 if time_row else np.nan
        write_atomically(result, json.dumps({"took": took, "planned": planned}).encode())
    return json.loads(result.read_text())


def row_of(folder: Path, shape: str, flags: argparse.Namespace) -> list[str]:
    (runs := flags.workdir / f"{folder.name}-{shape}").mkdir(parents=True, exist_ok=True)
    data = f"--dataset={reshaped(folder, shape, runs / folder.name)}"
    Policy.from_sub_policies([[("FlipX", 0.5, 0)]]).save(flips := runs / "only-flips.json")
    search = timed(
        "search.py", runs / "search", data, f"--budget={flags.budget}", "--verdict-seeds=0"
    )
    train = timed("train.py", runs / "found", data, f"--policy={runs / 'search'}")
    timed("train.py", runs / "flips", data, f"--policy={flips}", "--preprocessing=none")
    timed("train.py", runs / "crops", data, "--flip", "--policy=none")
    names = "found", "flips", "crops"
    scores = (load_model(runs / name).metrics["test"]["top1"] for name in names)
    times = (f"{each['took']:.1f} ({each['planned']:.1f})" for each in (search, train))
    return [f"{folder.name}, {shape}", *times, *(f"{100 * each:.1f}" for each in scores)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--workdir", type=Path, default=Path("runs/from_scratch"))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES[:1])
    parser.add_argument("--budget", default="10m", help="of the search")
    flags = parser.parse_args()
    times = "Search, minutes (planned) | Training, minutes (planned)"
    print(f"| Data | {times} | Found | Only flips | Crops and flips |")
    for folder in flags.folders:
        for shape in flags.shapes:
            print(f"| {' | '.join(row_of(folder, shape, flags))} |", flush=True)


if __name__ == "__main__":
    main()
