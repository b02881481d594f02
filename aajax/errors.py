"""The failures that are not faults in aajax. The command line prints only their messages."""


class InputError(ValueError):
    """A file, flag or argument that cannot be used."""


class DivergedError(RuntimeError):
    """Training that can no longer give a result, because its numbers are not finite."""


class PreemptedError(RuntimeError):
    """A run that stopped because SIGTERM asked it to, with its work saved."""
