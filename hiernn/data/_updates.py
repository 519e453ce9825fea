"""A stream's updates. A new group is read as a source of one sample, and must follow the last one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._blocks import EVENT_TIME, ORIGIN, RESERVED, Column, ReadLog
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import Drift
from hiernn.data._encode import Encoder
from hiernn.data._fields.field import Moments
from hiernn.data._keyed import time_after
from hiernn.data._known_inputs import with_known
from hiernn.data._nesting import Nesting, Rows
from hiernn.data._parse.clock import Clock, Coverage, limits_of
from hiernn.data._parse.format import USUAL
from hiernn.data._read.records import RecordReader, to_arrow
from hiernn.data._samples import Stored
from hiernn.data._schema import Schema
from hiernn.data._source import SampleSource, with_overrides
from hiernn.data._tables.events import by_table, table_of
from hiernn.data._tables.layout import EventTime, Grouping
from hiernn.errors import HiernnError, abridge

Record = dict[str, Any]
Group = Record | list[Record]  # its fields, or its rows

_SINGLES = {str, int, float, type(None)}
_FIRST_GROUP = np.zeros(1, np.int64)
_FIRST_EVENT, _LATEST_EVENT = f"{EVENT_TIME}.first", f"{EVENT_TIME}.latest"  # among the clocks
_LAST_GROUP = f"{RESERVED}group"  # Among the sample's fields, the key of its latest group.
_SHARED_KEY = f"{RESERVED}key"  # It stands for the keys that an update's rows need not have.
# These keys are for a source of many samples in files, and so are cleared.
_OF_FILES: Record = {"id": None, "labels": None, "cutoff": None, "columns": [], "delimiter": None}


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
        return self.clocks.get(_LATEST_EVENT, -np.inf)

    def continued(self) -> "Update":
        log = ReadLog([], self.log.notes.copy(), self.log.formats.copy())
        return Update(self.sample.copy(), self.clocks.copy(), log)


class Updates:
    """Makes a batch of one sample from each new group. It keeps nothing between calls."""

    def __init__(self, schema: Schema, settings: ReadingSettings) -> None:
        self._schema, self._settings = schema, settings
        self._reading = with_overrides(schema.with_targets([]), settings)
        self._layout, self._grouping = schema.table, Grouping(self._reading.table, settings)
        self._depths = {name: it.depth for it in schema.fields for name in it.columns}
        streamed = (it.columns for it in schema.fields if schema.depth_of(it))
        self._streamed = list(dict.fromkeys(chain(*streamed)))
        self._static = [name for name in self._depths if name not in self._streamed]
        joins, _ = self._layout.joins(self._streamed, ())
        self._of_groups = {*self._streamed, *(lookup.key for lookup, _ in joins)}
        self._narrowed: dict[object, tuple[Schema, ReadingSettings]] = {}

    def encode(self, group: Group, before: Update, at: Sequence[str] = ()) -> tuple[Update, Arrays]:
        update = before.continued()
        records = self._rows(group) if self._layout.levels else [self._record(group)]
        if not records:
            return self.encode_wait(before, at)
        self._check_sample(records, update.sample)
        source = self._source(records, update)
        (nesting,) = source
        # A table repeats the sample's own fields down its rows, or joins them to its key.
        for name in filter(nesting.has, self._static):
            update.sample[name] = nesting.nodes(name, nesting.rows.depth).array[0].as_py()
        self._check_group(nesting, source.reader.grouping, records, update.sample)
        latest = self._latest(nesting, source.reader.grouping, update.clocks)
        seen = source.reader.coverage._replace(last=max([update.latest_time, *latest.values()]))
        arrays = self._encoded(nesting, update, at, seen)
        update.clocks |= latest
        return update, arrays

    def encode_wait(self, before: Update, at: Sequence[str]) -> tuple[Update, Arrays]:
        """A batch of the sample with no new group, as of a time."""
        update = before.continued()
        block = pa.record_batch(dict.fromkeys([*self._streamed, ORIGIN], pa.array([[]])))
        nesting = Nesting(block, update.log, self._schema.leading_field.name, Rows())
        seen = Coverage().including(np.array([update.latest_time]), self._grouping.event_format)
        return update, self._encoded(nesting, update, at, seen)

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
        # What is only announced may be in the last group's bucket, or repeat its key.
        update = replace(update, sample=update.sample | {_LAST_GROUP: None})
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
        return Updates(alone, self._settings)

    # A group as a source.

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

    def _record(self, group: Group) -> Record:
        """The nested record that has only this group."""
        if isinstance(group, list):
            names = dict.fromkeys(chain(*group)) or self._streamed
            group = {name: [row.get(name) for row in group] for name in names}
        # The field `visits.codes` is the `codes` of a visit.
        paths = {path: path.partition(".")[2] for path in self._of_groups}
        record = {path: group[name] for path, name in paths.items() if name in group} | group
        schema = self._schema
        # Where hiernn cuts a text or a flat sequence into groups, a group is itself such a value.
        if not schema.leading_field.depth or (schema.group_size and schema.unfolded_levels == 1):
            return record
        return record | {name: [record[name]] for name in self._of_groups & record.keys()}

    def _rows(self, group: Group) -> list[Record]:
        """Those of a long table. A dict has a list for each column, or one value for all rows."""
        if isinstance(group, list):
            blank = dict.fromkeys(chain(*group))
            return [blank | row for row in group]
        is_flat = len(self._layout.levels) == 1  # A deeper field's list is then one row's cell.
        lists = {name: it for name, it in group.items() if isinstance(it, list)}
        lists = {n: it for n, it in lists.items() if not is_flat or self._depths.get(n, 1) <= 1}
        read = {*self._depths, *self._of_groups, *self._grouping.order}
        if len(sizes := {len(lists[name]) for name in read & lists.keys()}) > 1:
            raise HiernnError(
                f"The group's columns have different lengths: {abridge(sorted(sizes))}."
            )
        size = max(sizes, default=1)
        columns = {name: values for name, values in lists.items() if len(values) == size}
        return [group | {name: it[row] for name, it in columns.items()} for row in range(size)]

    def _source(self, records: list[Record], update: Update) -> SampleSource:
        sample, layout, log = update.sample, self._layout, update.log
        keys = {it.key: sample[it.key] for it in layout.lookups if it.key in sample}
        records = [{_SHARED_KEY: "all", **keys, **record} for record in records]
        if (names := (tuple(records[0]), tuple(sample))) not in self._narrowed:
            self._narrowed[names] = self._narrow(*names)
        schema, settings = self._narrowed[names]

        def opened(rows: list[Record]) -> RecordReader:
            unit = "row" if layout.levels else ""
            return RecordReader("The group", unit, lambda: enumerate(rows, 1), log)

        if layout.events:
            (_, records), *others = by_table(records, layout).items()
            events = {entry: opened(rows) for entry, rows in others}
            settings = settings.model_copy(update={"events": events})
        return SampleSource(opened(records), settings, schema, log=log)

    def _narrow(self, given: Sequence[str], own: Sequence[str]) -> tuple[Schema, ReadingSettings]:
        """How to read records that have the `given` fields, beside those that are the sample's `own`.

        Rows may lack their keys and, unless the model has cutoffs, the columns that order them.
        """
        schema, grouping, layout = self._reading, self._grouping, self._reading.table
        present = {*given, *(grouping.order[:1] if layout.events else ())}
        keys_of = {name: lookup.key for lookup in layout.lookups for name in lookup.names}
        for lookup in layout.lookups:
            present.update(lookup.names if lookup.key in present else ())
        needed = [*self._streamed, *(grouping.event_columns if schema.cutoffs else ())]
        for name in (name for name in needed if name not in present and not layout.events):
            names = abridge((name for name in given if name != _SHARED_KEY), 20) or "none"
            raise HiernnError(
                f"The group has no field '{keys_of.get(name, name)}'. It has: {names}."
            )
        readable = {*self._streamed, *present.difference(own)}
        fields = tuple(it for it in schema.fields if readable.issuperset(it.columns))

        keys = zip(layout.levels, grouping.levels, strict=True)
        levels = [entry if key.column in present else _SHARED_KEY for entry, key in keys]
        levels = [_SHARED_KEY, *levels[1:]] if levels else []
        if _SHARED_KEY in levels[2:]:  # Without their keys, subgroups are lists in the rows' cells.
            del levels[2:]
        order, time = [name for name in grouping.order if name in present], EventTime()
        if order and present.issuperset(grouping.event_columns):
            time = layout.event_time.updated(place=order.index(grouping.event_columns[0]))
        layout = layout.updated(levels=tuple(levels), event_time=time, takes_own_keys=False)
        return (
            schema.updated(fields=fields, leader=fields.index(schema.leading_field), table=layout),
            self._settings.model_copy(update=_OF_FILES | {"levels": levels, "order_by": order}),
        )

    # A group beside the earlier ones.

    def _check_sample(self, rows: list[Record], sample: Record) -> None:
        """Where a table's rows have the sample's key and its fields, they must be the stream's."""
        if not (levels := self._grouping.levels):
            return
        key, cutoff = levels[0].column, self._settings.cutoff
        for name in ({key, *self._static} - {*self._layout.pinned}) & rows[0].keys():
            if len(values := _distinct([sample.get(name), *(row[name] for row in rows)])) > 1:
                raise HiernnError(
                    f"A stream follows one sample, with one '{name}', but has been given {abridge(values)}."
                )
            if name == key and values:
                sample.setdefault(name, values[0])
        if cutoff in rows[0] and cutoff not in self._grouping.order:
            sample.setdefault(cutoff, rows[0][cutoff])

    def _check_group(
        self, nesting: Nesting, grouping: Grouping, rows: list[Record], sample: Record
    ) -> None:
        """Where the rows have the key of their group, they must be one, and a new one."""
        if len(grouping.levels) < 2:
            return
        level, name = grouping.levels[1], self._grouping.levels[1].column
        column = Column.of(nesting.block, level.column, nesting.log).leaves()
        if (groups := column.lengths[0][0]) > 1:
            raise HiernnError(
                f"An update takes one group, but by '{name}' these rows are {groups}."
            )
        keys = column.values[:1].to_pylist() if level.column == name else []
        if level.count:
            writing = grouping.layout.time_format(name)
            seconds = writing.parse(column)
            keys = level.buckets(seconds[np.isfinite(seconds)][:1], writing).tolist()
        key = next(iter(_distinct(keys)), None)
        if key and self._layout.events and not level.count:
            key += f" of {table_of(rows[0], self._layout).name}"
        if key and key == sample.get(_LAST_GROUP):
            raise HiernnError(
                f"By '{name}', these rows are of the group that the stream had last. "
                "An update takes a whole new group."
            )
        sample[_LAST_GROUP] = key

    def _latest(
        self, nesting: Nesting, grouping: Grouping, clocks: dict[str, float]
    ) -> dict[str, float]:
        """The latest of a group's times, once they are known to come after those before them."""
        if not grouping.order or grouping.event_columns != self._grouping.event_columns:
            return {}
        seconds, name = nesting.event_times(nesting.rows.depth), " ".join(grouping.event_columns)
        if seconds.min() < clocks.get(name, -np.inf) and self._layout.shared_order != "none":
            raise HiernnError(f"The group's '{name}' is before the last group's.")
        if not np.isfinite(latest := float(seconds.max())):  # Static rows have no time.
            return {}
        if self._schema.is_single_pass:
            clocks.setdefault(_FIRST_EVENT, float(seconds[np.isfinite(seconds)].min()))
            clocks[_LATEST_EVENT] = latest
        return {name: latest}

    def _encoded(
        self, nesting: Nesting, update: Update, at: Sequence[str], seen: Coverage
    ) -> Arrays:
        """With the sample's own fields and any cutoff, which must come after the events `seen`."""
        for name in (name for name in self._static if not nesting.has(name)):
            column = _own_column(name, update)
            nesting.block = nesting.block.append_column(name, column.array)
            nesting.block = nesting.block.append_column(ORIGIN + name, column.origins)
        nesting.clocks, moments = update.clocks, None
        if at or self._settings.cutoff or self._schema.cutoffs:
            nesting.is_history, update.limit = True, self._limit(update, at, seen)
            times = update.limit, update.clocks.get(_FIRST_EVENT, -np.inf), update.latest_time
            moments = Moments(*np.array(times)[:, None])
        encoded = (encoder := Encoder(self._reading))(nesting)
        parts, dictionaries = encoded.parts, encoder.entries()
        for owner, kind in self._schema.owned_fields.items():
            parts[owner] = kind.as_of(parts[owner], moments) if moments else parts[owner]
            update.drifts += kind.drifts(Stored.of(owner, parts[owner], dictionaries))
        return Batcher(self._schema, dictionaries).arrays(encoded, ["the stream"])

    def _limit(self, update: Update, at: Sequence[str], seen: Coverage) -> float:
        schema, grouping, cutoff = self._schema, self._grouping, self._settings.cutoff
        if at:
            if not (schema.cutoffs and schema.is_single_pass):
                raise HiernnError(
                    "at is for a causal model that was trained with future.target or data.cutoff."
                )
            times = Clock(grouping.event_format, schema.cutoffs.has_dates).parse(at, "at")
        # A model that reads a history in one pass can be told its cutoff at any update.
        elif cutoff and (cutoff in update.sample or not schema.is_single_pass):
            times = grouping.cutoffs(_own_column(cutoff, update))
        elif seen.last > -np.inf:
            # One group cannot show the data's resolution. It can only refine that of training.
            is_known = schema.schedule and schema.schedule.resolution
            times = np.array([time_after(seen.last, schema, seen.resolution if is_known else 0)])
        else:
            return np.inf
        if len(times) > 1:
            raise HiernnError("A stream answers at one time, so give one as at.")
        (limit,) = limits_of(times, is_inclusive=self._settings.cutoff_inclusive).tolist()
        if seen.last >= limit:
            raise HiernnError(
                f"The stream's latest '{grouping.event_columns[0]}' is not before the cutoff. "
                "A stream cannot answer for an earlier time; predict can, with at."
            )
        return limit


def _own_column(name: str, update: Update) -> Column:
    if name not in update.sample:
        raise HiernnError(f"The model needs the sample's '{name}': stream({{'{name}': ...}}).")
    origins = pa.array(np.array([update.log.open("The sample", "")]))
    place = Column(name, origins, origins, update.log)
    return place.holding(to_arrow([update.sample[name]], place))


def _distinct(values: Iterable[object]) -> list[str]:
    """As text, without gaps. As in a file, 7 and 7.0 are one value."""
    texts = {str(value).strip().removesuffix(".0") for value in values if value is not None}
    return sorted(texts - {"", *USUAL})


def plain(value: object) -> object:
    """DataFrames as lists of rows, and arrays as lists."""
    if type(value) in _SINGLES:
        return value
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Mapping):
        return {name: plain(part) for name, part in value.items()}
    if hasattr(value, "columns"):
        return pa.table(value).to_pylist()
    if isinstance(value, np.ndarray | np.generic) and value.dtype == "datetime64[ns]":
        value = value.astype("datetime64[us]")  # In nanoseconds, dates would become bare numbers.
    return value.tolist() if hasattr(value, "tolist") else value
