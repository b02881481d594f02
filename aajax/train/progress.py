"""What long work tells whoever is watching. This one tells nobody; the command line's prints."""


class Progress:
    def begin(self, stage: str, total: int, unit: str, done: int = 0) -> None:
        """A stage of `total` units starts, with `done` of them left from an earlier run."""

    def working(self, under_way: float) -> None:
        """Work worth this many units is under way, and none of it is finished."""

    def advance(self, finished: int, note: str = "", images: int = 0) -> None:
        """This many more units are finished. If each took `images`, their speed is shown."""

    def say(self, message: str) -> None:
        """Something happened that should stay on the screen."""
