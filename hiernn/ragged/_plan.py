"""Plans: one level's index arithmetic, done on the host and then only applied.

A level has *sequences*, each made of *steps*. Three orders matter:

    natural   as the values are stored
    packed    a level's steps, time-major, longest sequence first (PackedSequence order)
    parent    a level's sequences, as the level above packs them as its own steps

Levels are planned from the top down, and each reduces its sequences straight into parent order.
Slicing, regrouping and permuting for the next RNN are therefore a single move.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiernn.ragged._offsets import Paths, inverse, offsets_of, owners_of, ranges
from hiernn.ragged._transfer import Transferable

# Each bucket costs a call, so one may hold this many cells of padding however few are real.
SPARE_CELLS = 8_192


@dataclass(eq=False)
class Layout(Transferable):
    """The indices by which a GPU runs a level's RNN. A CPU needs none of them.

    Sequences are listed longest first. A *bucket* is some neighbours in that list, padded into a
    dense (steps, sequences) grid, and a *cell* is a place in the buckets' grids laid end to end.
    """

    step_sizes: Tensor  # how many sequences have each step
    step_starts: Tensor  # each step's first packed row
    lengths: Tensor  # of each sequence, the empty ones included
    last_rows: Tensor  # of each sequence that has a step
    buckets: tuple[tuple[int, int], ...]  # the steps and the sequences of each
    cells: Tensor  # each packed row's; there are none if the rows are a grid already

    _HOST_FIELDS = ("step_sizes", "buckets")

    @classmethod
    def of(cls, step_sizes: Tensor, sequences: int, spare_cells: int = SPARE_CELLS) -> Self:
        """For a level that has at least one step.

        >>> layout = Layout.of(torch.tensor([4, 1, 1, 1, 1, 1]), sequences=5, spare_cells=0)
        >>> layout.lengths, layout.buckets
        (tensor([6, 1, 1, 1, 0]), ((6, 2), (1, 2)))
        """
        sizes = step_sizes.numpy()
        starts = offsets_of(sizes)
        lengths = len(sizes) - np.cumsum(np.bincount(sizes, minlength=sequences + 1))[:-1]
        running = lengths[: sizes[0]]
        buckets = _buckets(running, spare_cells)
        cells = starts[:0] if sizes[0] == sizes[-1] else _cells(starts, buckets)
        last_rows = starts[running - 1] + np.arange(len(running))
        return cls(
            step_sizes,
            torch.from_numpy(starts),
            torch.from_numpy(lengths),
            torch.from_numpy(last_rows),
            buckets,
            torch.from_numpy(cells),
        )


def _buckets(lengths: np.ndarray, spare_cells: int) -> tuple[tuple[int, int], ...]:
    """Each takes sequences for as long as its padding is within its real cells, or the spare ones."""
    buckets = []
    while len(lengths):
        padding, real = np.cumsum(lengths[0] - lengths), np.cumsum(lengths)
        members = int((padding <= np.maximum(real, spare_cells)).sum())
        buckets.append((int(lengths[0]), members))
        lengths = lengths[members:]
    return tuple(buckets)


def _cells(step_starts: np.ndarray, buckets: tuple[tuple[int, int], ...]) -> np.ndarray:
    heights, widths = np.array(buckets).T
    # A sequence's first cell is its bucket's, plus its own place in the bucket.
    shifts = offsets_of(heights * widths)[:-1] - offsets_of(widths)[:-1]
    steps = owners_of(step_starts)
    ranks = np.arange(len(steps)) - step_starts[steps]
    return shifts.repeat(widths)[ranks] + ranks + steps * widths.repeat(widths)[ranks]


@dataclass(eq=False)
class Plan(Transferable, ABC):
    """How to pack one level. Reductions take packed rows, and give zeros for an empty sequence."""

    step_sizes: Tensor  # how many sequences have each step
    sequences: int  # the empty ones included
    # Each packed row's natural place. If every level so far is even, this is instead the shape of
    # the natural rows, and reversing its axes packs them.
    packing: Tensor | tuple[int, ...]
    layout: Layout | None = field(default=None, kw_only=True)

    _HOST_FIELDS = ("step_sizes",)

    def laid_out(self) -> Self:
        """With the indices that a GPU needs. A level that finds none makes them itself."""
        if not len(self.step_sizes):
            return self
        return replace(self, layout=Layout.of(self.step_sizes, self.sequences))

    @property
    def order(self) -> Tensor:
        """Each packed row's natural place."""
        if isinstance(self.packing, Tensor):
            return self.packing
        return self.pack(torch.arange(math.prod(self.packing), device="cpu"))

    def pack(self, natural: Tensor) -> Tensor:
        if isinstance(self.packing, Tensor):
            return natural.index_select(0, self.packing)
        return _reverse_axes(natural, self.packing)

    def unpack(self, packed: Tensor) -> Tensor:
        if isinstance(self.packing, Tensor):
            return packed.new_empty(packed.shape).index_copy_(0, self.packing, packed)
        return _reverse_axes(packed, self.packing[::-1])

    @abstractmethod
    def sort(self, parents: Tensor) -> Tensor:
        """One vector per sequence, from parent order to longest first."""

    @abstractmethod
    def unsort(self, longest_first: Tensor) -> Tensor:
        """The inverse of `sort`."""

    @abstractmethod
    def spread(self, parents: Tensor) -> Tensor:
        """Give each packed row its sequence's vector."""

    @abstractmethod
    def first(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def last(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def sum(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def mean(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def max(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def previous(self, rows: Tensor) -> Tensor:
        """For each row, the one a step earlier in its sequence; zeros for a first step."""

    def softmax(self, scores: Tensor) -> Tensor:
        """Weights that add up to 1 within each sequence."""
        weights = (scores - self.spread(self.max(scores.detach()))).exp()
        return weights / self.spread(self.sum(weights))


@dataclass(eq=False)
class EvenPlan(Plan):
    """Sequences of one length: packed rows are a (steps, sequences) grid, and need no index."""

    def sort(self, parents: Tensor) -> Tensor:
        return parents

    def unsort(self, longest_first: Tensor) -> Tensor:
        return longest_first

    def spread(self, parents: Tensor) -> Tensor:
        return parents.repeat(len(self.step_sizes), 1)

    def first(self, rows: Tensor) -> Tensor:
        return self._grid(rows)[0]

    def last(self, rows: Tensor) -> Tensor:
        return self._grid(rows)[-1]

    def sum(self, rows: Tensor) -> Tensor:
        return self._grid(rows).sum(0)

    def mean(self, rows: Tensor) -> Tensor:
        return self._grid(rows).mean(0)

    def max(self, rows: Tensor) -> Tensor:
        return self._grid(rows).amax(0)

    def previous(self, rows: Tensor) -> Tensor:
        return functional.pad(rows[: -self.sequences], (0, 0, self.sequences, 0))

    def _grid(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (len(self.step_sizes), self.sequences))


@dataclass(eq=False)
class UnevenPlan(Plan):
    """Sequences of any lengths. The first three tensors have an entry for each, in parent order."""

    lengths: Tensor
    ranks: Tensor  # its place when the longest is first, which is also the row of its first step
    last_rows: Tensor
    owners: Tensor  # each packed row's sequence
    earlier_rows: Tensor  # for each packed row after the first step, the row before it

    def sort(self, parents: Tensor) -> Tensor:
        return parents.new_empty(parents.shape).index_copy_(0, self.ranks, parents)

    def unsort(self, longest_first: Tensor) -> Tensor:
        return longest_first.index_select(0, self.ranks)

    def spread(self, parents: Tensor) -> Tensor:
        return parents.index_select(0, self.owners)

    def first(self, rows: Tensor) -> Tensor:
        return self._pick(rows, self.ranks)

    def last(self, rows: Tensor) -> Tensor:
        return self._pick(rows, self.last_rows)

    def sum(self, rows: Tensor) -> Tensor:
        # In half precision, a long sum stops growing once its terms are small beside it.
        wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
        totals = wide.new_zeros(self.sequences, rows.shape[1]).index_add_(0, self.owners, wide)
        return totals.to(rows.dtype)

    def mean(self, rows: Tensor) -> Tensor:
        return self.sum(rows) / self.lengths.clamp(min=1).unsqueeze(1)

    def max(self, rows: Tensor) -> Tensor:
        # The gradient is shared among all that tie for the maximum, the starting value included.
        lowest = rows.new_full((self.sequences, rows.shape[1]), -torch.inf)
        owners = self.owners.unsqueeze(1).expand_as(rows)
        return self._zero_empty(lowest.scatter_reduce(0, owners, rows, "amax"))

    def previous(self, rows: Tensor) -> Tensor:
        earlier = rows.index_select(0, self.earlier_rows)
        return functional.pad(earlier, (0, 0, len(rows) - len(earlier), 0))

    def _pick(self, rows: Tensor, index: Tensor) -> Tensor:
        if not len(rows):
            return self.sum(rows)
        return self._zero_empty(rows.index_select(0, index.clamp(max=len(rows) - 1)))

    def _zero_empty(self, parents: Tensor) -> Tensor:
        # A test of a tensor's values would break a compiled graph.
        can_tell = len(self.step_sizes) and not torch.compiler.is_compiling()
        if can_tell and int(self.step_sizes[0]) == self.sequences:
            return parents
        return parents.masked_fill((self.lengths == 0).unsqueeze(1), 0)


def plan_levels(levels: Sequence[Tensor]) -> tuple[Plan, ...]:
    """A plan for each level of offsets, outermost first."""
    plans: list[Plan] = []
    above: Tensor | tuple[int, ...] = (len(levels[0]) - 1,)
    for offsets in levels:
        plans.append(_plan_level(offsets.numpy(), above))
        above = plans[-1].packing
    return tuple(plans)


def plan_even(shape: tuple[int, ...]) -> EvenPlan:
    """The plan for the last axis of `shape`, whose other axes are the levels above it."""
    sequences = torch.Size(shape[:-1]).numel()
    return EvenPlan(torch.full(shape[-1:], sequences, device="cpu"), sequences, shape)


def plan_uneven(starts: np.ndarray, lengths: np.ndarray, order: np.ndarray) -> UnevenPlan:
    """The plan for sequences given in parent order, which `order` sorts longest first."""
    step_sizes = len(lengths) - np.bincount(lengths).cumsum()[:-1]
    step_starts = offsets_of(step_sizes)
    steps = owners_of(step_starts)
    owners = order[np.arange(len(steps)) - step_starts[steps]]
    ranks, earlier_rows = inverse(order), ranges(step_starts[:-2], step_sizes[1:])
    indices = (
        starts[owners] + steps,
        lengths,
        ranks,
        step_starts[lengths - 1] + ranks,
        owners,
        earlier_rows,
    )
    return UnevenPlan(torch.from_numpy(step_sizes), len(lengths), *map(torch.from_numpy, indices))


def _plan_level(offsets: np.ndarray, above: Tensor | tuple[int, ...]) -> Plan:
    lengths = offsets[1:] - offsets[:-1]
    if not isinstance(above, tuple):
        natural = above.numpy()
    elif length := _common_length(lengths):
        return plan_even((*above, length))
    else:
        natural = np.arange(len(lengths)).reshape(above).T.ravel()
    return _plan_sequences(offsets[natural], lengths[natural])


def _plan_sequences(starts: np.ndarray, lengths: np.ndarray) -> Plan:
    """For sequences given in parent order. Its `packing` is an index."""
    if length := _common_length(lengths):
        plan = plan_even((len(lengths), length))
        plan.packing = torch.from_numpy((starts + np.arange(length)[:, None]).ravel())
        return plan
    return plan_uneven(starts, lengths, (-lengths).argsort(kind="stable"))


def _common_length(lengths: np.ndarray) -> int:
    """Zero if they differ."""
    return int(lengths[0]) if len(lengths) and not np.count_nonzero(lengths - lengths[0]) else 0


def _reverse_axes(flat: Tensor, shape: tuple[int, ...]) -> Tensor:
    if math.prod(shape) == max(shape):  # Only one axis is longer than 1.
        return flat
    axes = tuple(range(len(shape)))
    return flat.unflatten(0, shape).movedim(axes, axes[::-1]).flatten(0, len(shape) - 1)


@dataclass(eq=False)
class Pasts(Transferable):
    """How the samples of a batch share their pasts, when they are the cutoffs of a few histories.

    Each distinct group is in the batch once. A *path* lists the groups that the outer level reads
    as one sequence, and each sample is some first steps of one path. The samples cut a path into
    *segments*, so a pool reduces each segment once, and then accumulates along the path.
    """

    segments: Plan  # It packs the outer level's packed rows again, by segment.
    grid: Tensor  # (segments, paths): the segments of each path that has several
    accumulated: Tensor  # each segment's place among all segments followed by the grid's cells
    ends: Tensor  # each sample's last segment counted from 1, or 0 if it sees nothing

    @classmethod
    def plan(cls, paths: Paths, offsets: Sequence[Tensor]) -> tuple[Self, tuple[Plan, ...]]:
        """The pasts, and a plan for each level. The bridge to the outer level gives natural order."""
        outer = _plan_sequences(paths.offsets[:-1], np.diff(paths.offsets))
        steps = outer.order.numpy()
        outer.packing = torch.from_numpy(paths.groups[steps])

        stops = np.where(paths.seen > 0, paths.offsets[paths.of_samples] + paths.seen, 0)
        is_bound = np.zeros(len(steps) + 1, bool)
        is_bound[stops] = is_bound[paths.offsets] = True
        (bounds,) = is_bound.nonzero()
        segments = _plan_sequences(bounds[:-1], np.diff(bounds))
        segments.packing = torch.from_numpy(inverse(steps)[segments.order.numpy()])

        indices = (*_grid(bounds.searchsorted(paths.offsets)), bounds.searchsorted(stops))
        inner = plan_levels(offsets[1:]) if len(offsets) > 1 else ()
        return cls(segments, *map(torch.from_numpy, indices)), (outer, *inner)

    def accumulate(self, values: Tensor, along_first_axis: Callable[[Tensor], Tensor]) -> Tensor:
        """From a vector for each segment, one for its path up to there."""
        if not self.grid.numel():
            return values
        gathered = values.index_select(0, self.grid.flatten()).unflatten(0, self.grid.shape)
        cells = along_first_axis(gathered)
        return torch.cat([values, cells.flatten(0, 1)]).index_select(0, self.accumulated)

    def at_cutoffs(self, values: Tensor) -> Tensor:
        """From a vector for each segment, one for each sample; zeros if it sees nothing."""
        return functional.pad(values, (0, 0, 1, 0)).index_select(0, self.ends)


def _grid(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Given the offsets of the paths in the segments. A short path's column repeats its last one."""
    counts, accumulated = np.diff(offsets), np.arange(offsets[-1])
    firsts, counts = offsets[:-1][counts > 1], counts[counts > 1]
    if not len(counts):
        return counts.reshape(0, 0), accumulated
    grid = firsts + np.minimum(np.arange(counts.max())[:, None], counts - 1)
    rows, columns = ranges(np.zeros_like(counts), counts), np.arange(len(counts)).repeat(counts)
    accumulated[ranges(firsts, counts)] = len(accumulated) + rows * len(counts) + columns
    return grid, accumulated
