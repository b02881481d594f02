"""Times `aajax.augment` beside its peers: the same real images and policy, on one core of Linux.

python benchmarks/augment.py DATASET [--policy cifar10] [--count 512] [--image-size N] [--peers PY]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import contenders
from measuring import ROUNDS, batch_of, keep_to_one_core

import aajax

Turn = tuple[float, ...]  # seconds per batch, and the peak growth of the process in MiB


def race(job: contenders.Job, pythons: dict[str, str]) -> dict[str, list[Turn]]:
    """Runs each library in its own process. They take turns, so that noise affects all equally."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        job.save(Path(folder))
        processes: dict[str, subprocess.Popen[str]] = {}
        turns: dict[str, list[Turn]] = {name: [] for name in pythons}
        for _ in range(1 + ROUNDS):
            for name, python in pythons.items():
                # If it started earlier, its imports would slow another library's first call.
                if name not in processes:
                    command, pipe = [python, contenders.__file__, name, folder], subprocess.PIPE
                    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
                    processes[name] = stack.enter_context(process)
                turns[name].append(_turn(name, processes[name]))
    return turns


def _turn(name: str, process: "subprocess.Popen[str]") -> Turn:
    assert process.stdin
    assert process.stdout
    print(file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        sys.exit(f"{name} stopped")
    return tuple(map(float, line.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="RGB images, as for --dataset")
    parser.add_argument("--policy", default="cifar10", choices=("cifar10", "svhn", "imagenet"))
    parser.add_argument("--count", type=int, default=512)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--peers", help="the Python of an environment that has peers.txt")
    flags = parser.parse_args()
    keep_to_one_core()
    images = batch_of(flags.dataset, flags.count, flags.image_size)
    job = contenders.Job(images, flags.policy, aajax.load_policy(flags.policy).sub_policies)
    pythons = dict.fromkeys(contenders.OWN, sys.executable)
    turns = race(job, pythons | dict.fromkeys(contenders.PEERS if flags.peers else (), flags.peers))

    print(f"\n{flags.policy} on {images.shape}\n")
    print("| | Images a second | Quartiles | aajax's lead | First call | Peak memory |")
    print("|---|---|---|---|---|---|")
    ours = statistics.median(seconds for seconds, _ in turns["aajax"][1:])
    for name, ((first, _), *later) in turns.items():
        high, median, low = (flags.count / t for t in statistics.quantiles(t for t, _ in later))
        print(
            f"| {name} | {median:,.0f} | {low:,.0f} to {high:,.0f} "
            f"| {flags.count / ours / median:.2f} | {first:.2f} s | {later[-1][1]:,.0f} MiB |"
        )


if __name__ == "__main__":
    main()
