"""Tables that add fields by a key, such as those of `data.join`. Each is held in memory."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    ORIGIN,
    SAMPLE_ID,
    UNTYPED,
    Block,
    Column,
    ReadLog,
    concat,
    first_equal,
    nest,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._parse.format import USUAL, without_missing
from hiernn.data._parse.matching import Matcher
from hiernn.data._parse.names import EXACT_KEY_FORMAT, KEY_FORMAT, NameFormat, as_keys
from hiernn.data._plain import Plain
from hiernn.data._read import Records, Request, find
from hiernn.errors import HiernnError, abridge

_SHARED_WITH_THE_DATA = {"encoding", "decimal", "date_order", "timezone"}


def open_side_table(source: Source, request: Request) -> Records:
    """`data.columns`, `data.delimiter` and `data.reader` describe the data, not these tables."""
    settings = ReadingSettings(**request.settings.model_dump(include=_SHARED_WITH_THE_DATA))
    return Records(source, replace(request, settings=settings))


def without_empty_keys(block: Block, keys: Iterable[str], request: Request) -> Block:
    """`data.missing_keys`: a row with an empty key is refused, or left out and counted."""
    settings = request.settings
    for key in keys:
        column = Column.of(block, key, request.log)
        if settings.missing_keys == "error":
            column.refuse(
                without_missing(column.values, ()).is_null(),
                "is empty, but it is a key. To leave out such rows, set data.missing_keys=skip",
            )
            continue
        # Were NA taken as a name, all of the rows without a key would become one huge sample.
        usual = USUAL if column.values.type == UNTYPED else ()
        is_given = without_missing(column.values, tuple(settings.missing) or usual).is_valid()
        request.log.note(f"rows with no '{key}', left out", is_given.false_count)
        block = block.filter(is_given) if is_given.false_count else block
    return block


def keyed_rows(
    blocks: Iterable[Block],
    key: str | None,
    table: str,
    log: ReadLog,
    naming: NameFormat = KEY_FORMAT,
) -> Block:
    """A whole table, with each row's key as `SAMPLE_ID`. With no `key`, that is its number from zero."""
    if not (filled := list(filter(len, blocks))):
        raise HiernnError(f"{table} has no rows.")
    rows = concat(filled, table)
    keys = as_keys(Column.of(rows, key, log), naming) if key else pa.array(np.arange(len(rows)))
    return rows.append_column(SAMPLE_ID, keys.cast(pa.string()))


def without_repeats(
    rows: Block, keys: Sequence[str], names: Sequence[str], table: str, log: ReadLog
) -> Block:
    """Rows that are equal in `keys` are used once, and are refused if they differ in `names`."""
    firsts = np.zeros(len(rows), np.int64)
    for key in keys:
        firsts = first_equal(firsts, rows[key])
    is_first = firsts == np.arange(len(rows))
    repeats = np.flatnonzero(~is_first)
    for column in (Column.of(rows, name, log) for name in names):
        later, earlier = (column.values.take(at).to_pylist() for at in (repeats, firsts[repeats]))
        for row, one, other in zip(
            repeats.tolist(), map(repr, later), map(repr, earlier), strict=True
        ):
            if one != other:
                place = column.locate(firsts[row])
                column.fail(
                    row, f"is {one} for the key '{rows[SAMPLE_ID][row]}', but {place} gives {other}"
                )
    log.note(f"repeated rows of {table}, used once", len(repeats))
    return rows.filter(is_first)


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
        block = block.append_column(name, nest(taken[name], lengths))
        block = block.append_column(ORIGIN + name, origins)
    return block


class Lookup(Plain):
    """A table of `data.join`, whose used columns travel with the model.

    Attributes:
        files: the name of each file that it was read from, and what that file's places are called.
        key: the data's field that it is matched on.
        names: the fields that it adds.
        content: those fields, with each row's key and origin, as an Arrow stream in base64.
    """

    files: tuple[tuple[str, str], ...]
    key: str
    names: tuple[str, ...]
    content: str

    def add_to(self, block: Block, names: Sequence[str], log: ReadLog) -> Block:
        keys = Column.of(block, self.key, log).leaves()
        encoded = EXACT_KEY_FORMAT.parse(keys.values).dictionary_encode()
        distinct, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices.fill_null(-1))
        rows = np.array([*self._matcher.places(distinct), -1])[codes]
        is_exact = np.array([*map(self._matcher.is_exact, distinct), False])[codes]
        source = abridge((name for name, _ in self.files), 3)
        log.note(f"rows with no match in {source}, whose fields are then missing", (rows < 0).sum())
        log.note(f"rows whose key {source} spells another way", (~is_exact & (rows >= 0)).sum())
        first_origin = min(log.open(*file) for file in self.files)
        return add_rows(block, self._rows, names, rows, keys.lengths, first_origin)

    @cached_property
    def _rows(self) -> Block:
        rows = pa.ipc.open_stream(base64.b64decode(self.content)).read_next_batch()
        rows.validate(full=True)
        return rows

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._rows[SAMPLE_ID].to_pylist())


class Join:
    """The lookups that add those of the `wanted` fields which are not `present`.

    Attributes:
        inputs: the fields to read, which are the other wanted ones and the lookups' keys.
    """

    def __init__(
        self, lookups: Sequence[Lookup], wanted: Sequence[str], present: Sequence[str]
    ) -> None:
        self._steps: list[tuple[Lookup, list[str]]] = []
        for lookup in reversed(lookups):
            if names := [
                name for name in lookup.names if name in wanted and not find(name, present)
            ]:
                wanted = [*(name for name in wanted if name not in names), lookup.key]
                self._steps.insert(0, (lookup, names))
        self.inputs = list(dict.fromkeys(wanted))

    def __call__(self, block: Block, log: ReadLog) -> Block:
        for lookup, names in self._steps:
            if lookup.key in block.column_names:  # A stream needs a sample's own key only once.
                block = lookup.add_to(block, names, log)
        return block


def read_lookups(
    fields: Sequence[str], wanted: Sequence[str], request: Request
) -> tuple[Lookup, ...]:
    """The tables of `data.join`, each with the `wanted` fields that it adds to the data's `fields`."""
    available, joins = list(fields), []
    for path in request.settings.join:
        log = ReadLog(notes=request.log.notes)  # Its origins count from its own first file.
        table = open_side_table([path], replace(request, log=log))
        shared = [
            (key, own)
            for own in table.own_fields
            if (key := find(own, available) or _ending_in(own, available))
        ]
        if len(shared) != 1:
            raise HiernnError(
                f"{table.name} must share exactly one field with the data, to be joined on. It has "
                f"{abridge(table.own_fields, 20)}, and shares {abridge(own for _, own in shared) or 'none'}."
            )
        joins.append((table, log, *shared[0]))
        available += [own for own in table.own_fields if own != shared[0][1]]

    lookups: list[Lookup] = []
    for table, log, key, own in reversed(joins):  # A later table's key may be in an earlier one.
        names = [name for name in wanted if find(name, table.own_fields) not in (None, own)]
        if not names:
            raise HiernnError(
                f"No field of {table.name} is used. Add one to data.inputs, or remove it from data.join."
            )
        wanted = list(dict.fromkeys([*(name for name in wanted if name not in names), key]))
        rows = keyed_rows(table.read([own, *names]), own, table.name, log, EXACT_KEY_FORMAT)
        rows = without_repeats(rows, [SAMPLE_ID], names, table.name, log)
        content = _as_text(rows.select([*names, ORIGIN, SAMPLE_ID]))
        lookups.append(Lookup(files=tuple(log.files), key=key, names=tuple(names), content=content))
    return tuple(reversed(lookups))


def _as_text(rows: Block) -> str:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
        writer.write_batch(rows)
    return base64.b64encode(sink.getvalue()).decode()


def _ending_in(name: str, fields: Sequence[str]) -> str | None:
    """The one nested field, such as `visits.code`, whose last part is `name`."""
    nested = [field for field in fields if find(name, [field.rpartition(".")[2]])]
    return nested[0] if len(nested) == 1 else None
