"""The commands that train children: search, compare, ablate and transfer, and a search's report."""

from argparse import ArgumentParser
from typing import Any

from aajax.cli.flags import POLICY_HELP, add_dataset, add_options
from aajax.search.options import SearchOptions
from aajax.search.verdict.analyses import AblateOptions
from aajax.search.verdict.comparison import CompareOptions
from aajax.search.verdict.report import report


def add_search_flags(parser: ArgumentParser) -> None:
    add_dataset(parser, default="cifar10")
    add_options(parser, SearchOptions)


def add_compare_flags(parser: ArgumentParser, repeated: bool = False) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=POLICY_HELP)
    add_dataset(parser, default=None, repeated=repeated)
    add_options(parser, CompareOptions)


def add_transfer_flags(parser: ArgumentParser) -> None:
    add_compare_flags(parser, repeated=True)


def add_ablate_flags(parser: ArgumentParser) -> None:
    add_report_flags(parser)
    add_dataset(parser, default="")  # the search's own, unless it has moved
    add_options(parser, AblateOptions)


def add_report_flags(parser: ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR", help="the folder of a search")


def run_report(**arguments: Any) -> str:
    return f"The report is {report(**arguments)}"
