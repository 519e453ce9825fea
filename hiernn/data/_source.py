"""A source's samples, ready for the fields to read. Only training's source is surveyed first."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._assembly import infer_schema, with_ties
from hiernn.data._blocks import EVENT_TIME, Block, ReadLog
from hiernn.data._cutoffs.counted import refuse_copies
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._fields import input_columns
from hiernn.data._fields.field import Field
from hiernn.data._guess import infer_cells
from hiernn.data._inheritance import inherited_cells
from hiernn.data._nesting import Nesting, Rows, events_before, line_with_value
from hiernn.data._parse.clock import Clock
from hiernn.data._parse.lists import cells_with_keys
from hiernn.data._parse.times import TimeFormat
from hiernn.data._parse.zones import UTC
from hiernn.data._purpose import Purpose
from hiernn.data._schema import Schema
from hiernn.data._survey import Survey
from hiernn.data._tables import overlaps
from hiernn.data._tables.layout import Grouping, TableLayout
from hiernn.data._tables.lookups import Lookup
from hiernn.data._tables.reader import TableReader
from hiernn.data._tables.sorting import Spool, for_each
from hiernn.data._targets.next_item import NextItemTarget
from hiernn.errors import HiernnError, abridge


class SampleSource:
    """Iterate over it once. Given a purpose in place of a model's schema, it infers a schema.

    A model's schema should come from `with_overrides`. A stream gives the `log` of its earlier groups.

    Attributes:
        coverage: that of the events, if the source is read as histories.
        survey: of all the fields in training, and of any `data.split_by`.
    """

    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        schema: Schema | Purpose,
        scratch: Path | None = None,
        log: ReadLog | None = None,
    ) -> None:
        self.log, self._settings, self._scratch = log or ReadLog(), settings, scratch
        if isinstance(schema, Schema):
            layout, inputs = schema.table, [name for it in schema.fields for name in it.columns]
        else:
            layout, inputs = None, input_columns(settings)
        asked = [column for outcome in schema.outcomes for column in outcome.columns]
        kinds = schema.targets if isinstance(schema, Schema) else schema.kinds(settings)
        for kind in kinds.values() if settings.target else ():
            asked += kind.other_columns(settings)
        names = list(filter(None, [*inputs, *settings.targets, settings.split_by, *asked]))
        self.reader = reader = TableReader(source, settings, names, layout, self.log, scratch)
        sparse, depth = set(settings.targets) - set(inputs), len(reader.layout.levels)
        self._rows = Rows(reader.row_fields, depth, tuple(settings.missing), sparse)
        self._is_history = _is_read_as_histories(schema, settings, reader)
        is_next = isinstance(schema, Purpose) and schema.predicts_next
        blocks = reader.samples(
            as_histories=self._is_history, is_forecast=is_next or bool(settings.target_shift)
        )
        if (first := next(blocks, None)) is None:
            skipped = " that have their keys" if settings.missing_keys == "skip" else ""
            raise HiernnError(f"There are no samples{skipped} in {reader.name}.")
        self._blocks: Iterable[Block] = chain(iter([first]), blocks)
        self.coverage = reader.coverage if self._is_history else None
        if isinstance(schema, Purpose):
            self.survey = self._surveyed(names)
            self.schema = self._inferred(schema)
            return
        self.schema = schema
        if settings.split_by:
            self.survey = self._surveyed([settings.split_by])

    def __iter__(self) -> Iterator[Nesting]:
        schema = self.schema
        headers = {name for it in schema.table.lookups if it.is_header for name in it.names}
        rows = self._rows._replace(pinned=schema.table.pinned, headers=headers)
        may_overlap = schema.table.may_move_rows and not self._is_history and rows.depth > 1
        leader = schema.leading_field.name
        time = _parsed_field(schema, self.reader.grouping) if rows.depth else None
        for block in self._blocks:
            nesting = Nesting(block, self.log, leader, rows, is_history=self._is_history)
            if may_overlap and schema.table.keeps_time_order:
                nesting = overlaps.in_order_of_time(nesting, schema)
            elif may_overlap and self._settings.target_shift:
                nesting = overlaps.without_overlaps(nesting, schema)
            if len(self.log.files) > 1 and nesting.has(EVENT_TIME):
                refuse_copies(nesting)
            if time and nesting.block is block:
                nesting.reuse_event_times(time.name, time.depth)
            yield nesting

    def stop_at(self, limit: float) -> None:
        """Leave out the events from this time on, so that none of them is even parsed."""
        if self.reader.coverage.last >= limit:
            self._blocks = (events_before(it, np.full(len(it), limit)) for it in self._blocks)

    def _surveyed(self, names: list[str]) -> Survey:
        survey, spool = Survey(names, self._settings, self._rows, self.log), Spool(self._scratch)
        for_each(map(spool.append, self._blocks), survey.update)
        self._blocks = spool
        return survey

    def _inferred(self, purpose: Purpose) -> Schema:
        survey, events = self.survey, self.reader.grouping.event_format
        self._check_lookups(purpose)
        cells = infer_cells(survey, purpose.kinds(self._settings))
        if purpose.earlier:
            cells = inherited_cells(purpose.earlier, survey, cells)
        survey.open_cells(cells, self._blocks)
        clock = self.coverage and Clock.of(events, self.coverage)
        schema = infer_schema(survey, purpose, self.reader.name, clock)
        if (self._settings.cutoff or purpose.outcomes) and events.zone not in (None, UTC):
            schema = schema.updated(fields=tuple(_in_zone(it, events.zone) for it in schema.fields))
        if not purpose.earlier:
            schema = with_ties(schema, survey, self.reader.grouping)
        if isinstance(target := schema.ranked, NextItemTarget) and target.is_timed:
            schema = schema.with_targets([target.timed_by(self.reader.grouping.event_columns)])
        return schema.updated(table=self._layout(schema))

    def _check_lookups(self, purpose: Purpose) -> None:
        amounts = {outcome.column for outcome in purpose.outcomes if not outcome.reads_names}
        for lookup in self.reader.layout.lookups:
            found = [it for name, it in self.survey.fields.items() if name in lookup.names]
            if found and not any(it.stats.present for it in found):
                raise HiernnError(
                    f"'{found[0].name}' has no values: no '{lookup.key}' of the data finds one in "
                    f"{lookup.files[0][0]}. Check that both write their keys alike."
                )
            for name in amounts & {*lookup.names} if lookup.key == self.reader.id_field else ():
                raise HiernnError(
                    f"future.target reads '{name}', which has one value for each '{lookup.key}', so it "
                    "is no event's amount. Name a column of the events."
                )

    def _layout(self, schema: Schema) -> TableLayout:
        """What the schema keeps of the reader's, with what only the nested rows show."""
        settings, layout, rows = self._settings, self.reader.layout, self._rows
        order = self.reader.grouping.order
        is_forecast = settings.target_shift or schema.predicts_next
        if is_forecast and rows.depth == 1 and len(order) == 1 and not settings.cutoff:
            overlaps.refuse_misleading_ties(
                self._blocks, settings.targets, order[0], rows, self.log
            )
        keeps_time_order, shared = schema.predicts_next or schema.has_landmarks, layout.shared_order
        if (is_forecast or keeps_time_order) and rows.depth > 1:
            shared = overlaps.shared_order(self._blocks, self.reader.grouping, self.log)
        tested = sorted({name for it in schema.outcomes for name in it.where} & {*rows.fields})
        steps = {name: line_with_value(self._blocks, name, rows, self.log) for name in tested}
        filled = {name: step for name, step in steps.items() if step}
        for name in filled:
            self.log.note(
                f"column, '{name}', whose value in one line of an order holds for all of its lines"
            )
        return layout.updated(
            lookups=tuple(self._kept(lookup, schema) for lookup in layout.lookups),
            pinned=tuple(settings.fixed_depths),
            filled=filled,
            keeps_time_order=keeps_time_order,
            shared_order=shared,
        )

    def _kept(self, lookup: Lookup, schema: Schema) -> Lookup:
        """Only a catalogue's content is kept.

        A table of whole samples' fields, with about a row for each, may be of their owners.
        """
        depths = [
            field.depth for field in schema.fields if {*field.columns} & {lookup.key, *lookup.names}
        ]
        is_of_owners = depths and not any(depths) and 4 * len(lookup.rows) >= self.survey.samples
        assert self.reader.owners
        if lookup.is_private or is_of_owners or self.reader.owners.has_one_each(lookup):
            return lookup.updated(content="", is_private=True)
        return lookup


def _parsed_field(schema: Schema, grouping: Grouping) -> Field | None:
    """The input, if there is one, whose values are the events' times, and so are parsed already."""
    for field in schema.fields:
        is_same = [field.name] == grouping.event_columns and field.format == grouping.event_format
        if is_same and field.is_time and 0 < field.depth <= len(grouping.levels):
            return field
    return None


def with_overrides(schema: Schema, settings: ReadingSettings) -> Schema:
    """With the formats that keys such as `data.decimal` override, and no labels that are not read."""
    reads_labels = settings.target or schema.outcomes
    targets = [it for it in schema.targets.values() if reads_labels or not it.has_column]
    needed = {it.name for it in targets if it.has_column and settings.target}
    for name in needed - {*settings.targets}:
        raise HiernnError(
            f"The model's schema has the target '{name}', but data.target is {abridge(settings.targets)}. "
            "The schema is damaged, or is for other data."
        )
    outcomes = (
        it.updated(names=it.names.with_keys(settings), numbers=it.numbers.with_keys(settings))
        for it in schema.outcomes
    )
    return schema.updated(
        fields=tuple(field.with_keys(settings) for field in schema.fields),
        targets={target.name: target.with_keys(settings) for target in targets},
        cutoffs=schema.cutoffs and schema.cutoffs.asking(outcomes),
        cells=cells_with_keys(schema.cells, settings),
        table=schema.table.with_keys(settings),
    )


def _in_zone(field: Field, zone: str | None) -> Field:
    """Times are compared with cutoffs, so those that name no zone are read as the events' are."""
    if isinstance(field.format, TimeFormat) and field.format.lacks_zone:
        return field.updated(format=field.format.updated(zone=zone))
    return field


def _is_read_as_histories(
    schema: Schema | Purpose, settings: ReadingSettings, reader: TableReader
) -> bool:
    """Whether each key's events are kept once, and not once for each of its cutoffs."""
    if isinstance(schema, Schema):
        return schema.cutoffs is not None
    if not (settings.cutoff and reader.labels):
        return bool(schema.outcomes)
    # What a label row says of each event, or an event says of the label, holds for one cutoff only.
    targets, rows = set(settings.targets), reader.labels.rows
    lists = {name for name in reader.labels.names if pa.types.is_list(rows[name].type)}
    lists -= {name for name in targets if schema.kind_of(name) == "set"}
    return not lists and bool(targets) and not targets & reader.row_fields
