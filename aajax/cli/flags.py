"""Making flags from the library's options, which also check their values."""

from __future__ import annotations

from argparse import ArgumentParser
from typing import Any

from aajax.cli.console import with_flags
from aajax.options import Options, declared_options, options_by_group
from aajax.policy.load import POLICY_NAMES

POLICY_HELP = (
    f"a policy file, a search's workdir, a timm string, or one of {', '.join(POLICY_NAMES)}"
)
NUMBER: dict[str, Any] = {"type": int, "metavar": "N"}


def add_options(parser: ArgumentParser, group: type[Options]) -> None:
    """Adds a flag for each option, under the title of its group."""
    flags = {name: f"--{name.replace('_', '-')}" for name, _ in declared_options(group)}
    for title, options in options_by_group(group):
        add = parser.add_argument_group(title).add_argument
        for name, option in options.items():
            if option.kind.flag is not None:
                text = with_flags(option.help, flags).replace("%", "%%")
                add(flags[name], help=text, **option.kind.flag)


def add_dataset(parser: ArgumentParser, default: str | None, repeated: bool = False) -> None:
    from aajax.data.load import NAMES  # slow to import, and a policy's commands do without it

    parser.add_argument(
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
