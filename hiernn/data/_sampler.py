"""The order of batches: a pure function of the seed, the epoch, the rank and the world size."""

import heapq
import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._cutoffs.histories import HistoryDataset
from hiernn.data._data_settings import DataSettings
from hiernn.data._dataset import Dataset, batch_bounds
from hiernn.data._summaries.table import SummaryTable
from hiernn.data._targets.next_item import NextItemTarget
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, ranges

_log = logging.getLogger(__name__)

USUAL_BATCH = 32
_SMALLEST_BATCH = 4
_FEWEST_STEPS = 25  # Batches shrink to give an epoch so many steps.
_WANTED_STEPS = 100  # Samples are cut into windows to give an epoch so many steps.
_FEWEST_GROWN_STEPS = 200  # Batches of short samples grow only while an epoch has so many.
_SMALLEST_WINDOW = 64
# A window would hide the history that a next set is ranked by, so its batches shrink instead.
_SMALLEST_SET_WINDOW, _FEWEST_SET_STEPS = 1_024, 200
_USUAL_MAX_ITEMS = 200_000
_SCORED_MEGABYTES = 32  # Scoring reads in order, and may do so while training holds a chunk.
_NEXT_ITEMS = 64, 1_024


class Batches(Protocol):
    """One rank's batches of one epoch, which are as many as every other rank's."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int) -> Arrays: ...


class Chunk(NamedTuple):
    """One rank's part of the units that are in memory together."""

    units: np.ndarray  # in the order of their batches
    bounds: np.ndarray  # where each batch starts in `units`, and where the last one ends


@dataclass(frozen=True)
class Sampler:
    """Deals every unit to exactly one rank, and gives all ranks the same number of batches.

    Attributes:
        batch_size, max_items: the most units, and the most items, in one rank's batch.
        seed: None keeps the units in order.
        table: it keeps the summaries, if there are any.
    """

    dataset: Dataset
    batch_size: int | None
    max_items: int | None
    chunks: int = 1
    seed: int | None = None
    table: SummaryTable | None = None

    @classmethod
    def for_training(cls, dataset: Dataset, settings: DataSettings, seed: int) -> Self:
        dataset = _shortened(dataset, settings)
        batch_size, max_items = settings.batch_size, settings.max_items
        _warn_of_huge_samples(dataset)
        is_open = batch_size is None and max_items is None
        if is_open and isinstance(dataset.schema.ranked, NextItemTarget):
            # Each item is a target, and a step's cost follows their number.
            max_items = int(np.clip(dataset.costs.sum() // _WANTED_STEPS, *_NEXT_ITEMS))
        elif is_open:
            batch_size = _usual_batch_size(dataset, settings.min_items)
            if np.sort(dataset.costs)[-batch_size:].sum() > _USUAL_MAX_ITEMS:
                max_items = _USUAL_MAX_ITEMS
        chunks = settings.chunks or _chunks_within(dataset, settings.chunk_megabytes)
        if chunks > len(dataset) > 0:
            raise HiernnError(
                f"data.chunks is {chunks}, but there are only {len(dataset)} training samples."
            )
        return cls(dataset, batch_size, max_items, chunks, seed, _table(dataset, settings))

    @classmethod
    def for_scoring(cls, dataset: Dataset, settings: DataSettings) -> Self:
        is_open = settings.batch_size is None and settings.max_items is None
        max_items = dataset.evaluation_items if is_open else settings.max_items
        asked = min(settings.chunks or 1, len(dataset))
        megabytes = min(settings.chunk_megabytes, _SCORED_MEGABYTES)
        chunks = max(asked, _chunks_within(dataset, megabytes))
        return cls(dataset, settings.batch_size, max_items, chunks, None, _table(dataset, settings))

    def epoch(self, number: int, rank: int = 0, world_size: int = 1) -> Batches:
        epoch = Epoch(self.dataset, self.plan(number, rank, world_size), self.table)
        if self.seed is None or not (self.table and self.table.can_mix and len(epoch)):
            return epoch
        random = np.random.default_rng([self.seed, number])
        return self.table.mixed(random, len(epoch), rank, world_size)

    def plan(self, epoch: int, rank: int = 0, world_size: int = 1) -> list[Chunk]:
        order = np.arange(len(self.dataset.costs))
        if self.seed is not None:
            # Shuffled before it is cut, so that a chunk of a file sorted by label has every label.
            order = np.random.default_rng([self.seed, epoch]).permutation(order)
        return [
            self._chunk(units, rank, world_size) for units in np.array_split(order, self.chunks)
        ]

    def _chunk(self, units: np.ndarray, rank: int, world_size: int) -> Chunk:
        bounds = batch_bounds(self.dataset.costs[units], self.batch_size, self.max_items)
        if world_size == 1:
            return Chunk(units, bounds)
        steps = np.split(units, bounds[world_size:-1:world_size])
        if self.max_items is None:
            batches = [step[self._ranks(step, world_size) == rank] for step in steps]
        else:  # The budget of items has balanced them already.
            batches = np.split(units, bounds[1:-1])[rank::world_size]
            batches += [units[:0]] * (len(steps) - len(batches))
        return Chunk(np.concatenate(batches), offsets_of(list(map(len, batches))))

    def _ranks(self, step: np.ndarray, world_size: int) -> np.ndarray:
        """Each unit of a step, largest first, goes to the rank with the least work."""
        loads, costs = [(0, 0, rank) for rank in range(world_size)], self.dataset.costs[step]
        ranks = np.zeros_like(step)
        for index in np.argsort(-costs, kind="stable"):
            load, count, rank = heapq.heappop(loads)
            ranks[index] = rank
            if count + 1 != self.batch_size:
                heapq.heappush(loads, (load + int(costs[index]), count + 1, rank))
        return ranks


class Epoch:
    """One rank's batches. It holds in memory only the chunk that the latest batch came from."""

    def __init__(self, dataset: Dataset, plan: list[Chunk], table: SummaryTable | None) -> None:
        self._dataset, self._plan, self._table = dataset, plan, table
        self._firsts = np.cumsum([0, *(len(chunk.bounds) - 1 for chunk in plan)])
        self._resident: dict[int, Dataset] = {}

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, position: int) -> Arrays:
        number = int(np.searchsorted(self._firsts, position, side="right")) - 1
        chunk, index = self._plan[number], position - self._firsts[number]
        members = slice(*chunk.bounds[index : index + 2])
        load = partial(self._loaded, number, members)
        arrays = self._table.batch(chunk.units[members], load) if self._table else load().batch()
        if position == len(self) - 1:
            self.release()
        return arrays

    def release(self) -> None:
        self._resident.clear()

    def _loaded(self, number: int, members: slice) -> Dataset:
        if number not in self._resident:
            self._resident.clear()  # This comes first, so that two chunks are never held at once.
            on_disk = self._dataset.select(self._plan[number].units)
            self._resident[number] = replace(on_disk, samples=on_disk.samples.load())
        return self._resident[number].select(members)


def _usual_batch_size(dataset: Dataset, min_items: int) -> int:
    """A step of a few short samples is all overhead, unless each has many labels or classes."""
    schema, count = dataset.schema, len(dataset)
    steps = _FEWEST_SET_STEPS if schema.ranked else _FEWEST_STEPS
    size = int(np.clip(count // steps, _SMALLEST_BATCH, USUAL_BATCH))
    if schema.deepest_target or schema.ranked or schema.is_pretraining:
        return size
    filling = min_items * count // max(1, int(dataset.costs.sum()))
    return max(size, min(filling, count // _FEWEST_GROWN_STEPS))


def _table(dataset: Dataset, settings: DataSettings) -> SummaryTable | None:
    """It has the room that the samples leave in a chunk."""
    room = settings.chunk_megabytes * 2**20 - dataset.samples.nbytes
    return SummaryTable(dataset, room) if dataset.schema.summaries else None


def _shortened(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Truncated if that is asked for, and cut into windows if that is asked for or needed."""
    schema, truncate, window = dataset.schema, settings.truncate, settings.window
    for target in schema.targets.values():
        if window and not target.model_depth:
            raise HiernnError(
                "data.window needs a label per group or item. A sample's one label in "
                f"{target.name!r} is for all of it."
            )
    if window and getattr(schema.ranked, "ends", False):
        raise HiernnError(
            "task.ends would take the end of a window for a sample's. Leave out data.window."
        )
    if isinstance(dataset, HistoryDataset):
        if not truncate:
            return dataset
        _log.info(f"train: data.truncate gives each cutoff its own last {truncate} groups")
        return replace(dataset, is_single_pass=False, most_groups=truncate)

    samples, everyone = dataset.samples, np.arange(len(dataset))
    if truncate:
        extra = (samples.counts(1) - truncate).clip(min=0)
        samples = samples.windows(everyone, extra, samples.counts(1) - extra)
        lost = np.count_nonzero(extra), dataset.costs.sum() - samples.counts(samples.levels).sum()
        _log.info("train: data.truncate shortens %d samples, leaving out %d items", *lost)
    groups, wanted = samples.counts(1), _WANTED_STEPS * (settings.batch_size or USUAL_BATCH)
    can_cut = [
        (target.has_column or target.shift) and target.model_depth
        for target in schema.targets.values()
    ]
    if window is None and can_cut and all(can_cut) and len(samples) < wanted:
        smallest = _SMALLEST_SET_WINDOW if schema.ranked else _SMALLEST_WINDOW
        window = max(smallest, int(groups.sum()) // wanted)
    if window and groups.max() > window:
        parts = np.maximum(1, -(-groups // window))
        owners, part = everyone.repeat(parts), ranges(np.zeros_like(parts), parts)
        starts, ends = (groups[owners] * edge // parts[owners] for edge in (part, part + 1))
        if schema.is_forecast and schema.deepest_target == 1:
            # A window's last target is in the group after it.
            ends = np.minimum(ends + 1, groups[owners])
        _log.info(
            f"train: long samples are cut into windows of at most {window} groups, losing none "
            "(data.window)"
        )
        samples = samples.windows(owners, starts, ends - starts)
    return dataset.holding(samples)


def _warn_of_huge_samples(dataset: Dataset) -> None:
    """The model can read a huge sample in pieces, but only of whole groups that are then pooled."""
    schema, samples = dataset.schema, dataset.samples
    if dataset.costs.max(initial=0) <= _USUAL_MAX_ITEMS:
        return
    is_whole = schema.is_pretraining or schema.deepest_target == schema.levels
    lengths = [dataset.costs] if is_whole else map(samples.lengths, range(samples.levels))
    if (steps := max(level.max() for level in lengths)) > _USUAL_MAX_ITEMS:
        _log.warning(
            f"train: one sample has {steps:,} steps that must be read at once, which takes several "
            "kilobytes for each. If memory runs out, set data.truncate, data.window or data.group_size."
        )


def _chunks_within(dataset: Dataset, megabytes: int) -> int:
    needed = math.ceil(dataset.samples.nbytes / (megabytes * 2**20))
    return max(1, min(len(dataset), needed))
