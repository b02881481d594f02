"""The one exception that tells a user's mistake from a fault in aajax."""


class InputError(ValueError):
    """A file, flag or argument that cannot be used. The command line prints only its message."""
