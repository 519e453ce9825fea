"""Arrow's record batches as blocks: from Parquet, from Arrow's own files, and from tables in memory."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn._plugins import import_extra
from hiernn.data._blocks import ORIGIN, UNTYPED, Block, ReadLog, nest, to_numpy
from hiernn.data._limits import refuse_if_long
from hiernn.data._read.files import LocalFile
from hiernn.data._read.finding import DATASET_INFO, JSON_DAMAGE
from hiernn.data._read.request import BLOCK_BYTES, Reader, Request, require
from hiernn.errors import HiernnError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

# Damage can also show as a name that is not UTF-8, or as an absurd size.
ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeError, MemoryError)
# A field with this metadata holds text that may stand for numbers or gaps, as a CSV file's does.
IS_UNTYPED = {b"hiernn": b"untyped"}
# A field with this metadata is in a run's copy of a table by name only.
IS_NOT_KEPT = {b"hiernn": b"not kept"}

# In nanoseconds, Spark's INT96 timestamps would wrap round after the year 2262.
_OPTIONS = {"buffer_size": BLOCK_BYTES, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}

_UUID_BYTES = 16
_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_MOST_BUFFER_BYTES = 1 << 30
_FRAME_STARTS = (0xFD2FB528, 0x184D2204)  # These begin zstd and LZ4 data.
_BEST_COMPRESSION = 1 << 16

# The names of each field's classes, by the field's dotted path.
ClassNames = Mapping[str, list[str]]


@dataclass
class ArrowReader:
    name: object
    schema: pa.Schema
    batches_of_columns: Callable[[list[str]], Iterable[pa.RecordBatch]]
    log: ReadLog
    class_names: ClassNames = field(default_factory=dict)

    @cached_property
    def _field_paths(self) -> list[tuple[str, ...]]:
        try:
            return list(_paths(self.schema))
        except UnicodeError:
            raise HiernnError(f"Cannot read {self.name}: a field's name is damaged.") from None

    @cached_property
    def _untyped(self) -> set[str]:
        return {column.name for column in self.schema if column.metadata == IS_UNTYPED}

    @cached_property
    def _periods(self) -> dict[str, str]:
        """The frequency of each column of pandas' periods, if pandas has not registered their type."""
        found = {}
        for one in self.schema:
            if (one.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
                found[one.name] = json.loads(one.metadata[b"ARROW:extension:metadata"])["freq"]
        return found

    @cached_property
    def fields(self) -> list[str]:
        return [".".join(path) for path in self._field_paths]

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        known = dict(zip(self.fields, self._field_paths, strict=True))
        found = {name: require(name, self.fields, self.name) for name in names}
        for own in found.values():
            if self.schema.field(known[own][0]).metadata == IS_NOT_KEPT:
                raise HiernnError(
                    f"{self.name} lacks the values of '{own}', since a run keeps only the columns "
                    "that it reads. Give the table again."
                )
        base, first = self.log.open(self.name, "row"), 1
        try:
            for batch in self.batches_of_columns(list({known[own][0] for own in found.values()})):
                for rows in self._pieces(batch.to_struct_array(), first):
                    columns = {name: self._plain(rows, known[it], it) for name, it in found.items()}
                    yield pa.record_batch({**columns, ORIGIN: base + first + np.arange(len(rows))})
                    first += len(rows)
        except ARROW_ERRORS as error:
            raise HiernnError(f"Cannot read {self.name}: {error}") from None

    def _pieces(self, rows: pa.Array, first: int) -> Iterator[pa.Array]:
        """The rows in runs of about a block's size, however large the batch that they came in."""
        size, half = _decoded_size(rows), len(rows) // 2
        if size > 2 * BLOCK_BYTES and half:
            yield from self._pieces(rows[:half], first)
            yield from self._pieces(rows[half:], first + half)
        else:
            refuse_if_long(size, f"{self.name}, row {first}", "bytes")
            yield rows

    def _plain(self, array: pa.Array, path: tuple[str, ...], name: str) -> pa.Array:
        """The field at `path`, in the few types that later stages know."""
        kind = array.type
        if (frequency := getattr(kind, "freq", self._periods.get(name))) and not path:
            return _starts_of(getattr(array, "storage", array), frequency)
        if isinstance(kind, pa.BaseExtensionType):
            return self._plain(array.storage, path, name)
        if kind in (pa.binary(_UUID_BYTES), pa.binary(), pa.large_binary(), pa.binary_view()):
            with suppress(ValueError):  # Bytes of another length are refused below.
                keys = [None if key is None else str(UUID(bytes=key)) for key in array.to_pylist()]
                return pa.array(keys, pa.string())
        if pa.types.is_interval(kind):
            return _durations(array)
        if _is_list(kind):
            lengths = to_numpy(pc.list_value_length(array).fill_null(-1)).astype(np.int64)
            return nest(self._plain(array.flatten(), path, name), [lengths])
        if path:
            return self._plain(pc.struct_field(array, [path[0]]), path[1:], name)
        if name in self.class_names and pa.types.is_integer(kind):
            # The datasets library marks an unlabelled sample with -1.
            codes = pc.if_else(pc.less(array, 0), None, array)
            return pa.array(self.class_names[name], pa.string()).take(codes)
        if pa.types.is_dictionary(kind):
            return self._plain(array.dictionary, (), name).take(array.indices)
        if kind == UNTYPED and name in self._untyped:
            return array
        if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
            return array.cast(pa.string())
        if pa.types.is_decimal(kind):
            return array.cast(pa.float64() if kind.scale else pa.string())
        if pa.types.is_float16(kind):
            return array.cast(pa.float32())
        if pa.types.is_primitive(kind) or kind in (pa.string(), pa.null()):
            return array
        raise HiernnError(f"{self.name}: field '{name}' is {kind}, not text, numbers or times.")


def _starts_of(periods: pa.Array, frequency: str) -> pa.Array:
    pandas = import_extra("pandas", "notebook")
    index = pandas.PeriodIndex.from_ordinals(to_numpy(periods.fill_null(0)), freq=frequency)
    return pa.array(index.start_time.to_numpy(), mask=to_numpy(periods.is_null()))


def _durations(intervals: pa.Array) -> pa.Array:
    """A month is 30 days, as it is when PostgreSQL or DuckDB gives an interval's seconds."""
    end = intervals.offset + len(intervals)
    parts = np.frombuffer(intervals.buffers()[1] or b"", _INTERVAL, end)[intervals.offset :]
    days = (30 * parts["months"].astype(np.int64) + parts["days"]).astype("m8[D]")
    spans = days + (parts["nanoseconds"] // 1000).astype("m8[us]")
    return pa.array(spans, mask=to_numpy(intervals.is_null()))


def _decoded_size(array: pa.Array) -> int:
    """Its bytes once each value that a dictionary shares is spelled out."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _decoded_size(array.storage)
    if _is_list(kind):
        return 4 * len(array) + _decoded_size(array.flatten())
    if pa.types.is_struct(kind):
        return sum(map(_decoded_size, array.flatten()))
    if pa.types.is_string_view(kind):
        return 16 * len(array) + _total_length(array)
    if pa.types.is_dictionary(kind) and kind.value_type in (pa.string(), pa.large_string()):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return 4 * len(array) + (pc.sum(lengths).as_py() or 0)
    return max(array.nbytes, len(array))


def _total_length(views: pa.Array) -> int:
    """Arrow has no function for the lengths of string views. Each view starts with its length."""
    words = np.frombuffer(views.buffers()[1] or b"", np.int32)
    return int(words[4 * views.offset :: 4][: len(views)].sum(dtype=np.int64))


def _is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def _paths(fields: Iterable[pa.Field]) -> Iterator[tuple[str, ...]]:
    for member in fields:
        yield (member.name,)
        kind = member.type
        while _is_list(kind):
            kind = kind.value_type
        if pa.types.is_struct(kind):
            yield from ((member.name, *path) for path in _paths(kind))


def open_parquet(path: Path, request: Request) -> Reader:
    from pyarrow import parquet  # noqa: PLC0415  (slow to import)

    local = LocalFile(path)
    try:
        with parquet.ParquetFile(local.path, **_OPTIONS) as file:
            schema = file.schema_arrow
    except ARROW_ERRORS as error:
        raise HiernnError(f"{path} is not a whole Parquet file: {error}") from None

    def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
        with parquet.ParquetFile(local.path, **_OPTIONS) as file:
            row_size = _average_row_size(file, columns)
            refuse_if_long(row_size, f"The average row of {path}", "bytes")
            # The file's sizes count a repeated text once, so its first rows are measured too.
            if first := next(file.iter_batches(2, columns=columns), None):
                row_size = max(row_size, first.nbytes // len(first))
            for batch in file.iter_batches(1 + BLOCK_BYTES // max(8, row_size), columns=columns):
                batch.validate(full=True)  # Arrow does not check that the file's text is UTF-8.
                yield batch

    return ArrowReader(path, schema, batches, request.log)


def _average_row_size(file: "ParquetFile", columns: list[str]) -> int:
    # Asked about a damaged column, pyarrow aborts the process. Scanning it first raises an error.
    file.scan_contents(columns)
    metadata, paths = file.metadata, file.reader.column_paths
    leaves = [leaf for leaf, path in enumerate(paths) if path[0] in columns]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(leaf) for group in groups for leaf in leaves)
    size = sum(max(4 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    return size // max(1, metadata.num_rows)


def open_feather(path: Path, request: Request) -> Reader:
    local = LocalFile(path)
    try:
        with pa.OSFile(str(local.path)) as file:
            schema, _ = _open_ipc(file, [])
            fields = schema.names
    except ARROW_ERRORS as error:
        raise HiernnError(f"{path} is not a whole Arrow or Feather file: {error}") from None

    def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
        where = f"One column of a batch of {path}"
        refuse_if_long(_largest_compressed_buffer(local.path), where, "bytes", _MOST_BUFFER_BYTES)
        with pa.OSFile(str(local.path)) as file:
            for batch in _open_ipc(file, sorted(map(fields.index, columns)))[1]:
                # Arrow trusts the offsets in a file, and damaged ones would crash the process.
                batch.validate(full=True)
                yield batch

    return ArrowReader(path, schema, batches, request.log, class_names(schema, path))


def _open_ipc(
    file: pa.NativeFile, columns: list[int]
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    signature, options = file.read_at(6, 0), pa.ipc.IpcReadOptions(included_fields=columns)
    file.seek(0)
    if signature.startswith(b"FEA1"):
        raise pa.ArrowInvalid("it is in Feather's retired version 1. Save it again as version 2.")
    if signature == b"ARROW1":
        reader = pa.ipc.open_file(file, options=options)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    stream = pa.ipc.open_stream(file, options=options)
    return stream.schema, iter(stream)


def _largest_compressed_buffer(path: Path) -> int:
    """Arrow unpacks a batch whole and does not tell its size first, so the sizes are looked for.

    A compressed buffer is aligned to 8 bytes, and starts with its unpacked size and then its data.
    """
    largest, plausible = 0, _BEST_COMPRESSION * path.stat().st_size
    for offset in range(0, path.stat().st_size, BLOCK_BYTES):
        words = np.fromfile(path, "<i8", 1 + BLOCK_BYTES // 8, offset=offset)
        sizes = words[:-1][np.isin(words[1:] & 0xFFFFFFFF, _FRAME_STARTS)]
        largest = int(sizes[sizes < plausible].max(initial=largest))
    return largest


def class_names(schema: pa.Schema, path: Path | None = None) -> ClassNames:
    """The `ClassLabel` fields that the info beside the file at `path`, or else the schema, lists."""
    try:
        if path is not None and path.with_name(DATASET_INFO).is_file():
            info = json.loads(path.with_name(DATASET_INFO).read_bytes())
        else:
            info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        return dict(_class_labels(info.get("features"), ()))
    except JSON_DAMAGE as error:
        raise HiernnError(
            f"The description of the fields of {path} is damaged: {error!r}."
        ) from None


def _class_labels(feature: object, path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):
        yield from _class_labels(feature[0], path)
    elif not isinstance(feature, dict):
        return
    elif feature.get("_type") == "ClassLabel":
        yield ".".join(path), list(map(str, feature["names"]))
    elif isinstance(feature.get("_type"), str):
        yield from _class_labels(feature.get("feature"), path)
    else:
        for name, child in feature.items():
            yield from _class_labels(child, (*path, name))
