"""The result of `robustness`: its numbers, its table and its plot."""

import os
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple

from aajax.data.names import counted, shortened
from aajax.errors import InputError
from aajax.files import PathLike, as_path, numbered_like, write_atomically
from aajax.policy.display import in_columns
from aajax.runs.progress import Progress, as_progress
from aajax.train.metrics import METRIC_NAMES

_HEADINGS = ("operation", "harm", "mild", "", "medium", "", "strong", "")
_WORST_OPERATIONS = 5
_WORST_CLASSES = 3
_LEAST_SHOWN = 0.005  # a smaller loss would be printed as 0 points


class Cell(NamedTuple):
    """The scores under one operation at one strength, in 0..1.

    Attributes:
        value: the strength in physical units, such as "±15.0°". It is empty if there is none.
        score: the mean of `class_scores`.
        class_scores: each class's accuracy, or each label's average precision.
    """

    value: str
    score: float
    class_scores: dict[str, float]


@dataclass(frozen=True, repr=False)
class Robustness:
    """A model's scores under each operation and strength. It prints as a table.

    Attributes:
        metric: "balanced" for balanced accuracy or, with several labels an image, "map".
        count: the number of images that were scored.
        class_counts: how many of them have each class. Classes without images are left out.
        baseline: the scores on the unchanged images: `score`, and `class_scores` by name.
        operations: for each operation, its scores from mild to strong. Each has a `value` such as
            "±15.0°", a `score` and `class_scores`. The most harmful operation comes first.

    Example:
        >>> from aajax.train import robustness
        >>> result = robustness("runs/stripes", "stripes.npz", operations=["Gamma"], progress=False)
        >>> result.metric, result.count, result.operations["Gamma"][0].value
        ('balanced', 53, 'power 0.77 or 1.30')
    """

    metric: Literal["balanced", "map"]
    count: int
    class_counts: dict[str, int]
    baseline: Cell
    operations: dict[str, tuple[Cell, ...]]

    @property
    def harm(self) -> dict[str, float]:
        """For each operation, the baseline's score minus the mean score over its strengths."""
        return {
            name: fmean(self.baseline.score - cell.score for cell in cells)
            for name, cells in self.operations.items()
        }

    def class_losses(self, operation: str) -> dict[str, float]:
        """What each class loses under an operation, as a mean over its strengths.

        Args:
            operation: one of `operations`.

        Returns:
            The losses by class name, the largest first. A gain is negative.

        Example:
            >>> from aajax.train import robustness
            >>> options = {"operations": ["Transpose"], "progress": False}
            >>> result = robustness("runs/stripes", "stripes.npz", **options)
            >>> sorted(result.class_losses("Transpose"))
            ['across', 'down', 'slanted']
        """
        losses = {
            name: fmean(before - cell.class_scores[name] for cell in self.operations[operation])
            for name, before in self.baseline.class_scores.items()
        }
        return dict(sorted(losses.items(), key=lambda item: -item[1]))

    def save_plot(self, out: PathLike, *, progress: Progress | bool = True) -> Path:
        """Writes the table as a plot.

        Args:
            out: an .svg file. If it exists with other content, that is kept under a numbered name.
            progress: whether to print that name.

        Returns:
            The path of the plot.

        Example:
            >>> from aajax.train import robustness
            >>> options = {"operations": ["Invert"], "progress": False}
            >>> robustness("runs/stripes", "stripes.npz", **options).save_plot("plot.svg").name
            'plot.svg'
        """
        from aajax.report.plots import robustness_plot  # matplotlib is slow to import

        path = plot_path(out)
        rows = {name: [cell[:2] for cell in cells] for name, cells in self.operations.items()}
        notes = [self._worst_classes(name) for name, harm in self.harm.items() if harm > 0]
        title = f"{self._summary()}\nBeside each row: the classes that lose most, in points"
        content = robustness_plot(rows, notes, self.baseline.score, title)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and (old := path.read_bytes()) != content:
            write_atomically(kept := numbered_like(path), old)
            as_progress(progress).say(f"{path} may hold your work, so it is kept as {kept.name}")
        write_atomically(path, content)
        return path

    def __repr__(self) -> str:
        table, harm = [list(_HEADINGS)], self.harm
        for name, cells in self.operations.items():
            row = [name, f"{100 * harm[name]:z5.1f}"]
            row += [text for cell in cells for text in (f"{cell.score:6.1%}", cell.value)]
            table.append(row + [""] * (len(_HEADINGS) - len(row)))
        parts = [
            f"{self._summary()}\nHarm is the points lost, as a mean over the strengths.",
            in_columns(table),
        ]
        worst = [name for name in self.operations if harm[name] > 0][:_WORST_OPERATIONS]
        if lines := [(name, text) for name in worst if (text := self._worst_classes(name))]:
            fewest, most = min(self.class_counts.values()), max(self.class_counts.values())
            each = f"{fewest:,} to " * (fewest < most) + counted(most, "image")
            parts.append(f"The classes that lose most, in points ({each} a class):")
            parts.append(in_columns(lines))
        return "\n\n".join(parts)

    def _summary(self) -> str:
        metric, images = METRIC_NAMES[self.metric].capitalize(), counted(self.count, "image")
        return f"{metric} on {images}: {self.baseline.score:.1%} without any operation"

    def _worst_classes(self, operation: str) -> str:
        losses = list(self.class_losses(operation).items())[:_WORST_CLASSES]
        return ", ".join(
            f"{shortened(name)} (-{100 * x:.0f})" for name, x in losses if x > _LEAST_SHOWN
        )


def plot_path(out: PathLike) -> Path:
    path = as_path(out)
    if path.suffix.lower() != ".svg" or (path.exists() and not path.is_file()):
        raise InputError(f"`out` must name an .svg file, got {os.fspath(out)!r}")
    return path
