"""One architecture family a file, found by name in `registry`."""
