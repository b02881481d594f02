"""The policies that an expert would try without a search."""

from collections.abc import Sequence

from aajax.policy.load import load_policy
from aajax.policy.table import Entry, Policy
from aajax.search.config import SearchConfig
from aajax.search.space import FLIPS, PLAIN, SearchSpace, is_built_in
from aajax.search.trials import derive_seed

FLIPS_ALONE, FLIPS_AND_SHIFTS = "flips alone", "flips_and_shifts"
LABELS = {
    "none": "no policy",
    "flips_and_shifts": "flips and shifts",
    "random": "random policies",
    "randaugment": "RandAugment",
    "trivialaugment": "TrivialAugment",
    "found": "the found policy",
}
# For text, for photos, and for what has no up or down.
FLIP_SETS: list[tuple[str, ...]] = [(), FLIPS[:1], FLIPS]

_SHIFT = 4  # an eighth of a side
_MOST_RANDOM = 210  # sub-policies


def control(name: str, config: SearchConfig, flips: Sequence[str] = (), repeat: int = 0) -> Policy:
    """The control of this name. Each `repeat` of "random" is another policy."""
    if name == "none":
        return Policy.from_sub_policies(PLAIN, config.scale)
    if name in (FLIPS_ALONE, FLIPS_AND_SHIFTS):
        row: list[Entry] = [(flip, 0.5, 0) for flip in flips]
        row += [("Shift", 1.0, _SHIFT)] * (name == FLIPS_AND_SHIFTS)
        return Policy.from_sub_policies([row] if row else PLAIN, config.scale)
    if name == "random":
        size = max(n for n in range(1, _MOST_RANDOM + 1) if config.padded_size % n == 0)
        seed = derive_seed(config.seed, "random arm", repeat)
        return Policy.from_sub_policies(
            SearchSpace(config.operations).random(seed, size), config.scale
        )
    return load_policy(name)


def may_choose(policy: Policy, config: SearchConfig) -> bool:
    """Whether the policy keeps to the operations that the search was allowed."""
    built_in = {name for name in config.choices if is_built_in(name, name)}
    own = set(policy.custom)
    return all(name in built_in or name in own or name == "Identity" for name in policy.operations)
