"""A policy's table for people to read, with magnitudes in physical units."""

import html
from collections.abc import Sequence
from functools import partial

from aajax.policy.operations import definition_of, physical_value
from aajax.policy.operations.kinds import Slide
from aajax.policy.sampling import Sampling

Rows = Sequence[Sequence[tuple[str, float, int]]]
Size = tuple[int, int]

_HEADINGS = ("operation", "probability", "bin", "value")
_PLAIN = Sampling()
_LARGE = 10**6  # a side so long that rounding to whole pixels does not show


def in_units(name: str, magnitude: int, scale: str, bins: int, size: Size | None = None) -> str:
    """Returns a label such as "±6.7°", or "" if the operation ignores its magnitude.

    Lengths are in pixels if the image's (height, width) is given, and percentages otherwise.
    """
    operation = definition_of(name)
    if operation.magnitude is None:
        return ""
    value_for = partial(physical_value, operation, magnitude, scale=scale, bins=bins)
    height, width = size or (_LARGE, _LARGE)
    value, negated = (value_for(sign, height=height, width=width) for sign in (1, -1))
    plus_minus = "±" if value != negated else ""
    if size is None and value != value_for(1, height=1, width=1):
        up_to = "up to " if isinstance(operation, Slide) else plus_minus
        return f"{up_to}{value / _LARGE:.1%} of a side"
    return operation.magnitude.label(value, plus_minus)


def as_text(
    rows: Rows,
    scale: str,
    bins: int,
    draws: int,
    size: Size | None = None,
    sampling: Sampling = _PLAIN,
) -> str:
    """Operations with which all sub-policies begin are shown once."""
    parts, shared = [_summary(rows, scale, bins, draws, sampling)], 0
    while all(len(row) > shared + 1 and row[shared] == rows[0][shared] for row in rows):
        shared += 1
    if shared and len(rows) > 1:
        start = _cells([[entry] for entry in rows[0][:shared]], scale, bins, size)
        parts += ["All begin with:", in_columns([cells[1:] for cells in start]), "And go on:"]
        rows = [row[shared:] for row in rows]
    return "\n\n".join([*parts, in_columns(_cells(rows, scale, bins, size))])


def in_columns(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def as_html(rows: Rows, scale: str, bins: int, draws: int, sampling: Sampling = _PLAIN) -> str:
    def line(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    head, *body = _cells(rows, scale, bins, None)
    return (
        f"<table><caption>{html.escape(_summary(rows, scale, bins, draws, sampling))}</caption>"
        f"<thead>{line(head, 'th')}</thead>"
        f"<tbody>{''.join(line(cells, 'td') for cells in body)}</tbody></table>"
    )


def _summary(rows: Rows, scale: str, bins: int, draws: int, sampling: Sampling) -> str:
    count = "1 sub-policy" if len(rows) == 1 else f"{len(rows)} sub-policies"
    std, top, uniform, weights, chains, random_depth, _ = sampling
    are_all = len(uniform) == len({name for row in rows for name, _, _ in row})
    clauses = [
        f"{count} on the {scale} scale of {bins} bins; an image draws {draws}",
        weights and f"by the weights {', '.join(map('{:g}'.format, weights))}, without replacement",
        chains and f"AugMix mixes them as {chains} chains{' of random length' * random_depth}",
        std and f"bins get noise with a standard deviation of {std:g}",
        uniform and f"{'' if are_all else ', '.join(uniform) + ' '}bins are uniform from 0",
        top is not None and f"bins are clipped at {top}",
    ]
    return "; ".join(clause for clause in clauses if isinstance(clause, str))


def _cells(rows: Rows, scale: str, bins: int, size: Size | None) -> list[list[str]]:
    table = [["", *_HEADINGS * max(map(len, rows))]]
    for number, row in enumerate(rows):
        cells = [str(number)]
        for name, probability, magnitude in row:
            value = in_units(name, magnitude, scale, bins, size)
            cells += [name, f"{probability:g}", str(magnitude) if value else "", value]
        table.append(cells + [""] * (len(table[0]) - len(cells)))
    return table
