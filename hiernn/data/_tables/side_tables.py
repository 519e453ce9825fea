"""Tables that add fields by a key: `data.labels` and `data.join`. Each is held in memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import ORIGIN, UNTYPED, Block, Column, Journal, nest, to_numpy
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._parse.names import KEY_FORMAT, NameFormat, as_keys
from hiernn.data._read import Records
from hiernn.data._read.request import Request
from hiernn.errors import HiernnError

_SHARED_WITH_THE_DATA = {"encoding", "decimal", "date_order", "timezone"}


def open_side_table(source: Source, request: Request) -> Records:
    """`data.columns`, `data.delimiter` and `data.reader` describe the data, not these tables."""
    settings = ReadingSettings(**request.settings.model_dump(include=_SHARED_WITH_THE_DATA))
    return Records(source, replace(request, settings=settings))


class KeyedTable:
    """Some fields of a table, by key. With no `key`, a row's key is its number from zero.

    `keep` gives those of a block's rows that are to be used.
    """

    def __init__(
        self,
        records: Records,
        key: str | None,
        names: Sequence[str],
        journal: Journal,
        naming: NameFormat = KEY_FORMAT,
        keep: Callable[[Block], Block] = lambda block: block,
    ) -> None:
        self.name, self._names, self._journal = records.name, names, journal
        blocks = list(filter(len, map(keep, records.read([*([key] if key else []), *names]))))
        if not blocks:
            raise HiernnError(f"{self.name} has no rows.")
        schema = common_schema({block.schema for block in blocks}, self.name)
        self.rows = pa.concat_batches([block.cast(schema) for block in blocks])
        numbers = pa.array(np.arange(len(self.rows)))
        self.keys = as_keys(self.column(key), naming) if key else numbers.cast(pa.string())
        self.rows_by_key: dict[str, list[int]] = {}
        for row, name in enumerate(self.keys.to_pylist()):
            self.rows_by_key.setdefault(name, []).append(row)

    def column(self, name: str) -> Column:
        return Column.of(self.rows, name, self._journal)

    def keep_one_row_per(self, also: np.ndarray | None = None) -> None:
        """Refuse rows that share a key, and a value of `also`, but disagree. Exact repeats are counted."""
        for key, rows in self.rows_by_key.items():
            if len(rows) > 1:
                firsts: dict[object, int] = {}
                for row in rows:
                    first = firsts.setdefault(None if also is None else also[row], row)
                    self._check_agreement(key, first, row)
                self._journal.note(
                    f"repeated rows of {self.name}, used once", len(rows) - len(firsts)
                )
                rows[:] = firsts.values()

    def _check_agreement(self, key: str, first: int, row: int) -> None:
        for column in map(self.column, self._names if row != first else ()):
            earlier, later = column.values[first].as_py(), column.values[row].as_py()
            if repr(earlier) != repr(later):
                column.fail(
                    row,
                    f"is {later!r} for the key '{key}', but {column.locate(first)} gives {earlier!r}",
                )


def add_rows(
    block: Block,
    table: Block,
    names: Sequence[str],
    rows: np.ndarray,
    lengths: tuple[np.ndarray, ...] = (),
    first_origin: int = 0,
) -> Block:
    """`block` with some fields of a table's `rows`, nested by `lengths`. Row -1 gives nulls."""
    taken = table.take(pa.array(rows, pa.int64(), mask=rows < 0))
    origins = nest(pa.array(first_origin + to_numpy(taken[ORIGIN].fill_null(0))), lengths)
    for name in names:
        block = block.append_column(name, nest(taken[name], lengths)).append_column(
            ORIGIN + name, origins
        )
    return block


def common_schema(schemas: Iterable[pa.Schema], source: str) -> pa.Schema:
    """Types that every block can be cast to. Where single values disagree, they become untyped text."""
    fields = []
    for variants in zip(*schemas, strict=True):
        try:
            alone = [pa.schema([field]) for field in variants]
            fields.append(pa.unify_schemas(alone, promote_options="permissive")[0])
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            if any(pa.types.is_list(field.type) for field in variants):
                types = " and ".join(sorted({str(field.type) for field in variants}))
                raise HiernnError(
                    f"{source}: field '{variants[0].name}' mixes the types {types}."
                ) from None
            fields.append(pa.field(variants[0].name, UNTYPED))
    return pa.schema(fields)
