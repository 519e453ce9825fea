"""Where cutoffs fall in some histories, and what of each history they see.

A history's groups come in order of their first events, but they may overlap. At a cutoff, some
leading groups are over. The groups that have begun since then are its *tail*, which it sees in part.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hiernn.data._blocks import descendants, sum_within
from hiernn.data._samples import EVENT_TIMES, Samples
from hiernn.ragged import Paths, inverse, offsets_of, owners_of, ranges


class Runs(NamedTuple):
    """Runs of consecutive groups, each seen up to a time."""

    starts: np.ndarray
    counts: np.ndarray
    limits: np.ndarray


class Copies(NamedTuple):
    """Changed copies of a few histories, each with one cutoff."""

    originals: np.ndarray  # a number that the copies of one history share
    same_groups: np.ndarray  # how many of its leading groups each still has


class View(NamedTuple):
    """For each level: the lengths of its sequences, the nodes that they hold, and their limits."""

    lengths: tuple[np.ndarray, ...]
    nodes: list[np.ndarray]
    limits: list[np.ndarray]


def paired(owners: np.ndarray, times: np.ndarray) -> np.ndarray:
    """NumPy orders complex numbers by their real part first, so these sort by owner and then by time."""
    pairs = owners.astype(np.complex128)
    pairs.imag = times
    return pairs


class Timeline:
    """Of some loaded histories. A cutoff is the history that owns it, and a limit for times."""

    def __init__(self, histories: Samples) -> None:
        self._lengths = tuple(map(histories.lengths, range(histories.levels)))
        self._times = histories.columns[EVENT_TIMES]
        self._depth = int(histories.extents[EVENT_TIMES])  # Nodes at this depth are the events.
        self._first_groups = offsets_of(histories.counts(1))
        self._group_owners = owners_of(self._first_groups)
        self._first_events = offsets_of(histories.counts(self._depth))

    @cached_property
    def beginnings(self) -> np.ndarray:
        """The time of each history's first event. A fact with no time is not an event."""
        histories = np.arange(len(self._first_events) - 1)
        timeless = paired(histories, np.full(len(histories), -np.inf))
        places = np.searchsorted(self._events, timeless, "right")
        return np.where(places < self._first_events[1:], self._sorted_times[places], np.inf)

    def latest(self, owners: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The time of the last event that each cutoff sees, or minus infinity."""
        places = np.searchsorted(self._events, paired(owners, limits))
        sees_any = places > self._first_events[owners]
        return np.where(sees_any, self._sorted_times[places - 1], -np.inf)

    def begun(self, owners: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """How many of its history's groups each cutoff needs."""
        return np.searchsorted(self._starts, paired(owners, limits)) - self._first_groups[owners]

    def over(self, owners: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """How many of its history's leading groups have all of their events before each limit."""
        ends = np.maximum.accumulate(paired(self._group_owners, self._reduced(np.maximum, 1)))
        return np.searchsorted(ends, paired(owners, limits)) - self._first_groups[owners]

    def apart(self, owners: np.ndarray, limits: np.ndarray, most_groups: int | None = None) -> Runs:
        """A run for each cutoff, with all that it sees or with just the last groups of that."""
        begun = self.begun(owners, limits)
        counts = np.minimum(begun, most_groups) if most_groups else begun
        return Runs(self._first_groups[owners] + begun - counts, counts, limits)

    def shared(self, owners: np.ndarray, limits: np.ndarray) -> tuple[Runs, "Sharing"]:
        """A run for each history, with the groups that are over at some cutoff; then one for each tail."""
        pairs, firsts = paired(owners, limits), self._first_groups[:-1]
        over = self.over(owners, limits)
        begun, trunks = self.begun(owners, limits), np.zeros(len(firsts), np.int64)
        np.maximum.at(trunks, owners, over)
        spanning = np.flatnonzero(begun > over)
        # Two cutoffs with no event between them have the same tail.
        seen = np.searchsorted(self._events, pairs[spanning])
        _, tails, tail_of = np.unique(seen, return_index=True, return_inverse=True)
        tails, runs = spanning[tails], owners.copy()
        runs[spanning] = len(firsts) + tail_of
        starts = np.append(firsts, firsts[owners[tails]] + over[tails])
        counts = np.append(trunks, (begun - over)[tails])
        run_limits = np.append(np.full(len(firsts), np.inf), limits[tails])
        return Runs(starts, counts, run_limits), Sharing(runs, over, owners[tails], over[tails])

    def branching(self, copies: "Copies", limits: np.ndarray) -> tuple[Runs, "Sharing"]:
        """Of each original, the copy that changes latest has a whole run. The others have only tails."""
        order = np.lexsort((copies.same_groups, copies.originals))
        is_trunk = np.diff(copies.originals[order], append=-1) != 0
        trunks, tails = order[is_trunk], order[~is_trunk]
        owners, over = np.append(trunks, tails), copies.same_groups.copy()
        over[trunks] = self.begun(trunks, limits[trunks])
        skipped = np.append(0 * trunks, over[tails])
        starts, counts, limits = self.apart(owners, limits[owners])
        tail_owners = copies.originals[trunks].searchsorted(copies.originals[tails])
        sharing = Sharing(inverse(owners), over, tail_owners, over[tails])
        return Runs(starts + skipped, counts - skipped, limits), sharing

    def view(self, runs: Runs) -> View:
        """The nodes of the runs that begin before their limits, at every depth."""
        lengths, nodes, limits = [], [], []
        starts, counts, limit = runs
        for depth in range(1, len(self._lengths) + 1):
            members, limit = ranges(starts, counts), limit.repeat(counts)
            if depth <= self._depth:
                is_seen = self._earliest[depth - 1][members] < limit
                members, limit = members[is_seen], limit[is_seen]
                counts = sum_within(is_seen, counts)
            lengths.append(counts)
            nodes.append(members)
            limits.append(limit)
            if depth < len(self._lengths):
                children = self._lengths[depth]
                starts, counts = offsets_of(children)[members], children[members]
        return View(tuple(lengths), nodes, limits)

    def items(self, runs: Runs) -> np.ndarray:
        """How many items each run's groups have."""
        sizes = descendants((np.ones(self._first_groups[-1], np.int64), *self._lengths[1:]))
        return np.diff(offsets_of(sizes)[[runs.starts, runs.starts + runs.counts]], axis=0)[0]

    @cached_property
    def _events(self) -> np.ndarray:
        return np.sort(paired(owners_of(self._first_events), self._times), kind="stable")

    @cached_property
    def _sorted_times(self) -> np.ndarray:
        return np.append(self._events.imag, np.nan)

    @cached_property
    def _earliest(self) -> list[np.ndarray]:
        return [self._reduced(np.minimum, depth) for depth in range(1, self._depth + 1)]

    @cached_property
    def _starts(self) -> np.ndarray:
        """For each group, the earliest event in it or in any later group of its history."""
        return np.minimum.accumulate(paired(self._group_owners, self._earliest[0])[::-1])[::-1]

    def _reduced(self, reduction: np.ufunc, depth: int) -> np.ndarray:
        """The earliest or the latest time under each node at `depth`."""
        if depth == self._depth or not len(self._times):
            return self._times
        events = descendants(self._lengths[depth : self._depth])
        return reduction.reduceat(self._times, offsets_of(events)[:-1])


class Sharing(NamedTuple):
    """Each run is the end of a path. A tail's path begins with the groups that were over before it."""

    runs: np.ndarray  # each cutoff's
    over: np.ndarray  # how many groups are over at each cutoff
    tail_owners: np.ndarray
    tail_over: np.ndarray

    def paths(self, counts: np.ndarray) -> Paths:
        """Given the number of groups that each run really has."""
        firsts, trunks = offsets_of(counts)[:-1], len(counts) - len(self.tail_owners)
        before = np.append(np.zeros(trunks, np.int64), self.tail_over)
        sources = np.append(firsts[:trunks], firsts[self.tail_owners])
        # Each path is two ranges of groups: those that were over before its run, and then the run.
        starts, sizes = np.stack([sources, firsts], 1), np.stack([before, counts], 1)
        groups = ranges(starts.ravel(), sizes.ravel())
        seen = self.over + np.where(self.runs >= trunks, counts[self.runs], 0)
        return Paths(offsets_of(before + counts), groups, self.runs, seen)
