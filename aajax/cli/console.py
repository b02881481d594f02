"""Plans and progress as text: one line that changes on a terminal, plain lines anywhere else."""

import os
import shutil
import sys
import time
from collections.abc import Mapping

from aajax.distributed.hosts import leave_soon
from aajax.train.progress import Progress, duration

_REDRAW_SECONDS = 0.2
_LINE_SECONDS = 10.0  # between plain lines, when units finish faster than that
_SILENCE_SECONDS = 60.0  # between plain lines, when no unit finishes
_CLOSED_PIPE = 141  # the status of a program that SIGPIPE ends


class Console(Progress):
    def __init__(self) -> None:
        self._terminal = sys.stdout.isatty()
        self._line_is_open = False
        self.silent = False  # as every host but the first is

    def table(self, rows: Mapping[str, str]) -> None:
        for name, text in rows.items():
            self.say(f"  {name:<14} {text}")

    def say(self, message: str) -> None:
        self.close()
        if self.silent:
            return
        try:
            print(message, flush=True)
        except BrokenPipeError:  # the reader has had enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            leave_soon(_CLOSED_PIPE)
            sys.exit(_CLOSED_PIPE)

    def close(self) -> None:
        """Clears the changing line, so that other text can take its place."""
        if self._line_is_open:
            print("\r\x1b[K", end="", flush=True)
        self._line_is_open = False

    def begin(self, stage: str, total: int, unit: str, done: int = 0) -> None:
        self._stage, self._total, self._unit = stage, total, unit
        self._done, self._note, self._images = done, "", 0
        self._shown = time.monotonic()
        self._first: tuple[float, float] | None = None

    def working(self, under_way: float) -> None:
        if under_way:  # or else compiling may be still to come
            self._show(self._done + under_way, _SILENCE_SECONDS)

    def advance(self, finished: int, note: str = "", images: int = 0) -> None:
        self._done, self._note, self._images = self._done + finished, note, images
        if self._done < self._total:
            self._show(self._done, _LINE_SECONDS)
        else:
            self.say(self._line(self._done))

    def _show(self, position: float, pause: float) -> None:
        now = time.monotonic()
        # The pace is taken from the first report on, because compiling came before it.
        self._first = self._first or (now, position)
        if now - self._shown < (_REDRAW_SECONDS if self._terminal else pause):
            return
        self._shown, line = now, self._line(position)
        if self._terminal and not self.silent:
            print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", flush=True)
            self._line_is_open = True
        else:
            self.say(line)

    def _line(self, position: float) -> str:
        parts = [f"{self._stage}: {self._done:,}/{self._total:,} {self._unit}", self._note]
        if self._first and self._first[1] < position:
            pace = (time.monotonic() - self._first[0]) / (position - self._first[1])
            if self._images:
                parts.append(
                    f"{self._images / pace:,.{0 if self._images / pace >= 10 else 1}f} images/s"
                )
            if position < self._total:
                parts.append(f"{duration(pace * (self._total - position))} left")
        return ", ".join(filter(None, parts))
