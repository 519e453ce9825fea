"""AUROC and AUPRC, for any number of classes, weightings and ranks.

A class's curve turns only at the scores of its positives. So ranks exchange those scores and some
counts, and never the matrix of all scores.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from hiernn.tasks._metrics import Figures, Gather, Metric, alone
from hiernn.tasks._predictions import MANY_WEIGHTINGS, Predictions, Weights, members_of

_log = logging.getLogger(__name__)

_MOST_SCORES = 100_000_000  # Each rank keeps at most this many, which take 400 MB.
_SCORES_AT_ONCE = 2_000_000
_MOST_RESAMPLED_CLASSES = 500
# A resample's curves have about so many thresholds in all, and each class's has at least so many.
_THRESHOLDS, _FEWEST_THRESHOLDS, _MOST_THRESHOLDS = 1_024, 8, 128


@dataclass(frozen=True)
class Curve:
    """What happens to a yes-or-no answer as its threshold falls, from flagging no case to all.

    Attributes:
        flagged: (..., thresholds) the weight of the cases that score at least each threshold.
        hits: that of the positives among them.
    """

    thresholds: np.ndarray
    flagged: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, outcomes: np.ndarray) -> Self:
        """With a threshold at each distinct score. An outcome is a yes or a no, or an amount."""
        negated, places, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
        counted = sizes, np.bincount(places, outcomes)
        return cls(np.append(np.inf, -negated), *(np.append(0, own.cumsum()) for own in counted))

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.hits[..., -1:]

    @property
    def false_alarm_rate(self) -> np.ndarray:
        false_alarms = self.flagged - self.hits
        return false_alarms / false_alarms[..., -1:]

    @property
    def precision(self) -> np.ndarray:
        """It is NaN where nothing is flagged."""
        return self.hits / np.where(self.flagged, self.flagged, np.nan)

    @property
    def areas(self) -> np.ndarray:
        """AUROC and the average precision. Both are NaN unless there are cases of both sorts."""
        hits, false_alarms = self.hits, self.flagged - self.hits
        in_order = (np.diff(false_alarms) * (hits[..., 1:] + hits[..., :-1]) / 2).sum(-1)
        precisions = np.nansum(np.diff(hits) * self.precision[..., 1:], -1)
        pairs = hits[..., -1] * false_alarms[..., -1]
        areas = np.stack([in_order, precisions * false_alarms[..., -1]])
        return areas / np.where(pairs, pairs, np.nan)


class Areas(Metric):
    """Each class is scored against the rest, and the mean is over those for which that is defined.

    Of two exclusive classes only the second is scored, as is usual. An exclusive class that
    training never saw scores zero, and such a class of a set is passed over.
    """

    column, names = "values", ("auroc", "auprc")

    def __init__(self, *, is_binary: bool = False) -> None:
        self._is_binary, self._size, self._matrix = is_binary, 0, np.zeros((0, 0))
        self._scores: list[np.ndarray] = []  # (targets, outputs) for each table
        self._blocks: list[np.ndarray] = []  # (targets) for each table
        self._positives: list[tuple[np.ndarray, ...]] = []  # their classes, scores and blocks

    def update(self, table: Predictions, weights: Weights) -> None:
        values, (rows, classes) = np.asarray(table.values, np.float32), members_of(table.truth)
        self._size, self._matrix = self._size + values.size, weights.matrix
        if self._size > _MOST_SCORES:
            self._scores, self._blocks, self._positives = [], [], []
            return
        is_known = classes < values.shape[1]
        scores = values[rows, classes * is_known] * is_known
        kept = is_known | (table.truth.ndim == 1)
        self._scores.append(values)
        self._blocks.append(weights.blocks)
        self._positives.append((classes[kept], scores[kept], weights.blocks[rows[kept]]))

    def compute(self, gather: Gather = alone) -> Figures:
        own = self._size, self._matrix, self._positives
        sizes, matrices, positives = zip(*gather(own), strict=True)
        if max(sizes) > _MOST_SCORES:
            _log.warning(
                f"AUROC and AUPRC are left out: they would keep over {_MOST_SCORES:,} numbers."
            )
        if not 0 < max(sizes) <= _MOST_SCORES:
            return {}
        matrix = max(matrices, key=len)  # A rank that had no tables has none.
        classes, scores, blocks = map(np.concatenate, zip(*chain(*positives), strict=True))
        order = np.argsort(classes, kind="stable")
        present, starts = np.unique(classes[order], return_index=True)
        rows_of = dict(zip(present.tolist(), np.split(order, starts)[1:], strict=True))
        if self._is_binary and list(rows_of) == [0, 1]:
            del rows_of[0]
        is_coarse = len(matrix) >= MANY_WEIGHTINGS
        if not rows_of or (is_coarse and len(rows_of) > _MOST_RESAMPLED_CLASSES):
            return {}

        most = int(np.clip(_THRESHOLDS // len(rows_of), _FEWEST_THRESHOLDS, _MOST_THRESHOLDS))
        edges = [
            _thresholds(scores[own], most if is_coarse else len(own)) for own in rows_of.values()
        ]
        weights = Weights(np.concatenate([blocks[:0], *self._blocks]), matrix)
        pairs = zip(self._columns(list(rows_of)), edges, strict=True)
        of_ranks = gather([_at_least(column, thresholds, weights) for column, thresholds in pairs])
        # Curves of one size are measured together, which is far quicker.
        by_size = defaultdict(list)
        for rows, thresholds, *flagged in zip(rows_of.values(), edges, *of_ranks, strict=True):
            hits = _at_least(scores[rows], thresholds, Weights(blocks[rows], matrix))
            by_size[len(thresholds)].append((thresholds, sum(flagged), hits))
        curves = (Curve(*map(np.stack, zip(*own, strict=True))) for own in by_size.values())
        each = np.concatenate([curve.areas for curve in curves], 1)
        with np.errstate(invalid="ignore"):
            return dict(zip(self.names, np.nansum(each, 1) / np.isfinite(each).sum(1), strict=True))

    def _columns(self, classes: list[int]) -> Iterator[np.ndarray]:
        """This rank's scores of each of some rising classes. Only a few are copied at a time."""
        parts, targets = self._scores, sum(map(len, self._scores))
        known = [label for label in classes if parts and label < parts[0].shape[1]]
        step = max(1, _SCORES_AT_ONCE // max(1, targets))
        for first in range(0, len(known), step):
            yield from np.hstack([part.T[known[first : first + step]] for part in parts])
        yield from [np.zeros(targets, np.float32)] * (len(classes) - len(known))


def _thresholds(positives: np.ndarray, most: int) -> np.ndarray:
    """Falling. One lies at each positive's score and one just above it, so that ties count half."""
    scores = np.unique(positives)
    if len(scores) > most:
        # Of a good model, the few lowest positives decide the spread, so more thresholds lie there.
        ranks = [spaced(1, len(scores), most // 2) for spaced in (np.linspace, np.geomspace)]
        scores = scores[np.unique(np.round(ranks).astype(int)) - 1]
    ends = np.array([-np.inf, np.inf], scores.dtype)
    return np.sort(np.concatenate([ends, scores, np.nextafter(scores, ends[1])]))[::-1]


def _at_least(scores: np.ndarray, thresholds: np.ndarray, weights: Weights) -> np.ndarray:
    """(weightings, thresholds): the weight of the scores that reach each falling threshold."""
    if weights.matrix.shape[1] == 1:  # A sort is several times as fast as a search for each score.
        return weights.matrix * (len(scores) - np.searchsorted(np.sort(scores), thresholds))
    missed = len(thresholds) - np.searchsorted(thresholds[::-1], scores, "right")
    return weights.counts(missed, len(thresholds)).cumsum(1)
