"""The part of a report that shows which classes a policy helps, and which it hurts."""

from collections.abc import Iterator, Sequence

import numpy as np

from aajax.report import html

MAX_ROWS = 200  # of the table
MAX_CONFUSED = 20  # classes in a confusion matrix


def class_table(
    names: Sequence[str], without: np.ndarray, with_policy: np.ndarray
) -> Iterator[str]:
    """The classes that lose most come first. One without images has NaN, and is left out."""
    changes = with_policy - without
    order = [at for at in np.argsort(changes, kind="stable") if not np.isnan(changes[at])]
    rows = (
        (names[at], f"{without[at]:.1%}", f"{with_policy[at]:.1%}", f"{100 * changes[at]:+.1f}")
        for at in order[:MAX_ROWS]
    )
    yield html.columns(("Class", "No policy", "The found policy", "Change, in points"), rows)
    if len(order) > MAX_ROWS:
        yield html.text("p", f"These are the {MAX_ROWS} of {len(order):,} classes that gain least.")


def confusion_figure(names: Sequence[str], matrix: np.ndarray, title: str) -> Iterator[str]:
    """Of many classes, it shows those with the most mistakes."""
    from aajax.report.plots import confusion_plot  # matplotlib is slow to import

    mistakes = matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * np.diag(matrix)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:MAX_CONFUSED])
    counts = matrix[np.ix_(shown, shown)]
    counts = np.column_stack([counts, matrix[shown].sum(axis=1) - counts.sum(axis=1)])
    if len(shown) < len(names):
        title += f", for the {len(shown)} classes that are in the most mistakes"
    yield html.text("h3", title)
    yield html.image(confusion_plot(counts, [names[at] for at in shown]), "svg+xml", title)
