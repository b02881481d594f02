"""Whether a child is large enough to gain from augmentation, and which child is next larger."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from aajax.models import small
from aajax.runs.config import Fraction
from aajax.search.config import SearchConfig, with_epochs

FITTED = 0.95  # a child that gets fewer of its own training images right has no capacity to spare


@dataclass(frozen=True)
class CapacityCheck:
    """The accuracies of two full-length children.

    Attributes:
        none: on validation images, of the child with no policy.
        random: on validation images, of the child with random policies.
        fit: on training images, of the child with random policies.
        advice: what a larger child needs, if this one is too small and could not grow.
    """

    none: Fraction
    random: Fraction
    fit: Fraction
    advice: str = ""

    @property
    def is_too_small(self) -> bool:
        """Harm alone is not enough: random operations may simply destroy these labels."""
        return self.random <= self.none and self.fit < FITTED

    def describe(self) -> str:
        return (
            f"{self.random:.1%} with random policies and {self.none:.1%} with none; "
            f"with them it fits {self.fit:.0%} of its training images"
        )

    def warning(self, config: SearchConfig) -> str | None:
        if not self.is_too_small:
            return None
        return (
            f"The child ({config.describe_child()}) is too small for this data, which makes "
            f"policies look harmful: it scores {self.describe()}. {self.advice}"
        ).strip()


def with_larger_child(config: SearchConfig, fixed: Collection[str] = ()) -> SearchConfig | None:
    """The config with the next larger child, or None if the `fixed` settings forbid one."""
    size = small.size_of(config.child_arch)
    if size and size[0] < 4 and "child_arch" not in fixed:
        return replace(config, child_arch=small.name_of(2 * size[0], size[1]))
    if "child.epochs" in fixed:
        return None
    return with_epochs(config, 2 * config.child.epochs)
