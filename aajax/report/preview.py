"""One picture of sub-policies at work, laid out as the paper's Figures 1 and 2."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from aajax.policy.display import in_units
from aajax.policy.table import Policy
from aajax.report.pictures import through_sub_policy

_TILE = 1.7  # inches
_LINE = 0.16


def preview(policy: Policy, images: np.ndarray, numbers: Sequence[int], seed: int) -> bytes:
    """A PNG file: a row for each image, with the original and then each sub-policy's result."""
    _, height, width, _ = images.shape
    columns = [("Original", images, "")]
    for number in numbers:
        caption = "\n".join(
            f"{name}, p = {probability:g}\n"
            + in_units(name, magnitude, policy.scale, policy.bins, (height, width))
            for name, probability, magnitude in policy.sub_policies[number]
        )
        results = through_sub_policy(images, policy, number, seed)
        columns.append((f"Sub-policy {number}", results, caption))

    lines = 3 + max(caption.count("\n") for *_, caption in columns)
    tall = _TILE * len(images) * min(height / width, 1) + _LINE * lines
    figure = Figure(figsize=(_TILE * len(columns), tall), layout="compressed")
    cells = figure.subplots(len(images), len(columns), squeeze=False)
    for column, (title, results, caption) in zip(cells.T, columns, strict=True):
        column[0].set_title(title, fontsize=10)
        column[-1].set_xlabel(caption, fontsize=9)
        for axes, image in zip(column, results, strict=True):
            axes.imshow(image)
            axes.set(xticks=[], yticks=[], frame_on=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    return content.getvalue()
