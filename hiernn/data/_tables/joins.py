"""Tables that add fields by a key: `data.join` and `data.labels`. Each is held in memory."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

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
from hiernn.data._parse.format import USUAL, Spellings, without_missing
from hiernn.data._parse.matching import KeyMatcher, Matcher
from hiernn.data._parse.names import EXACT_KEY_FORMAT, KEY_FORMAT, NameFormat, as_keys
from hiernn.data._plain import Plain
from hiernn.data._read import Records, Request, find, require
from hiernn.errors import HiernnError, abridge, suggest
from hiernn.ragged import offsets_of, ranges

_SHARED_WITH_THE_DATA = {"encoding", "decimal", "date_order", "timezone", "axes"}

_BLOCK_BYTES = 16 << 20
_WORDS = ("name", "title", "description")


def open_side_table(source: Source, request: Request) -> Records:
    """`data.columns`, `data.delimiter` and `data.reader` describe the data, not these tables."""
    settings = ReadingSettings(**request.settings.model_dump(include=_SHARED_WITH_THE_DATA))
    return Records(source, replace(request, settings=settings))


def without_empty_keys(
    block: Block, keys: Iterable[str], request: Request, refused: Spellings = ()
) -> Block:
    """`data.missing_keys`: a row with an empty key is refused, or left out and counted.

    Were NA taken as a name, all of the rows without a key would become one huge sample. So it is
    left out too, or is among the spellings that are `refused`, unless `data.missing` names others.
    """
    missing = tuple(request.settings.missing)
    for key in keys:
        column = Column.of(block, key, request.log)
        usual = USUAL if column.value_type == UNTYPED else ()
        if request.settings.missing_keys == "skip":
            is_given = without_missing(column.array, missing or usual).is_valid()
            request.log.note(f"rows with no '{key}', left out", is_given.false_count)
            block = block.filter(is_given) if is_given.false_count else block
            continue
        empty = tuple(it for it in refused if it in (missing or usual))
        if (given := without_missing(column.array, empty)).null_count:
            advice = "but it is a key. To leave out such rows, set data.missing_keys=skip"
            column.refuse(without_missing(column.array, ()).is_null(), f"is empty, {advice}")
            column.refuse(
                given.is_null(),
                f"is {{}}, which marks a gap, {advice}. If it is a name, list the real gaps in data.missing",
            )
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
    """A table of `data.join`. A catalogue's used columns travel with the model.

    Attributes:
        files: the name of each file that it was read from, and what that file's places are called.
        key, own_key: the data's field that it is matched on, and its own column.
        names: the fields that it adds.
        content: those fields, with each row's key and origin, as an Arrow stream in base64.
        is_private: it is about the samples themselves, so a schema has none of its content.
        is_header: a row of it is one event or group, such as an order, however many rows match it.
        words: the column by which reasons name its keys. Its content has that too, if it can be read.
    """

    files: tuple[tuple[str, str], ...] = ()
    key: str
    own_key: str = ""
    names: tuple[str, ...]
    content: str = ""
    is_private: bool = False
    is_header: bool = False
    words: str = ""

    def holding(self, table: Records, log: ReadLog) -> "Lookup":
        """With the content of a table. `log` is that table's alone."""
        own, names = (
            require(self.own_key or self.key.rpartition(".")[2], table.own_fields, table.name),
            self.names,
        )
        rows, kept = None, list(dict.fromkeys(filter(None, [*names, self.words])))
        with suppress(HiernnError):  # A newer table, or a run's copy of one, may lack the words.
            rows = keyed_rows(table.read([own, *kept]), own, table.name, log, EXACT_KEY_FORMAT)
        if rows is None:
            kept = list(names)
            rows = keyed_rows(table.read([own, *kept]), own, table.name, log, EXACT_KEY_FORMAT)
        rows = without_repeats(rows, [SAMPLE_ID], names, table.name, log)
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        rows = rows.select([*kept, ORIGIN, SAMPLE_ID])
        with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
            writer.write_batch(rows)
        # A whole path may be a URL with a password in it.
        files = tuple((re.sub(r".*[/\\]|\?.*", "", name), unit) for name, unit in log.files)
        return self.updated(files=files, content=base64.b64encode(sink.getvalue()).decode())

    def add_to(self, block: Block, names: Sequence[str], log: ReadLog) -> Block:
        source = abridge((name for name, _ in self.files), 3)
        if not self.content:
            raise HiernnError(
                f"This model reads {abridge(names)} from {source}, and keeps no copy of a table about "
                "its samples. Give data.join again, or add those columns to the input."
            )
        keys = Column.of(block, self.key, log).leaves()
        encoded = EXACT_KEY_FORMAT.parse(keys.values).dictionary_encode()
        distinct, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices.fill_null(-1))
        rows = np.array([*self._matcher.places(distinct), -1])[codes]
        is_exact = np.array([*map(self._matcher.is_exact, distinct), False])[codes]
        log.note(f"rows with no match in {source}, whose fields are then missing", (rows < 0).sum())
        log.note(f"rows whose key {source} spells another way", (~is_exact & (rows >= 0)).sum())
        if (slot := (self.files, self.names)) not in log.opened:  # One row then has one origin.
            log.opened[slot] = min(log.open(*file) for file in self.files)
        return add_rows(block, self.rows, names, rows, keys.lengths, log.opened[slot])

    def words_for(self, key: str) -> str | None:
        if not (self.words and self.content and self.words in self.rows.column_names):
            return None
        (row,) = self._matcher.places([key])
        words = self.rows[self.words][row].as_py() if row >= 0 else None
        return words if isinstance(words, str) else None

    @cached_property
    def rows(self) -> Block:
        rows = pa.ipc.open_stream(base64.b64decode(self.content)).read_next_batch()
        rows.validate(full=True)
        return rows

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.rows[SAMPLE_ID].to_pylist())


class Roles(NamedTuple):
    """The columns that name a sample, that name its groups, and that give a row's time."""

    sample: str | None
    groups: Sequence[str]
    time: str | None


def read_lookups(
    trained: Sequence[Lookup],
    fields: Sequence[str],
    wanted: Sequence[str],
    roles: Roles,
    request: Request,
) -> tuple[Lookup, ...]:
    """The tables of `data.join`, each with the `wanted` fields that it adds to the data's `fields`.

    A table that has all the columns of a model's lookup replaces that one, and has its key.
    """
    paths, named = request.settings.join, request.settings.join_key
    if named and len(named) != len(paths) and not trained:
        raise HiernnError("data.join_key needs one entry for each table of data.join.")
    kept, available, new = list(trained), list(fields), []
    for number, path in enumerate(paths):
        log = ReadLog(notes=request.log.notes)  # Its origins count from its own first file.
        table = open_side_table([path], replace(request, log=log))
        added = [name for name in table.own_fields if not find(name, available)]
        alike = [
            at for at, it in enumerate(kept) if all(find(n, table.own_fields) for n in it.names)
        ]
        if alike:
            kept[alike[0]] = kept[alike[0]].holding(table, log)
        else:
            entry = named[number] if len(named) == len(paths) else ""
            key, own = _join_keys(entry, path, available, request)
            request.log.note(f"table, {table.name}, joined where its '{own}' is the data's '{key}'")
            new.append((table, log, key, own, set(added) - {own}))
        available += added

    lookups: list[Lookup] = []
    # A later table's key may be in an earlier one.
    for table, log, key, own, offered in reversed(new):
        if not (names := tuple(name for name in wanted if find(name, offered))):
            raise HiernnError(
                f"No field of {table.name} is used. Add one to data.inputs, or remove it from data.join."
            )
        wanted = list(dict.fromkeys([*wanted, key]))
        others = [name for name in table.own_fields if name != own]
        is_private = key == roles.sample or bool(roles.sample and find(roles.sample, others))
        is_header = is_private or key in roles.groups or roles.time in names
        lookup = Lookup(
            key=key, own_key=own, names=names, is_private=is_private, is_header=is_header
        )
        if not is_header and key in request.settings.inputs:
            lookup = lookup.updated(words=_words_column(own, key, others))
        lookups.insert(0, lookup.holding(table, log))
    return (*lookups, *kept)


def _words_column(own: str, key: str, columns: Sequence[str]) -> str:
    """For `product_id` it is such as `name` or `product_name`, and not `supplier_name`."""
    stems = ("", *(re.sub(r"(?i)[ _]?(id|code|no)$", "", name) for name in (own, key)))
    wanted = (f"{stem}{joint}{word}" for word in _WORDS for stem in stems for joint in ("", "_"))
    return next(filter(None, (find(name, columns) for name in wanted)), "")


def _join_keys(entry: str, path: str, fields: Sequence[str], request: Request) -> tuple[str, str]:
    """The data's field and the table's column: those that `entry` names, or that the two settle."""
    table = open_side_table([path], replace(request, log=(log := ReadLog())))
    if entry:
        # Either name may have colons of its own.
        ends = [found.start() for found in re.finditer(":|$", entry)]
        end = next((at for at in reversed(ends) if find(entry[:at], fields)), ends[0])
        key, own = entry[:end], entry[end + 1 :]
        return require(key, fields, "The data"), require(
            own or key.rpartition(".")[2], table.own_fields, table.name
        )
    shared = {
        own: it for own in table.own_fields if (it := find(own, fields) or _ending_in(own, fields))
    }
    if own_id := find("id", table.own_fields):
        # Many tables number their own rows as `id`. Others refer to those of products as `product_id`.
        stem = re.sub(r".*[/\\]|\..*", "", path)
        if referring := find(f"{stem}_id", fields) or find(f"{stem.removesuffix('s')}_id", fields):
            return referring, own_id
        if own_id in shared and not find(shared[own_id], request.mentioned):
            del shared[own_id]
    if len(shared) > 1:
        rows = keyed_rows(table.read(list(shared)), None, table.name, log)
        shared = {own: key for own, key in shared.items() if len(rows[own].unique()) == len(rows)}
    if len(shared) != 1:
        raise HiernnError(
            f"It is not clear which column {table.name} is joined on. It has "
            f"{abridge(table.own_fields, 20)}. Set data.join_key to that column or, if the data calls "
            "it otherwise, to both names, as in product_id:id."
        )
    ((own, key),) = shared.items()
    return key, own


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
        if settings.meds:  # A task's folder may also hold its configuration and its logs.
            table.paths = [it for it in table.paths if it.suffix == ".parquet"] or table.paths
        self.names = [name for name in wanted if find(name, table.own_fields) and name != id_field]
        if table.is_arrays and len(settings.targets) == len(table.own_fields) == 1:
            self.names = settings.targets  # A lone array takes the name that it is asked for.
            table = open_side_table(settings.labels, Request(settings, log, self.names))
        elif settings.cutoff:
            require(settings.cutoff, table.own_fields, table.name)
            self.names = list(dict.fromkeys([*self.names, settings.cutoff]))
        _check_key(key, table)
        self._is_positional = key is None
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

        count = 0
        for block in samples:
            count += len(block)
            ids = matcher.matches(block[SAMPLE_ID].to_pylist())
            found = np.array([places.get(key, -1) for key in ids], np.int64)
            fate = "unlabelled" if keeps_strangers else "out"
            self._log.note(f"samples with no row in {self.name}, left {fate}", (found < 0).sum())
            is_orphan[found], blank = False, block[:0]
            if len(rows := by_key[ranges(starts[found], counts[found])]):
                yield from join(block, table, rows, counts[found], False)

        if self._is_positional and count != len(table):
            raise HiernnError(
                f"The data has {count:,} samples, and {self.name} has {len(table):,} labels. "
                "The first axis of each array must be its samples."
            )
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
