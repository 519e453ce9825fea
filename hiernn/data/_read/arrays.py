"""Dense arrays: in memory, in NumPy's files, and in MNIST's as a `data.reader`."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any, get_args

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from hiernn.data._blocks import ORIGIN, Block, nest
from hiernn.data._data_settings import Axis
from hiernn.data._limits import MOST_LEVELS, MOST_UNPACKED_BYTES, refuse_if_long
from hiernn.data._read.files import LocalFile, open_bytes
from hiernn.data._read.request import Request, find, require
from hiernn.errors import HiernnError

_BLOCK_VALUES = 500_000
_DAMAGE = (ValueError, KeyError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

_UNSIGNED_BYTES = b"\0\0\x08"


def is_arrays(data: object) -> bool:
    """Whether it is an array or a tensor, or a mapping that has one with several axes."""
    if isinstance(data, Mapping):
        return any(is_arrays(one) and one.ndim > 1 for one in data.values())
    return hasattr(data, "__array__") and hasattr(data, "ndim") and not hasattr(data, "columns")


class ArrayReader:
    """A lone array has no name, so it takes the first name that the settings mention."""

    def __init__(self, source: Any, request: Request) -> None:
        self._source, self._request, self._settings = source, request, request.settings
        is_file = not is_arrays(source)
        self._name = source if is_file else "the data in memory"
        self._archive = LocalFile(source) if is_file and source.suffix.lower() == ".npz" else None

    @cached_property
    def fields(self) -> list[str]:
        if isinstance(self._source, Mapping):
            return list(self._source)
        if not self._archive:
            return list(self._request.mentioned[:1])
        try:
            with zipfile.ZipFile(self._archive.path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        except _DAMAGE:
            raise HiernnError(f"{self._name} is not a whole .npz file.") from None

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        fields, counts = self.fields, self._settings.lengths
        for name in (name for name in counts if not find(name, fields)):
            raise HiernnError(
                f"data.lengths names the array '{name}', which {self._name} lacks. Give the arrays "
                "by name, as in data={'x': padded, 'n': lengths}, lengths='n'."
            )
        members = {name: require(name, fields, self._name) for name in (*names, *counts)}
        origin = self._request.log.open(self._name, "row") + 1
        try:
            with ExitStack() as stack:
                arrays = {name: self._open(member, stack) for name, member in members.items()}
                samples = {name: array.shape[0] for name, array in arrays.items()}
                if len(set(samples.values())) > 1:
                    raise ValueError(
                        f"its arrays differ in their number of samples: {samples}. If the samples "
                        "are not the first axis, set data.axes"
                    )
                total = max(samples.values(), default=0)
                sample_size = sum(math.prod(array.shape[1:]) for array in arrays.values())
                step = 1 + _BLOCK_VALUES // (1 + sample_size)
                for start in range(0, total, step):
                    count = min(step, total - start)
                    own = {name: array[start : start + count] for name, array in arrays.items()}
                    padded = max((own[name].shape for name in names), key=len, default=())
                    lengths = _lengths({name: own[name] for name in counts}, padded)
                    columns = {name: _to_lists(own[name], lengths, padded) for name in names}
                    yield pa.record_batch({**columns, ORIGIN: origin + start + np.arange(count)})
        except (*_DAMAGE, TypeError) as error:
            raise HiernnError(f"Cannot read {self._name}: {str(error).rstrip('.')}.") from None

    def _open(self, member: str, stack: ExitStack) -> "np.ndarray | _Stream":
        axes = self._settings.axes
        if self._archive:
            archive = stack.enter_context(zipfile.ZipFile(self._archive.path))
            return _Stream(stack.enter_context(archive.open(f"{member}.npy")), axes)
        if not is_arrays(self._source):
            return _Stream(stack.enter_context(open_bytes(self._source)), axes)
        array = self._source[member] if isinstance(self._source, Mapping) else self._source
        if hasattr(array, "is_floating_point"):
            # It is a tensor, perhaps of a type that NumPy lacks.
            is_short = array.is_floating_point() and array.element_size() < 4
            array = (array.float() if is_short else array).numpy(force=True)
        array = np.asanyarray(array)
        return array.transpose(_order(array.shape, axes))


class _Stream:
    """A file's array, whose samples are taken in turn; `np.load` would read all of a .npz member."""

    def __init__(self, file: IO[bytes], axes: Sequence[Axis]) -> None:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, self._dtype = read_header(file)
        if self._dtype.hasobject or not shape:
            raise ValueError("it holds pickled objects or a lone value, not a dense array")
        self._file, self._stored, self._order, self._whole = file, shape, _order(shape, axes), None
        self.shape = tuple(shape[axis] for axis in self._order)
        refuse_if_long(self._dtype.itemsize * math.prod(self.shape[1:]), "a sample", "bytes")
        if is_fortran or self._order[0]:
            whole = "an array with its samples last or in Fortran order, which is read whole,"
            size = self._dtype.itemsize * math.prod(shape)
            refuse_if_long(size, whole, "bytes", MOST_UNPACKED_BYTES)
            self._whole = self._read(shape[::-1]).T if is_fortran else self._read(shape)

    def __getitem__(self, samples: slice) -> np.ndarray:
        if self._whole is not None:
            return self._whole.transpose(self._order)[samples]
        return self._read((samples.stop - samples.start, *self._stored[1:])).transpose(self._order)

    def _read(self, shape: tuple[int, ...]) -> np.ndarray:
        content = self._file.read(size := math.prod(shape) * self._dtype.itemsize)
        if len(content) < size:
            raise ValueError("it is cut short")
        return np.frombuffer(content, self._dtype).reshape(shape)


def _order(shape: tuple[int, ...], axes: Sequence[Axis]) -> list[int]:
    """An array's axes from the samples' inwards. One that has fewer than `axes` lacks the innermost."""
    if axes and len(shape) > len(axes):
        raise ValueError(f"an array has the shape {shape}, but data.axes names {len(axes)} axes")
    inwards = sorted(axes, key=get_args(Axis).index)[: len(shape)]
    own = [axis for axis in axes if axis in inwards]
    order = list(map(own.index, inwards)) or list(range(len(shape)))
    if min(shape, default=-1) < 0 or not math.prod(shape[axis] for axis in order[1:]):
        raise ValueError(f"its samples hold no values, since its shape is {shape}")
    return order


def _lengths(given: Mapping[str, np.ndarray], padded: tuple[int, ...]) -> dict[int, np.ndarray]:
    """By axis, how much of it is real. With none for the axis above, its last empty lists are not."""
    lengths: dict[int, np.ndarray] = {}
    for name, sizes in given.items():
        if (axis := sizes.ndim) >= len(padded) or sizes.shape != padded[:axis] or axis in lengths:
            raise ValueError(
                f"a sample's lengths in '{name}' have the shape {sizes.shape[1:]}, which fits no "
                f"further axis of its values, whose shape is {padded[1:]}"
            )
        for size in sizes[~np.isin(sizes, np.arange(padded[axis] + 1))][:1]:
            raise ValueError(f"'{name}' has {size}, but a length there is from 0 to {padded[axis]}")
        lengths[axis] = sizes.astype(np.int64)
    for axis in range(max(lengths, default=0), 1, -1):
        ends = (lengths[axis] > 0) * np.arange(1, padded[axis - 1] + 1)
        lengths.setdefault(axis - 1, ends.max(-1))
    return lengths


def _to_lists(
    array: np.ndarray, lengths: Mapping[int, np.ndarray], padded: tuple[int, ...]
) -> pa.Array:
    """`lengths` apply to the axes that it shares with the deepest array, whose shape is `padded`."""
    is_real, kept, shape = np.ones(len(array), bool), [], array.shape
    for axis in range(1, len(shape)):
        is_padded = axis in lengths and shape[: axis + 1] == padded[: axis + 1]
        sizes = lengths[axis] if is_padded else np.full(shape[:axis], shape[axis])
        kept.append(sizes[is_real])
        is_real = is_real[..., None] & (np.arange(shape[axis]) < sizes[..., None])
    is_half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    values = array[is_real].astype(np.float32 if is_half else array.dtype.newbyteorder("="))
    return nest(pa.array(values.astype(str) if values.dtype.kind == "S" else values), kept)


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
