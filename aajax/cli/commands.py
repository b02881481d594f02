"""The table of commands. It names their code, so that only the chosen one's is imported."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

_SMALLER_CHILDREN = "lower `image_size` or `train_size`, or use a smaller `child_arch`"
_SAME_DEVICES = "use devices with as much memory as those of the run"


class Command(NamedTuple):
    """One command.

    Attributes:
        flags: the function that adds its flags to a parser, as "module:name".
        function: the one that takes those flags as keyword arguments, and the console as
            `progress`. Its result is printed.
        to_save_memory: what to do if memory runs out, or a function that returns it.
        logs_progress: whether its output is a log for people, and not only a result.
    """

    summary: str
    flags: str
    function: str
    to_save_memory: str | Callable[[], str] = "lower `image_size`"
    logs_progress: bool = False

    def add_flags(self, parser: ArgumentParser) -> None:
        resolve_name(self.flags)(parser)

    def run(self, **arguments: object) -> object:
        return resolve_name(self.function)(**arguments)

    @property
    def advice(self) -> str:
        return self.to_save_memory() if callable(self.to_save_memory) else self.to_save_memory


COMMANDS = {
    "search": Command(
        "find a policy for a dataset, for a pretrained model or from scratch, and test it",
        "aajax.cli.search:add_search_flags",
        "aajax.search:search",
        partial(resolve_name, "aajax.search.loop:TO_SAVE_MEMORY"),
        logs_progress=True,
    ),
    "report": Command(
        "write report.html for a search, even one that is still running",
        "aajax.cli.search:add_report_flags",
        "aajax.cli.search:run_report",
        "set JAX_PLATFORMS=cpu, because the search may hold the accelerator",
    ),
    "show": Command(
        "print a policy's table, with magnitudes in physical units, or a recipe",
        "aajax.cli.policy:add_show_flags",
        "aajax.cli.policy:run_show",
    ),
    "preview": Command(
        "draw what a policy or a recipe does to some images",
        "aajax.cli.policy:add_preview_flags",
        "aajax.cli.policy:run_preview",
    ),
    "export": Command(
        "write a policy as a Python module that needs only Pillow, or as an Albumentations config",
        "aajax.cli.policy:add_export_flags",
        "aajax.cli.policy:run_export",
    ),
    "compare": Command(
        "test policies against no policy, TrivialAugment and other usual choices",
        "aajax.cli.search:add_compare_flags",
        "aajax.search:compare",
        _SMALLER_CHILDREN,
        logs_progress=True,
    ),
    "ablate": Command(
        "plot accuracy against the number of sub-policies, as in the paper's Figure 3",
        "aajax.cli.search:add_ablate_flags",
        "aajax.search.verdict.analyses:ablate",
        _SAME_DEVICES,
        logs_progress=True,
    ),
    "transfer": Command(
        "plot what each policy gains on each of several datasets",
        "aajax.cli.search:add_transfer_flags",
        "aajax.search.verdict.analyses:transfer",
        _SMALLER_CHILDREN,
        logs_progress=True,
    ),
    "train": Command(
        "fine-tune a pretrained model, or train one from scratch, with or without a policy",
        "aajax.cli.train:add_train_flags",
        "aajax.cli.train:run_train",
        partial(resolve_name, "aajax.train.run:TO_SAVE_MEMORY"),
        logs_progress=True,
    ),
    "evaluate": Command(
        "score trained models on a labeled dataset, without the images that they trained on",
        "aajax.cli.train:add_evaluate_flags",
        "aajax.cli.train:run_evaluate",
        _SAME_DEVICES,
    ),
    "robustness": Command(
        "show what a trained model is fragile to: its accuracy under each operation and strength",
        "aajax.cli.model:add_robustness_flags",
        "aajax.cli.model:run_robustness",
        _SAME_DEVICES,
    ),
    "predict": Command(
        "classify image files with a trained model, and write the answers as a CSV file",
        "aajax.cli.model:add_predict_flags",
        "aajax.cli.model:run_predict",
        _SAME_DEVICES,
    ),
    "export-model": Command(
        "write a fine-tuned model as files that timm or transformers loads",
        "aajax.cli.model:add_export_flags",
        "aajax.cli.model:run_export",
        _SAME_DEVICES,
    ),
}
