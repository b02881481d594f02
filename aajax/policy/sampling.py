"""`Sampling`: what timm's policies draw beyond the table: magnitudes, weighted rows and chains."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aajax.checks import checked_count, checked_number, frozen, invalid
from aajax.errors import InputError, short_repr


class Sampling(NamedTuple):
    """How draws depart from a policy's table. The defaults leave the table as it is.

    Attributes:
        magnitude_std: the standard deviation, in bins, of Gaussian noise on every magnitude.
        magnitude_max: the highest bin after that noise. None is the last bin.
        uniform: operations whose magnitude is then drawn uniformly from 0 up to its value.
        weights: one for each sub-policy. They are then drawn by weight, without replacement.
        chains: if not 0, the policy is AugMix (Hendrycks et al. 2020). Its draws are divided among
            this many chains, which each start from the image. Their results are mixed with weights
            from a Dirichlet distribution, and that mix is blended with the image.
        random_depth: whether each chain stops after a uniform number of its draws, at least one.
        alpha: the concentration of AugMix's Dirichlet and Beta distributions.

    Example:
        >>> import aajax
        >>> aajax.load_policy("rand-m9-mstd0.5-inc1").sampling.magnitude_std
        10.0
    """

    magnitude_std: float = 0.0
    magnitude_max: int | None = None
    uniform: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()
    chains: int = 0
    random_depth: bool = False
    alpha: float = 1.0

    @property
    def varies_magnitudes(self) -> bool:
        return bool(self.magnitude_std or self.uniform or self.magnitude_max is not None)

    def changed(self) -> dict[str, Any]:
        """Returns the fields that do not have their defaults."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}


def checked_sampling(
    sampling: object, *, rows: int, bins: int, draws: int, operations: Sequence[str]
) -> Sampling:
    """Returns a `Sampling`, or the fields of one as a file has them, checked against its table."""
    if isinstance(sampling, Mapping):
        if unknown := [key for key in sampling if key not in Sampling._fields]:
            raise InputError(
                f"`sampling` has the unknown key {short_repr(unknown[0])}; "
                f"the keys are {', '.join(Sampling._fields)}"
            )
        sampling = Sampling(**sampling)
    if not isinstance(sampling, Sampling):
        raise TypeError(f"`sampling` must be a Sampling or a dict, got {short_repr(sampling)}")
    std, top, uniform, weights, chains, random_depth, alpha = sampling
    if not isinstance(uniform, list | tuple) or not all(name in operations for name in uniform):
        raise invalid("`sampling`: uniform", "a list of the policy's operations", uniform)
    if not isinstance(weights := frozen(weights), tuple) or len(weights) not in (0, rows):
        raise invalid("`sampling`: weights", "a positive number for each sub-policy", weights)
    if weights and draws > rows:
        raise InputError(f"{draws} draws without replacement need {draws} sub-policies, not {rows}")
    if (chains := checked_count("`sampling`: chains", chains, 0, draws)) and draws % chains:
        raise invalid("`sampling`: chains", f"0, or a divisor of the {draws} draws", chains)
    if not (random_depth is False or (random_depth is True and chains)):
        raise invalid("`sampling`: random_depth", "false, or true with chains", random_depth)
    if top is not None:
        top = checked_count("`sampling`: magnitude_max", top, 0, bins - 1)
    return Sampling(
        magnitude_std=checked_number("`sampling`: magnitude_std", std, 0, 1e6),
        magnitude_max=top,
        uniform=tuple(name for name in operations if name in uniform),
        weights=tuple(checked_number("`sampling`: a weight", w, 1e-30, 1e30) for w in weights),
        chains=chains,
        random_depth=random_depth,
        alpha=checked_number("`sampling`: alpha", alpha, 1e-3, 1e6),
    )
