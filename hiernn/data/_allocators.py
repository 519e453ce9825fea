"""Giving freed memory back, so that a run's peak is its largest stage's and not the sum of them all."""

import ctypes
import sys

import pyarrow as pa


def release_freed_memory() -> None:
    """Arrow's allocator and glibc's each keep what was freed, where the other cannot use it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
