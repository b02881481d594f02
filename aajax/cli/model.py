"""The commands that use a trained model: predict, robustness and export-model."""

from argparse import ArgumentParser
from typing import Any

from aajax.cli.flags import NUMBER, add_dataset, add_options
from aajax.data.names import counted
from aajax.runs.progress import Progress
from aajax.train import export_model, load_model, predict_files, robustness
from aajax.train.fragility import RobustnessOptions
from aajax.train.fragility_result import plot_path
from aajax.train.views import VIEWS_HELP

_LOADERS = {
    "timm": "timm.create_model({local!r}, pretrained=True)",
    "transformers": "transformers.pipeline('image-classification', model={folder!r})",
}


def add_predict_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", metavar="WORKDIR", help="the folder of a training run")
    add("paths", nargs="+", metavar="FILE_OR_FOLDER", help="images; subfolders are searched too")
    add("--out", default="predictions.csv", metavar="CSV", help="default: predictions.csv")
    add("--views", default=1, help=VIEWS_HELP, **NUMBER)
    add("--skip-unreadable", action="store_true", help="leave out files that cannot be read")


def run_predict(workdir: str, out: str, **arguments: Any) -> str:
    count = predict_files(load_model(workdir), out=out, **arguments)
    return f"The predictions for {counted(count, 'image')} are in {out}"


def add_robustness_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="WORKDIR", help="the folder of a training run")
    add_dataset(parser, default=None)
    add("--out", default="robustness.svg", metavar="SVG", help="the plot; default: robustness.svg")
    add_options(parser, RobustnessOptions)


def run_robustness(out: str, progress: Progress, **arguments: Any) -> str:
    plot_path(out)  # A wrong name is refused before minutes of work.
    result = robustness(progress=progress, **arguments)
    progress.say(f"\n{result}\n")  # The table is not lost if the plot cannot be written.
    return f"The plot is {result.save_plot(out, progress=progress)}"


def add_export_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", metavar="WORKDIR", help="the folder of a run that was trained with --weights")
    add("--out", required=True, metavar="DIR", help="the folder for the files")


def run_export(workdir: str, out: str, progress: object) -> str:
    model = load_model(workdir)
    folder = str(export_model(model, out))
    assert model.card
    call = _LOADERS[model.card.library].format(folder=folder, local=f"local-dir:{folder}")
    lines = [f"The model is in {folder}. Load it with", f"  {call}"]
    if model.value_range:
        low, high = model.value_range
        lines.append(f"First scale pixel values from {low:g}..{high:g} to 0..1, as in training.")
    if model.multi_label:
        lines.append("An image can have several labels, so apply a sigmoid to the model's logits.")
    return "\n".join(lines)
