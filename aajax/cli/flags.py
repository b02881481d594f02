"""Flags that several commands share. The library checks their values."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from aajax.policy.load import POLICY_NAMES

POLICY_HELP = (
    f"a policy file, a search's workdir, a timm string, or one of {', '.join(POLICY_NAMES)}"
)
BANDS_HELP = "channels that are not alpha, such as 4 for RGB and near infrared; default: measured"
NUMBER: dict[str, Any] = {"type": int, "metavar": "N"}


def add_data_flags(parser: ArgumentParser, default: str | None, repeated: bool = False) -> None:
    from aajax.data.load import NAMES  # slow to import, and a policy's commands do without it

    add = parser.add_argument_group("data").add_argument
    add(
        "--dataset",
        dest="data",
        metavar="DATASET",
        action="append" if repeated else "store",
        default=default,
        required=default is None,
        help="a folder of images, a CSV or TSV file of paths and labels, a Hugging Face dataset on "
        f"disk, a Parquet or .npz file, tfds:NAME, or one of {', '.join(NAMES)}"
        + ("; give it once for each" if repeated else ""),
    )
    add("--data-dir", help="where tensorflow-datasets keeps its data")
    add("--skip-unreadable", action="store_true", help="leave out missing or unreadable images")
    add = parser.add_argument_group(
        "a table of labels (defaults come from its headers)"
    ).add_argument
    add("--file-column", metavar="NAME", help="the column of paths or images")
    add("--label-column", metavar="NAME", help="the column of labels, or several of 0 and 1: a,b,c")
    add("--group-column", metavar="NAME", help="such as patient, which no split divides; or none")
    add("--split-column", metavar="NAME", help="the column of train, validation and test; or none")
    add("--label-separator", metavar="TEXT", help="what stands between the labels in one cell")
    add("--multi-label", action=BooleanOptionalAction, help="an image can have several labels")


def add_run_flags(parser: ArgumentParser) -> None:
    from aajax.train.config import TUNES  # it loads Flax

    add = parser.add_argument_group("a pretrained model").add_argument
    add(
        "--weights",
        help="a Hugging Face name such as timm/resnet18.a1_in1k, a safetensors file or folder, "
        "or a training run's workdir",
    )
    add("--tune", choices=TUNES, help="the layers that train; default: the last blocks")
    add = parser.add_argument_group("baseline preprocessing").add_argument
    add("--image-size", **NUMBER, help="make images N pixels square")
    add("--bands", **NUMBER, help=BANDS_HELP)
    add("--flip", action=BooleanOptionalAction, help="mirror half of the images")
    add("--pad", **NUMBER, help="pad by N pixels, then crop at random")
    add("--cutout", **NUMBER, help="cover a square of N pixels")
    add = parser.add_argument_group("run").add_argument
    add("--workdir", help="the run's folder (default: under runs/); a run there resumes")
    add("--seed", **NUMBER, help="default: 0")


def add_hardware_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("hardware").add_argument
    add("--tpu", metavar="TYPE", help="the TPU that this must run on, such as v3-8")
    add("--simulate", action="store_true", help="run on as many CPU devices as that TPU has")
    add("--compile-only", action="store_true", help="compile for that TPU, on any x86 Linux")
    add = parser.add_argument_group("several hosts (Cloud TPU and Slurm need none)").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--num-processes", **NUMBER, help="how many hosts there are")
    add("--process-id", **NUMBER, help="this host's number, from 0")
