"""Batches to predict for, with the keys that lead each prediction back to the input.

They come in input order, a block at a time, and are never cached.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import CUTOFF_ROWS, ORIGIN, Block, Column, lengths_of, log_notes
from hiernn.data._data_settings import DataSettings, Source
from hiernn.data._dataset import Dataset
from hiernn.data._drift import Surprises
from hiernn.data._encode import Encoder
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import Clock, just_after, limits_of
from hiernn.data._samples import Part, Samples
from hiernn.data._schema import Schema
from hiernn.data._source import SampleSource
from hiernn.data._tables.labels import events_before
from hiernn.data._tables.layout import LevelKey
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import offsets_of, owners_of, ranges

Keys = dict[str, pa.Array]

GROUP_KEYS = "keys:"  # A column of samples that has a level's keys has this before its name.

_RESULT_COLUMNS = (
    r"prediction(_\d+)?|probabilities|probability_.*|label_\d+|embedding(_\d+)?|reasons"
)


def keyed_batches(
    source: Source,
    settings: DataSettings,
    schema: Schema,
    at: Sequence[object] = (),
    *,
    may_share: bool = False,
    is_quiet: bool = False,
) -> Iterator["KeyedBatch"]:
    """The batches of a source.

    Args:
        at: the cutoffs, if the model has them and no label table gives them.
        may_share: the cutoffs of a history may share its groups in a batch.
        is_quiet: what is odd about the source goes unlogged.
    """
    # Plain text is read as one level, and is cut into segments as it is batched.
    reading = SampleSource(source, settings, schema.with_targets([]).updated(segments=None))
    times, spelled = _times_asked(reading, schema, settings, at)
    drift, asked, left_out = Surprises(), 0, 0
    for nesting in reading:
        block = _Block(nesting, reading, schema, settings, times, spelled, may_share)
        if times is not None:
            left_out += len(nesting.block) - len(block.dataset)
        if len(block.dataset):
            asked += len(block.dataset)
            drift.add(block.dataset.surprises())
            yield from block.batches()
    if times is not None and schema.cutoffs:
        reason = "no event before " + ("it" if len(times) == 1 else "any of them")
        if (schedule := schema.cutoffs.schedule) and schedule.active:
            reason += f" within future.active={schedule.active}"
        if not asked:
            raise HiernnError(f"No one is asked at {abridge(spelled)}: the input has {reason}.")
        reading.log.note(f"histories that are not asked at the cutoff, having {reason}", left_out)
    if not is_quiet:
        log_notes("input", reading.log.notes)
        drift.log("input")


def _times_asked(
    reading: SampleSource, schema: Schema, settings: DataSettings, at: Sequence[object]
) -> tuple[np.ndarray | None, list[str | float]]:
    """The cutoffs at which all histories are asked, if there are such, and their spellings."""
    if not schema.cutoffs or settings.cutoff:
        return None, []
    clock = Clock(reading.reader.grouping.event_format, schema.cutoffs.has_dates)
    if at:
        times = np.unique(clock.parse(at, "at"))
    elif np.isfinite(last := reading.reader.coverage.last):
        times = np.array([just_after(last)])
    else:
        next(iter(reading))  # An input with no rows has an error of its own.
        raise HiernnError("No one is asked: no row of the input has a time.")
    return times, list(map(clock.spell, times))


@dataclass
class _Block:
    """One block of the input, as a dataset and as the rows that its keys are in."""

    nesting: Nesting
    reading: SampleSource
    schema: Schema
    settings: DataSettings
    times: np.ndarray | None
    spelled: list[str | float]
    is_single_pass: bool

    def __post_init__(self) -> None:
        if self.times is not None:
            limits = limits_of(self.times, is_inclusive=self.settings.cutoff_inclusive)
            seen = events_before(self.nesting.block, limits[-1:].repeat(len(self.nesting.block)))
            if seen is not self.nesting.block:
                self.nesting = replace(self.nesting, block=seen, seconds={})
        encoder = Encoder(self.reading.schema)
        columns, counts = encoder.columns(self.nesting)
        self._samples = Samples.of(columns, counts, self.reading.schema.levels, encoder.entries())
        self.dataset = self._dataset({})
        # Folding moves the rows a level down, so a table's keys no longer name the groups.
        levels = () if self.schema.group_size else self.reading.reader.layout.levels
        self.levels = list(map(LevelKey.parse, levels))

    def _dataset(self, shown: Mapping[str, Part]) -> Dataset:
        samples, is_inclusive = self._samples, self.settings.cutoff_inclusive
        if self.times is None:
            return Dataset.of(samples, self.schema, shown=shown, is_single_pass=self.is_single_pass)
        return Dataset.at(
            samples,
            self.schema,
            self.times,
            is_inclusive=is_inclusive,
            shown=shown,
            is_single_pass=self.is_single_pass,
        )

    @cached_property
    def with_group_keys(self) -> Dataset:
        """For reasons, which name groups. A bucket of time has no key but its time."""
        shown, depth = {}, self.schema.fields[self.schema.leader].depth
        for level, key in enumerate(self.levels[1 : depth + 1], 1):
            block = self.nesting.of_target().block
            rows = None if key.count else Column.of(block, key.column, self.nesting.log).leaves()
            if rows and rows.depth > level:  # Otherwise no sample here has any rows.
                keys = _of_nodes(rows, list(map(offsets_of, rows.lengths[:level]))).to_pylist()
                shown[GROUP_KEYS + key.column] = Part(str(level), np.fromiter(keys, object))
        return self._dataset(shown)

    def batches(self) -> Iterator["KeyedBatch"]:
        nesting, cutoff, start = self.nesting, self.settings.cutoff, 0
        histories = None
        if nesting.has(CUTOFF_ROWS):
            histories = owners_of(offsets_of(lengths_of(nesting.block[CUTOFF_ROWS])))
        for arrays in self.dataset.batches(self.settings.batch_size, self.settings.max_items):
            keys, own = (
                {"id": pa.array(arrays.ids, pa.string())},
                slice(start, start + len(arrays.ids)),
            )
            if cutoff:
                keys[_free_name(cutoff, keys)] = nesting.samples.block[cutoff][own]
            elif self.times is not None:
                places = np.searchsorted(self.times, arrays.places.cutoffs, "right") - 1
                keys["cutoff"] = pa.array(self.spelled).take(places)
            rows = arrays.places.units if histories is None else histories[own]
            yield KeyedBatch(arrays, keys, self, rows)
            start = own.stop


@dataclass(frozen=True)
class KeyedBatch:
    arrays: Arrays
    sample_keys: Keys  # the id, and any cutoff
    _block: _Block
    _rows: np.ndarray  # each sample's row in the block

    def dataset(self) -> Dataset:
        """The same samples, with the keys of their groups."""
        dataset = self._block.with_group_keys
        return dataset.select(np.searchsorted(dataset.units, np.unique(self.arrays.places.units)))

    def keys_at(self, deepest: int) -> Keys:
        """For each node at a depth, the sample's keys and those of the levels down to it.

        A long table's groups have their key, and its rows their file and line. All else has a position.
        """
        keys, schema, levels = self.sample_keys, self._block.schema, self._block.levels
        has_rows = 0 < len(levels) <= schema.fields[schema.leader].depth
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
                keys[name] = _of_nodes(self._column(levels[depth].column), offsets)
            elif has_rows and depth == len(levels):
                origins = self._column(ORIGIN)
                places = map(origins.log.describe, _of_nodes(origins, offsets).to_pylist())
                keys[_free_name("source", keys)] = pa.array(places, pa.string())
            else:
                positions = np.arange(len(parents)) - offsets[-1][parents]
                keys[_free_name(own[depth], keys)] = pa.array(positions)
        return keys

    def _column(self, name: str) -> Column:
        nesting = self._block.nesting.of_target()
        rows: Block = nesting.block.select(list({name, ORIGIN})).take(self._rows)
        return Column.of(rows, name, nesting.log).leaves()


def _of_nodes(rows: Column, offsets: Sequence[np.ndarray]) -> pa.Array:
    """The value in the first row of each node under `offsets`. A cutoff has only the first nodes."""
    if not offsets[-1][-1]:
        return rows.values[:0]
    nodes = np.arange(len(offsets[0]) - 1)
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
