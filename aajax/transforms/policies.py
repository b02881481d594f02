"""A policy as a transform."""

import os
from dataclasses import dataclass
from typing import Any, Unpack

from aajax.checks import checked_count, checked_number
from aajax.ops.augment import Options, apply_to_entries
from aajax.ops.batch import annotations_of, count_in, images_of, with_entries
from aajax.ops.choices import Choices, check_choices, check_policy, draw
from aajax.ops.following import concerns_keypoints
from aajax.ops.other_entries import check_other_entries, moves_pixels
from aajax.ops.pixel_format import Fill
from aajax.ops.strength import Strength, checked_strength
from aajax.ops.warps import checked_interpolation
from aajax.policy.load import load_policy
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Mix
from aajax.policy.table import MAX_STEPS, Policy
from aajax.policy.timm_strings import augmix_policy
from aajax.transforms.calls import recorded
from aajax.transforms.transform import About, AboutArguments, Shape, Transform


@recorded
def policy(
    policy: Policy | str | os.PathLike[str],
    *,
    strength: Strength = 1.0,
    fill: Fill = 128,
    interpolation: str = "nearest",
    **about: Unpack[AboutArguments],
) -> Transform:
    """Applies a policy, exactly as `aajax.augment` does with the same key.

    Args:
        policy: a `Policy`, or anything that `aajax.load_policy` takes.
        strength: from 0, which changes nothing, to 1, as in `aajax.augment`. It may be traced.
        fill: the color of uncovered pixels and of Cutout, from 0 to 255 for any dtype.
        interpolation: how its warps sample the image: "nearest", "bilinear" or "bicubic".
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws `aajax.Choices`.

    Example:
        >>> import jax, numpy as np
        >>> from aajax import transforms as T
        >>> T.policy("3a")(np.zeros((2, 8, 8, 3), np.uint8), jax.random.key(0)).shape
        (2, 8, 8, 3)
    """
    table = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    check_policy(table)
    interpolation, strength = checked_interpolation(interpolation), checked_strength(strength)
    return ApplyPolicy(table, fill, interpolation, strength, about=About.of(about))


@recorded
def augmix(
    magnitude: int = 3,
    *,
    width: int = 3,
    depth: int | None = None,
    alpha: float = 1.0,
    fill: Fill = 128,
    interpolation: str = "bilinear",
    **about: Unpack[AboutArguments],
) -> Transform:
    """AugMix (Hendrycks et al. 2020), as timm defines it. It refuses masks, boxes and keypoints.

    Args:
        magnitude: each operation's is uniform from 0 to this, where 10 is the strongest.
        width: the number of chains of operations whose results are mixed.
        depth: the operations in a chain; by default 1 to 3, at random.
        alpha: the concentration of the Dirichlet and Beta distributions of the weights.
        fill: the color of uncovered pixels, from 0 to 255 for any dtype.
        interpolation: how its warps sample the image: "nearest", "bilinear" or "bicubic".
        **about: `value_range`, `bands`, `ignore_label` or `keypoint_pairs`, as in `chain`.

    Returns:
        The transform. It draws `aajax.Choices`.

    Example:
        >>> import aajax
        >>> aajax.transforms.augmix(5, width=4).policy == aajax.load_policy("augmix-m5-w4")
        True
    """
    table = augmix_policy(
        m=checked_count("magnitude", magnitude, 0, 10),
        w=checked_count("width", width, 1, MAX_STEPS),
        d=0 if depth is None else checked_count("depth", depth, 1, MAX_STEPS),
        a=checked_number("alpha", alpha, 1e-3, 1e6),
    )
    return policy(table, fill=fill, interpolation=interpolation, **about)


@dataclass(frozen=True, eq=False)
class ApplyPolicy(Transform):
    """The policy and its strength may be traced, so this transform is never a static argument."""

    policy: Policy
    fill: Fill
    interpolation: str
    strength: Strength = 1.0

    name = "the policy"
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def moves_pixels(self) -> bool:  # type: ignore[override]
        return concerns_keypoints(self.policy)

    @property
    def mixes_examples(self) -> bool:  # type: ignore[override]
        return any(isinstance(definition_of(name), Mix) for name in self.policy.operations)

    @property
    def skips_examples(self) -> bool:  # type: ignore[override]
        return not (self.mixes_examples or self.policy.sampling.chains)

    def draw(self, key: Any, shape: Shape) -> Choices:
        key = self._checked_key(key)
        return draw(self.policy, key, count_in(shape), strength=self.strength)

    def _checked_draws(self, drawn: Any, shape: Shape) -> Any:
        check_choices(drawn, self.policy, count_in(shape))
        return drawn

    def _to_batch(self, batch: Any, drawn: Choices, about: About, wanted: Any = None) -> Any:
        images = images_of(batch, about.bands)
        if wanted is not None:
            drawn = drawn._replace(fired=drawn.fired & wanted.reshape(-1, 1, 1))
        if moves_pixels(self.policy):
            check_other_entries(batch, images.shape, self.name)
        given: Any = {name: value for name, value in about._asdict().items() if value is not None}
        options = Options(self.fill, interpolation=self.interpolation, **given)
        entries = annotations_of(batch, self.moves_pixels) | {"image": images}
        return with_entries(batch, apply_to_entries(entries, self.policy, drawn, options))
