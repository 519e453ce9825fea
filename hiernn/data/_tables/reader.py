"""The one way from a source's records to its samples: read, join, parse the times, sort, nest, label.

Training stops once on the way, to choose the formats. Any later source only applies them.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    SAMPLE_ID,
    UNTYPED,
    Block,
    Column,
    ReadLog,
    file_numbers,
    to_numpy,
)
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._parse.clock import CALENDAR_UNITS, Coverage
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.names import as_keys
from hiernn.data._read import Records, Request, file_fields, find, is_table_file, require
from hiernn.data._read.request import without_empty_keys
from hiernn.data._tables.events import EventTables
from hiernn.data._tables.labels import LabelTable
from hiernn.data._tables.layout import (
    Grouping,
    Joins,
    LevelKey,
    TableLayout,
    inner_keys,
    ordering_columns,
    single_column,
)
from hiernn.data._tables.lookups import Owners, Roles, read_lookups
from hiernn.data._tables.meds import MedsRecords
from hiernn.data._tables.sorting import SortedRows, Spool, for_each, in_runs, thread_map
from hiernn.data._tables.times import TimeColumns
from hiernn.errors import HiernnError

_MANY_FILES = 5


class TableReader:
    """Works out which table each field comes from, and then reads the samples.

    Args:
        names: the fields to read.
        trained: a model's layout, unless this source is its training data.
        scratch: the folder for what does not fit in memory, if not the system's.

    Attributes:
        layout: that of this source. In training, `samples` completes it.
        row_fields: the fields that have a value for each row of a long table.
        id_field: the field that names a sample, if there is one.
        coverage: that of the events, if they meet cutoffs. `samples` finds it.
        owners: those of the lookups' keys, once training has read the samples.
    """

    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        names: Sequence[str],
        trained: TableLayout | None,
        log: ReadLog,
        scratch: Path | None,
    ) -> None:
        self._settings, self._log, self._scratch = settings, log, scratch
        self._grouping: Grouping | None = None
        self._times = None if trained else TimeColumns(settings, log)
        layout, self.coverage = trained or TableLayout(), Coverage()
        self.owners = None if trained else Owners()
        keys = [LevelKey.parse(entry).column for entry in settings.levels]
        # With no target the samples are to be predicted for, and predictions name their groups.
        fields = _distinct(*names, *(() if settings.target else keys[1:]), settings.id)
        named = _distinct(*fields, *keys, *settings.order_by, settings.labels_key, settings.cutoff)
        was_by_file = layout.levels == ("file",)
        self._request = request = Request(settings, log, named, was_by_file=was_by_file)
        self._records = records = (MedsRecords if settings.meds else Records)(source, request)
        if settings.events and trained and not trained.events:
            raise HiernnError("This model was trained on one table, so leave out data.events.")
        has_events = settings.events or layout.events
        self._table = EventTables(source, records, layout, request) if has_events else records
        self.name = self._table.name

        # If training read a folder with a table per sample, a lone table is one sample too.
        is_folder = records.is_delimited and not records.is_one_file
        implied = ["file"] if is_folder or (was_by_file and is_table_file(source)) else []
        levels = tuple(settings.levels or implied)
        self.layout = layout if levels == layout.levels else layout.updated(levels=levels)
        # The clips of one video, or anything else that one array holds, must stay in one split.
        fewest = 2 if any(map(records.is_file_field, settings.targets)) else _MANY_FILES
        has_labels = settings.labels is not None
        is_named = trained or keys or settings.id or settings.split_by or has_labels
        if not is_named and len(records.paths) >= fewest and records.is_arrays:
            self.layout = self.layout.updated(id_field="file")
        chosen = self.layout.id_field if records.paths else None
        self.id_field = next(iter(keys or implied), settings.id or chosen)
        if self.id_field is None and records.is_plain_text:
            self.id_field = "file"
        self._check()

        self.labels = None
        if has_labels:
            self.labels = LabelTable(fields, self.id_field, request, is_training=not trained)
            for name in set(self.labels.names) & set(fields) - set(settings.targets):
                if find(name, self._table.own_fields):
                    raise HiernnError(
                        f"Both {self.name} and {self.labels.name} have a field '{name}'. Rename one."
                    )
            fields = [name for name in fields if name not in self.labels.names]
        self._fields = fields
        self._by_file = self.layout.levels[:1] == ("file",) and records.is_file_field("file")
        of_files = {name for name in fields if self._by_file and records.is_file_field(name)}
        self.row_fields = set(fields) - of_files if self.layout.levels else set()

    def _check(self) -> None:
        settings = self._settings
        if settings.id not in (None, self.id_field):
            raise HiernnError(
                f"The samples are named by '{self.id_field}', the outermost level, so leave out data.id."
            )
        for key in self._records.unused_keys:
            self._log.note(f"source that is not delimited text, so {key} does not apply")
        if self._times and (settings.axes or settings.lengths) and not self._records.is_arrays:
            raise HiernnError(
                f"data.axes and data.lengths are for arrays, and {self.name} has none."
            )
        if settings.order_by and not self.layout.levels:
            raise HiernnError(
                "data.order_by orders the rows within each sample, so it needs data.levels."
            )
        if settings.cutoff and not ordering_columns(settings):
            raise HiernnError(
                "data.cutoff needs the events' times: set data.levels and data.order_by."
            )
        if settings.levels and LevelKey.parse(settings.levels[0]).count:
            raise HiernnError(
                "The first of data.levels names the sample, so it cannot be a bucket."
            )

    @property
    def grouping(self) -> Grouping:
        if not self._grouping or self._grouping.layout is not self.layout:
            self._grouping = Grouping(self.layout, self._settings)
        return self._grouping

    def samples(self, *, as_histories: bool, is_forecast: bool = False) -> Iterator[Block]:
        """Blocks with a row per sample. A long table is read and sorted before this returns.

        `as_histories`: each key's events are kept once, and not once for each of its cutoffs.
        """
        settings, rows, cutoffs = self._settings, self._rows(), None
        if self.layout.levels:
            has_cutoffs = as_histories or bool(settings.cutoff)
            if self._times:
                may_overlap = is_forecast and len(self.layout.levels) > 1
                rows = self._surveyed(rows, self._times, needs_dates=has_cutoffs or may_overlap)
            blocks = self._nested(self._sorted(rows, has_cutoffs=has_cutoffs))
        else:
            blocks = self._named(rows)
        if self.labels is None:
            return blocks
        if settings.cutoff:
            if self._times and self.grouping.event_format.nature == "dates":
                has_days = self.coverage.resolution >= DAY and self.coverage.last > -np.inf
                has_days = has_days or self.layout.has_whole_days
                self.layout = self.layout.updated(has_whole_days=has_days)
            column = single_column(self.labels.rows, settings.cutoff, self._log)
            cutoffs = self.grouping.cutoffs(column)
        blank = pa.record_batch(dict.fromkeys([*self._fields, EVENT_TIME], pa.nulls(0)))
        # A sample with no events is known only by its label, unless each sample has a file or a record.
        keeps_orphans = bool(self.layout.levels) and not self._by_file and not settings.meds
        return self.labels.attach(
            blocks, cutoffs, blank, keeps_orphans=keeps_orphans, as_histories=as_histories
        )

    def _rows(self) -> Iterable[Block]:
        """Flat rows, with the event tables merged and the lookups joined."""
        table, grouping, request = self._table, self.grouping, self._request
        keys = [key.column for key in grouping.levels]
        wanted = _distinct(*self._fields, *keys, self.id_field, *grouping.order)
        if self._settings.join:
            roles = Roles(self.id_field, keys[1:], next(iter(grouping.order), None))
            lookups = read_lookups(self.layout.lookups, table.fields, wanted, roles, request)
            self.layout = self.layout.updated(lookups=lookups)
        joins, inputs = self.layout.joins(wanted, table.fields)
        if self.labels or self.layout.lookups:
            others = [name for lookup in self.layout.lookups for name in lookup.names]
            others += self.labels.own_fields if self.labels else []
            everywhere = _distinct(*table.fields, *others)
            for name in inputs:
                if not find(name.partition(".")[0], table.fields) and not find(name, table.fields):
                    require(name, everywhere, f"{self.name}, with the tables joined to it,")

        if not isinstance(table, EventTables):
            blocks = table.read(inputs)
        elif self._times:
            blocks, self.layout = table.survey(inputs, self.layout, self._times, self._scratch)
        else:
            blocks = table.read(inputs, self.layout)
        blocks = (self._joined(block, joins) for block in blocks)
        if isinstance(table, EventTables):  # It has checked each table's keys.
            return in_runs(blocks)
        blocks = in_runs(blocks) if grouping.levels else blocks
        # A time that static rows leave empty is no key.
        inner = [key for key in inner_keys(grouping.levels) if key not in grouping.fallbacks]
        keys, refused = _distinct(self.id_field, *inner), self.layout.refused_keys
        return filter(len, (without_empty_keys(it, keys, request, refused) for it in blocks))

    def _joined(self, rows: Block, joins: Joins) -> Block:
        for lookup, names in joins:
            rows = lookup.add_to(rows, names, self._log)
        if self.owners:
            for key in {lookup.key for lookup, _ in joins}:
                self.owners.update(Column.of(rows, key, self._log), rows[self.id_field or ORIGIN])
        return rows

    def _surveyed(
        self, rows: Iterable[Block], times: TimeColumns, *, needs_dates: bool
    ) -> Iterable[Block]:
        """The same rows, once the layout has the formats of their times and of the cutoffs."""
        grouping, cutoff = self.grouping, None
        if names := [name for name in grouping.timed if name not in times.formats]:
            spool = Spool(self._scratch)

            def survey(block: Block) -> None:
                for name in names:
                    times.survey(single_column(block, name, self._log), name)
                spool.append(block)

            for_each(rows, survey)
            if not (rows := spool):
                return ()
        natures = [times.format(name).nature for name in grouping.timed]
        for key in grouping.levels:
            if key.unit and times.format(key.column).unit == "plain":
                self._log.note(f"column of plain numbers, '{key.column}', read as seconds")
            if key.unit in CALENDAR_UNITS and not self._settings.timezone:
                times.refuse_summer_time(key.column)
        if self.labels and self._settings.cutoff:
            cutoff = grouping.cutoff_key(self._settings.cutoff)
            times.survey(single_column(self.labels.rows, self._settings.cutoff, self._log), cutoff)
        if self.layout.events and natures[:2] == ["dates", "durations"]:
            raise HiernnError(
                f"With data.events, each table has its times in one column, so join "
                f"'{grouping.order[0]}' and '{grouping.order[1]}' into one."
            )
        if grouping.order and not self.layout.events:
            chosen = times.event_time(grouping.order, cutoff, rows, needs_dates=needs_dates)
            self.layout = self.layout.updated(event_time=chosen)
        if cutoff:
            times.align([self.grouping.event_columns[0], cutoff])
        self.layout = self.layout.updated(times=times.formats)
        return rows

    def _sorted(self, rows: Iterable[Block], *, has_cutoffs: bool) -> SortedRows:
        grouping, log = self.grouping, self._log
        used = {*self._fields, *inner_keys(grouping.levels)}
        unused = {grouping.levels[0].column, *grouping.timed} - used

        def parsed(block: Block) -> Block:
            if self._by_file:
                origins = to_numpy(block[ORIGIN])
                numbers, owners = np.unique(file_numbers(origins), return_inverse=True)
                ids = pa.array([log.files[number][0] for number in numbers]).take(owners)
            else:
                ids = as_keys(single_column(block, grouping.levels[0].column, log))
            return grouping.parsed(block, log).drop_columns(unused).append_column(SAMPLE_ID, ids)

        def covered(block: Block) -> Block:
            if has_cutoffs and grouping.order:
                times = to_numpy(block[EVENT_TIME])
                self.coverage = self.coverage.including(times, grouping.event_format)
            return block

        # Each file is a sample, even one with no rows, or with the name of one in another folder.
        files = list(map(str, self._records.paths)) if self._by_file else []
        return SortedRows(map(covered, thread_map(parsed, rows)), self._scratch, files)

    def _nested(self, rows: SortedRows) -> Iterator[Block]:
        grouping, paths = self.grouping, {str(path): path for path in self._records.paths}

        def nested(part: tuple[Block, range]) -> Block:
            columns = grouping.nested(*part, self._fields, self._log)
            ids = rows.ids[part[1].start : part[1].stop]
            if self._by_file:  # A file's own fields have one value for its sample.
                files = [file_fields(paths[path]) for path in ids.to_pylist()]
                for name in set(self._fields) - self.row_fields:
                    columns[name] = pa.array([file[name] for file in files], UNTYPED)
                ids = pa.array([file["file"] for file in files])
            return pa.record_batch(columns | {SAMPLE_ID: ids})

        return thread_map(nested, rows)

    def _named(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Samples are named by their id field, or else numbered from zero."""
        done = 0
        for block in blocks:
            if self.id_field is None:
                ids = pa.array(list(map(str, range(done, done + len(block)))), pa.string())
            else:
                column = Column.of(block, self.id_field, self._log)
                if column.has_lists:
                    column.fail(0, "holds lists, but data.id has one value per sample")
                ids = as_keys(column)
            yield block.append_column(SAMPLE_ID, ids)
            done += len(block)


def _distinct(*names: str | None) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))
