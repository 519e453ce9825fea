"""What each target's own past says of each class in it: how often it came, and how lately.

A *repeat* is a target paired with a class that it has had before. A long history has very many, so
a batch holds only each class's occurrences, and lists the repeats of the targets that are asked about.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from hiernn.ragged._offsets import Paths, offsets_of, owners_of, ranges

HALF_LIVES = np.array([1, 3, 9, 27], np.float32)  # in groups


class Occurrences(NamedTuple):
    """Classes in groups. Each has totals over itself and its class's earlier occurrences on its path.

    Steps count a path's groups, and places count their members.
    """

    paths: np.ndarray
    classes: np.ndarray
    steps: np.ndarray
    places: np.ndarray
    first_steps: np.ndarray
    first_places: np.ndarray
    counts: np.ndarray
    # (occurrences, half-lives): counts in which each occurrence fades with its age
    faded: np.ndarray

    def at(self, index: np.ndarray) -> Self:
        return type(self)(*(column[index] for column in self))

    @property
    def is_first(self) -> np.ndarray:
        """Whether each is the first of its class on its path, once they are sorted."""
        return (np.diff(self.paths, prepend=-1) != 0) | (np.diff(self.classes, prepend=-1) != 0)

    @property
    def is_last(self) -> np.ndarray:
        return np.roll(self.is_first, -1)


class CarriedHistory(NamedTuple):
    """What a stream keeps of its one path: the latest occurrence of each class, and its size."""

    latest: Occurrences | None = None
    steps: int = 0
    places: int = 0

    def as_arrays(self) -> list[np.ndarray]:
        columns = [*(self.latest or ()), np.array([self.steps, self.places])]
        return [column.astype(np.float64) for column in columns]

    @classmethod
    def from_arrays(cls, columns: list[np.ndarray]) -> Self:
        if not columns:
            return cls()
        *whole_numbers, faded, size = columns
        integers = [column.astype(np.int64) for column in whole_numbers]
        latest = Occurrences._make(
            [*integers, faded.astype(np.float32).reshape(-1, len(HALF_LIVES))]
        )
        return cls(latest, int(size[0]), int(size[1]))


def _occurrences_of(
    classes: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
    past: CarriedHistory,
    *,
    of_sets: bool,
) -> Occurrences:
    """Sorted by path, class and place. `offsets` divide the groups into paths."""
    (members,) = np.nonzero(classes >= 0)
    groups = owners_of(bounds)[members]
    paths = owners_of(offsets)[groups]
    steps = past.steps + groups - offsets[paths]
    places = past.places + members - bounds[offsets[paths]]
    counts, faded = np.ones_like(members), np.ones((len(members), len(HALF_LIVES)), np.float32)
    found = Occurrences(paths, classes[members], steps, places, steps, places, counts, faded)
    if past.latest:
        found = Occurrences._make(map(np.concatenate, zip(past.latest, found, strict=True)))
    found = found.at(np.lexsort((found.classes, found.paths)))
    if of_sets:  # A class counts once in a group, however many of the group's members it is.
        found = found.at(found.is_first | (np.diff(found.steps, prepend=-1) != 0))
    return _totalled(found)


def _totalled(occurrences: Occurrences) -> Occurrences:
    """Each pass doubles the number of earlier occurrences that the totals cover."""
    index = np.arange(len(occurrences.steps))
    firsts = np.maximum.accumulate(index * occurrences.is_first)
    steps, counts, faded = occurrences.steps, occurrences.counts.copy(), occurrences.faded.copy()
    reach = 1
    while len(later := index[index - reach >= firsts]):
        earlier = later - reach
        counts[later] += counts[earlier]
        faded[later] += faded[earlier] * fading(steps[later] - steps[earlier]).T
        reach *= 2
    return occurrences._replace(
        first_steps=occurrences.first_steps[firsts],
        first_places=occurrences.first_places[firsts],
        counts=counts,
        faded=faded,
    )


def fading(ages: np.ndarray | np.float32, which: int | slice = slice(None)) -> np.ndarray:
    """What is left of an occurrence of each age, in a row for each of some half-lives."""
    return np.exp2(np.multiply.outer(-1 / HALF_LIVES[which], ages.astype(np.float32)))


REPEAT_FEATURES = 9 + len(HALF_LIVES)  # of a set's repeats, and of an item's
# Among an item's: the logarithm of one more than the slowest faded count, and a mark.
FADED_COUNT, IN_LATEST_GROUP = -6, -5
# A class counts as new once so many members have come since it. A very long history then costs
# in proportion to its length, and not to the square of that.
_MEMORY = 4_096
RECENT_ITEMS = 8


class RepeatCounts(NamedTuple):
    """Some repeats, by target and then by class."""

    targets: np.ndarray
    classes: np.ndarray
    counts: np.ndarray  # how many of the target's groups had the class
    first_places: np.ndarray  # how many members came before its first occurrence


class Repeats:
    """Those of a batch, whose targets are the samples of `paths`.

    Args:
        classes, bounds: the members of the groups, and the offsets that divide them.
        known: the number of the model's classes. A greater id is a label that training never saw.
        past: what came before, if the batch has the next groups of one sample.
        later: if the targets are items, how many members of its own group come after each.

    Attributes:
        barred: if it is set, it marks the (rows, classes) that a ranking must leave out.
    """

    barred: Callable[[np.ndarray, range], np.ndarray] | None = None

    def __init__(
        self,
        classes: np.ndarray,
        bounds: np.ndarray,
        paths: Paths,
        known: int,
        past: CarriedHistory,
        later: np.ndarray | None = None,
    ) -> None:
        sizes = np.diff(bounds)[paths.groups]
        classes, bounds = classes[ranges(bounds[paths.groups], sizes)], offsets_of(sizes)
        self._known = known
        self._occurrences = _occurrences_of(
            classes, bounds, paths.offsets, past, of_sets=later is None
        )
        self._size = past.steps + len(sizes), past.places + len(classes)

        first_groups = paths.offsets[paths.of_samples]
        self._steps = past.steps + paths.seen
        self._places = past.places + bounds[first_groups + paths.seen] - bounds[first_groups]

        self._places -= 0 if later is None else later

        # A key orders by path and then by place. An occurrence serves the targets between two keys.
        stride, found = 1 + self._size[1], self._occurrences
        until = np.where(found.is_last, self._size[1], np.roll(found.places, -1))
        self._keys = paths.of_samples * stride + self._places
        self._served = found.paths * stride + np.stack([found.places, until])

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def past(self) -> CarriedHistory:
        """That of the groups which follow, if the batch has one sample."""
        return CarriedHistory(self._occurrences.at(self._occurrences.is_last), *self._size)

    def pairs(self, rows: np.ndarray, *, forgets: bool = True) -> RepeatCounts:
        """The repeats of some targets, which are numbered as in the batch."""
        targets, latest = self._latest(rows, _MEMORY if forgets else self._size[1])
        found = self._occurrences
        columns = found.classes, found.counts, found.first_places
        return RepeatCounts(rows[targets], *(column[latest] for column in columns))

    def described(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the repeats of the model's classes: their places in `rows`, classes and features.

        The last feature is a first guess at the logit, from the share of recent groups that had it.
        """
        targets, latest = self._latest(rows, _MEMORY)
        is_known = self._occurrences.classes[latest] < self._known
        targets, latest, found = targets[is_known], latest[is_known], self._occurrences
        of_targets = np.bincount(targets), self._steps[rows], self._places[rows]
        distinct, steps, places = (each.astype(np.float32)[targets] for each in of_targets)
        of_occurrences = found.counts, found.steps, found.first_steps
        counts, last_steps, first_steps = (
            each.astype(np.float32)[latest] for each in of_occurrences
        )
        ages = steps - 1 - last_steps
        sizes = np.stack([counts, ages + 1, steps - first_steps, steps, places / 16, distinct / 16])
        faded = found.faded[latest].T * fading(ages)
        # This is the slowest faded count of a class that is in every group.
        most = (1 - fading(steps, -1)) / (1 - fading(np.float32(1), -1))
        shares = [counts / steps, distinct / places]
        guess = np.log(faded[-1] / (2 * most + 2) + 1e-3)
        features = np.vstack([np.log(sizes) / 2, shares, np.log1p(faded), guess])
        return targets, found.classes[latest], np.ascontiguousarray(features.T)

    def _latest(self, rows: np.ndarray, memory: int) -> tuple[np.ndarray, np.ndarray]:
        """Each repeat's place in `rows`, and its latest occurrence, if that is within `memory` members."""
        # NumPy sorts the smallest types of integer in linear time.
        order = np.argsort(self._keys[rows]).astype(np.min_scalar_type(len(rows)))
        served = np.minimum(self._served, self._served[0] + memory)
        starts, stops = np.searchsorted(self._keys[rows][order], served, "right")
        targets = order[ranges(starts, stops - starts)]
        by_target = np.argsort(targets, kind="stable")
        occurrences = np.arange(len(starts)).repeat(stops - starts)
        return targets[by_target].astype(np.int64), occurrences[by_target]


class ItemRepeats(Repeats):
    """Each item is a target, which has had the classes up to and including its own."""

    def __init__(
        self,
        classes: np.ndarray,
        bounds: np.ndarray,
        offsets: np.ndarray,
        known: int,
        past: CarriedHistory,
    ) -> None:
        groups = owners_of(bounds)
        owners = owners_of(offsets)[groups]
        paths = Paths(offsets, np.arange(offsets[-1]), owners, groups - offsets[owners] + 1)
        later = bounds[groups + 1] - 1 - np.arange(len(classes))
        super().__init__(classes, bounds, paths, known, past, later)

    def recent(self) -> np.ndarray:
        """(items, `RECENT_ITEMS`) classes, from each item's own backwards.

        A class is listed only where it last came, since a stream keeps no more. Gaps have `known`.
        """
        targets, latest = self._latest(np.arange(len(self)), RECENT_ITEMS)
        found, classes = self._occurrences, np.full((len(self), RECENT_ITEMS), self._known)
        classes[targets, self._places[targets] - 1 - found.places[latest]] = found.classes[latest]
        return classes.clip(max=self._known)

    def described(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets, latest = self._latest(rows, _MEMORY)
        found = self._occurrences
        is_known = found.classes[latest] < self._known
        targets, latest = targets[is_known], latest[is_known]
        steps = found.steps[latest]
        places = found.places[latest]
        length = self._places[rows][targets]
        ages, distances = self._steps[rows][targets] - 1 - steps, length - places

        # Where the current group's classes came the time before. What came with them may come again.
        is_again = (ages == 0) & ~found.is_first[latest]
        stride = self._size[0] + 1
        shared = np.sort(targets[is_again] * stride + found.steps[latest[is_again] - 1])
        groups = targets * stride + steps
        overlaps = shared.searchsorted(groups, "right") - shared.searchsorted(groups)
        before, is_own = np.full((2, len(rows)), -2), is_again & (distances == 1)
        before[:, targets[is_own]] = [
            one[latest[is_own] - 1] for one in (found.steps, found.places)
        ]
        came_with, followed = steps == before[0][targets], places == before[1][targets] + 1

        features = np.empty((REPEAT_FEATURES, len(targets)), np.float32)
        features[:5] = found.counts[latest], distances, ages + 1, length, overlaps + 1
        features[5:-5] = 1 + found.faded[latest, 1:].T * fading(ages, slice(1, None))
        np.log(features[:-5], out=features[:-5])
        features[:4] /= 4
        features[-5:-1] = ages == 0, distances == 1, came_with, followed
        features[-1] = 1
        return targets, found.classes[latest], np.ascontiguousarray(features.T)
