"""`aajax report`: write report.html for a search, even one that is still running."""

import argparse
from pathlib import Path

from aajax.cli import flags as shared
from aajax.cli.console import Console
from aajax.files import write_atomically
from aajax.search.record import Record

TO_SAVE_MEMORY = "set JAX_PLATFORMS=cpu, as the search may hold the accelerator"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", type=shared.path, metavar="WORKDIR")


def run(flags: argparse.Namespace, console: Console) -> None:
    console.say(f"The report is {write_report(Record.read(flags.workdir), flags.workdir)}")


def write_report(record: Record, workdir: Path) -> Path:
    from aajax.report.page import page  # matplotlib is slow to import

    write_atomically(workdir / "report.html", page(record).encode(errors="replace"))
    return workdir / "report.html"
