"""The options that every run takes."""

from dataclasses import dataclass

from aajax.files import PathLike
from aajax.options import PYTHON_ONLY, Options, count, option, path
from aajax.runs.progress import Progress


@dataclass(frozen=True, kw_only=True)
class ProgressOptions(Options):
    """Progress."""

    progress: Progress | bool = option(
        "whether to print the plan and the progress", PYTHON_ONLY, default=True
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(ProgressOptions):
    """The run."""

    workdir: PathLike | None = option(
        "the run's folder, which is under runs/ by default. A run that is already there resumes",
        path("DIR"),
    )
    seed: int | None = option(
        "all random choices follow from it; 0 by default", count(0, 2**31 - 1), setting="seed"
    )
