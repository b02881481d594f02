"""Keeping freed memory in the command's own process, where the next step needs it again."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_KEPT = 2**30  # bytes
_MOST_CORES = 8  # the threads of more cores would wait for each other in one arena


def keep_freed_memory() -> None:
    """glibc returns a large buffer to the system at once, so every step would fault it in anew.

    Only its first arena can keep such a buffer, so call this before any thread starts.
    """
    if platform.libc_ver()[0] != "glibc" or len(os.sched_getaffinity(0)) > _MOST_CORES:
        return
    if any(name.startswith("MALLOC_") for name in os.environ):  # The user has chosen.
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(_M_MMAP_THRESHOLD, _KEPT):  # An old glibc refuses so high a value.
        mallopt(_M_TRIM_THRESHOLD, _KEPT)
        mallopt(_M_ARENA_MAX, 1)
