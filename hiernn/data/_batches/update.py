"""A stream's update: one new group, put into the form of a record and encoded as any record is."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._batches.event_rows import as_one_table
from hiernn.data._blocks import CUTOFF, ORIGIN, Block, Column, Journal, log_notes
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import Surprise
from hiernn.data._encode import Encoder
from hiernn.data._nesting import FIRST_EVENT, LATEST_EVENT, Nesting, singles
from hiernn.data._parse.clock import Clock, just_after, limits_of
from hiernn.data._read.records import to_arrow
from hiernn.data._schema import Schema
from hiernn.data._stored import Held
from hiernn.data._survey import Survey
from hiernn.data._tables.keys import order_fallbacks, ordering_columns
from hiernn.data._tables.lookup import needed
from hiernn.data._tables.rows import Rows
from hiernn.data._targets.target import Target
from hiernn.errors import HiernnError, abridge

Record = dict[str, object]

_SINGLES = {str, int, float, type(None)}
_FIRST_ORIGIN, _ONLY_GROUP = pa.array([0]), Journal([("The group", "")])


class Update(NamedTuple):
    arrays: Arrays  # a batch of one sample, with the new group
    sample: Record  # the fields that have one value per sample
    clocks: dict[str, float]  # the latest time in each column of times
    surprises: list[Surprise]  # what training did not prepare the model for


class Updates:
    """It keeps nothing between calls. The caller carries the sample's own fields and its clocks."""

    def __init__(self, schema: Schema, settings: ReadingSettings) -> None:
        self._settings, self._order = settings, ordering_columns(settings)
        self._fallbacks = order_fallbacks(settings, has_events=bool(schema.table.events))
        self._timed = schema.table.event_time.columns(self._order)  # These give an event's time.
        self._depths = {name: field.depth for field in schema.fields for name in field.columns}
        streamed = (field.columns for field in schema.fields if schema.depth_of(field))
        self._streamed = list(dict.fromkeys(chain(*streamed)))
        self._cutoff = [settings.cutoff] if settings.cutoff else []
        self._static = [name for name in self._depths if name not in self._streamed] + self._cutoff
        self._schema, self._target = self._adapted(schema.without_target(), {}), schema.target

    def encode(
        self, group: object, sample: Record, clocks: dict[str, float], at: object = None
    ) -> Update:
        given = self._by_name(group := plain(group))
        if self._schema.table.events and group != []:
            given = as_one_table(given, self._schema.table, self._settings)
        given = self._with_lookups(given, sample)
        for name in [*self._streamed, *(self._timed if self._schema.is_single_pass else ())]:
            if name not in given:
                raise HiernnError(f"The group has no field '{name}'. It has: {abridge(given, 20)}.")
        repeated = {
            name: self._once(name, given[name], 0) for name in self._static if name in given
        }
        sample = repeated | sample
        self._check_sample(sample)
        try:
            return self._encode(self._schema, given, sample, dict(clocks), at)
        except HiernnError:  # As a file may, the group may show that it is written another way.
            adapted = self._adapted(self._schema, given | sample)
        return self._encode(adapted, given, sample, dict(clocks), at)

    def encode_wait(self, sample: Record, clocks: dict[str, float], at: object) -> Arrays:
        """A batch of the sample with no new group, as of a time."""
        schema = self._schema
        self._check_sample(sample)
        record = {name: [] for name in self._streamed} | self._inputs_of(sample)
        cutoff = self._as_of(schema, sample, at, clocks.get(LATEST_EVENT, -np.inf))
        return _encoded(schema, self._target, _block(record, **cutoff), dict(clocks), {})[0]

    def _encode(
        self, schema: Schema, given: Record, sample: Record, clocks: dict[str, float], at: object
    ) -> Update:
        times = {name: _seconds(name, given[name], schema) for name in self._order if name in given}
        parsed = dict(times)
        for name in times.keys() & self._fallbacks:
            times[name] = np.where(np.isnan(times[name]), self._fallbacks[name], times[name])
        event_times = self._event_times(times, schema)
        latest = _latest(event_times, clocks)
        if schema.is_single_pass and latest:
            (seconds,) = event_times.values()
            clocks.setdefault(FIRST_EVENT, float(seconds[np.isfinite(seconds)].min()))
            (clocks[LATEST_EVENT],) = latest.values()
        last_event = max([clocks.get(LATEST_EVENT, -np.inf), *latest.values()])
        cutoff = self._as_of(schema, sample, at, last_event)
        keys = [seconds for seconds in reversed(times.values()) if len(seconds) > 1]
        order, leader = np.lexsort(keys).tolist() if keys else [], schema.fields[schema.leader]
        # Where hiernn cuts a text or a flat sequence into groups, a group is itself such a value.
        is_cut = not leader.depth or (schema.group_size and schema.unfolded_levels == 1)
        record = self._inputs_of(sample)
        for name in self._streamed:
            value = given[name]
            if isinstance(value, list) and len(value) == len(order):
                value = [value[row] for row in order]
            value = self._once(name, value, self._depths[name] - 1)
            record[name] = value if is_cut else [value]
        in_order = {
            name: seconds[order] for name, seconds in parsed.items() if len(seconds) == len(order)
        }
        block = _block(record, **cutoff)
        arrays, surprises = _encoded(schema, self._target, block, clocks, parsed | in_order)
        return Update(arrays, sample, clocks | latest, surprises)

    def _event_times(self, times: dict[str, np.ndarray], schema: Schema) -> dict[str, np.ndarray]:
        """Those of the rows, by their columns' name. Without those columns, the first that orders them."""
        if not times or not times.keys() >= {*self._timed}:
            return dict(list(times.items())[:1])
        writing = schema.table.time_format(self._timed[0])
        return {" ".join(self._timed): schema.table.event_time.seconds(times, self._order, writing)}

    def _inputs_of(self, sample: Record) -> Record:
        return {name: sample[name] for name in self._static if name in self._depths}

    def _check_sample(self, sample: Record) -> None:
        for name in self._static:
            # A model that reads a history in one pass can be told its cutoff at any update.
            if name not in sample and (name in self._depths or not self._schema.is_single_pass):
                raise HiernnError(
                    f"The model needs the sample's '{name}': stream({{'{name}': ...}})."
                )

    def _as_of(
        self, schema: Schema, sample: Record, at: object, latest: float
    ) -> dict[str, np.ndarray]:
        """The column of the cutoff, if the model has cutoffs. `latest` is the last event's time."""
        if at is not None and not (schema.cutoffs and schema.is_single_pass):
            raise HiernnError(
                "at is for a causal model that was trained with future.target or data.cutoff."
            )
        if at is not None and schema.cutoffs:
            clock = Clock(schema.table.time_format(self._timed[0]), schema.cutoffs.has_dates)
            times = clock.parse([at], "at")
        elif (name := self._settings.cutoff) and name in sample:
            times = _seconds(name, sample[name], schema)
        elif schema.is_single_pass:
            times = np.array([just_after(latest) if np.isfinite(latest) else np.inf])
        else:
            return {}
        limits = limits_of(times, is_inclusive=self._settings.cutoff_inclusive)
        if latest >= limits:
            raise HiernnError(
                f"The stream's latest '{self._timed[0]}' is not before the cutoff. A stream cannot "
                "answer for an earlier time; predict can, with at."
            )
        return {CUTOFF: limits}

    def _by_name(self, group: object) -> Record:
        if isinstance(group, list) and group and all(isinstance(row, dict) for row in group):
            columns = dict.fromkeys(chain(*group))
            group = {name: [row.get(name) for row in group] for name in columns}
        if isinstance(group, dict):  # The field `visits.codes` is the `codes` of a visit.
            names = [*self._streamed, *(lookup.key for lookup in self._schema.table.lookups)]
            inner = {name: name.partition(".")[2] for name in names}
            return {name: group[own] for name, own in inner.items() if own in group} | group
        if len(self._streamed) > 1 and group != []:
            fields = abridge(self._streamed, 20)
            raise HiernnError(f"A group is a dict of {fields}, or a list of such rows.")
        return dict.fromkeys(self._streamed, group)

    def _with_lookups(self, given: Record, sample: Record) -> Record:
        if not self._schema.table.lookups:
            return given
        wanted = [*self._depths, *self._order]
        for lookup in needed(self._schema.table.lookups, wanted, [*given, *sample])[0]:
            if lookup.key in (known := given | sample):
                block = lookup.add_to(_block({lookup.key: known[lookup.key]}), _journal())
                given = given | {name: block[name][0].as_py() for name in lookup.names}
        return given

    def _once(self, name: str, value: object, depth: int) -> object:
        """A table repeats a value down its rows. This leaves lists only `depth` deep."""
        if not self._schema.table.levels or not isinstance(value, list) or depth > 0:
            return value
        if len(set(map(repr, value))) > 1:
            raise HiernnError(
                f"The model reads one '{name}' for all of these rows, but they have {abridge(value)}."
            )
        return value[0] if value else None

    def _adapted(self, schema: Schema, record: Record) -> Schema:
        table, timed = schema.table, [*self._order, *self._cutoff]
        survey = Survey([*self._depths, *timed], self._settings, Rows(), _journal())
        survey.update(_block({name: record.get(name) for name in survey.fields}))
        times = {name: survey.evidence(name).adapt(table.time_format(name)) for name in timed}
        schema = schema.adapted(survey).updated(table=table.updated(times=table.times | times))
        log_notes("stream", survey.journal.notes)
        return schema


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


def _encoded(
    schema: Schema,
    target: Target,
    block: Block,
    clocks: dict[str, float],
    seconds: dict[str, np.ndarray],
) -> tuple[Arrays, list[Surprise]]:
    encoder, leader = Encoder(schema), schema.fields[schema.leader]
    encoded = encoder(Nesting(block, _ONLY_GROUP, leader.name, Rows(), clocks, seconds=seconds))
    dictionaries, surprises = encoder.entries(), []
    for owner, field in zip(schema.owners, schema.fields, strict=False):
        surprises += field.surprises(Held.of(owner, encoded.parts[owner], dictionaries))
    batcher = Batcher(schema.updated(target=target), dictionaries)
    return batcher.arrays(encoded, ["the stream"]), surprises


def _latest(times: dict[str, np.ndarray], clocks: dict[str, float]) -> dict[str, float]:
    """The latest of a group's times, once they are known to come after those before them."""
    for name, seconds in times.items():
        if len(seconds):
            earliest, latest = seconds.min(), float(seconds.max())
            if np.isnan(earliest):
                raise HiernnError(
                    f"The group's '{name}' is missing, so it has no place in the order."
                )
            if earliest < clocks.get(name, earliest):
                raise HiernnError(f"The group's '{name}' is before the last group's.")
            return {name: latest} if np.isfinite(latest) else {}  # Static rows have no time.
    return {}


def _seconds(name: str, values: object, schema: Schema) -> np.ndarray:
    rows = values if isinstance(values, list) else [values]
    place = _place(name, np.array([len(rows)]))
    return schema.table.time_format(name).parse(singles(place.holding(to_arrow(rows, place))))


def _journal() -> Journal:
    return Journal(list(_ONLY_GROUP.files))


def _place(name: str, *lengths: np.ndarray) -> Column:
    """A column with no values yet, for errors to name."""
    return Column(name, _FIRST_ORIGIN, _FIRST_ORIGIN, _ONLY_GROUP, lengths)


def _block(record: Record, **extras: np.ndarray) -> Block:
    columns = {name: to_arrow([value], _place(name)) for name, value in record.items()}
    return pa.record_batch({**columns, **extras, ORIGIN: _FIRST_ORIGIN})
