"""The search space: a policy as a sequence of discrete decisions, and back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aajax.policy.operations import PAPER_OPERATIONS, Operation
from aajax.policy.table import Entry

SUB_POLICIES = 5
LENGTH = 2
MAGNITUDES = 10
PROBABILITIES = 11
SLOTS = SUB_POLICIES * LENGTH

FLIPS = ("FlipX", "FlipY", "Transpose")

Table = list[list[Entry]]

PLAIN: Table = [[("Identity", 1.0, 0)]]  # the result of a search that finds nothing that helps


def is_built_in(operation: str, *names: str) -> bool:
    """Whether it is one of these, and not a user's own operation of the same name."""
    return operation in names and not isinstance(operation, Operation)


@dataclass(frozen=True)
class SearchSpace:
    """Decisions are integers of shape (SLOTS, 3): an operation, a magnitude and a probability."""

    operations: tuple[str, ...] = PAPER_OPERATIONS

    @property
    def options(self) -> tuple[int, int, int]:
        """How many values each of a slot's three decisions can take."""
        return len(self.operations), MAGNITUDES, PROBABILITIES

    def decode(self, decisions: np.ndarray) -> Table:
        return [
            [(self.operations[op], p / (PROBABILITIES - 1), m) for op, m, p in row]
            for row in decisions.reshape(-1, LENGTH, 3).tolist()
        ]

    def encode(self, table: Sequence[Sequence[Entry]]) -> np.ndarray:
        return np.array(
            [
                (self.operations.index(name), m, round(p * (PROBABILITIES - 1)))
                for row in table
                for name, p, m in row
            ],
            np.int32,
        )

    def random(self, seed: int, sub_policies: int = SUB_POLICIES) -> Table:
        """Sub-policies with every decision uniform."""
        shape = sub_policies * LENGTH, 3
        return self.decode(np.random.RandomState(seed).randint(0, self.options, shape))
