"""Batches to predict for, with the keys that lead each prediction back to the input.

They come in input order, a block at a time, and are never cached.
"""

import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._batches.deck import Deck
from hiernn.data._blocks import ORIGIN, SAMPLE_ID, Column, descendants, log_notes
from hiernn.data._cutoffs.labelled import ListedHistories
from hiernn.data._cutoffs.schedule import Cutoffs
from hiernn.data._data_settings import DataSettings, Source
from hiernn.data._drift import Surprises
from hiernn.data._encode import Encoder
from hiernn.data._excerpts.excerpt import Excerpt
from hiernn.data._excerpts.landmarks import group_keys, row_times
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import EARLIEST, Clock, just_after, limits_of
from hiernn.data._samples import Samples
from hiernn.data._schema import Schema
from hiernn.data._source import SurveyedSource
from hiernn.data._stored import Stored
from hiernn.data._tables.cutoffs import SHOWN_CUTOFF, at_times
from hiernn.data._tables.keys import LevelKey
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import offsets_of, owners_of, ranges

Keys = dict[str, pa.Array]

_RESULT_COLUMNS = (
    r"prediction(_\d+)?|probabilities|probability_.*|label_\d+|embedding(_\d+)?|reasons"
)


@dataclass(frozen=True)
class KeyedBatch:
    arrays: Arrays
    sample_keys: Keys  # the id, and any cutoff
    keys_at: Callable[[int], Keys]  # For each node at a depth, it gives those and its levels' keys.
    excerpt: Callable[[], Excerpt]  # It gives the same samples, to be changed and shown.


def keyed_batches(
    source: Source,
    settings: DataSettings,
    schema: Schema,
    at: Sequence[object] = (),
    *,
    may_share: bool = False,
    is_quiet: bool = False,
) -> Iterator[KeyedBatch]:
    """The batches of a source.

    Args:
        at: the cutoffs, if the model has them and no label table gives them.
        may_share: the cutoffs of a history may share its groups in a batch.
        is_quiet: what is odd about the source goes unlogged.
    """
    surprises = Surprises()
    with tempfile.TemporaryDirectory() as scratch:
        # Plain text is read as one level, and is cut into segments as it is batched.
        reading = schema.without_target().updated(segments=None)
        surveyed = SurveyedSource(source, settings, reading, Path(scratch))
        # Folding moves the rows a level down, so a table's keys no longer name the groups.
        levels = [] if schema.group_size else surveyed.assembly.levels
        nestings: Iterable[Nesting] = surveyed
        if schema.cutoffs and not settings.cutoff:
            nestings = _at_times(surveyed, schema.cutoffs, settings, at)
        for nesting in nestings:
            encoder = Encoder(surveyed.schema)
            samples = Samples.of(*encoder.columns(nesting), reading.levels, encoder.entries())
            batcher = Batcher(schema, samples.dictionaries)
            if schema.cutoffs:
                histories = ListedHistories(schema, samples, joined=may_share)
                deck, stored = Deck.of_histories(histories, batcher, settings), histories.stored
            else:
                deck, stored = Deck.of_samples(samples, batcher, settings), partial(Stored, samples)
            surprises.add(batcher.surprises(stored))
            by_sample = _sample_keys(nesting, settings.cutoff)
            by_node = cache(partial(_node_keys, nesting, samples, by_sample, levels, schema))
            start = 0
            landmarked = cache(partial(_with_landmarks, samples, nesting, schema, levels))
            for arrays in deck.epoch():
                stop = start + len(arrays.ids)
                keys = _between(by_sample, start, stop)
                keys_at = (
                    partial(_segment_keys, keys, arrays)
                    if schema.segments
                    else partial(_keys_at, by_node, start, stop)
                )
                excerpt = partial(_excerpt, landmarked, slice(start, stop), batcher, settings)
                yield KeyedBatch(arrays, keys, keys_at, excerpt)
                start = stop
    if not is_quiet:
        log_notes("input", surveyed.journal.notes)
        surprises.log("input")


def _with_landmarks(
    samples: Samples, nesting: Nesting, schema: Schema, levels: list[str]
) -> Samples:
    return samples.beside(row_times(nesting, schema) | group_keys(nesting, schema, levels))


def _excerpt(
    samples: Callable[[], Samples], places: slice, batcher: Batcher, settings: DataSettings
) -> Excerpt:
    return Excerpt.of(samples().select(places), batcher, settings)


def _at_times(
    surveyed: SurveyedSource, layout: Cutoffs, settings: DataSettings, at: Sequence[object]
) -> Iterator[Nesting]:
    """The histories, each with those of the cutoffs at which it is asked."""
    clock, schedule = Clock(surveyed.assembly.event_format, layout.has_dates), layout.schedule
    times = np.unique(clock.parse(at, "at")) if at else np.array([_now(surveyed)])
    limits = limits_of(times, is_inclusive=settings.cutoff_inclusive)
    active_from = schedule.active_from(times, clock) if schedule else np.full(len(times), EARLIEST)
    shown, asked = pa.array(list(map(clock.spell, times))), 0
    reason = "no event before " + ("it" if len(times) == 1 else "any of them")
    if schedule and schedule.active:
        reason += f" within future.active={schedule.active}"
    for nesting in surveyed:
        block = at_times(nesting.block, limits, active_from, shown)
        left_out = len(nesting.block) - len(block)
        surveyed.journal.note(
            f"histories that are not asked at the cutoff, having {reason}", left_out
        )
        asked += len(block)
        if len(block):
            yield replace(nesting, block=block)
    if not asked:
        raise HiernnError(
            f"No one is asked at {abridge(shown.to_pylist())}: the input has {reason}."
        )


def _now(surveyed: SurveyedSource) -> float:
    if surveyed.coverage is None or not np.isfinite(surveyed.coverage.last):
        raise HiernnError("No one is asked: no row of the input has a time.")
    return just_after(surveyed.coverage.last)


def _sample_keys(nesting: Nesting, cutoff: str | None) -> Keys:
    rows = nesting.samples.block
    keys = {"id": rows[SAMPLE_ID]}
    if cutoff:
        keys[_free_name(cutoff, keys)] = rows[cutoff]
    elif nesting.is_history:
        keys["cutoff"] = rows[SHOWN_CUTOFF]
    return keys


def _between(keys: Keys, start: int, stop: int) -> Keys:
    return {name: values[start:stop] for name, values in keys.items()}


def _keys_at(
    by_node: Callable[[int], tuple[Keys, np.ndarray]], start: int, stop: int, depth: int
) -> Keys:
    keys, firsts = by_node(depth)
    return _between(keys, firsts[start], firsts[stop])


def _segment_keys(keys: Keys, arrays: Arrays, depth: int) -> Keys:
    if not depth:
        return keys
    lengths = np.diff(arrays.offsets[0])
    places = pa.array(ranges(np.zeros_like(lengths), lengths))
    return {"id": keys["id"].take(owners_of(arrays.offsets[0])), "group": places}


def _node_keys(
    nesting: Nesting, samples: Samples, keys: Keys, levels: list[str], schema: Schema, deepest: int
) -> tuple[Keys, np.ndarray]:
    """The keys of the nodes at a depth, and where each sample's nodes start.

    A long table's groups have their key, and its rows their file and line. All else has a position.
    """
    block, journal = nesting.block, nesting.journal
    depths = range(len(levels), deepest + 1)
    has_rows = 0 < len(levels) <= schema.fields[schema.leader].depth
    # The depths below the table's keys have columns with names of hiernn's own.
    own_names = {depth: schema.node_name(depth) for depth in depths}
    if has_rows and own_names:
        own_names[len(levels)] = "source"
    for depth in range(1, deepest + 1):
        lengths = samples.lengths(depth - 1)
        parents = np.repeat(np.arange(len(lengths)), lengths)
        keys = {name: values.take(parents) for name, values in keys.items()}
        if depth < len(levels):
            rows = Column.of(block, LevelKey.parse(levels[depth]).column, journal).leaves()
            name = _free_name(rows.name, [*keys, *own_names.values()])
            keys[name] = rows.values.take(offsets_of(descendants(rows.lengths[depth:]))[:-1])
        elif has_rows and depth == len(levels):
            origins = Column.of(block, ORIGIN, journal).leaves().values.to_pylist()
            keys[_free_name("source", keys)] = pa.array(map(journal.describe, origins), pa.string())
        else:
            positions = ranges(np.zeros_like(lengths), lengths)
            keys[_free_name(own_names[depth], keys)] = pa.array(positions)
    return keys, offsets_of(samples.counts(deepest))


def _free_name(name: str, taken: Collection[str]) -> str:
    """A key column whose name another column of the output has, such as `id`, becomes `key_id`."""
    while name in taken or re.fullmatch(_RESULT_COLUMNS, name):
        name = f"key_{name}"
    return name
