"""How long a large table takes to start training, and how much memory that needs.

    python benchmarks/tables.py write FOLDER --images=100000 --side=32
    python benchmarks/tables.py start FOLDER/labels.csv
    python benchmarks/tables.py start FOLDER/images.parquet

`write` saves JPEG files of noise in groups of five, a CSV file that lists them, and the same images
as one Parquet file. `start` runs `aajax train` for 100 steps of a small model at 32x32, with empty
caches, and passes any other flags on to it. To see whether memory grows with the pixels, write a
second folder with a larger `--side`. It needs Linux.
"""

import argparse
import csv
import io
import os
import resource
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

ROWS_PER_GROUP = 100  # in the Parquet file, as `datasets` writes images
STEPS = 100


def write(folder: Path, count: int, side: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    rows = [(f"{at // 1000}/{at}.jpg", f"class{at // 5 % 10}", at // 5) for at in range(count)]
    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    schema = pa.schema({"image": image_type, "label": pa.string(), "group": pa.int64()})
    folder.mkdir(parents=True)
    with pq.ParquetWriter(folder / "images.parquet", schema) as writer:
        for start in range(0, count, ROWS_PER_GROUP):
            records = []
            for name, label, group in rows[start : start + ROWS_PER_GROUP]:
                pixels = random.integers(0, 256, (side, side, 3), np.uint8)
                Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(file.getvalue())
                image = {"bytes": file.getvalue(), "path": name}
                records.append({"image": image, "label": label, "group": group})
            writer.write_table(pa.Table.from_pylist(records, schema))
    with (folder / "labels.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("file", "label", "group"), *rows])


def start(data: Path, flags: list[str]) -> None:
    began = time.monotonic()
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    from aajax.cli.console import Console
    from aajax.cli.main import main

    class TimedConsole(Console):
        steps = 0

        def say(self, message: str) -> None:
            super().say(f"{time.monotonic() - began:5.1f} s  {message}")

        def advance(self, finished: int, note: str = "", images: int = 0) -> None:
            self.steps += finished
            if self.steps in (1, STEPS):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                cost = f"{time.process_time():.1f} CPU s; peak {peak:,.0f} MiB"
                self.say(f"step {self.steps}, {note}; {cost}")
            if self.steps == STEPS:
                raise SystemExit

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("aajax.cli.main.Console", TimedConsole),
    ):
        os.environ["XDG_CACHE_HOME"] = scratch
        model = ["--arch=small", "--image-size=32", *flags]
        raise SystemExit(main(["train", f"--dataset={data}", f"--workdir={scratch}/run", *model]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "start"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--side", type=int, default=32)
    flags, others = parser.parse_known_args()
    if flags.action == "write":
        write(flags.path, flags.images, flags.side)
    else:
        start(flags.path, others)
