"""Large scratch arrays whose memory is reused.

The system allocator hands big blocks back to the kernel, and touching fresh pages can cost as
much as the matrix product that fills them.
"""

import math
import weakref
from collections import deque

import numpy as np

_ALIGNMENT = 64  # bytes in a cache line
_SMALLEST_POOLED = 1 << 16  # bytes; the allocator reuses smaller blocks by itself
_MOST_IDLE = 24  # blocks; the least recently used go back to the system

# Finalisers append to this from any thread, so only atomic deque operations touch it.
_idle: deque[np.ndarray] = deque(maxlen=_MOST_IDLE)


def empty(*shape: int) -> np.ndarray:
    """Uninitialised floats. The memory of a large array is reused once nothing refers to it."""
    if 4 * math.prod(shape) < _SMALLEST_POOLED:
        return np.empty(shape, np.float32)
    return aligned(*shape)


def aligned(*shape: int) -> np.ndarray:
    """The same, from the start of a cache line however small it is."""
    size = 4 * math.prod(shape) + _ALIGNMENT
    block = _take(size) if size >= _SMALLEST_POOLED else np.empty(size, np.uint8)
    # Views of an array that is made from a memoryview keep that array alive, and not just the block.
    flat = np.frombuffer(block.data, np.float32, math.prod(shape), -block.ctypes.data % _ALIGNMENT)
    if size >= _SMALLEST_POOLED:
        weakref.finalize(flat, _idle.append, block).atexit = False
    return flat.reshape(shape)


def _take(size: int) -> np.ndarray:
    for _ in range(len(_idle)):
        try:
            block = _idle.popleft()
        except IndexError:  # Another thread took the last one.
            break
        if size <= len(block) <= 2 * size:
            return block
        _idle.append(block)
    # Batches vary in size. The headroom costs nothing until it is touched.
    return np.empty(size + size // 4, np.uint8)
