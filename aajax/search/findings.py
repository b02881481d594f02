"""What helps and what harms a dataset, operation by operation, and how that is put in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from aajax.policy.display import in_units
from aajax.policy.operations import REGISTRY
from aajax.runs.config import Finite, Fraction, Rate
from aajax.search.space import MAGNITUDES

POOL = "all below"  # in place of an operation: those that an image gets one of, together

_HEADINGS = ("operation", "strength", "images", "effect", "points", "strangeness")
_DESTROYS = 0.3  # an operation that loses more, and was not worth a child, is taken to harm


@dataclass(frozen=True)
class Finding:
    """One operation at one magnitude.

    Attributes:
        share: of the images, that meet it in the found policy.
        effect: on the reward; None if no child had the operation.
        error: the standard error of that.
        loss: as in `Probe`, if it was measured.
    """

    operation: str
    magnitude: Annotated[int, msgspec.Meta(ge=0, lt=MAGNITUDES)] | None
    share: Rate
    effect: Finite | None
    error: Rate | None
    loss: Fraction | None = None

    @property
    def word(self) -> str:
        if self.effect is None or self.error is None:
            return "likely harms" if (self.loss or 0) > _DESTROYS else "not tried"
        if abs(self.effect) <= 1.96 * self.error:
            return "unclear"
        return "helps" if self.effect > 0 else "harms"


def finding_rows(
    findings: Sequence[Finding], scale: str, custom: Sequence[str], size: tuple[int, int] | None
) -> list[list[str]]:
    """The headings, and a row of cells for each. `custom` names the user's own operations."""

    def strength(each: Finding) -> str:
        if each.magnitude is None:
            return ""
        if each.operation in custom or each.operation not in REGISTRY:
            return f"bin {each.magnitude}"
        return in_units(each.operation, each.magnitude, scale, MAGNITUDES, size)

    rows = [
        [
            each.operation,
            strength(each),
            f"{each.share:.0%}" if each.share else "none",
            each.word,
            ""
            if each.effect is None
            else f"{100 * each.effect:+.1f} ± {196 * (each.error or 0):.1f}",
            "" if each.loss is None else f"{each.loss:.0%}",
        ]
        for each in findings
    ]
    columns = len(_HEADINGS) - all(each.loss is None for each in findings)
    return [cells[:columns] for cells in (list(_HEADINGS), *rows)]


def explanation(headings: Sequence[str]) -> str:
    text = (
        "Images: the share that meets it in the search's own best policy. Points: an estimate of "
        "what it adds to the reward, with a 95% interval"
    )
    if _HEADINGS[-1] not in headings:
        return f"{text}, if every image met it."
    return (
        f"{text}. Strangeness: the share of its lead over chance that the first child loses on "
        "validation images that went through it."
    )
