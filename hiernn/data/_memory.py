"""Columns that are maps of files, and giving memory back.

The columns pickle as references, so spawned workers share the files. Freed memory is given back so that
a run's peak is its largest stage's, and not the sum of them all.
"""

import ctypes
import mmap
import sys
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from hiernn.errors import HiernnError


class Folder:
    """Every map of a folder's files holds this, so it is collected only when none is in use."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class MappedColumn(NamedTuple):
    folder: Folder
    name: str
    dtype: str
    item_shape: tuple[int, ...]

    def open(self) -> np.ndarray:
        path, row = self.folder.path / self.name, np.empty(self.item_shape, self.dtype)
        if not path.is_file():
            raise HiernnError(f"The prepared data in {self.folder.path} was removed while in use.")
        shape = (path.stat().st_size // row.nbytes, *row.shape)
        if not shape[0]:
            return np.empty(shape, row.dtype)
        with path.open("rb") as file:
            content = _Map(file.fileno(), 0, access=mmap.ACCESS_READ)
        content.column = self
        return np.ndarray(shape, row.dtype, content)


class _Map(mmap.mmap):
    column: MappedColumn


def to_reference(array: np.ndarray) -> np.ndarray | MappedColumn:
    """Where the array is mapped from, or else the array itself."""
    return array.base.column if isinstance(array.base, _Map) else array


def from_reference(column: np.ndarray | MappedColumn) -> np.ndarray:
    return column.open() if isinstance(column, MappedColumn) else column


def release_pages(array: np.ndarray) -> None:
    """The pages of a map otherwise stay resident once they are touched."""
    if isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)


def release_freed_memory() -> None:
    """Arrow's allocator and glibc's each keep what was freed, where the other cannot use it."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
