"""A stream's updates. The new group's rows are merged, joined, ordered and encoded as a file's are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._blocks import (
    CUTOFF,
    EVENT_TIME,
    ORIGIN,
    RESERVED,
    Block,
    Column,
    ReadLog,
    concat,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import Drift
from hiernn.data._encode import Encoder
from hiernn.data._keyed import time_after
from hiernn.data._known_inputs import with_known
from hiernn.data._nesting import FIRST_EVENT, LATEST_EVENT, Nesting, Rows
from hiernn.data._parse.clock import Clock, Coverage, limits_of
from hiernn.data._parse.format import USUAL
from hiernn.data._read.records import to_arrow
from hiernn.data._samples import Stored
from hiernn.data._schema import Schema
from hiernn.data._source import parsed_field, with_overrides
from hiernn.data._tables.events import TABLE, merged_rows
from hiernn.data._tables.layout import PARSED, EventTable, Grouping, joined, single_column
from hiernn.data._tables.overlaps import in_order_of_time
from hiernn.errors import HiernnError, abridge, suggest

Record = dict[str, object]
Group = Record | list[Record]  # its fields, or its rows
_Columns = dict[str, list[object]]

_SINGLES = {str, int, float, type(None)}
_FIRST_GROUP = np.zeros(1, np.int64)
_LAST_GROUP = f"{RESERVED}group"  # Among the sample's fields, the key of its latest group.


@dataclass
class Update:
    """What reading one group leaves for the next. A group that is refused leaves nothing."""

    sample: Record  # the fields that have one value per sample
    clocks: dict[str, float] = field(default_factory=dict)  # the latest of each column of times
    log: ReadLog = field(default_factory=ReadLog)
    limit: float = np.inf  # The answer sees the events before this time.
    drifts: list[Drift] = field(default_factory=list)

    @property
    def latest_time(self) -> float:
        return self.clocks.get(LATEST_EVENT, -np.inf)

    def continued(self) -> "Update":
        log = ReadLog([("The group", "")], self.log.notes.copy(), self.log.formats.copy())
        return Update(self.sample.copy(), self.clocks.copy(), log)


class Updates:
    """Makes a batch of one sample from each new group. It keeps nothing between calls."""

    def __init__(self, schema: Schema, settings: ReadingSettings, *, is_whole: bool = True) -> None:
        self._is_whole = is_whole  # Otherwise it reads only what is known of a group in advance.
        self._schema, self._settings = schema, settings
        self._reading = reading = with_overrides(schema.with_targets([]), settings)
        self._grouping = grouping = Grouping(reading.table, settings)
        leader = schema.leading_field
        self._leader, self._time = leader.name, parsed_field(reading, grouping)
        self._depths = {name: it.depth for it in schema.fields for name in it.columns}
        streamed = (it.columns for it in schema.fields if schema.depth_of(it))
        self._streamed = list(dict.fromkeys(chain(*streamed)))
        self._static = [name for name in self._depths if name not in self._streamed]
        self._of_sample = [*self._static, *filter(None, [settings.cutoff])]
        self._needed = [*self._streamed, *(grouping.event_columns if schema.is_single_pass else ())]
        subgroups = [key.column for key in grouping.levels[2:]]
        self._wanted = [*self._depths, *self._of_sample, *grouping.order, *subgroups]
        # Where hiernn cuts a text or a flat sequence into groups, a group is itself such a value.
        self._is_cut = not leader.depth or (schema.group_size and schema.unfolded_levels == 1)

    def encode(self, group: Group, before: Update, at: Sequence[str] = ()) -> tuple[Update, Arrays]:
        update, columns = before.continued(), self._columns(group)
        sample, log = update.sample, update.log
        joins, inputs = self._grouping.layout.joins(self._wanted, [*columns, *sample])
        rows = joined(self._rows(columns, sample, inputs, log), joins, log)
        present = rows.column_names
        for name in (name for name in self._needed if name not in present):
            raise HiernnError(f"The group has no field '{name}'. It has: {abridge(columns, 20)}.")
        # A table repeats the sample's own fields down its rows.
        repeated = {name for name in self._of_sample if name in present and len(rows)} - {*sample}
        sample |= {name: rows[name][0].as_py() for name in repeated}
        rows = self._grouping.parsed(rows, log)
        if self._grouping.levels and len(rows):
            self._check_keys(columns, rows, update)
        latest = self._latest(rows, update.clocks)
        own = self._own(update, at, latest.values())
        names = [*self._streamed, *repeated.intersection(self._static)]
        nested, depth = self._nested(rows, names, log)
        layout = Rows(names, depth, tuple(self._settings.missing))
        nesting = Nesting(pa.record_batch(own | nested), log, self._leader, layout, update.clocks)
        if depth > 2 and self._schema.table.keeps_time_order and self._schema.table.may_move_rows:
            nesting = in_order_of_time(nesting, self._schema)
        is_nested = len(rows) > 0 and depth == len(self._grouping.levels)
        if self._time and is_nested and nesting.has(EVENT_TIME):
            nesting.reuse_event_times(self._time.name, self._time.depth)
        arrays = self._encoded(nesting, update)
        update.clocks |= latest
        return update, arrays

    def encode_wait(self, before: Update, at: Sequence[str]) -> tuple[Update, Arrays]:
        """A batch of the sample with no new group, as of a time."""
        update = before.continued()
        block = pa.record_batch(
            self._own(update, at) | dict.fromkeys(self._streamed, pa.array([[]]))
        )
        nesting = Nesting(block, update.log, self._leader, Rows(), update.clocks)
        return update, self._encoded(nesting, update)

    def followed_by(self, arrays: Arrays, following: Arrays) -> Arrays:
        """One group's batch, with the `data.known` fields of another's."""
        return with_known(arrays, self._schema.known_inputs, following, _FIRST_GROUP)

    def announcing(self, arrays: Arrays | None, known: object, update: Update) -> Arrays:
        """One group's batch, with the `data.known` fields as the user gave them."""
        if not self._schema.known:
            raise HiernnError(
                "Only a model that was trained with data.known can be told of the next group."
            )
        if arrays is None:
            raise HiernnError("A forecast follows a group, and this stream has had no update.")
        if isinstance(known := plain(known), dict):
            # Where a group has several times or tokens, one may stand for a list of one.
            listed = (name for name in known if self._depths.get(name, 0) > 1)
            known |= {name: [known[name]] for name in listed if not isinstance(known[name], list)}
        try:
            updates = self._of_known_fields
            _, following = updates.encode(updates.named(known), update)
        except HiernnError as error:
            raise HiernnError(f"Cannot read what is known of the next group. {error}") from None
        if (groups := following.offsets[0][-1]) != 1:
            raise HiernnError(f"`known` describes one group, but this is read as {groups}.")
        return self.followed_by(arrays, following)

    @cached_property
    def _of_known_fields(self) -> "Updates":
        """The updates of a model that reads nothing else."""
        schema, fields = self._schema, tuple(known.field for known in self._schema.known_inputs)
        leader = max(fields, key=lambda it: (schema.depth_of(it), it.priority))
        alone = schema.with_targets([]).updated(
            fields=fields,
            leader=fields.index(leader),
            known=(),
            summaries=None,
            group_size=schema.group_size if schema.depth_of(leader) == schema.levels else None,
        )
        return Updates(alone, self._settings, is_whole=False)

    def named(self, group: object) -> Group:
        """A group as its rows or its fields. The value of an only field gets that field's name."""
        group = plain(group)
        are_rows = isinstance(group, list) and all(isinstance(row, dict) for row in group)
        if are_rows or isinstance(group, dict):
            return cast(Group, group)
        if len(self._streamed) > 1:
            fields = abridge(self._streamed, 20)
            raise HiernnError(f"A group is a dict of {fields}, or a list of such rows.")
        return dict.fromkeys(self._streamed, group)

    def _columns(self, group: Group) -> _Columns:
        """A group as the columns of its rows. The group of a nested record is one row."""
        are_rows = isinstance(group, list)
        if isinstance(group, list):
            names = dict.fromkeys(chain(*group)) or self._needed
            group = {name: [row.get(name) for row in group] for name in names}
        # The field `visits.codes` is the `codes` of a visit.
        paths = (*self._streamed, *(lookup.key for lookup in self._schema.table.lookups))
        inner = {path: group[name] for path in paths if (name := path.partition(".")[2]) in group}
        given: dict[str, Any] = inner | group
        levels = len(self._grouping.levels)
        listed = {
            name: len(values)
            for name, values in given.items()
            if levels and isinstance(values, list)
            if are_rows or levels > 1 or self._depths.get(name, 1) <= 1
        }
        sizes = {listed[name] for name in self._wanted if name in listed}
        if len(sizes) > 1:
            raise HiernnError(
                f"The group's columns have different lengths: {abridge(sorted(sizes))}."
            )
        size = max(sizes, default=1)
        return {name: it if listed.get(name) == size else [it] * size for name, it in given.items()}

    def _rows(self, columns: _Columns, sample: Record, names: Sequence[str], log: ReadLog) -> Block:
        size, layout = len(next(iter(columns.values()), [])), self._grouping.layout
        keys = {it.key: [sample[it.key]] * size for it in layout.lookups if it.key in sample}
        columns = keys | columns
        if not layout.events or not size:
            given = {name: columns[name] for name in names if name in columns}
            return pa.record_batch(_as_arrow(given, size, log))
        tables = [self._table_of(columns, row) for row in range(size)]
        # A field that these tables lack is missing. One that they have and the rows lack is an error.
        lacking = {name for table in layout.events for name in table.fields}
        lacking -= {name for table in tables for name in table.fields}
        time, blocks = self._grouping.order[0], []
        names = [name for name in names if name in (*columns, *lacking, TABLE)]
        for table in layout.events:
            if not (places := [row for row, own in enumerate(tables) if own is table]):
                continue
            # Rows that are merged already have every time in the first table's column.
            if (own_time := table.time if table.time in columns else time) not in columns:
                raise HiernnError(f"The rows of '{table.name}' need their time, '{table.time}'.")
            others = {name for other in layout.events for name in other.fields} - {*table.fields}
            own = [own_time, *(name for name in names if name in columns and name not in others)]
            given = {name: [columns[name][row] for row in places] for name in own}
            rows = pa.record_batch(_as_arrow(given, len(places), log))
            times = single_column(rows, own_time, log)
            merged, _ = merged_rows(rows, table, times, time, names, layout)
            blocks.append(pa.record_batch(merged))
        return concat(blocks, "The group")

    def _table_of(self, columns: _Columns, row: int) -> EventTable:
        """The table that a row names; or else the only one whose time column it has."""
        tables = {table.name: table for table in self._grouping.layout.events}
        if TABLE in columns and (named := columns[TABLE][row]) is not None:
            if named not in list(tables):
                raise HiernnError(
                    f"There is no event table '{named}'. {suggest(str(named), tables)}"
                )
            return tables[str(named)]
        timed = [
            it for it in tables.values() if it.time in columns and columns[it.time][row] is not None
        ]
        if len(timed) != 1:
            raise HiernnError(
                f"Give each row the field '{TABLE}', which is one of {abridge(tables)}."
            )
        return timed[0]

    def _check_keys(self, columns: _Columns, rows: Block, update: Update) -> None:
        """Where the rows have the keys, they must show the stream's own sample, and one new group."""
        (outermost, *inner), sample = self._grouping.levels, update.sample
        steady = {outermost.column, *self._static} - {*self._grouping.layout.pinned}
        for name in steady & columns.keys():
            given = rows[name].to_pylist() if name in rows.column_names else columns[name]
            if len(values := _distinct([sample.get(name), *given])) > 1:
                raise HiernnError(
                    f"A stream follows one sample, with one '{name}', but has been given {abridge(values)}."
                )
            if name not in sample and values:
                sample[name] = values[0]
        if not inner or not self._is_whole:
            return
        if inner[0].count:
            has_key = PARSED + inner[0].column in rows.column_names
            keys = self._grouping.keys(rows, inner[0], update.log).to_pylist() if has_key else []
        else:
            keys = columns.get(inner[0].column, [])
        if len(groups := _distinct(keys)) > 1:
            raise HiernnError(
                f"An update takes one group, but by '{inner[0].column}' these rows are {len(groups)}."
            )
        if self._grouping.layout.events and groups and not inner[0].count:
            groups[0] += f" of {self._table_of(columns, 0).name}"
        if groups and groups[0] == sample.get(_LAST_GROUP):
            raise HiernnError(
                f"By '{inner[0].column}', these rows are of the group that the stream had last. "
                "An update takes a whole new group."
            )
        sample[_LAST_GROUP] = next(iter(groups), None)

    def _latest(self, rows: Block, clocks: dict[str, float]) -> dict[str, float]:
        """The latest of a group's times, once they are known to come after those before them."""
        if EVENT_TIME not in rows.column_names or not len(rows):
            return {}
        seconds, name = to_numpy(rows[EVENT_TIME]), " ".join(self._grouping.event_columns)
        if seconds.min() < clocks.get(name, -np.inf) and self._schema.table.shared_order != "none":
            raise HiernnError(f"The group's '{name}' is before the last group's.")
        if not np.isfinite(latest := float(seconds.max())):  # Static rows have no time.
            return {}
        if self._schema.is_single_pass:
            clocks.setdefault(FIRST_EVENT, float(seconds[np.isfinite(seconds)].min()))
            clocks[LATEST_EVENT] = latest
        return {name: latest}

    def _nested(
        self, rows: Block, names: list[str], log: ReadLog
    ) -> tuple[dict[str, pa.Array], int]:
        """The rows as one sample's, and how deep they then lie."""
        levels = self._grouping.levels
        if not levels:
            depth = 0 if self._is_cut else 1
            return {name: _enclosed(rows[name]) if depth else rows[name] for name in names}, depth
        # Without the keys of subgroups, the rows' cells hold those as lists.
        inner = levels[2:] if {key.column for key in levels[2:]} <= {*rows.column_names} else []
        columns = self._grouping.nested(rows, range(1), inner, names, log)
        if len(levels) == 1:
            return columns, 1
        return {name: _enclosed(group) for name, group in columns.items()}, 2 + len(inner)

    def _own(
        self, update: Update, at: Sequence[str], new: Iterable[float] = ()
    ) -> dict[str, pa.Array]:
        """The sample's own columns, with any cutoff, which must come after the new times."""
        schema, grouping, cutoff = self._schema, self._grouping, self._settings.cutoff
        sample, log = update.sample, update.log
        latest = max([update.latest_time, *new])
        # A model that reads a history in one pass can be told its cutoff at any update.
        for name in self._static if schema.is_single_pass else self._of_sample:
            if name not in sample:
                raise HiernnError(
                    f"The model needs the sample's '{name}': stream({{'{name}': ...}})."
                )
        given = {name: [sample[name]] for name in self._of_sample if name in sample}
        columns = _as_arrow(given, 1, log)
        if at:
            if not (schema.cutoffs and schema.is_single_pass):
                raise HiernnError(
                    "at is for a causal model that was trained with future.target or data.cutoff."
                )
            times = Clock(grouping.event_format, schema.cutoffs.has_dates).parse(at, "at")
        elif cutoff in sample:
            times = grouping.cutoffs(single_column(pa.record_batch(columns), cutoff, log))
        elif schema.is_single_pass:
            times = np.array([np.inf])
            if np.isfinite(latest):
                coverage = Coverage().including(np.array([latest]), grouping.event_format)
                # One row cannot show the data's resolution. It can only refine that of training.
                is_known = schema.schedule and schema.schedule.resolution
                times[0] = time_after(latest, schema, coverage.resolution if is_known else 0)
        else:
            return columns
        if len(times) > 1:
            raise HiernnError("A stream answers at one time, so give one as at.")
        limits = limits_of(times, is_inclusive=self._settings.cutoff_inclusive)
        if latest >= limits[0]:
            raise HiernnError(
                f"The stream's latest '{grouping.event_columns[0]}' is not before the cutoff. "
                "A stream cannot answer for an earlier time; predict can, with at."
            )
        update.limit = float(limits[0])
        return columns | {CUTOFF: pa.array(limits)}

    def _encoded(self, nesting: Nesting, update: Update) -> Arrays:
        encoded = (encoder := Encoder(self._reading))(nesting)
        dictionaries = encoder.entries()
        for owner, kind in self._schema.owned_fields.items():
            update.drifts += kind.drifts(Stored.of(owner, encoded.parts[owner], dictionaries))
        return Batcher(self._schema, dictionaries).arrays(encoded, ["the stream"])


def _as_arrow(columns: _Columns, size: int, log: ReadLog) -> dict[str, pa.Array]:
    origins = _origins(size)
    places = {name: Column(name, origins, origins, log) for name in columns}
    return {name: to_arrow(it, places[name]) for name, it in columns.items()} | {ORIGIN: origins}


@lru_cache(maxsize=256)
def _origins(size: int) -> pa.Array:
    return pa.array(np.zeros(size, np.int64))


def _distinct(values: Iterable[object]) -> list[str]:
    """As text, without gaps. As in a file, 7 and 7.0 are one value."""
    texts = {str(value).strip().removesuffix(".0") for value in values if value is not None}
    return sorted(texts - {"", *USUAL})


def _enclosed(values: pa.Array) -> pa.Array:
    """One list of them all."""
    return pa.ListArray.from_arrays(_bounds(len(values)), values)


@lru_cache(maxsize=256)
def _bounds(size: int) -> pa.Array:
    return pa.array([0, size], pa.int32())


def plain(value: object) -> object:
    """DataFrames as lists of rows, and arrays as lists."""
    if isinstance(value, list | tuple):
        return [part if type(part) in _SINGLES else plain(part) for part in value]
    if isinstance(value, Mapping):
        return {
            name: part if type(part) in _SINGLES else plain(part) for name, part in value.items()
        }
    if hasattr(value, "columns"):
        return pa.table(value).to_pylist()
    if isinstance(value, np.ndarray | np.generic) and value.dtype == "datetime64[ns]":
        value = value.astype("datetime64[us]")  # In nanoseconds, dates would become bare numbers.
    return value.tolist() if hasattr(value, "tolist") else value
