"""How long a large table takes to start training, and how much memory that needs.

    python benchmarks/tables.py write FOLDER --images=100000 --side=32
    python benchmarks/tables.py start FOLDER/labels.csv
    python benchmarks/tables.py start FOLDER/images.parquet

`write` saves JPEG files of noise in groups of five, a CSV file that lists them, and the same images
as one Parquet file. `start` trains a small model at 32x32 until its first loss. It needs Linux.
"""

import argparse
import csv
import io
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

ROWS_PER_GROUP = 100  # in the Parquet file, as `datasets` writes images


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


def start(data: Path) -> None:
    began = time.monotonic()
    from aajax.runs.progress import Progress
    from aajax.train import train

    class UntilFirstLoss(Progress):
        def say(self, message: str) -> None:
            print(f"{time.monotonic() - began:5.1f} s  {message}")

        def advance(self, finished: int, note: str = "", images: int = 0) -> None:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            self.say(f"first {note}; {time.process_time():.1f} CPU s; peak {peak:,.0f} MiB")
            raise SystemExit

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        workdir = Path(scratch, "run")
        train(data, arch="small", image_size=32, workdir=workdir, progress=UntilFirstLoss())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "start"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--side", type=int, default=32)
    flags = parser.parse_args()
    if flags.action == "write":
        write(flags.path, flags.images, flags.side)
    else:
        start(flags.path)
