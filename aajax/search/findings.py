"""What helps and what harms a dataset, operation by operation, and how that is put in words."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from aajax.policy.display import in_columns, in_units
from aajax.policy.operations import REGISTRY
from aajax.runs.config import Finite, Fraction, Rate
from aajax.search.config import SearchConfig
from aajax.search.space import MAGNITUDES

POOL = "all below"  # in place of an operation: those that an image gets one of, together
_HEADINGS = ("operation", "strength", "images", "effect", "points", "strangeness")
_TOO_STRANGE = 0.3  # an operation that is stranger, and that no child had, is taken to harm


@dataclass(frozen=True)
class Finding:
    """What one operation is worth.

    Attributes:
        magnitudes: those that the found policy has for it, in rising order. If it has none, this is
            the magnitude at which the effect was estimated.
        share: of the images, that meet it in the found policy.
        effect: on the reward; None if no child had the operation.
        error: the standard error of that.
        strangeness: as for a `Probe`, if it was measured.
        is_guess: whether the effect was estimated, wholly or in part, without labels.
    """

    operation: str
    magnitudes: tuple[Annotated[int, msgspec.Meta(ge=0, lt=MAGNITUDES)], ...]
    share: Rate
    effect: Finite | None
    error: Rate | None
    strangeness: Fraction | None = None
    is_guess: bool = False

    @property
    def word(self) -> str:
        if self.effect is None or self.error is None:
            return "likely harms" if (self.strangeness or 0) > _TOO_STRANGE else "not tried"
        if abs(self.effect) <= 1.96 * self.error:
            return "unclear"
        if self.is_guess:
            return "may help" if self.effect > 0 else "may harm"
        return "helps" if self.effect > 0 else "harms"


def findings_table(
    findings: Sequence[Finding], config: SearchConfig, shape: Sequence[int] | None
) -> list[list[str]]:
    """Returns the headings, and a row for each. With the images' `shape`, lengths are in pixels."""
    custom = [each.split()[0] for each in config.custom_operations if each.strip()]

    def strength(name: str, magnitude: int) -> str:
        if name in custom or name not in REGISTRY:
            return f"bin {magnitude}"
        size = (shape[0], shape[1]) if shape else None
        return in_units(name, magnitude, config.scale, MAGNITUDES, size)

    def row(each: Finding) -> list[str]:
        ends = (strength(each.operation, m) for m in each.magnitudes[:1] + each.magnitudes[-1:])
        error = 196 * (each.error or 0)
        return [
            each.operation,
            " ... ".join(dict.fromkeys(ends)),
            f"{each.share:.0%}" if each.share else "none",
            each.word,
            "" if each.effect is None else f"{100 * each.effect:+.1f} ± {error:.1f}",
            "" if each.strangeness is None else f"{each.strangeness:.0%}",
        ]

    columns = len(_HEADINGS) - all(each.strangeness is None for each in findings)
    return [cells[:columns] for cells in (list(_HEADINGS), *map(row, findings))]


def explanation(headings: Sequence[str]) -> str:
    text = (
        "Strength and images: how strongly, and on what share of the images, the search's own best "
        "policy uses it. Points: an estimate of what it adds to the reward, with a 95% interval"
    )
    if _HEADINGS[-1] not in headings:
        return f"{text}, if every image met it at one strength."
    return (
        f"{text}. Strangeness: the share of its lead over chance that the first child loses on "
        "validation images that went through it."
    )


def findings_text(
    findings: Sequence[Finding], config: SearchConfig, shape: Sequence[int] | None
) -> str:
    if not findings:
        return ""
    rows = findings_table(findings, config, shape)
    table = textwrap.indent(in_columns(rows), "  ")
    return f"What helps and what harms:\n{table}\n{textwrap.fill(explanation(rows[0]), 100)}"
