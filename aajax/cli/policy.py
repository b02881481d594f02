"""The commands that take only a policy or a recipe: show, preview and export."""

from argparse import ArgumentParser
from typing import Any

from aajax.checks import checked_count
from aajax.cli.flags import NUMBER, POLICY_HELP
from aajax.files import as_path
from aajax.ops.batch import MAX_SIDE
from aajax.ops.warps import INTERPOLATIONS
from aajax.policy.display import Size, as_text
from aajax.policy.file import POLICY_FILE
from aajax.policy.load import POLICY_NAMES
from aajax.policy.scales import SCALES
from aajax.policy.table import Policy
from aajax.report.box_files import BOX_FORMATS
from aajax.transforms.calls import policies_in
from aajax.transforms.file import load_policy_or_recipe

_OR_RECIPE = f"a recipe's file, {POLICY_HELP}"


def add_show_flags(parser: ArgumentParser) -> None:
    _add_policy_flags(parser, _OR_RECIPE)
    parser.add_argument(
        "--image-size", **NUMBER, help="give lengths in pixels; a search has its own size"
    )


def run_show(policy: str, scale: str | None, image_size: int | None, progress: object) -> str:
    loaded = load_policy_or_recipe(policy, scale)
    side = None if image_size is None else checked_count("image_size", image_size, 1, MAX_SIDE)
    size = None if side is None else (side, side)
    if not isinstance(loaded, Policy):
        return "\n\n".join([repr(loaded), *(_table(each, size) for each in policies_in(loaded))])
    folder = as_path(policy).parent if as_path(policy).name == POLICY_FILE else as_path(policy)
    findings = ""
    if policy.lower() not in POLICY_NAMES and (folder / "trials.jsonl").exists():
        from aajax.search.verdict.report import stored_findings  # it loads Flax

        findings, size = stored_findings(folder, size)
    return "\n\n".join(filter(None, [_table(loaded, size), findings]))


def add_preview_flags(parser: ArgumentParser) -> None:
    _add_policy_flags(parser, _OR_RECIPE)
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGE")
    add("--out", default="preview.png", help="default: preview.png")
    add("--masks", nargs="+", metavar="FILE", help="an image of classes for each image, in order")
    add("--boxes", nargs="+", metavar="FILE", help="a text file for each image, with a box a line")
    add("--box-format", choices=BOX_FORMATS, default="yolo", help="default: yolo")
    add(
        "--sub-policies",
        type=numbers,
        metavar="0,3,7",
        help="as aajax show numbers them; default: five, spread over the policy",
    )
    add("--draws", **NUMBER, help="rows an image; default: 3 for a single image")
    add("--image-size", **NUMBER, help="make images N pixels square")
    add("--bands", **NUMBER, help="how many channels the images have that are not alpha")
    add("--seed", **NUMBER, default=0, help="default: 0")


def run_preview(policy: str, scale: str | None, progress: object, **arguments: Any) -> str:
    from aajax.report.preview import preview  # matplotlib is slow to import

    return f"The preview is {preview(load_policy_or_recipe(policy, scale), **arguments)}"


def add_export_flags(parser: ArgumentParser) -> None:
    _add_policy_flags(parser, POLICY_HELP)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="a .py module, or a .json or .yaml config")
    add("--format", choices=("pillow", "albumentations"), help="default: by the suffix of --out")
    add(
        "--fill",
        type=numbers,
        default=128,
        metavar="R,G,B",
        help="of uncovered pixels and Cutout: one level, or one for each channel; default: 128",
    )
    add("--interpolation", choices=INTERPOLATIONS, default="nearest", help="default: nearest")


def run_export(policy: str, out: str, progress: object, **arguments: Any) -> str:
    from aajax.interop.export import export_policy, format_of, is_yaml  # it loads Pillow

    differences = export_policy(policy, out, **arguments)
    if format_of(path := as_path(out), arguments["format"]) == "pillow":
        return f"The module is {path}. Its transform(image) needs only Pillow."
    options = ', data_format="yaml"' if is_yaml(path) else ""
    lines = [
        f"The config is {path}. Load it with",
        f"  albumentations.load({str(path)!r}{options})",
        "Its results differ from aajax's:" if differences else "Its results are aajax's.",
    ]
    return "\n".join([*lines, *(f"  {each}" for each in differences)])


def numbers(text: str) -> list[int]:
    return list(map(int, text.split(",")))


def _table(policy: Policy, size: Size | None) -> str:
    rows = policy.sub_policies
    return as_text(rows, policy.scale, policy.bins, policy.draws, size, policy.sampling)


def _add_policy_flags(parser: ArgumentParser, help: str) -> None:
    parser.add_argument("policy", metavar="POLICY", help=help)
    parser.add_argument(
        "--scale",
        choices=SCALES,
        help="read the magnitudes on this scale; another library's list may need it",
    )
