"""What a search hands over: a policy with no idle entry, and its findings as a table."""

import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from aajax.errors import InputError
from aajax.interop.transform import apply_operation
from aajax.policy.display import Size, in_columns
from aajax.policy.load import load_policy
from aajax.policy.operations import Operation, definition_of, physical_value
from aajax.policy.operations.kinds import Mix, NoOp
from aajax.policy.table import Policy
from aajax.search.config import SearchConfig
from aajax.search.controls import control
from aajax.search.core import conclusion_of
from aajax.search.findings import explanation, finding_rows
from aajax.search.plan import SearchPlan
from aajax.search.space import PLAIN
from aajax.search.trials import Trial
from aajax.search.verdict import Verdict
from aajax.search.workdir import SearchWorkdir, StoredSearch


def tidied(policy: Policy, image_shape: Sequence[int]) -> Policy:
    """The same effect on such images, without the entries that do nothing.

    A sub-policy that is left empty becomes Identity, so that the others are drawn as often.
    """
    if policy.sampling.changed():  # With noise on the magnitudes, any entry may act.
        return policy
    height, width, channels = image_shape
    shape = max(height, 16), max(width, 16), 1 if channels == 1 else 3
    noise = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    noise.flat[-256:] = np.arange(256)  # every level, for Solarize
    image = Image.fromarray(noise[..., 0] if channels == 1 else noise)

    @cache
    def acts(name: str, magnitude: int) -> bool:
        operation = definition_of(name)
        if isinstance(name, Operation) or operation.magnitude is None:
            return not isinstance(operation, NoOp)
        size = {"scale": policy.scale, "bins": policy.bins, "height": height, "width": width}
        values = [physical_value(operation, magnitude, sign, **size) for sign in (1, -1)]  # type: ignore[arg-type]
        if isinstance(operation, Mix):
            return any(values)
        fill = (128,) * len(image.mode)
        return any(apply_operation(image, operation, v, (0, 0), fill) != image for v in values)

    rows = [
        [(name, p, magnitude) for name, p, magnitude in row if p and acts(name, magnitude)]
        for row in policy.sub_policies
    ]
    rows = [row or PLAIN[0] for row in rows] if any(rows) else PLAIN
    return Policy.from_sub_policies(rows, policy.scale, bins=policy.bins, draws=policy.draws)


def recommended(verdict: Verdict, candidates: Mapping[str, Policy], plan: SearchPlan) -> Policy:
    """The policy of the arm that the verdict recommends."""
    if (arm := verdict.recommendation) in candidates:
        return candidates[arm]
    if arm == "published":
        return load_policy(verdict.published)
    return tidied(control(arm, plan.config, verdict.flips), plan.image_shape)


def handed_over(
    found: Policy, verdict: Verdict | None, config: SearchConfig, image_shape: Sequence[int]
) -> Policy:
    """What a search's policy.json holds: the found policy, unless a control beat it."""
    if not verdict or verdict.recommendation not in verdict.choices[1:]:
        return found
    return tidied(control(verdict.recommendation, config, verdict.flips), image_shape)


def findings_table(
    run: StoredSearch, trials: Sequence[Trial], size: Sequence[int] | None
) -> list[list[str]]:
    """The headings and the rows; empty if the search has no findings."""
    conclusion, config = conclusion_of(run, trials), run.settings
    if not (conclusion and conclusion.findings):
        return []
    custom = [each.split()[0] for each in config.custom_operations if each.strip()]
    sides = (size[0], size[1]) if size else None
    return finding_rows(conclusion.findings, config.scale, custom, sides)


def findings_text(run: StoredSearch, trials: Sequence[Trial], size: Sequence[int] | None) -> str:
    if not (rows := findings_table(run, trials, size)):
        return ""
    table = textwrap.indent(in_columns(rows), "  ")
    return f"What helps and what harms:\n{table}\n{textwrap.fill(explanation(rows[0]), 100)}"


def stored_findings(folder: Path, size: Size | None) -> str:
    """Those of the search in this folder; empty if it holds none."""
    with suppress(InputError):
        run = (workdir := SearchWorkdir(folder)).read()
        return findings_text(run, workdir.trial_log(run.settings).trials, size)
    return ""
