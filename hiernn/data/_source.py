"""A source, read in two streaming passes: one to survey all of its values, and one to encode them."""

from collections.abc import Iterator
from pathlib import Path

from hiernn.data._alongside import for_each
from hiernn.data._blocks import EVENT_TIME, Block, Column, Journal, to_numpy
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._fields import input_columns
from hiernn.data._fields.field import Field
from hiernn.data._guess import adapted_cells, infer_cells
from hiernn.data._infer import Purpose, infer_schema
from hiernn.data._inheritance import inherited_cells
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import Clock, Coverage
from hiernn.data._parse.dates import UTC
from hiernn.data._parse.names import NameFormat
from hiernn.data._parse.text import TextFormat
from hiernn.data._parse.times import TimeFormat
from hiernn.data._schema import Schema
from hiernn.data._survey import Survey
from hiernn.data._tables.assembly import Assembly
from hiernn.data._tables.overlaps import without_overlaps
from hiernn.data._tables.rows import Rows
from hiernn.data._tables.spool import Spool
from hiernn.errors import HiernnError


class SurveyedSource:
    """Building it is the first pass, and iterating over it is the second.

    A model's schema is adapted to this source. Given only a purpose, a schema is inferred.

    Attributes:
        coverage: that of the events, if the source is read as histories.
    """

    def __init__(
        self, source: Source, settings: ReadingSettings, schema: Schema | Purpose, scratch: Path
    ) -> None:
        self.journal, self._spool, inputs = Journal(), Spool(scratch), input_columns(settings)
        asked = [column for outcome in schema.outcomes for column in outcome.columns]
        names = [*inputs, *settings.targets, settings.split_by, *asked]
        fields = list(filter(None, names))
        trained = schema.table if isinstance(schema, Schema) else None
        self.assembly = assembly = Assembly(source, settings, fields, trained, self.journal)
        sparse = set(settings.targets) - set(inputs)
        rows = Rows(assembly.row_fields, len(assembly.levels), tuple(settings.missing), sparse)
        is_training = isinstance(schema, Purpose)
        of_names = _columns_of_names(schema) - {*settings.targets, settings.split_by, *asked}
        self.survey = Survey(
            fields, settings, rows, self.journal, is_training=is_training, of_names=of_names
        )
        self.coverage = Coverage() if _is_read_as_histories(schema, settings, assembly) else None
        blocks = assembly.samples(scratch, shares_histories=self.coverage is not None)
        for_each(self._spooled(blocks), self.survey.update)
        if not self.survey.samples:
            raise HiernnError(f"There are no samples in {assembly.name}.")
        if isinstance(schema, Schema):
            schema.check_is_covered_by(self.survey)
            cells = adapted_cells(self.survey, schema)
            self.survey.open_cells(cells, self._spool.peek())
            self.schema = schema.adapted(self.survey).updated(cells=cells)
        else:
            cells = infer_cells(self.survey, schema.kinds(settings))
            if schema.earlier:
                cells = inherited_cells(schema.earlier, self.survey, cells)
            self.survey.open_cells(cells, self._spool.peek())
            clock = self.coverage and Clock.of(assembly.event_format, self.coverage)
            inferred = infer_schema(self.survey, schema, assembly.name, clock)
            model_fields = inferred.fields
            if settings.cutoff or schema.outcomes:
                model_fields = tuple(map(self._in_events_zone, model_fields))
            self.schema = inferred.updated(fields=model_fields, table=assembly.layout())

    def __iter__(self) -> Iterator[Nesting]:
        leader = self.schema.fields[self.schema.leader].name
        rows, is_history = self.survey.rows, self.coverage is not None
        is_forecast = self.survey.settings.target_shift and not is_history
        for given in self._spool:
            block = given
            if is_forecast:
                block = without_overlaps(given, self.schema, rows, self.journal)
            as_given = None if block is given else given
            yield Nesting(
                block, self.journal, leader, rows, is_history=is_history, as_given=as_given
            )

    def _in_events_zone(self, field: Field) -> Field:
        """Times are compared with cutoffs, so those that name no zone are read as the events' are."""
        writing = getattr(field, "format", None)
        if isinstance(writing, TimeFormat) and writing.lacks_zone:
            zone = self.assembly.event_format.zone
            return field if zone == UTC else field.updated(format=writing.updated(zone=zone))
        return field

    def _spooled(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            self._cover(block)
            self._spool.append(block)
            yield block

    def _cover(self, block: Block) -> None:
        if self.coverage is None:
            return
        if len(times := Column.of(block, EVENT_TIME, self.journal).leaves().values.drop_null()):
            self.coverage = self.coverage.including(to_numpy(times), self.assembly.event_format)


def _columns_of_names(schema: Schema | Purpose) -> set[str]:
    """The inputs that no field of a model reads as a number or a time."""
    names: set[str] = set()
    others: set[str] = set()
    for field in schema.fields if isinstance(schema, Schema) else ():
        for column in field.columns:
            is_name = column == field.name and isinstance(field.format, NameFormat | TextFormat)
            (names if is_name else others).add(column)
    return names - others


def _is_read_as_histories(
    schema: Schema | Purpose, settings: ReadingSettings, assembly: Assembly
) -> bool:
    """Whether each key's events are kept once, and not once for each of its cutoffs."""
    if isinstance(schema, Schema):
        return schema.cutoffs is not None
    if not (settings.cutoff and assembly.labels):
        return bool(schema.outcomes)
    # What a label row says of each event, or an event says of the label, holds for one cutoff only.
    targets = set(settings.targets)
    lists = assembly.labels.lists - {name for name in targets if schema.kind_of(name) == "set"}
    return not lists and bool(targets) and not targets & assembly.row_fields
