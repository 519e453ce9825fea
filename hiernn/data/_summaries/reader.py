"""A batch's summaries: what each of its groups adds to the series, and the statistics of those."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from hiernn import kernels
from hiernn.data._arrays import Arrays, Observed
from hiernn.data._blocks import sum_within
from hiernn.data._samples import Parts
from hiernn.data._schema import Schema
from hiernn.data._summaries.layout import GROUPS, SIZES, Column, Source, Summaries
from hiernn.ragged import SUMMARIES, offsets_of, owners_of


class SummaryReader:
    """A *question* is a series that each row chooses for itself, by its group's category."""

    def __init__(self, summaries: Summaries) -> None:
        self._summaries, self._is_per_group = summaries, summaries.is_per_group
        self._half_lives = np.array(summaries.half_lives)
        self._first_series = offsets_of([source.categories for source in summaries.sources])
        asked = (column for column in summaries.columns if isinstance(column.category, str))
        self._questions = list(dict.fromkeys((one.source, str(one.category)) for one in asked))

    def with_summaries(self, arrays: Arrays, schema: Schema, parts: Mapping[str, Parts]) -> Arrays:
        """With `observed` and, once they are fitted, the field `SUMMARIES`. `parts` have ids."""
        arrays = arrays._replace(observed=self._observe(_Nodes(schema, parts, arrays)))
        is_fitted = bool(self._summaries.columns[0].knots)
        return self._with_scores(arrays, self.statistics(arrays)) if is_fitted else arrays

    def statistics(self, arrays: Arrays) -> np.ndarray:
        """The rows before they are scaled."""
        return self._read(arrays, self._empty_table(), 0.0)[0]

    def continued(
        self, arrays: Arrays, tally: Sequence[np.ndarray]
    ) -> tuple[Arrays, list[np.ndarray]]:
        """The summaries of the next groups of one sample, and the tally after them.

        A tally is all that is kept of the earlier groups: their series, the rows of those, and the
        clock. It is empty at first.
        """
        assert arrays.observed
        table = self._empty_table()
        before, rows, (clock,) = tally or (np.zeros(0), np.zeros(0), np.zeros(1))
        table[before.astype(np.int64)] = rows.reshape(-1, table.shape[1])
        found, clock = self._read(arrays, table, float(clock))
        series = np.union1d(before, arrays.observed.series[arrays.observed.series >= 0])
        after = [series, table[series.astype(np.int64)], np.array([clock])]
        return self._with_scores(arrays, found), after

    def is_tally(self, parts: Sequence[np.ndarray]) -> bool:
        """Whether `continued` could have returned these."""
        if len(parts) != 3 or not all(np.isfinite(part).all() for part in parts):
            return False
        series, rows, clock = parts
        height, width = self._empty_table().shape
        return bool(
            (series.ndim, rows.size, clock.shape) == (1, series.size * width, (1,))
            and ((series >= 0) & (series < height) & (series % 1 == 0)).all()
            and (np.diff(series) > 0).all()
        )

    def _observe(self, nodes: "_Nodes") -> Observed:
        series, numbers, bounds, done = [], [], [], 0
        for source, first in zip(self._summaries.sources, self._first_series, strict=False):
            ids, amounts, starts = nodes.of(source)
            counts = np.isfinite(amounts) & (ids < source.categories)
            series.append(np.where(counts, first + ids, -1))
            numbers.append(np.where(counts, amounts, 0))
            bounds.append(done + starts)
            done += len(ids)
        return Observed(
            np.concatenate(series, dtype=np.int64),
            np.concatenate(numbers, dtype=np.float64),
            np.stack(bounds),
            nodes.gaps(self._summaries.clock),
            nodes.waits(self._summaries.clock),
        )

    def _empty_table(self) -> np.ndarray:
        return kernels.empty_table(self._first_series[-1], len(self._half_lives))

    def _read(self, arrays: Arrays, table: np.ndarray, clock: float) -> tuple[np.ndarray, float]:
        assert arrays.observed
        series, numbers, bounds, gaps, waits = arrays.observed
        places = _at_groups(arrays) if self._is_per_group else _at_samples(arrays)
        starts, stops = places[:2]
        asked = np.empty((len(starts), len(self._questions)), np.int64)
        for question, (source, title) in enumerate(self._questions):
            asked[:, question] = self._first_series[source] + arrays.fields[title]
        waits = np.zeros(len(starts)) if self._is_per_group else waits
        found = np.empty((len(starts), len(self._summaries.columns)), np.float32)
        events = kernels.Events(series, numbers, bounds, gaps)
        readings, order = kernels.Readings(*places, waits, asked), np.lexsort((stops, starts))
        clock = kernels.read_statistics(
            table, clock, self._half_lives, events, readings, order, self._columns, found
        )
        return found, clock

    def _with_scores(self, arrays: Arrays, found: np.ndarray) -> Arrays:
        kernels.interpolate(found, *self._scaling)
        return arrays._replace(fields=arrays.fields | {SUMMARIES: found})

    @cached_property
    def _columns(self) -> kernels.Columns:
        triples = np.array(list(map(self._for_kernel, self._summaries.columns)), np.int64)
        return kernels.Columns(*triples.reshape(-1, 3).T.copy())

    def _for_kernel(self, column: Column) -> tuple[int, int, int]:
        if isinstance(column.category, str):
            series = ~self._questions.index((column.source, column.category))
        else:
            series = int(self._first_series[column.source]) + column.category
        return series, kernels.Statistic[column.statistic.upper()], column.detail

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = self._summaries.columns
        knots = [knot for column in columns for knot in column.knots]
        scores = [score for column in columns for score in column.scores]
        return offsets_of([len(one.knots) for one in columns]), np.array(knots), np.array(scores)


class _Nodes:
    """The values of a batch's fields, as events that lie in its groups."""

    def __init__(self, schema: Schema, parts: Mapping[str, Parts], arrays: Arrays) -> None:
        self._schema, self._samples, self._offsets = schema, len(arrays.ids), arrays.offsets
        self._parts = [parts[owner] for owner in schema.owners]
        # For each depth from the groups' down: where each group's nodes start.
        self._starts = [np.arange(arrays.offsets[0][-1] + 1)]
        for offsets in arrays.offsets[1:]:
            self._starts.append(offsets[self._starts[-1]])

    def of(self, source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The id and the number of each of a source's events, and where each group's start."""
        groups = self._starts[0]
        if source in (GROUPS, SIZES):
            sizes = np.diff(self._starts[-1 if source.is_total else 0])
            return np.zeros_like(sizes), sizes, groups
        if source.amount is None:
            assert source.key is not None
            parts, starts = self._parts[source.key], self._starts_of(source.key)
            if "sizes" in parts:
                starts = offsets_of(parts["sizes"])[starts]
            return parts["codes"], np.ones(len(parts["codes"])), starts
        place, column = source.amount
        amounts = self._schema.fields[place].amounts(self._parts[place])[:, column]
        starts = self._starts_of(place)
        if source.key is not None:
            return self._parts[source.key]["codes"], amounts, starts
        if source.is_total:
            amounts, starts = _totals(amounts, starts), groups
        return np.zeros(len(amounts), np.int64), amounts, starts

    def gaps(self, clock: int | None) -> np.ndarray:
        if clock is None:
            return np.ones(len(self._starts[0]) - 1)
        gaps = self._schema.fields[clock].gaps(self._parts[clock])
        return np.fmax(_totals(gaps, self._starts_of(clock)), 0)

    def waits(self, clock: int | None) -> np.ndarray:
        """From each sample's last event to its cutoff, as the first field that knows it says."""
        waits = np.full(self._samples, np.nan)
        for place, field in enumerate(self._schema.fields if clock is not None else ()):
            if (known := field.waits(self._parts[place])) is not None and not field.depth:
                return np.fmax(known, 0, dtype=np.float64)
            if known is not None and place == clock and len(self._offsets[0]) == len(waits) + 1:
                np.fmin.at(waits, owners_of(self._starts_of(place)[self._offsets[0]]), known)
        return np.fmax(waits, 0)

    def _starts_of(self, place: int) -> np.ndarray:
        return self._starts[self._schema.depth_of(self._schema.fields[place]) - 1]


def _totals(numbers: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each run's sum, which is NaN if none of its numbers is known."""
    is_known = np.isfinite(numbers)
    totals = np.bincount(owners_of(starts), np.where(is_known, numbers, 0), len(starts) - 1)
    return np.where(sum_within(is_known, np.diff(starts)) > 0, totals, np.nan)


# For each row: where its history's groups start and stop, and where those of its tail do.
_Places = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _at_groups(arrays: Arrays) -> _Places:
    starts = arrays.offsets[0][owners_of(arrays.offsets[0])]
    return starts, np.arange(1, len(starts) + 1), starts, starts


def _at_samples(arrays: Arrays) -> _Places:
    starts, stops = arrays.offsets[0][:-1], arrays.offsets[0][1:]
    if (paths := arrays.paths) is None:
        return starts, stops, starts, starts
    # A path is some groups of a history, and then its own run. See `Sharing`.
    starts, stops, path_starts = (
        bounds[paths.of_samples] for bounds in (starts, stops, paths.offsets)
    )
    before = np.diff(paths.offsets)[paths.of_samples] - (stops - starts)
    has_tail = before > 0
    firsts = np.where(has_tail, np.append(paths.groups, 0)[path_starts], starts)
    seen = np.where(has_tail, before, paths.seen)
    return firsts, firsts + seen, starts, np.where(has_tail, stops, starts)
