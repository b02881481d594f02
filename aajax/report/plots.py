"""Plots, each as the bytes of an SVG file."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from aajax.report.intervals import Interval, mean_interval

Arguments = ParamSpec("Arguments")
Accuracies = Mapping[str, Sequence[float]]

_BLUE, _ORANGE, _GRAY = "#1f63a8", "#d9730d", "#777777"
_STAGES = 40  # trials are averaged in at most so many groups
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "svg.fonttype": "none",  # the viewer's fonts draw the text, in any script
    "svg.hashsalt": "aajax",
    "text.parse_math": False,  # a dollar in a file's name is a dollar
}


def _as_svg(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def plot(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure, content = Figure(figsize=(8, 3.6), layout="constrained"), io.BytesIO()
            draw(figure.add_subplot(), *arguments, **options)
            figure.savefig(content, format="svg", dpi=150, metadata={"Date": None})
        return content.getvalue()

    return plot


@_as_svg
def rewards_plot(axes: Axes, points: np.ndarray, label: str, is_fraction: bool) -> None:
    """`points` has a row for each trial, with its number and its reward."""
    numbers, rewards = points.T
    axes.plot(numbers, rewards, ".", color=_BLUE, alpha=0.3, label="a policy", rasterized=True)
    means = np.array([group.mean(axis=0) for group in _in_stages(points)])
    axes.plot(*means.T, color=_BLUE, linewidth=2, label="mean")
    best = np.maximum.accumulate(rewards)
    axes.step(numbers, best, where="post", color=_ORANGE, label="best so far")
    axes.set(xlabel="trial", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if is_fraction:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")


@_as_svg
def operations_plot(axes: Axes, by_trial: np.ndarray, operations: Sequence[str]) -> None:
    """`by_trial` has a row for each trial, with each operation's share of its slots."""
    groups = _in_stages(by_trial)
    shares = np.array([group.mean(axis=0) for group in groups]).T
    order = np.argsort(shares[:, -1], kind="stable")
    edges = np.cumsum([0, *map(len, groups)])
    mesh = axes.pcolormesh(edges, np.arange(len(order) + 1), shares[order], cmap="Blues", vmin=0)
    axes.set_yticks(np.arange(len(order)) + 0.5, [operations[index] for index in order])
    axes.set_xlabel("trial")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.figure.colorbar(mesh, label="share of slots", format=PercentFormatter(1))


@_as_svg
def verdict_plot(
    axes: Axes,
    arms: Mapping[str, tuple[Sequence[float], Interval | None]],
    recommended: str,
    measure: str,
) -> None:
    for row, (label, (accuracies, bounds)) in enumerate(arms.items()):
        color, mean = _ORANGE if label == recommended else _BLUE, np.mean(accuracies)
        axes.plot(accuracies, [row] * len(accuracies), "|", color=_GRAY, markersize=14)
        reach = np.abs(np.subtract(bounds or (mean, mean), mean))[:, None]
        axes.errorbar(mean, row, xerr=reach, fmt="o", color=color, capsize=4)
    labels = list(arms)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=f"test {measure}: seeds, mean, 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


@_as_svg
def confusion_plot(axes: Axes, counts: np.ndarray, names: Sequence[str]) -> None:
    """`counts` has a row for each of these true classes, and a last column for other answers."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = list(map(_shortened, names))
    answers = [*labels, "(another)"] if counts[:, -1].any() else labels
    shares = shares[:, : len(answers)]
    mesh = axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(shares >= 0.005), strict=True):
        color, text = (
            "white" if shares[row, column] > 0.6 else "black",
            f"{shares[row, column]:.0%}",
        )
        axes.text(column + 0.5, row + 0.5, text, color=color, size=7, ha="center", va="center")
    axes.set_xticks(np.arange(len(answers)) + 0.5, answers, rotation=60, ha="right")
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
    axes.set(xlabel="answer", ylabel="true class", ylim=(len(labels), 0))
    axes.figure.colorbar(mesh, label="share of the class", format=PercentFormatter(1))
    longest = max(map(len, answers))
    axes.figure.set_figheight(2 + 0.22 * len(labels) + 0.07 * longest)  # type: ignore[union-attr]


@_as_svg
def ablation_plot(axes: Axes, accuracies: Accuracies, measure: str) -> None:
    """`accuracies` has "none", and the others under their numbers of sub-policies."""
    drawn = {int(size): each for size, each in accuracies.items() if size != "none"}
    sizes, values = list(drawn), np.array(list(drawn.values()))
    axes.plot(sizes, values.mean(axis=1), "o-", color=_BLUE, label="mean of the draws")
    low, high = values.min(axis=1), values.max(axis=1)
    axes.fill_between(sizes, low, high, color=_BLUE, alpha=0.15, label="their range")
    axes.axhline(float(np.mean(accuracies["none"])), color=_GRAY, linestyle="--", label="no policy")
    axes.set(xscale="log", xlabel="sub-policies", ylabel=f"test {measure}")
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


@_as_svg
def transfer_plot(axes: Axes, by_dataset: Mapping[str, Accuracies], measure: str) -> None:
    """Every dataset has "none" and the same policies."""
    policies = [name for name in next(iter(by_dataset.values())) if name != "none"]
    rows, height, bars = np.arange(len(by_dataset)), 0.8 / len(policies), []
    for index, name in enumerate(policies):
        gains = [100 * np.subtract(each[name], each["none"]) for each in by_dataset.values()]
        places, reaches = rows - 0.4 + (index + 0.5) * height, list(map(_reach, gains))
        bars.append(axes.barh(places, np.mean(gains, axis=1), height, xerr=reaches, capsize=3))
    axes.axvline(0, color=_GRAY)
    axes.set_yticks(rows, list(map(_shortened, by_dataset)))
    axes.invert_yaxis()
    axes.set_xlabel(f"points of test {measure} over no policy, with the paired 95% interval")
    labels = list(map(_shortened, policies))
    axes.figure.legend([group[0] for group in bars], labels, loc="outside upper center", ncols=2)


@_as_svg
def robustness_plot(
    axes: Axes,
    rows: Mapping[str, Sequence[tuple[str, float]]],
    notes: Sequence[str],
    baseline: float,
    title: str,
) -> None:
    """A row has a label and a score for each strength. `notes` go beside the first rows."""
    columns = max(map(len, rows.values()))
    most = max(0.1, *(baseline - score for cells in rows.values() for _, score in cells))
    for row, cells in enumerate(rows.values()):
        losses = np.array([[baseline - score for _, score in cells]])
        edges = np.linspace(0, columns, len(cells) + 1)
        mesh = axes.pcolormesh(
            edges, [row, row + 1], 100 * losses, cmap="Oranges", vmin=0, vmax=100 * most, ec="white"
        )
        for x, (label, score) in zip((edges[:-1] + edges[1:]) / 2, cells, strict=True):
            color = "white" if baseline - score > 0.6 * most else "black"
            text = f"{label}: {score:.0%}" if label else f"{score:.0%}"
            axes.text(x, row + 0.5, text, color=color, size=8, ha="center", va="center")
    for row, note in enumerate(notes):
        axes.text(1.01 * columns, row + 0.5, note, size=8, va="center")
    axes.set_yticks(np.arange(len(rows)) + 0.5, list(map(_shortened, rows)))
    axes.set(xticks=[], xlabel="from mild to strong", ylim=(len(rows), 0))
    axes.set_title(title, size=10, loc="left")
    height = 1.6 + 0.24 * len(rows)
    axes.figure.colorbar(mesh, label="points lost", location="bottom", aspect=50, pad=0.1 / height)
    width = 7.5 + 0.065 * max(map(len, notes), default=0)
    axes.figure.set_size_inches(width, height)  # type: ignore[union-attr]


def _in_stages(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, np.clip(len(rows) // 8, 1, _STAGES))


def _reach(values: Sequence[float] | np.ndarray) -> float:
    bounds = mean_interval(np.asarray(values))
    return (bounds[1] - bounds[0]) / 2 if bounds else 0.0


def _shortened(path: str) -> str:
    return path if len(path) <= 40 else "…" + path[-39:]
