"""Tables that add fields by a key: `data.join` and `data.labels`. Each is held in memory."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    CUTOFF,
    CUTOFF_ROWS,
    IS_ORPHAN,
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
from hiernn.data._nesting import events_before
from hiernn.data._parse.clock import limits_of
from hiernn.data._parse.format import USUAL, without_missing
from hiernn.data._parse.matching import KeyMatcher, Matcher
from hiernn.data._parse.names import EXACT_KEY_FORMAT, KEY_FORMAT, NameFormat, as_keys
from hiernn.data._plain import Plain
from hiernn.data._read import Records, Request, find, require
from hiernn.errors import HiernnError, abridge, suggest
from hiernn.ragged import offsets_of, ranges

_SHARED_WITH_THE_DATA = {"encoding", "decimal", "date_order", "timezone"}

_BLOCK_BYTES = 16 << 20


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


class LabelTable:
    """A label table, read whole.

    Args:
        wanted: the fields to read, from this table or from the data.
        id_field: the field that names the data's samples.

    Attributes:
        names: the fields that this table gives.
    """

    def __init__(self, wanted: Sequence[str], id_field: str | None, request: Request) -> None:
        self._settings, self._log = settings, log = request.settings, request.log
        table, key = open_side_table(settings.labels, request), settings.labels_key or id_field
        self.names = [name for name in wanted if find(name, table.own_fields) and name != id_field]
        if table.is_arrays and len(settings.targets) == len(table.own_fields) == 1:
            self.names = settings.targets  # A lone array takes the name that it is asked for.
            table = open_side_table(settings.labels, Request(settings, log, self.names))
        elif settings.cutoff:
            require(settings.cutoff, table.own_fields, table.name)
            self.names = list(dict.fromkeys([*self.names, settings.cutoff]))
        _check_key(key, table)
        keys = [key] if key else []
        blocks = (without_empty_keys(rows, keys, request) for rows in table.read(keys + self.names))
        self.name, self.own_fields = table.name, table.own_fields
        self.rows = keyed_rows(blocks, key, table.name, log)

    def attach(
        self,
        samples: Iterable[Block],
        cutoffs: np.ndarray | None,
        blank: Block,
        *,
        keeps_orphans: bool,
        as_histories: bool,
    ) -> Iterator[Block]:
        """A sample for each label row, and one with nulls for each sample that has no such row.

        Args:
            cutoffs: the seconds of each row's cutoff.
            blank: a block with the samples' columns, in case there is no other.
            keeps_orphans: label rows that match no sample come last, as empty samples.
            as_histories: a block keeps one row for each history, which lists its label rows.
        """
        table, identity = self.rows, [SAMPLE_ID]
        as_histories &= cutoffs is not None
        if cutoffs is not None:
            limits = limits_of(cutoffs, is_inclusive=self._settings.cutoff_inclusive)
            table, identity = table.append_column(CUTOFF, pa.array(limits)), [SAMPLE_ID, CUTOFF]
        table = without_repeats(table, identity, self.names, self.name, self._log)
        keys = table[SAMPLE_ID].dictionary_encode()
        places = {key: place for place, key in enumerate(keys.dictionary.to_pylist())}
        matcher, is_orphan = KeyMatcher(list(places)), np.ones(len(places) + 1, bool)
        # After the keys' own rows comes row -1, for the samples that have none. But a history with
        # no cutoff has no place in time, so training must not see any of it.
        keeps_strangers = not (as_histories and self._settings.target)
        by_key = np.append(np.argsort(to_numpy(keys.indices), kind="stable"), -1)
        counts = np.append(np.bincount(to_numpy(keys.indices)), int(keeps_strangers))
        starts, join = offsets_of(counts)[:-1], self._listed if as_histories else self._copied

        for block in samples:
            ids = matcher.matches(block[SAMPLE_ID].to_pylist())
            found = np.array([places.get(key, -1) for key in ids], np.int64)
            fate = "unlabelled" if keeps_strangers else "out"
            self._log.note(f"samples with no row in {self.name}, left {fate}", (found < 0).sum())
            is_orphan[found], blank = False, block[:0]
            if len(rows := by_key[ranges(starts[found], counts[found])]):
                yield from join(block, table, rows, counts[found], False)

        matcher.report(self.name, self._log)
        found = np.flatnonzero(is_orphan[:-1])
        rows = by_key[ranges(starts[found], counts[found])]
        if not keeps_orphans:
            self._log.note(f"rows of {self.name} that belong to no sample here", len(rows))
        elif len(rows):
            empty = {field.name: pa.nulls(len(found), field.type) for field in blank.schema}
            empty |= {name: table[name].take(by_key[starts[found]]) for name in (SAMPLE_ID, ORIGIN)}
            yield from join(pa.record_batch(empty), table, rows, counts[found], True)

    def _listed(
        self, block: Block, table: Block, rows: np.ndarray, counts: np.ndarray, are_orphans: bool
    ) -> Iterator[Block]:
        if not counts.all():
            block, counts = block.filter(counts > 0), counts[counts > 0]
        ids = block.select([SAMPLE_ID]).take(np.arange(len(block)).repeat(counts))
        ids = ids.append_column(ORIGIN, table[ORIGIN].take(rows.clip(0)))
        labelled = self._labelled(ids, table, rows, are_orphans)
        last_cutoffs = np.maximum.reduceat(_limits(table, rows), offsets_of(counts)[:-1])
        listed = nest(labelled.to_struct_array(), [counts])
        yield events_before(block, last_cutoffs).append_column(CUTOFF_ROWS, listed)

    def _copied(
        self, block: Block, table: Block, rows: np.ndarray, counts: np.ndarray, are_orphans: bool
    ) -> Iterator[Block]:
        positions = np.arange(len(block)).repeat(counts)
        # Each cutoff has its own copy of the events, so a block may have to be cut up.
        parts = 1 + block.nbytes * len(rows) // len(block) // _BLOCK_BYTES
        for part in np.array_split(np.arange(len(rows)), min(parts, len(rows))):
            copies = block.take(positions[part])
            if self._settings.cutoff:
                copies = events_before(copies, _limits(table, rows[part]))
            yield self._labelled(copies, table, rows[part], are_orphans)

    def _labelled(self, block: Block, table: Block, rows: np.ndarray, are_orphans: bool) -> Block:
        if self._settings.cutoff:
            block = block.append_column(CUTOFF, pa.array(_limits(table, rows)))
        block = add_rows(block, table, self.names, rows)
        return block.append_column(IS_ORPHAN, pa.repeat(are_orphans, len(block)))


def _check_key(key: str | None, table: Records) -> None:
    if key is None and not table.is_arrays:
        raise HiernnError(
            "data.labels is joined on the field that names a sample: set data.id or data.levels."
        )
    if key is not None and not find(key, table.fields):
        raise HiernnError(
            f"{table.name} has no field '{key}' to join on. Name its key with data.labels_key. "
            + suggest(key, table.own_fields)
        )


def _limits(table: Block, rows: np.ndarray) -> np.ndarray:
    """A sample with no label row sees all of its events."""
    return np.where(rows < 0, np.inf, to_numpy(table[CUTOFF])[rows])
