"""Runs a test's subprocess where it can reach nothing but its own loopback interface."""

import functools
import os
import subprocess

import pytest

# Each link execs the next, so the process that the caller starts becomes the command itself.
_SETUP = 'ip link set lo up && hostname localhost && exec "$@"'
_WRAPPER = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", _SETUP, "isolated"]


@functools.cache
def _obstacle():
    try:
        result = subprocess.run([*_WRAPPER, "true"], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    return (result.stderr.strip() or "unshare failed") if result.returncode else None


def isolated(command: list[str]) -> list[str]:
    """`command` in a new network namespace, with the hostname localhost and no proxy variables.

    Skips the test where no namespace can be made. Processes that must talk to each other have to
    be started by one command.
    """
    if obstacle := _obstacle():
        pytest.skip(f"cannot make a network namespace: {obstacle}")
    unset = [f"--unset={name}" for name in os.environ if name.lower().endswith("_proxy")]
    return [*_WRAPPER, "env", *unset, *command]
