"""Batches to predict for, with the keys that lead each prediction back to the input.

They come in input order, a block at a time, and are never cached.
"""

import datetime
import logging
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import CUTOFF_ROWS, ORIGIN, Column, ReadLog, descendants, log_notes
from hiernn.data._data_settings import DataSettings, Source
from hiernn.data._dataset import Dataset
from hiernn.data._drift import Drift, DriftLog, Profile
from hiernn.data._encode import Encoder
from hiernn.data._fields.spelling import as_cased
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import Clock, Coverage, just_after, limits_of
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.text import TextFormat
from hiernn.data._samples import EVENT_TIMES, Part, Samples, Stored
from hiernn.data._schema import Schema
from hiernn.data._source import SampleSource, with_overrides
from hiernn.data._tables.layout import LevelKey
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import offsets_of, owners_of, ranges

if TYPE_CHECKING:
    from hiernn.data._cutoffs.input_end import InputEnd
    from hiernn.data._shortlist import Shortlist

_log = logging.getLogger(__name__)

# With fewer, the input's last event says more about those keys than about the time.
_FEWEST_KEYS = 10
_GIVE_AT = "give the cutoff: at=now, or at=TIME."

Keys = dict[str, pa.Array]

GROUP_KEYS = "keys:"  # A column of samples that has a level's keys has this before its name.

_RESULT_COLUMNS = (
    r"prediction(_\d+)?|probabilities|probability_.*|label_\d+|embedding(_\d+)?|reasons|attention"
)


def time_after(last: float, schema: Schema, resolution: float = np.inf) -> float:
    """The first cutoff that sees an event at `last`, on the steps that the data's times lie on.

    Those are training's, or any finer `resolution`. So a dated row is seen from the next midnight.
    """
    assert schema.cutoffs
    clock, schedule = schema.cutoffs.clock, schema.cutoffs.schedule
    resolution = min(resolution, (schedule.resolution or np.inf) if schedule else 0)
    if not 0 < resolution < np.inf:
        return just_after(float(last))
    reading = clock.format.wall_clock(np.array([last]))
    if resolution > DAY:
        month = (reading // DAY).astype("datetime64[D]").astype("datetime64[M]")
        reading = month.astype("datetime64[s]").astype(float)
    start = float(clock.format.from_wall_clock(reading // (step := min(resolution, DAY)) * step)[0])
    if schedule and schedule.is_inclusive:
        return start
    return start + step if resolution < DAY else clock.end_of(Coverage(start, start, resolution))


def time_now(schema: Schema) -> str:
    """What `at=now` stands for. Times without a zone are taken to be this machine's."""
    if not (schema.cutoffs and schema.cutoffs.has_dates):
        raise HiernnError("at=now is for a model with cutoffs whose times are dates.")
    now = datetime.datetime.now().astimezone()
    seconds = (now if schema.cutoffs.format.zone else now.replace(tzinfo=datetime.UTC)).timestamp()
    return str(schema.cutoffs.clock.spell(time_after(seconds // 1, schema)))


class KeyedReader:
    """Reads any number of sources for one model."""

    def __init__(self, schema: Schema, settings: DataSettings) -> None:
        self.settings, self._schema = settings, schema
        # Plain text is read as one level, and is cut into segments as it is batched.
        self._reading = with_overrides(schema.with_targets([]).updated(segments=None), settings)

    def batches(
        self,
        sources: Mapping[str, Source],
        at: Sequence[object] = (),
        *,
        is_single_pass: bool = False,
        is_quiet: bool = False,
        profile: Profile | None = None,
    ) -> Iterator["KeyedBatch"]:
        """The batches of the source `test`, with any `labels` and `events`.

        Args:
            at: the cutoffs, if the model has them and no label table gives them.
            is_single_pass: the cutoffs of a history may share its groups in a batch.
            is_quiet: what is odd about the source goes unlogged.
            profile: what to compare the source with, unless it is quiet.
        """
        settings, schema = self.settings.model_copy(update=sources), self._schema
        reading, end = self._reading, None
        if reading.cutoffs and not (at or settings.cutoff):
            from hiernn.data._cutoffs.input_end import InputEnd  # noqa: PLC0415  No request needs it.

            end = InputEnd(with_overrides(schema, settings))
            reading = reading.updated(cutoffs=reading.cutoffs.asking(end.outcomes))
        source = SampleSource(settings.test, settings, reading)
        # Folding moves the rows a level down, so a table's keys no longer name the groups.
        levels = [] if schema.group_size else source.reader.grouping.levels
        times, spelled = self._times_asked(source, at)
        make: Callable[..., Dataset] = Dataset.of
        if len(times):
            make = partial(Dataset.at, times=times, is_inclusive=settings.cutoff_inclusive)
            source.stop_at(limits_of(times, is_inclusive=settings.cutoff_inclusive)[-1])
        drift, histories, asked = DriftLog(profile=profile), 0, 0
        for nesting in source:
            samples = Encoder(self._reading).samples(nesting)
            shown = cache(partial(_group_keys, nesting.of_target(), schema, levels))
            dataset = make(samples, schema, is_single_pass=is_single_pass)
            histories, asked = histories + len(nesting.block), asked + len(dataset)
            if end:
                counts = samples.spans[samples.extents[EVENT_TIMES]].counts
                end.add(nesting, samples.columns[EVENT_TIMES], counts)
            if not is_quiet:
                drift.watch(dataset)
                drift.add(dataset.drifts() if settings.cutoff else _drifts(samples, schema))
            for arrays, keys, rows in self._keyed(dataset, nesting, times, spelled):
                yield KeyedBatch(arrays, keys, dataset, nesting, rows, levels, shown)
        if end:
            self._check_tells_time(histories, end, source.reader.coverage)
        if len(times):
            self._count_unasked(histories, asked, spelled, source.log)
        if not is_quiet:
            if end:
                _log.info("The answers are as of %s. To choose the time, set at.", spelled[0])
            log_notes("input", source.log.notes)
            drift.log("input")

    def _times_asked(
        self, source: SampleSource, at: Sequence[object]
    ) -> tuple[np.ndarray, pa.Array]:
        """The cutoffs at which all histories are asked, if there are such, and their spellings."""
        if not self._schema.cutoffs or self.settings.cutoff:
            return np.zeros(0), pa.nulls(0)
        clock = Clock(source.reader.grouping.event_format, self._schema.cutoffs.has_dates)
        if at:
            times = np.array(sorted({*clock.parse(at, "at").tolist()}))
        elif np.isfinite(source.reader.coverage.last):
            times = np.array([self._default_time(source.reader.coverage, clock)])
        else:
            raise HiernnError("No one is asked: no row of the input has a time.")
        return times, pa.array(list(map(clock.spell, times.tolist())))

    def _default_time(self, coverage: Coverage, clock: Clock) -> float:
        """The end of the input or of the training data, whichever is later."""
        schedule = self._schema.schedule
        ended = schedule.data_end if schedule else -np.inf
        if clock.has_dates and coverage.last > max(ended, time.time() + DAY):
            raise HiernnError(
                f"The input has an event at {clock.spell(coverage.last)}, which is yet to come. "
                f"Correct it, or {_GIVE_AT}"
            )
        # The training data's last event lies in the step before its end.
        last = max(coverage.last, ended - 0.001)
        return time_after(last, self._schema, coverage.resolution)

    def _check_tells_time(self, keys: int, end: "InputEnd", coverage: Coverage) -> None:
        if keys < _FEWEST_KEYS:
            raise HiernnError(
                f"An input of fewer than {_FEWEST_KEYS} keys cannot tell what time it is, so {_GIVE_AT}"
            )
        if (thin := end.thins_at(coverage)) is not None:
            assert self._schema.cutoffs
            spell = self._schema.cutoffs.clock.spell
            raise HiernnError(
                f"The input goes on to {spell(coverage.last)}, but the events that count are suddenly "
                f"few after {spell(thin)}. Correct any stray rows or stale table. If it is only a "
                f"lull, {_GIVE_AT}"
            )

    def _keyed(
        self, dataset: Dataset, nesting: Nesting, times: np.ndarray, spelled: pa.Array
    ) -> Iterator[tuple[Arrays, Keys, np.ndarray]]:
        """Each batch of a block, with its samples' keys and their rows in the block."""
        settings, stop = self.settings, 0
        for arrays in dataset.batches(settings.batch_size, settings.max_items):
            assert arrays.places
            start, stop = stop, stop + len(arrays.ids)
            keys, rows = {"id": pa.array(arrays.ids, pa.string())}, arrays.places.units
            if name := settings.cutoff:
                keys[_free_name(name, keys)] = nesting.samples.block[name][start:stop]
            elif len(times):
                places = times.searchsorted(arrays.places.cutoffs, "right") - 1
                keys["cutoff"] = spelled.take(places)
            if nesting.has(CUTOFF_ROWS):
                ends = nesting.block[CUTOFF_ROWS].offsets.to_numpy()[1:]
                rows = ends.searchsorted(np.arange(start, stop), "right")
            yield arrays, keys, rows

    def _count_unasked(self, histories: int, asked: int, times: pa.Array, log: ReadLog) -> None:
        reason = "no event before " + ("it" if len(times) == 1 else "any of them")
        schedule = self._schema.schedule
        if schedule and schedule.active:
            reason += f" within future.active={schedule.active}"
        if not asked:
            raise HiernnError(
                f"No one is asked at {abridge(times.to_pylist())}: the input has {reason}."
            )
        log.note(f"histories that are not asked at the cutoff, having {reason}", histories - asked)


def _drifts(samples: Samples, schema: Schema) -> Iterator[Drift]:
    """Those of a block's inputs, which have no events after the last cutoff."""
    for owner, field in schema.owned_fields.items():
        yield from field.drifts(Stored.of(owner, samples.parts(owner), samples.dictionaries))


def _group_keys(nesting: Nesting, schema: Schema, levels: Sequence[LevelKey]) -> dict[str, Part]:
    """For reasons, which name groups. A bucket of time has no key but its time."""
    columns = {}
    for depth, key in enumerate(levels[1 : schema.leading_field.depth + 1], 1):
        rows = None if key.count else Column.of(nesting.block, key.column, nesting.log).leaves()
        if rows and rows.depth > depth:  # Otherwise no sample here has any rows.
            keys = rows.values.take(offsets_of(descendants(rows.lengths[depth:]))[:-1]).to_pylist()
            columns[GROUP_KEYS + key.column] = Part(str(depth), np.fromiter(keys, object))
    return columns


@dataclass(frozen=True)
class KeyedBatch:
    arrays: Arrays
    sample_keys: Keys  # the id, and any cutoff
    _dataset: Dataset  # that of its whole block
    _nesting: Nesting
    _rows: np.ndarray  # each sample's row in that block
    _levels: Sequence[LevelKey]
    _shown: Callable[[], dict[str, Part]]  # the keys of that block's groups

    def dataset(self) -> Dataset:
        """The same samples, with the keys of their groups."""
        assert self.arrays.places
        units = np.unique(self.arrays.places.units)
        own = self._dataset.select(self._dataset.units.searchsorted(units))
        return replace(own, shown=self._shown())

    def part(self, samples: slice) -> "KeyedBatch":
        """Some of its samples, which must be whole units."""
        if len(rows := self._rows[samples]) == len(self._rows):
            return self
        assert self.arrays.places
        units = self._dataset.units.searchsorted(np.unique(self.arrays.places.units[samples]))
        keys = {name: values[samples] for name, values in self.sample_keys.items()}
        arrays = self._dataset.select(units).batch()
        return replace(self, arrays=arrays, sample_keys=keys, _rows=rows)

    def as_given(self) -> Arrays:
        """With each row in its own group, where `arrays` may have it in the one that it overlaps."""
        if (block := self._nesting.as_given) is None:
            return self.arrays
        own = replace(self._nesting, block=block.take(self._rows), lengths=(), as_given=None)
        schema = self._dataset.schema
        return Dataset.of(Encoder(schema.with_targets([])).samples(own), schema).batch()

    def restrict(self, shortlist: "Shortlist", schema: Schema) -> None:
        """Its rankings then obey the shortlist, and so do those of its `dataset`."""
        shortlist.apply(self.arrays, schema)
        self._dataset.batcher.shortlist = shortlist

    def keys_at(self, deepest: int) -> Keys:
        """For each node at a depth, the sample's keys and those of the levels down to it.

        A long table's groups have their key, and its rows their file and line. All else has a position.
        """
        keys, schema, levels = self.sample_keys, self._dataset.schema, self._levels
        has_rows = 0 < len(levels) <= schema.leading_field.depth
        # The depths below the table's keys have columns with names of hiernn's own.
        own = {depth: schema.node_name(depth) for depth in range(len(levels), deepest + 1)}
        if has_rows and own:
            own[len(levels)] = "source"
        for depth in range(1, deepest + 1):
            offsets = self.arrays.offsets[:depth]
            parents = owners_of(offsets[-1])
            keys = {name: values.take(parents) for name, values in keys.items()}
            if depth < len(levels):
                name = _free_name(levels[depth].column, [*keys, *own.values()])
                keys[name] = self._of_nodes(levels[depth].column, offsets)
            elif has_rows and depth == len(levels):
                origins = self._of_nodes(ORIGIN, offsets).to_pylist()
                places = map(self._nesting.log.describe, origins)
                keys[_free_name("source", keys)] = pa.array(places, pa.string())
            else:
                positions = np.arange(len(parents)) - offsets[-1][parents]
                keys[_free_name(own[depth], keys)] = pa.array(positions)
        return keys

    def tokens(self, name: str) -> Keys:
        """A column's value at each item, as it was written; or if it is text, its words."""
        schema, whole = self._dataset.schema, self._nesting.of_target()
        field = next(field for field in schema.fields if field.name == name)
        own = replace(whole, block=whole.block.take(self._rows), lengths=(), cells=schema.cells)
        # A null list takes the leader's lengths.
        own.nodes(whole.leader, schema.leading_field.depth)
        values = own.values(name, field.depth).values
        if isinstance(field.format, TextFormat) and field.added_levels:
            values = pa.array(as_cased(field.format, values), pa.string())
        taken = [*self.sample_keys, *map(schema.node_name, range(schema.levels + 1))]
        return {_free_name(name, taken): values}

    def _of_nodes(self, name: str, offsets: Sequence[np.ndarray]) -> pa.Array:
        """A column's value in each node's first row. A cutoff has only its history's first nodes."""
        block = self._nesting.of_target().block.select(list({name, ORIGIN})).take(self._rows)
        rows, nodes = Column.of(block, name, self._nesting.log).leaves(), np.arange(len(block))
        if not offsets[-1][-1]:
            return rows.values[:0]
        for depth, lengths in enumerate(rows.lengths):
            nodes = offsets_of(lengths)[nodes]
            if depth < len(offsets):
                nodes = ranges(nodes, np.diff(offsets[depth]))
        return rows.values.take(nodes)


def _free_name(name: str, taken: Collection[str]) -> str:
    """A key column whose name another column of the output has, such as `id`, becomes `key_id`."""
    while name in taken or re.fullmatch(_RESULT_COLUMNS, name):
        name = f"key_{name}"
    return name
