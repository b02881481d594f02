"""What long work tells whoever is watching. This one tells nobody; the command line's prints."""

from collections.abc import Mapping


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"
    return f"{max(seconds, 2):.0f} seconds" if seconds >= 1.5 else "a second"


class Progress:
    def begin(self, stage: str, total: int, unit: str, done: int = 0) -> None:
        """A stage of `total` units starts, with `done` of them left from an earlier run."""

    def working(self, under_way: float) -> None:
        """Work worth this many units is under way, and none of it is finished."""

    def advance(self, finished: int, note: str = "", images: int = 0) -> None:
        """This many more units are finished. If each took `images`, their speed is shown."""

    def table(self, rows: Mapping[str, str]) -> None:
        """Lines of the plan, each under its name."""

    def say(self, message: str) -> None:
        """Something happened that should stay on the screen."""
