"""The commands that train children: search, compare, ablate and transfer, and a search's report."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from aajax.cli import flags
from aajax.cli.flags import NUMBER
from aajax.policy.scales import SCALES
from aajax.search import search
from aajax.search.config import PRESETS
from aajax.search.report import report
from aajax.search.rewards import REWARDS
from aajax.search.strategies import STRATEGIES

_NAMES: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "OPERATION,..."}


def add_search_flags(parser: ArgumentParser) -> None:
    flags.add_data_flags(parser, default="cifar10")
    flags.add_run_flags(parser)
    flags.add_hardware_flags(parser)
    _add_child_flags(parser)
    add = parser.add_argument_group("search (defaults come from the preset)").add_argument
    add("--strategy", choices=STRATEGIES, help="default: bayesian; ppo for the paper or weights")
    add("--reward", choices=REWARDS, help="how to score a policy")
    add("--budget", metavar="TIME", help="how long to search, such as 10m or 2h")
    add("--samples", **NUMBER, help="policies to try; raise it to extend a run")
    add("--samples-per-update", **NUMBER, help="policies between updates of the strategy")
    add("--children-per-device", **NUMBER, help="default: 1 on a CPU; fills an accelerator")
    add("--scale", choices=SCALES, help="what magnitudes mean")
    add("--operations", **_NAMES, help="all the operations to choose from")
    add("--exclude", **_NAMES, help="operations to leave out")
    add("--verdict-seeds", **NUMBER, help="children a policy in the verdict; 0 skips it")


def run_search(**arguments: Any) -> object:
    for flag in ("operations", "exclude"):
        if arguments[flag] is not None:
            arguments[flag] = [name for name in ",".join(arguments[flag]).split(",") if name]
    return search(**arguments)


def add_compare_flags(parser: ArgumentParser, repeated: bool = False) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=flags.POLICY_HELP)
    parser.add_argument(
        "--seeds", "--verdict-seeds", **NUMBER, help="children a policy; default: 4"
    )
    flags.add_data_flags(parser, default=None, repeated=repeated)
    flags.add_run_flags(parser)
    _add_child_flags(parser)


def add_ablate_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", metavar="WORKDIR", help="the folder of a search")
    add("--sizes", **NUMBER, nargs="+", help="default: 1 2 5 10 20 50")
    add("--draws", **NUMBER, default=5, help="sets of each size; default: 5")
    add("--bands", **NUMBER, help=flags.BANDS_HELP)
    flags.add_data_flags(parser, default="")  # the search's own, unless it has moved


def add_transfer_flags(parser: ArgumentParser) -> None:
    add_compare_flags(parser, repeated=True)


def add_report_flags(parser: ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR", help="the folder of a search")


def run_report(**arguments: Any) -> str:
    return f"The report is {report(**arguments)}"


def _add_child_flags(parser: ArgumentParser) -> None:
    title = "children, the small models that score a policy (defaults come from the preset)"
    add = parser.add_argument_group(title).add_argument
    add("--preset", choices=PRESETS, help="default: quick; paper for a search with --tpu")
    add("--train-size", **NUMBER, help="a child trains on at most N images")
    add("--child-arch", metavar="NAME", help="small, small-2, wrn-DEPTH-WIDTH, or any other")
    add("--child-epochs", **NUMBER, help="how long a full-length child trains")
    add("--child-learning-rate", type=float, metavar="RATE", help="its peak learning rate")
    add(
        "--balance",
        action=BooleanOptionalAction,
        help="count all classes alike, in batches and scores; default: if they are uneven",
    )
