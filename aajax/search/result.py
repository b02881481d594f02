"""What a search returns."""

from dataclasses import dataclass, field
from pathlib import Path

from aajax.policy.file import POLICY_FILE
from aajax.policy.table import Policy
from aajax.search.space import PLAIN
from aajax.search.trials import Trial
from aajax.search.verdict.verdict import NOTHING_HELPS, Verdict
from aajax.search.workdir import FOUND, REPORT


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns. `print(result)` shows its files, findings and verdict.

    Attributes:
        policy: the policy to use, which `policy.json` holds. It is the one that the search found,
            unless the verdict shows that a policy that needs no search is better, or you have
            edited the file.
        trials: all that it tried, in order. Each has `sub_policies`, `reward` and `status`.
        verdict: whether the found policy beats those that need no search; None if that was skipped.
            A search for a target always has one, which may be that its result is unverified.
        workdir: the run's folder.
        warning: a sentence if the child was too small for the data, or else None.
        findings: a table of what helps and what harms the data; empty if the trials cannot tell.
        is_edited: whether `policy.json` holds your edit of the result.
        differences: how the target photos differ from the training photos; empty without a target.

    Example:
        >>> from aajax.search import search
        >>> result = search(
        ...     "stripes.npz", reward=lambda policy: policy.probabilities.mean(), samples=8,
        ...     strategy="random", operations=["Invert"], verdict_seeds=0, progress=False,
        ... )
        >>> len(result.trials), result.verdict, (result.workdir / "policy.json").exists()
        (8, None, True)
    """

    policy: Policy
    trials: list[Trial] = field(repr=False)
    verdict: Verdict | None
    workdir: Path
    warning: str | None
    findings: str = field(default="", repr=False)
    is_edited: bool = False
    differences: str = field(default="", repr=False)

    def __str__(self) -> str:
        paths = f"The report is {self.workdir / REPORT}\nThe policy is {self.workdir / POLICY_FILE}"
        is_plain = self.policy.sub_policies == PLAIN and not (self.verdict or self.is_edited)
        holds = what_the_file_holds(self.verdict, self.is_edited)
        found = self.differences, self.findings, self.verdict, NOTHING_HELPS * is_plain
        parts = paths, *found, holds, self.warning
        return "\n".join(map(str, filter(None, parts)))


def what_the_file_holds(verdict: Verdict | None, is_edited: bool) -> str:
    """Returns a sentence if policy.json does not hold the found policy."""
    if is_edited:
        return f"{POLICY_FILE} holds your edit, which stays as it is and has not been measured."
    if verdict and verdict.replaces_found:
        label = verdict.label(verdict.recommendation)
        return f"{POLICY_FILE} holds {label}, and {FOUND} the found policy."
    return ""
