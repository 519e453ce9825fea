"""Dense arrays, whose first axis is the samples: NumPy's files, and MNIST's as a `data.reader`."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from hiernn.data._blocks import ORIGIN, Block, nest
from hiernn.data._limits import MOST_LEVELS, MOST_UNPACKED_BYTES, refuse_if_long
from hiernn.data._read.files import LocalFile, open_bytes
from hiernn.data._read.request import Request, require
from hiernn.errors import HiernnError

_BLOCK_VALUES = 500_000
_DAMAGE = (ValueError, KeyError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

_UNSIGNED_BYTES = b"\0\0\x08"


class ArrayReader:
    """A .npy file's array has no name, so it takes the first name that the settings mention."""

    def __init__(self, path: Path, request: Request) -> None:
        self._path, self._request = path, request
        self._archive = LocalFile(path) if path.suffix.lower() == ".npz" else None

    def fields(self) -> list[str]:
        if not self._archive:
            return list(self._request.mentioned[:1])
        try:
            with zipfile.ZipFile(self._archive.path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        except _DAMAGE:
            raise HiernnError(f"{self._path} is not a whole .npz file.") from None

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        members = {name: require(name, self.fields(), self._path) for name in names}
        origin = self._request.log.open(self._path, "row") + 1
        try:
            with ExitStack() as stack:
                arrays = {name: _Stream(self._open(members[name], stack)) for name in names}
                samples = {name: array.shape[0] for name, array in arrays.items()}
                if len(set(samples.values())) > 1:
                    raise ValueError(f"its arrays differ in their number of samples: {samples}")
                total = max(samples.values(), default=0)
                sample_size = sum(math.prod(array.shape[1:]) for array in arrays.values())
                step = 1 + _BLOCK_VALUES // (1 + sample_size)
                for start in range(0, total, step):
                    count = min(step, total - start)
                    columns = {name: _to_lists(array.take(count)) for name, array in arrays.items()}
                    yield pa.record_batch({**columns, ORIGIN: origin + start + np.arange(count)})
        except _DAMAGE as error:
            raise HiernnError(f"Cannot read {self._path}: {str(error).rstrip('.')}.") from None

    def _open(self, member: str, stack: ExitStack) -> IO[bytes]:
        if not self._archive:
            return stack.enter_context(open_bytes(self._path))
        archive = stack.enter_context(zipfile.ZipFile(self._archive.path))
        return stack.enter_context(archive.open(f"{member}.npy"))


class _Stream:
    """An array read a few samples at a time; `np.load` would read all of a .npz member."""

    def __init__(self, file: IO[bytes]) -> None:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, is_fortran, self._dtype = read_header(file)
        if self._dtype.hasobject or not self.shape:
            raise ValueError("it holds pickled objects or a lone value, not a dense array")
        sample_bytes = self._dtype.itemsize * math.prod(self.shape[1:])
        if min(self.shape) < 0 or not sample_bytes:
            raise ValueError(f"its samples hold no values, since its shape is {self.shape}")
        refuse_if_long(sample_bytes, "a sample", "bytes")
        if is_fortran:
            whole = "an array in Fortran order, which is read whole,"
            refuse_if_long(sample_bytes * self.shape[0], whole, "bytes", MOST_UNPACKED_BYTES)
        self._file = file
        self._rest = self._read(self.shape[::-1]).T if is_fortran else None

    def take(self, count: int) -> np.ndarray:
        if self._rest is None:
            return self._read((count, *self.shape[1:]))
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        content = self._file.read(size := math.prod(shape) * self._dtype.itemsize)
        if len(content) < size:
            raise ValueError("it is cut short")
        return np.frombuffer(content, self._dtype).reshape(shape)


def _to_lists(array: np.ndarray) -> pa.Array:
    is_half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    values = array.astype(np.float32 if is_half else array.dtype.newbyteorder("=")).ravel()
    shape = array.shape
    lengths = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
    return nest(pa.array(values.astype(str) if values.dtype.kind == "S" else values), lengths)


def read_idx(path: Path) -> Iterator[dict[str, np.ndarray | int]]:
    """The `pixels` of each image in `path`, and its `label` if the labels' file lies beside it."""
    images = _read_idx_array(path)
    labels_path = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if labels_path == path or not labels_path.exists():
        return ({"pixels": image} for image in images)
    labels = _read_idx_array(labels_path).tolist()
    if len(labels) != len(images):
        raise HiernnError(f"{path} has {len(images)} images, but there are {len(labels)} labels.")
    return ({"pixels": image, "label": label} for image, label in zip(images, labels, strict=True))


def _read_idx_array(path: Path) -> np.ndarray:
    with open_bytes(path) as file:
        start = file.read(4)
        sizes = file.read(4 * start[3]) if len(start) == 4 else b""
        if not start.startswith(_UNSIGNED_BYTES) or not sizes or len(sizes) < 4 * start[3]:
            raise HiernnError(f"{path} is not an idx file of unsigned bytes.")
        shape = np.frombuffer(sizes, ">u4").tolist()
        refuse_if_long(math.prod(shape), path, "bytes", MOST_UNPACKED_BYTES)
        content = file.read(math.prod(shape) + 1)
    if not content or len(content) != math.prod(shape) or len(shape) > MOST_LEVELS:
        raise HiernnError(f"{path} does not have the size that its header gives.")
    return np.frombuffer(content, np.uint8).reshape(shape)
