"""Shuffles, each of which takes one input's information away and leaves the rest as it was.

Values move between samples, and not only within one, where a pool would still find them. The
numbers of groups and of items stay, so what those alone say is credited to no input.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from hiernn.data._editing import EditableSamples
from hiernn.data._samples import CUTOFFS, EVENT_TIMES, TIMES, Part, part_column, taken
from hiernn.ragged import offsets_of

_MOST_NAMES = 50  # A measurement's commonest names are each shuffled alone.


class Shuffle(NamedTuple):
    input: str
    name: str  # If it is not empty, only the measurements of this name are shuffled.
    apply: Callable[[EditableSamples, Generator], EditableSamples]


def shuffles_of(data: EditableSamples) -> list[Shuffle]:
    """They serve any samples of the same source. The rarest names come last."""
    names = list(data.inputs)
    if data.elapsed and data.time_column:  # The model is then told of the events' times.
        names.append(data.time_column)
    whole = [Shuffle(name, "", partial(_of_input, name)) for name in dict.fromkeys(names)]
    return [*whole, *_within_measurements(data)]


def _within_measurements(data: EditableSamples) -> Iterator[Shuffle]:
    for owner, field in data.fields.items():
        depth = data.depth_of(owner)
        if field.spec(depth).kind != "measurement":
            continue
        yield Shuffle(field.columns[1], "", partial(_of_values, owner))
        can_move = data.target_depth < depth == data.levels
        shuffle = _of_measurements if can_move else _of_values
        dictionary = data.samples.dictionaries[part_column(owner, "codes")]
        codes = data.samples.parts(owner)["codes"]
        counts = np.bincount(codes[codes >= 0])
        commonest = sorted(
            counts.nonzero()[0].tolist(), key=lambda at: (-counts[at], dictionary[at])
        )
        for code in commonest[:_MOST_NAMES]:
            yield Shuffle(field.name, dictionary[code], partial(shuffle, owner, code=code))


def _of_input(name: str, data: EditableSamples, random: Generator) -> EditableSamples:
    """A measurement's value goes with its name, since it would mean nothing beside another."""
    for owner in data.inputs.get(name, ()):
        depth = data.depth_of(owner)
        sorts = np.zeros(data.count(depth), np.int64)
        if data.fields[owner].is_time:
            sorts = _openings(data, depth)
        parts = taken(data.samples.parts(owner), _permutation(sorts, random))
        data = data.with_parts(owner, parts)
    if data.schema.cutoffs and name == data.time_column:
        return _of_event_times(data, random)
    return data


def _of_event_times(data: EditableSamples, random: Generator) -> EditableSamples:
    """Each history gets others' gaps between its events, and another's time since the last one."""
    samples = data.samples
    extent, times = samples.extents[EVENT_TIMES], samples.columns[EVENT_TIMES].copy()
    (events,) = np.nonzero(np.isfinite(times))  # A fact that has no time keeps none.
    owners = data.ancestors(int(extent))[events]
    gaps = np.diff(times[events][np.lexsort((times[events], owners))], prepend=0)
    is_first = np.diff(owners, prepend=-1) > 0
    sorts = np.where(is_first, -1, _openings(data, int(extent))[events])
    passed = np.cumsum(np.where(is_first, 0, gaps)[_permutation(sorts, random)])
    before_last = passed[np.searchsorted(owners, owners, "right") - 1] - passed

    waits = data.since_last_event()
    waits, cutoffs = waits[_permutation(np.isinf(waits), random)], samples.columns[CUTOFFS]
    latest = np.minimum(cutoffs - waits, np.nextafter(cutoffs, -np.inf))
    times[events] = latest[owners] - before_last
    data = replace(data, samples=samples.beside({EVENT_TIMES: Part(extent, times)}))
    for owner in data.inputs.get(data.time_column or "", ()):
        if depth := data.depth_of(owner):
            own = data.event_times(depth)
            parts = data.samples.parts(owner) | {TIMES: np.where(np.isinf(own), np.nan, own)}
            data = data.with_parts(owner, parts)
    return data.with_new_gaps()


def _of_values(
    owner: str, data: EditableSamples, random: Generator, code: int | None = None
) -> EditableSamples:
    """The names stay, and each value goes to another measurement of its name: of all, or of one."""
    parts = data.samples.parts(owner)
    codes, sources = parts["codes"], _permutation(parts["codes"], random)
    if code is not None:
        sources = np.where(codes == code, sources, np.arange(len(codes)))
    return data.with_parts(owner, taken(parts, sources))


def _of_measurements(
    owner: str, data: EditableSamples, random: Generator, code: int
) -> EditableSamples:
    """Each sample gets another's measurements of one name, so it loses even how often it had them.

    One that came a third of the way through its own sample comes a third of the way through the
    other, and takes its time and its other fields from the item that is there.
    """
    parts, counts = data.samples.parts(owner), data.samples.counts(data.levels)
    moved, kept = np.flatnonzero(parts["codes"] == code), np.flatnonzero(parts["codes"] != code)
    starts, givers = offsets_of(counts), data.ancestors(data.levels)[moved]
    takers = _permutation(counts > 0, random)[givers]
    shares = (moved - starts[givers] + 0.5) / counts[givers]
    places = np.append(kept, starts[takers] + (shares * counts[takers]).astype(np.int64))
    order = np.argsort(places, kind="stable")
    changed = data.with_nodes(data.levels, places[order])
    return changed.with_parts(owner, taken(parts, np.append(kept, moved)[order]))


def _openings(data: EditableSamples, depth: int) -> np.ndarray:
    """How many levels each node opens. A gap before a group is not like one within a group."""
    openings = np.zeros(data.count(depth), np.int64)
    for above in range(depth):
        openings += np.diff(data.ancestors(depth, above), prepend=-1) > 0
    return openings


def _permutation(sorts: np.ndarray, random: Generator) -> np.ndarray:
    """For each place, a random one of the same sort."""
    order = random.permutation(len(sorts))
    sources = np.empty_like(order)
    sources[np.argsort(sorts, kind="stable")] = order[np.argsort(sorts[order], kind="stable")]
    return sources
