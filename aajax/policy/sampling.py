"""`Sampling`: the ways in which timm's policies draw more than a row of the table."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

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
    weights = getattr(weights, "tolist", lambda: weights)()

    def require(is_right: object, field: str, expected: str) -> None:
        if not is_right:
            got = short_repr(getattr(sampling, field))
            raise InputError(f"`sampling`: {field} must be {expected}, got {got}")

    require(_is_within(std, 0, 1e6), "magnitude_std", "a number from 0 to 1,000,000")
    is_bin = top is None or (_is_within(top, 0, bins - 1) and top % 1 == 0)
    require(is_bin, "magnitude_max", f"a bin from 0 to {bins - 1}")
    are_names = isinstance(uniform, list | tuple) and all(name in operations for name in uniform)
    require(are_names, "uniform", "a list of the policy's operations")
    is_list = isinstance(weights, list | tuple) and len(weights) in (0, rows)
    are_weights = is_list and all(_is_within(each, 1e-30, 1e30) for each in weights)
    require(are_weights, "weights", "a positive number for each sub-policy")
    if weights and draws > rows:
        raise InputError(f"{draws} draws without replacement need {draws} sub-policies, not {rows}")
    divides = _is_within(chains, 0, draws) and chains % 1 == 0 and draws % (chains or 1) == 0
    require(divides, "chains", f"0, or a divisor of the {draws} draws")
    is_depth = random_depth is False or (random_depth is True and chains)
    require(is_depth, "random_depth", "false, or true with chains")
    require(_is_within(alpha, 1e-3, 1e6), "alpha", "a number from 0.001 to 1,000,000")
    return Sampling(
        magnitude_std=float(std),
        magnitude_max=None if top is None else int(top),
        uniform=tuple(name for name in operations if name in uniform),
        weights=tuple(map(float, weights)),
        chains=int(chains),
        random_depth=random_depth,
        alpha=float(alpha),
    )


def _is_within(value: Any, low: float, high: float) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and low <= value <= high
