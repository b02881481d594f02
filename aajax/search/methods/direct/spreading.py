"""The policy for unlike photos, which spreads its images over all the views that may help.

Gains that were estimated without labels, or with few, are too rough to bet on one view. So a view
gets more images the higher its gain is. An image gets up to one operation of each kind: a flip or
turn that the data is symmetric under, a zoom, another move, and a change of color. The fewer photos
judged, the more of the policy ignores the gains, and only changes colors.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax
from scipy.stats import median_abs_deviation

from aajax.data.dataset import Examples
from aajax.policy.operations import definition_of
from aajax.policy.operations.kinds import Recolor, Reflection, Scaling
from aajax.policy.table import Entry
from aajax.search.methods.direct.judges import Gains
from aajax.search.methods.features.head import LinearHead
from aajax.search.methods.features.views import View
from aajax.search.space import PLAIN, Table

SUB_POLICIES = 50

# The share of the images that get an operation of each kind, if no view gains or loses anything. A
# change of color seldom harms a fine-tune, and most moves leave part of the image empty.
_KINDS = {Scaling: 0.5, object: 0.15, Recolor: 0.8}
_ENOUGH_TO_TRUST = 100  # photos that judged. Fewer decide only their part of the policy
_POOLED = 2 / 3  # of a view's gain is the mean over its operation's views, which is less noisy
_ENOUGH_TO_COMPARE = 20  # views. Of a few that the user chose, most may well help
_SYMMETRIC = 0.88  # of what a head knows about the class, that a symmetry must leave


def is_reflection(view: View) -> bool:
    return isinstance(definition_of(view.operation), Reflection)


def is_symmetry(features: np.ndarray, labels: np.ndarray, images: np.ndarray, classes: int) -> bool:
    """Whether a head that never met a view knows the class of new images in it as well as without.

    `features` are a `FeatureBank`'s with one view, and `images` says which image each row shows.
    """
    truth = labels if labels.ndim == 2 else np.eye(classes)[labels]
    halves = np.random.RandomState(0).permutation(images.max() + 1)[images] % 2 == 0
    known = np.zeros(2)  # the covariance of outputs and labels, without and with the view
    for held in (halves, ~halves) if 0 < halves.sum() < len(halves) else ():
        nobody = Examples(features[:0, 0], labels[:0])
        head = LinearHead(features[~held], labels[~held], nobody, classes, balance=False)
        outputs = (head.outputs(np.zeros(1), features[held, column]) for column in (0, -1))
        known += [np.sum(each * (truth[held] - truth[held].mean(axis=0))) for each in outputs]
    return bool(known[1] > _SYMMETRIC * known[0] > 0)


def spread_policy(
    views: Sequence[View], gains: Gains, strengths: np.ndarray, symmetries: np.ndarray, photos: int
) -> Table:
    """Returns the sub-policies.

    `symmetries` marks the views that change no class, and `photos` counts those that judged.
    """
    kinds = np.array([_kind_of(view) for view in views])
    evidence, trust = _evidence(views, gains), min(photos / _ENOUGH_TO_TRUST, 1)
    slots = [symmetries / (symmetries.sum() + 1)]
    for kind, usual in _KINDS.items():
        among = (kinds == kind) & ~symmetries
        judged, blind = (_shares(e, strengths, among, usual) for e in (evidence, 0 * evidence))
        slots.append(trust * judged + (1 - trust) * (kind is Recolor) * blind)
    random = np.random.RandomState(0)
    columns = [_entries(views, shares, random) for shares in slots]
    rows = [[entry for entry in row if entry] for row in zip(*columns, strict=True)]
    return sorted(row or PLAIN[0] for row in rows)


def _evidence(views: Sequence[View], gains: Gains) -> np.ndarray:
    """Returns how far each view's gain stands out, in units of the noise in the gains.

    Most views neither help nor harm. So a gain that most of them have is bad luck of the plain
    head, and their spread is noise. On few target photos it is far larger than the errors say.
    """
    means, noise = gains.means, np.median(gains.errors)
    if len(views) >= _ENOUGH_TO_COMPARE:
        noise = max(noise, median_abs_deviation(means, scale="normal"))
        means = means - max(np.median(means), 0)
    names = np.array([view.operation for view in views])
    pooled = np.array([means[names == name].mean() for name in names])
    # An operation that acts at magnitude 0 may have views that go in opposite directions.
    may_differ = np.isin(names, [view.operation for view in views if not any(view.magnitudes)])
    return (means + _POOLED * ~may_differ * (pooled - means)) / noise


def _kind_of(view: View) -> type:
    operation = definition_of(view.operation)
    return next(kind for kind in (Scaling, Recolor, object) if isinstance(operation, kind))


def _shares(
    evidence: np.ndarray, strengths: np.ndarray, among: np.ndarray, usual: float
) -> np.ndarray:
    """A view's odds grow e times with each unit of evidence.

    They start in proportion to how far it moves the features, so that images are not wasted on
    views that the model cannot tell from no change.
    """
    shares, among = np.zeros(len(among)), among & (strengths > 0)
    if among.any():
        prior = usual * np.sqrt(strengths[among]) / np.sqrt(strengths[among]).sum()
        shares[among] = softmax([np.log(1 - usual), *(np.log(prior) + evidence[among])])[1:]
    return shares


def _entries(
    views: Sequence[View], shares: np.ndarray, random: np.random.RandomState
) -> list[Entry | None]:
    """Returns an entry or None for each sub-policy. Each view gets its share, to within one."""
    drawn = np.searchsorted(np.cumsum(shares), (np.arange(SUB_POLICIES) + 0.5) / SUB_POLICIES)

    def entry(row: int) -> Entry | None:
        if drawn[row] == len(views):
            return None
        operation, magnitudes = views[drawn[row]]
        return operation, 1.0, magnitudes[row % len(magnitudes)]

    return [entry(row) for row in random.permutation(SUB_POLICIES)]
