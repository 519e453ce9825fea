"""How well a forecast ranks what comes next, beside the rule of repeating one's own favourites."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hiernn.ragged import owners_of
from hiernn.tasks._metrics import Mean
from hiernn.tasks._predictions import Predictions, is_member, members_of

RANKING_METRICS = ("recall", "ndcg", "mrr", "repeat_recall", "new_recall")


class Ranking(Mean):
    """A target that has nothing for a metric to find is left out of that metric."""

    column = "ranked"

    def __init__(self, ks: Sequence[int]) -> None:
        self._ks = list(dict.fromkeys(ks))
        self.names = [f"{kind}@{k}" for kind in RANKING_METRICS for k in self._ks]

    def terms(self, table: Predictions) -> Sequence[np.ndarray]:
        rows, ranks = _ranks(table, table.ranked)
        is_repeat = np.asarray(table.is_repeat)[is_member(table.truth)]

        def per_target(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(rows, values, len(table))

        sizes, repeats, gains = per_target(None), per_target(is_repeat), 1 / np.log2(ranks + 2)
        ideals = np.append(0, np.cumsum(1 / np.log2(np.arange(sizes.max()) + 2)))
        firsts = np.where(sizes > 0, np.inf, np.nan)
        np.fmin.at(firsts, rows, ranks)
        with np.errstate(invalid="ignore"):
            return [
                *(per_target(ranks < k) / sizes for k in self._ks),
                *(per_target(gains * (ranks < k)) / ideals[sizes.clip(max=k)] for k in self._ks),
                *((firsts < k) / (firsts + 1) for k in self._ks),
                *(per_target(is_repeat & (ranks < k)) / repeats for k in self._ks),
                *(per_target(~is_repeat & (ranks < k)) / (sizes - repeats) for k in self._ks),
            ]


class BaselineRecall(Mean):
    column = "baseline"

    def __init__(self, ks: Sequence[int]) -> None:
        self._ks = list(dict.fromkeys(ks))
        self.names = [f"baseline_recall@{k}" for k in self._ks]

    def terms(self, table: Predictions) -> Sequence[np.ndarray]:
        rows, ranks = _ranks(table, table.baseline)
        sizes = np.bincount(rows, minlength=len(table))
        with np.errstate(invalid="ignore"):
            return [np.bincount(rows, ranks < k, len(table)) / sizes for k in self._ks]


def _ranks(table: Predictions, ranked: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The row of each true label, and its rank from 0. That is infinite if it is not ranked."""
    rows, classes = members_of(table.truth)
    is_there = np.asarray(ranked)[rows] == classes[:, None]
    return rows, np.where(is_there.any(1), is_there.argmax(1), np.inf)


class Seen(NamedTuple):
    """Each class that the sample of some target has had so far, and in how many groups."""

    rows: np.ndarray
    classes: np.ndarray
    counts: np.ndarray

    @classmethod
    def in_groups(cls, marks: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> "Seen":
        """From a mark for each class of each group. The targets are some `rows` of the groups."""
        running = np.pad(marks.cumsum(0, dtype=np.int32), [(1, 0), (0, 0)])
        so_far = running[rows + 1] - running[offsets[owners_of(offsets)[rows]]]
        targets, classes = so_far.nonzero()
        return cls(targets, classes, so_far[targets, classes])

    def repeats_in(self, truth: np.ndarray) -> np.ndarray:
        """`Predictions.is_repeat`."""
        (rows, classes), is_repeat = members_of(truth), np.zeros(truth.shape, bool)
        keys = (self.rows.astype(np.int64) << 32) + self.classes
        is_repeat[is_member(truth)] = np.isin((rows << 32) + classes, keys, assume_unique=True)
        return is_repeat

    def favourites(
        self, targets: int, popular: np.ndarray, ranks: np.ndarray, k: int
    ) -> np.ndarray:
        """(targets, k): the classes that were in the most groups. Ties and free places go by popularity.

        Args:
            popular: all of the model's classes, the most frequent in training first.
            ranks: each class's place in `popular`.
        """
        size, k = len(popular), min(k, len(popular))
        rows, classes, counts = (column[self.classes < size].astype(np.int64) for column in self)
        places, is_free = ranks[classes], np.ones((targets, k), bool)
        is_free[rows[places < k], places[places < k]] = False
        free_rows, free_places = is_free.nonzero()
        # One key orders by target, then by falling count, and then by popularity.
        most = counts.max(initial=0)
        stride = (most + 1) * size
        own = rows * stride + (most - counts) * size + places
        keys = np.sort(np.append(own, free_rows * stride + most * size + free_places))
        starts = np.searchsorted(keys, np.arange(targets) * stride)
        return popular[keys[starts[:, None] + np.arange(k)] % size]
