"""A table in memory: a DataFrame, an Arrow table or a Hugging Face data set, and saving one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiernn._files import replacing
from hiernn.data._blocks import Block, Column, ReadLog
from hiernn.data._read.arrow import ARROW_ERRORS, IS_NOT_KEPT, IS_UNTYPED, ArrowReader, class_names
from hiernn.data._read.records import RecordReader, to_arrow
from hiernn.data._read.request import Reader, require
from hiernn.errors import HiernnError, abridge

_DATA_SET_ROWS = 1000

_NAME = "the table"
_NOT_FOR_ARROW = (pa.ArrowNotImplementedError, OverflowError, TypeError, ValueError)
_BATCH_ROWS = 10_000


def open_table(data: Any, log: ReadLog) -> Reader:
    """`data` is known by its methods, so that none of the libraries that make it is imported."""
    if isinstance(data, RecordReader):
        return data
    if hasattr(type(data), "with_format"):
        return _open_data_set(data, log)
    if not hasattr(data, "__arrow_c_stream__"):
        kinds = "a path, a table, a Hugging Face data set, a list of dicts or a dict of arrays"
        raise HiernnError(f"Data is {kinds}, not a {type(data).__name__}.")
    try:
        table = pa.table(data)
    except _NOT_FOR_ARROW:
        return _FrameReader(data, log)
    return _arrow_reader(table, log)


def _arrow_reader(table: pa.Table, log: ReadLog) -> Reader:
    return ArrowReader(_NAME, table.schema, lambda own: table.select(own).to_batches(), log)


class _FrameReader:
    """A pandas frame that Arrow cannot take whole. Only the columns that are read are converted."""

    def __init__(self, frame: Any, log: ReadLog) -> None:
        self._columns, self._log = _columns(frame), log
        self.fields: list[str] = []
        for name, values in self._columns:
            self.fields += RecordReader.of(_NAME, ({name: it} for it in values), log).fields or [
                name
            ]

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        own = tuple(f"{require(name, self.fields, _NAME)}." for name in names)
        used = {n: it for n, it in self._columns if any(path.startswith(f"{n}.") for path in own)}
        try:
            table = _table(_column(name, values, True) for name, values in used.items())
        except HiernnError:
            # Objects may have fields that mix types. A fault is named by its record.
            rows = [dict(zip(used, row, strict=True)) for row in zip(*used.values(), strict=True)]
            return RecordReader.of(_NAME, rows, self._log).read(names)
        return _arrow_reader(table, self._log).read(names)


def _open_data_set(data: Any, log: ReadLog) -> Reader:
    if isinstance(data, Mapping):
        example = f"data[{next(iter(data), 'train')!r}]"
        raise HiernnError(
            f"The data set has the splits {abridge(data)}. Pass one, as in {example}."
        )
    # The fields that a lazy `map` or a transform makes are only known from the records themselves.
    if data.features is None or getattr(data, "format", {}).get("type") == "custom":
        return RecordReader.of("the data set", data, log)

    def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
        # Its `data` attribute would ignore select, shuffle and filter, which iterating respects.
        for table in data.with_format("arrow").iter(_DATA_SET_ROWS):
            yield from table.select(columns).combine_chunks().to_batches()

    schema = data.features.arrow_schema
    return ArrowReader("the data set", schema, batches, log, class_names(schema))


def is_table(data: object) -> bool:
    """Whether it is a table of Arrow's, pandas' or polars'."""
    return hasattr(data, "__arrow_c_stream__") and not hasattr(type(data), "with_format")


def as_table(data: Any, is_wanted: Callable[[str], bool] = lambda _: True) -> pa.Table:
    """Of a column that is not wanted, only the name is left.

    Raises ValueError if a wanted column holds what no file can, such as Python objects.
    """
    try:
        table = pa.table(data)
    except _NOT_FOR_ARROW:
        table = _table(_column(name, values, is_wanted(name)) for name, values in _columns(data))
    for place, name in enumerate(table.column_names):
        if not is_wanted(name):
            blank = pa.field(name, pa.null(), metadata=IS_NOT_KEPT)
            table = table.set_column(place, blank, pa.nulls(len(table)))
    return table.replace_schema_metadata().unify_dictionaries()


def _columns(frame: Any) -> list[tuple[str, Any]]:
    """Those of a pandas frame, and the levels of its index that have other names."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    index = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    return [(str(name), values) for name, values in (*frame.items(), *index)]


def _table(columns: Iterable[tuple[pa.Field, pa.Array]]) -> pa.Table:
    fields, arrays = zip(*columns, strict=True)
    return pa.table(list(arrays), pa.schema(fields))


def _column(name: str, values: Any, is_wanted: bool) -> tuple[pa.Field, pa.Array]:
    """A pandas column that mixes types, as a spreadsheet's may, becomes untyped text."""
    with suppress(*_NOT_FOR_ARROW):
        column = pa.array(values) if is_wanted else pa.nulls(len(values))
        return pa.field(name, column.type), column
    log = ReadLog()
    origins = pa.repeat(log.open(_NAME, ""), len(values))
    cells = values.astype(object).where(values.notna(), None).tolist()
    column = to_arrow(cells, Column(name, origins, origins, log))
    return pa.field(name, column.type, metadata=IS_UNTYPED), column


def save_table(table: pa.Table, path: Path) -> None:
    with replacing(path) as file:
        file.write(_content(table))


def is_saved_as(table: pa.Table, path: Path) -> bool:
    # Arrow's own comparison would find a NaN unequal to itself.
    with suppress(*ARROW_ERRORS):
        saved = pa.ipc.open_file(path.read_bytes()).read_all()
        return saved.equals(table) or _content(saved).equals(_content(table))
    return False


def _content(table: pa.Table) -> pa.Buffer:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write_table(table, _BATCH_ROWS)
    return sink.getvalue()
