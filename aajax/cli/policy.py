"""The commands that look at a policy: show and preview."""

from argparse import ArgumentParser
from typing import Any

from aajax.cli.flags import NUMBER, POLICY_HELP
from aajax.files import as_path
from aajax.policy.display import as_text
from aajax.policy.file import POLICY_FILE
from aajax.policy.load import POLICY_NAMES, load_policy
from aajax.policy.scales import SCALES
from aajax.runs.arguments import check_range
from aajax.runs.workdir import CONFIG_FILE
from aajax.search.results import stored_findings


def add_show_flags(parser: ArgumentParser) -> None:
    _add_policy_flags(parser)
    parser.add_argument("--image-size", **NUMBER, help="give lengths in pixels")


def run_show(policy: str, scale: str | None, image_size: int | None, progress: object) -> str:
    table = load_policy(policy, scale)
    size = None if image_size is None else (check_range("image_size", image_size, 1, 2**14),) * 2
    text = as_text(table.sub_policies, table.scale, table.bins, table.draws, size)
    folder = as_path(policy).parent if as_path(policy).name == POLICY_FILE else as_path(policy)
    if policy.lower() in POLICY_NAMES or not (folder / CONFIG_FILE).exists():
        return text
    return "\n\n".join(filter(None, [text, stored_findings(folder, size)]))


def add_preview_flags(parser: ArgumentParser) -> None:
    _add_policy_flags(parser)
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE")
    add("--out", default="preview.png", help="default: preview.png")
    add(
        "--sub-policies",
        type=numbers,
        metavar="0,3,7",
        help="as aajax show numbers them; default: five, spread over the policy",
    )
    add("--draws", **NUMBER, help="rows an image; default: 3 for a single image")
    add("--image-size", **NUMBER, help="make images N pixels square")
    add("--seed", **NUMBER, default=0, help="default: 0")


def run_preview(policy: str, scale: str | None, progress: object, **arguments: Any) -> str:
    from aajax.report.preview import preview  # matplotlib is slow to import

    return f"The preview is {preview(load_policy(policy, scale), **arguments)}"


def numbers(text: str) -> list[int]:
    return list(map(int, text.split(",")))


def _add_policy_flags(parser: ArgumentParser) -> None:
    parser.add_argument("policy", metavar="POLICY", help=POLICY_HELP)
    parser.add_argument("--scale", choices=SCALES, help="read the magnitudes on this scale")
