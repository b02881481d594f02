"""A policy's table for people to read, with magnitudes in physical units."""

import html
import math
from collections.abc import Sequence
from functools import partial

from aajax.policy.operations import Operation
from aajax.policy.scales import physical_value

Rows = Sequence[Sequence[tuple[str, float, int]]]
Size = tuple[int, int]

_HEADINGS = ("operation", "probability", "bin", "value")
_LARGE = 10**6  # a side so long that no share of it is rounded


def in_units(name: str, magnitude: int, scale: str, bins: int, size: Size | None = None) -> str:
    """Such as "±6.7°". Lengths are in pixels for a (height, width), or else shares of a side."""
    at = partial(physical_value, name, magnitude, scale=scale, bins=bins)
    height, width = size or (_LARGE, _LARGE)
    value, other = (at(sign, height=height, width=width) for sign in (1, -1))
    either = "±" if value != other else ""
    match name:
        case "ShearX" | "ShearY":
            return f"{either}{value:.2f}"
        case "TranslateX" | "TranslateY" | "Cutout":
            if size or value == at(1, height=1, width=1):  # one scale ignores the size
                return f"{either}{value} px"
            return f"{either}{value / _LARGE:.1%} of a side"
        case "Rotate":
            return f"{either}{value:.1f}°"
        case "Solarize":
            return f"from level {math.ceil(value)}"
        case "Posterize":
            return f"{value} bits"
        case "SamplePairing":
            return f"{value:.0%} of another"
        case "Contrast" | "Color" | "Brightness" | "Sharpness":
            return f"factor 1 ± {value - 1:.2f}" if either else f"factor {value:.2f}"
    return f"{either}{abs(value) if either else value:.3g}" if isinstance(name, Operation) else ""


def as_text(rows: Rows, scale: str, bins: int, draws: int, size: Size | None = None) -> str:
    table = _cells(rows, scale, bins, size)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
    return "\n".join([_summary(rows, scale, bins, draws), "", *lines])


def as_html(rows: Rows, scale: str, bins: int, draws: int) -> str:
    def line(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    head, *body = _cells(rows, scale, bins, None)
    return (
        f"<table><caption>{_summary(rows, scale, bins, draws)}</caption>"
        f"<thead>{line(head, 'th')}</thead>"
        f"<tbody>{''.join(line(cells, 'td') for cells in body)}</tbody></table>"
    )


def _summary(rows: Rows, scale: str, bins: int, draws: int) -> str:
    count = "1 sub-policy" if len(rows) == 1 else f"{len(rows)} sub-policies"
    return f"{count} on the {scale} scale of {bins} bins; an image draws {draws}"


def _cells(rows: Rows, scale: str, bins: int, size: Size | None) -> list[list[str]]:
    table = [["", *_HEADINGS * max(map(len, rows))]]
    for number, row in enumerate(rows):
        cells = [str(number)]
        for name, probability, magnitude in row:
            value = in_units(name, magnitude, scale, bins, size)
            cells += [name, f"{probability:g}", str(magnitude) if value else "", value]
        table.append(cells + [""] * (len(table[0]) - len(cells)))
    return table
