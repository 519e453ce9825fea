"""From a source's records to its samples: lookups, then grouping, then labels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import EVENT_TIME, SAMPLE_ID, Block, Column, Journal
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._parse.names import EXACT_KEY_FORMAT, as_keys
from hiernn.data._parse.times import TimeFormat
from hiernn.data._read import Records, is_table_file
from hiernn.data._read.request import Request, find, require
from hiernn.data._tables.empty_files import with_empty_files
from hiernn.data._tables.empty_keys import required_keys, with_keys
from hiernn.data._tables.events import EventTables
from hiernn.data._tables.grouping import Grouping
from hiernn.data._tables.keys import LevelKey, order_fallbacks, ordering_columns
from hiernn.data._tables.labels import Labels
from hiernn.data._tables.layout import TableLayout
from hiernn.data._tables.lookup import needed, read_lookups
from hiernn.data._tables.meds import open_meds
from hiernn.data._tables.side_tables import open_side_table
from hiernn.data._tables.time_columns import TimeColumns
from hiernn.data._tables.timing import Timing
from hiernn.errors import HiernnError, suggest


class Assembly:
    """Works out which table each field comes from, and then reads the samples.

    Args:
        names: the fields to read.
        trained: the layout of a model's training data, unless this is that data.

    Attributes:
        levels: the settings' own, or `file` for a folder of tables.
        row_fields: the fields that have a value for each row of a long table.
        id_field: the field that names a sample, if there is one.
    """

    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        names: Sequence[str],
        trained: TableLayout | None,
        journal: Journal,
    ) -> None:
        self._settings, self._journal = settings, journal
        keys = [LevelKey.parse(entry).column for entry in settings.levels]
        # With no target the samples are to be predicted for, and predictions name their groups.
        named = (*names, *(() if settings.target else keys[1:]), settings.id)
        self._fields = list(dict.fromkeys(filter(None, named)))
        others = [*keys, *settings.order_by, *filter(None, [settings.labels_key, settings.cutoff])]
        was_by_file = trained is not None and trained.levels == ("file",)
        self._request = Request(
            settings, journal, [*self._fields, *others], was_by_file=was_by_file
        )
        self._records = (open_meds if settings.meds else Records)(source, self._request)
        self._times, self._events = TimeColumns(trained, self._request), None
        if settings.events or (trained and trained.events):
            self._events = EventTables(source, self._records, trained, self._times, self._request)
        self._table = self._events or self._records
        self._lookups = list(trained.lookups) if trained else []
        self._naming = trained.keys if trained else EXACT_KEY_FORMAT
        self.name = self._table.name
        is_folder = self._records.is_delimited and not self._records.is_one_file
        # If training read a folder with a table per sample, a lone table is one sample too.
        is_like_one = was_by_file and is_table_file(source)
        self.levels = settings.levels or (["file"] if is_folder or is_like_one else [])
        self._keys = [LevelKey.parse(entry) for entry in self.levels]
        self._order, chosen = ordering_columns(settings), trained.event_time if trained else None
        self._timing = Timing(
            self._order, self._times, chosen, journal, has_events=bool(self._events)
        )
        self.id_field = self._keys[0].column if self._keys else settings.id
        if self.id_field is None and self._records.is_plain_text:
            self.id_field = "file"
        self._check()

        self._labels = None
        if settings.labels is not None:
            self._labels = open_side_table(settings.labels, self._request)
        self._label_fields = [] if self._labels is None else self._fields_of_labels(self._labels)
        self._own_fields = [name for name in self._fields if name not in self._label_fields]
        self._by_file = self.levels[:1] == ["file"] and self._records.is_file_field("file")
        self._file_fields = [
            name for name in self._own_fields if self._by_file and self._records.is_file_field(name)
        ]
        self.row_fields = set(self._own_fields if self.levels else ()) - set(self._file_fields)

    def _check(self) -> None:
        settings = self._settings
        if settings.id not in (None, self.id_field):
            raise HiernnError(
                f"The samples are named by '{self.id_field}', the outermost level, so leave out data.id."
            )
        for key in self._records.unused_keys:
            self._journal.note(f"source that is not delimited text, so {key} does not apply")
        if settings.order_by and not self.levels:
            raise HiernnError(
                "data.order_by orders the rows within each sample, so it needs data.levels."
            )
        if settings.cutoff and not self._order:
            raise HiernnError(
                "data.cutoff needs the events' times: set data.levels and data.order_by."
            )
        if self._keys and self._keys[0].count:
            raise HiernnError(
                "The first of data.levels names the sample, so it cannot be a bucket."
            )

    def _fields_of_labels(self, labels: Records) -> list[str]:
        targets = self._settings.targets
        if labels.is_arrays and len(targets) == len(labels.own_fields) == 1:
            request = Request(self._settings, self._journal, targets)
            self._labels = open_side_table(self._settings.labels, request)
            return targets
        is_key = {self.id_field, self._settings.id}
        names = [
            name for name in self._fields if find(name, labels.own_fields) and name not in is_key
        ]
        for name in names:
            if name not in targets and find(name, self._table.own_fields):
                raise HiernnError(
                    f"Both {self._table.name} and {labels.name} have a field '{name}'. Rename one."
                )
        if self._settings.cutoff:
            require(self._settings.cutoff, labels.own_fields, labels.name)
            names.append(self._settings.cutoff)
        return list(dict.fromkeys(names))

    def layout(self) -> TableLayout:
        """What a schema keeps. It is complete once all of the samples have been read."""
        return TableLayout(
            levels=tuple(self.levels),
            event_time=self._timing.event_time,
            events=tuple(self._events.tables if self._events else ()),
            takes_own_keys=bool(self._events and self._events.takes_own_keys),
            times=self._times.formats,
            lookups=tuple(self._lookups),
            keys=self._naming,
        )

    @property
    def event_format(self) -> TimeFormat:
        """That of the events' times. It is known once the first block of samples is."""
        return self._timing.format

    def samples(self, scratch: Path, *, shares_histories: bool = False) -> Iterator[Block]:
        """Blocks with a row per sample: the fields that the settings name, and the sample's id."""
        self._timing.is_needed |= shares_histories
        keys = [key.column for key in self._keys] or filter(None, [self.id_field])
        blocks = self._joined(
            list(dict.fromkeys([*self._own_fields, *keys, *self._order])), scratch
        )
        if self._keys:
            levels = self._events.levels if self._events else self._keys
            fallbacks = order_fallbacks(self._settings, has_events=bool(self._events))
            grouping = Grouping(
                levels, self._timing, self._by_file, self._times, self._journal, fallbacks
            )
            blocks = grouping.nest(blocks, self._own_fields, scratch)
        else:
            blocks = self._named(blocks)
        if self._by_file:
            blocks = with_empty_files(blocks, self._records.paths, self._file_fields, self._journal)
        if self.labels is None:
            return blocks
        blank = pa.record_batch(dict.fromkeys([*self._own_fields, EVENT_TIME], pa.nulls(0)))
        # A sample with no events is known only by its label, unless each sample has a file or a record.
        keeps_orphans = bool(self._keys) and not self._by_file and not self._settings.meds
        return self.labels.attach(
            blocks, blank, keeps_orphans=keeps_orphans, shares_histories=shares_histories
        )

    @cached_property
    def labels(self) -> Labels | None:
        if self._labels is None:
            return None
        key = self._settings.labels_key or self.id_field
        if key is None and not self._labels.is_arrays:
            raise HiernnError(
                "data.labels is joined on the field that names a sample: set data.id or data.levels."
            )
        if key is not None and not find(key, self._labels.fields):
            raise HiernnError(
                f"{self._labels.name} has no field '{key}' to join on. Name its key with data.labels_key. "
                + suggest(key, self._labels.own_fields)
            )
        return Labels(
            self._labels,
            key,
            self._label_fields,
            self._timing,
            self._request,
            is_loose=self._naming.is_loose,
        )

    def _joined(self, wanted: list[str], scratch: Path) -> Iterator[Block]:
        fields = self._table.fields
        if self._settings.join:
            self._lookups = read_lookups(fields, wanted, self._request, self._naming)
        lookups, wanted = needed(self._lookups, wanted, fields)
        if self._labels or lookups:
            others = [name for lookup in lookups for name in lookup.names]
            everywhere = dict.fromkeys(
                [*fields, *others, *(self._labels.own_fields if self._labels else [])]
            )
            for name in wanted:
                if not find(name.partition(".")[0], fields) and not find(name, fields):
                    require(name, everywhere, f"{self.name}, with the tables joined to it,")
        keys = required_keys(self._settings, self.id_field)
        events = self._events
        for block in events.read(wanted, scratch) if events else self._records.read(wanted):
            for lookup in lookups:
                block = lookup.add_to(block, self._journal)
            if len(block := with_keys(block, [] if events else keys, self._request)):
                yield block

    def _named(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Samples are named by their id field, or else numbered from zero."""
        done = 0
        for block in blocks:
            if self.id_field is None:
                ids = pa.array(done + np.arange(len(block))).cast(pa.string())
            else:
                column = Column.of(block, self.id_field, self._journal)
                if pa.types.is_list(column.values.type):
                    column.fail(0, "holds lists, but data.id has one value per sample")
                ids = as_keys(column)
            yield block.append_column(SAMPLE_ID, ids)
            done += len(block)
