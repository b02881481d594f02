"""The features that a search has computed so far: kept in its workdir, and within its budget."""

import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from aajax.errors import InputError
from aajax.runs.budget import too_short
from aajax.search.children.rounds import start_round
from aajax.search.methods.features.bank import CHUNK, FeatureBank
from aajax.search.methods.method import Context

FEATURES_SHARE = 0.75  # of a budget: the most that the features may take
_FEATURES = "checkpoints/features.npy"
_SECONDS_BETWEEN_SAVES = 30
_LEAST_ROWS = 32


@dataclass(frozen=True)
class FeatureCount:
    """How many rows of features the search uses. Once that is stored, a resumed one keeps to it."""

    rows: Annotated[int, msgspec.Meta(ge=CHUNK, le=2**14, multiple_of=CHUNK)]


def least_rows(classes: int) -> int:
    """Returns the fewest rows from which a head learns anything, in whole chunks."""
    return CHUNK * math.ceil(max(2 * classes, _LEAST_ROWS) / CHUNK)


class Rows:
    """Rows of a `FeatureBank`, as `values`. What is not computed yet is NaN."""

    def __init__(self, bank: FeatureBank, context: Context, count: int, width: int) -> None:
        self._bank, self._context, self._is_compiled = bank, context, False
        self.values = np.full((count, bank.columns, width), np.nan, np.float16)
        saved = self._saved()[:count]
        self.values[: len(saved)] = saved

    def fill(self, count: int, columns: Sequence[int], least: int) -> int:
        """Computes these columns of the first rows, until their share of the budget has ended.

        Returns how many rows have them. A budget that is too short for `least` rows is refused.
        """
        budget, progress, now = self._context.budget, self._context.progress, self._context.clock
        end = now() + budget.left() - (1 - FEATURES_SHARE) * budget.seconds if budget else math.inf
        first = done = min(self._complete(self.values[:, columns, 0]), count)
        slowest, last_save, is_unsaved = 0.0, now(), False
        progress.begin("features", count, "images", done=done, limit=end - now())
        try:
            while done < least or (done < count and now() + slowest < end):
                start_round(progress, CHUNK, saved=0)
                started = now()
                self.values[done : done + CHUNK, columns] = finite(self._bank.chunk(done, columns))
                progress.advance(CHUNK, images=len(columns))
                done, seconds = done + CHUNK, now() - started
                if not self._is_compiled:  # So this one's time says little.
                    self._is_compiled = True
                    continue
                slowest, is_unsaved = max(slowest, seconds), bool(first) or done >= least
                missing = now() + seconds * math.ceil((least - done) / CHUNK) - end
                if done < least and missing > 0:
                    raise too_short("search", missing, "`image_size`")
                if is_unsaved and now() > last_save + _SECONDS_BETWEEN_SAVES:
                    self._save()
                    last_save, is_unsaved = now(), False
        finally:
            if is_unsaved:
                self._save()
        if done < count:
            progress.say(f"The budget has room for the features of {done:,} images")
        return done

    def having(self, columns: Sequence[int]) -> np.ndarray:
        """Returns these columns of the rows for which they are computed."""
        return self.values[: self._complete(self.values[:, columns, 0]), columns]

    @staticmethod
    def _complete(values: np.ndarray) -> int:
        """Returns how many of the first rows have no NaN."""
        return int(np.append(np.isnan(values).any(axis=1), True).argmax())

    def _save(self) -> None:
        np.save(content := io.BytesIO(), self.values[: self._complete(self.values[:, :1, 0])])
        self._context.workdir.outputs.overwrite(_FEATURES, content.getvalue())

    def _saved(self) -> np.ndarray:
        """Returns no rows if the file is missing or damaged."""
        workdir = self._context.workdir
        if workdir.outputs.exists(_FEATURES):
            with suppress(ValueError, EOFError):
                rows = np.load(io.BytesIO(workdir.outputs.read_intact(_FEATURES)))
                if rows.shape[1:] == self.values.shape[1:]:
                    return rows
            fault = f"{workdir.path / _FEATURES} is damaged"
            self._context.progress.say(f"{fault}, so the features are computed again")
        return self.values[:0]


def finite(features: np.ndarray) -> np.ndarray:
    """Refuses features that `Rows` could not hold."""
    if not (np.abs(features) < np.finfo(np.float16).max).all():
        raise InputError("the model in `weights` gives features that are not finite")
    return features
