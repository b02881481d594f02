"""What long work reports while it runs: its plan, its progress and what happens on the way."""

import math
import shutil
import sys
import time
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from aajax.data.names import printable

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 10.0  # between plain lines, when units finish faster than that
_SILENCE_SECONDS = 60.0  # between plain lines, when no unit finishes


class Progress:
    """Reports nothing. A subclass shows the reports."""

    def begin(
        self, stage: str, total: int, unit: str, done: int = 0, limit: float = math.inf
    ) -> None:
        """A stage of `total` units starts, with `done` of them finished by an earlier run.

        It stops after `limit` seconds, whether or not it has reached the total.
        """

    def working(self, under_way: float) -> None:
        """Work worth this many units is under way, and none of it is finished."""

    def advance(self, finished: int, note: str = "", images: int = 0) -> None:
        """This many more units are finished. If each took `images`, their speed is shown."""

    def say(self, message: str) -> None:
        """Something happened that should stay on the screen."""

    def table(self, rows: Mapping[str, str]) -> None:
        """Lines of the plan, each under its name."""
        for name, text in rows.items():
            self.say(f"  {name:<14} {text}")


class PrintedProgress(Progress):
    """A tqdm bar on a terminal, and a plain line now and then anywhere else."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._draw: Any = None  # redraws the bar, while there is one

    def say(self, message: str) -> None:
        self.clear()
        print(printable_lines(message), flush=True)

    def clear(self) -> None:
        """Erases the bar, so that other text can take its place."""
        if self._draw:
            self._draw("")
            print(end="\r", flush=True)
        self._draw = None

    def begin(
        self, stage: str, total: int, unit: str, done: int = 0, limit: float = math.inf
    ) -> None:
        self._end = time.monotonic() + limit
        self._stage, self._total, self._unit = stage, total, unit
        self._done, self._note, self._images = done, "", 0
        self._shown = time.monotonic()
        self._first: tuple[float, float] | None = None

    def working(self, under_way: float) -> None:
        if under_way:  # at zero, compilation may still be to come
            self._show(self._done + under_way, _SILENCE_SECONDS)

    def advance(self, finished: int, note: str = "", images: int = 0) -> None:
        self._done, self._note, self._images = self._done + finished, note, images
        if self._done == self._total:
            self.say(self._line(self._done))
        else:
            self._show(self._done, _LINE_SECONDS)

    def _show(self, position: float, pause: float) -> None:
        now = time.monotonic()
        # The speed is measured from the first report on, because compilation came before it.
        self._first = self._first or (now, position)
        if now - self._shown < (_REDRAW_SECONDS if self._is_terminal else pause):
            return
        self._shown = now
        left = ""
        if rate := self._rate(position):
            seconds = min((self._total - position) / rate, self._end - now)
            if position >= self._total and self._end < math.inf:  # The total was too low a guess.
                seconds = self._end - now
            left = f", {tqdm.format_interval(max(seconds, 0))} left"
        if self._is_terminal:
            self._draw = self._draw or tqdm.status_printer(sys.stdout)
            self._draw(self._line(position, left + " |{bar}|", shutil.get_terminal_size()[0] - 1))
        else:
            self.say(self._line(position, left))

    def _rate(self, position: float) -> float:
        start, first = self._first or (0.0, position)
        return max(position - first, 0) / max(time.monotonic() - start, 1e-9)

    def _line(self, position: float, ending: str = "", columns: int | None = None) -> str:
        rate = self._rate(position)
        speed = f"{self._images * rate:,.{0 if self._images * rate >= 10 else 1}f} images/s"
        notes = ", ".join(filter(None, [self._note, speed if self._images and rate else ""]))
        meter = {"prefix": self._stage, "unit": self._unit, "postfix": notes, "rate": rate}
        total = max(self._total, math.ceil(position))  # a total may be only a guess
        layout = f"{{desc}}: {self._done:,}/{{total:,}} {{unit}}{{postfix}}{ending}"
        return tqdm.format_meter(position, total, 0, columns, bar_format=layout, **meter)


def as_progress(progress: Progress | bool, host: int = 0) -> Progress:
    """The `progress` argument as an object. Of several hosts, only the first reports."""
    if host or not progress:
        return Progress()
    return progress if isinstance(progress, Progress) else PrintedProgress()


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"
    return f"{max(seconds, 2):.0f} seconds" if seconds >= 1.5 else "a second"
