"""Borrowing Numba's thread pool, where that is safe and worth it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba

# Fewer multiply-adds than this take less time than waking a thread.
_WORK_PER_THREAD = 200_000

# Held while the pool is in use: Numba's fallback pool aborts on concurrent calls.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    # OpenMP does not survive a fork, so a child takes the lock for good and runs serially.
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


def can_split_steps() -> bool:
    """Whether the pool's idle threads spin, and so can join in a product that lasts microseconds."""
    is_passive = os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive"
    return numba.threading_layer() == "omp" and not is_passive


@contextmanager
def borrowed_threads(most: int, work: int) -> Iterator[int]:
    """How many threads a kernel of `work` multiply-adds may use. With one, it must not use the pool."""
    threads = min(most, work // _WORK_PER_THREAD, numba.config.NUMBA_NUM_THREADS)
    if threads <= 1 or not _pool.acquire(blocking=False):
        yield 1
        return
    callers_threads = threads
    try:
        if (callers_threads := numba.get_num_threads()) != threads:
            numba.set_num_threads(threads)
        yield threads
    finally:
        if callers_threads != threads:
            numba.set_num_threads(callers_threads)
        _pool.release()
