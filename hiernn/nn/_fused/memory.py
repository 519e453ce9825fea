"""The arrays that the kernels read and fill."""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64  # bytes in a cache line
_SMALLEST_POOLED = 1 << 16  # bytes; the allocator reuses smaller blocks by itself
_MOST_IDLE = 32  # blocks; the least recently used go back to the system
# Finalisers append to this from any thread, so only atomic deque operations touch it.
_idle: deque[memoryview] = deque(maxlen=_MOST_IDLE)


def array(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, unless it has to be copied to be contiguous."""
    return tensor.contiguous().numpy(force=True)


def tensors(results: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(torch.from_numpy(own) if isinstance(own, np.ndarray) else own for own in results)


def empty(*shape: int) -> np.ndarray:
    """Uninitialised floats. The memory of a large array is reused once nothing refers to it.

    The system allocator hands big blocks back to the kernel, and touching fresh pages can cost as
    much as the matrix product that fills them.
    """
    return (
        np.empty(shape, np.float32) if 4 * math.prod(shape) < _SMALLEST_POOLED else aligned(*shape)
    )


def aligned(*shape: int) -> np.ndarray:
    """The same, from the start of a cache line however small it is."""
    count = math.prod(shape)
    block = _take(max(4 * count, _SMALLEST_POOLED))
    # Views of an array that is made from a memoryview keep that array alive, and not just the block.
    flat = np.frombuffer(block, np.float32, count)
    weakref.finalize(flat, _idle.append, block).atexit = False
    return flat.reshape(shape)


def _take(size: int) -> memoryview:
    """At least `size` bytes, from the start of a cache line."""
    for _ in range(len(_idle)):
        try:
            block = _idle.popleft()
        except IndexError:  # Another thread took the last one.
            break
        if size <= len(block) <= 2 * size:
            return block
        _idle.append(block)
    # Batches vary in size. The headroom costs nothing until it is touched.
    fresh = np.empty(size + size // 4, np.uint8)
    return fresh[-fresh.ctypes.data % _ALIGNMENT :].data
