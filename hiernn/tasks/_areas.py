"""AUROC and AUPRC, for any number of classes, weightings and ranks.

A class's curve turns only at the scores of its positives. So ranks exchange those scores and some
counts, and never the matrix of all scores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from hiernn.tasks._predictions import (
    MANY_WEIGHTINGS,
    Figures,
    Gather,
    Predictions,
    Weights,
    alone,
    members_of,
)

AREAS = ("auroc", "auprc")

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
        return np.stack([in_order, precisions * false_alarms[..., -1]]) / np.where(
            pairs, pairs, np.nan
        )


class ClassScores(NamedTuple):
    """What the areas need of a table: all its scores, and which of them belong to true labels."""

    values: np.ndarray  # (targets, outputs)
    blocks: np.ndarray  # (targets), as in `Weights`
    positives: tuple[np.ndarray, ...]  # the class, the score and the block of each true label

    @classmethod
    def of(cls, table: Predictions, weights: Weights) -> Self:
        """An exclusive class that training never saw scores zero. A set's is passed over."""
        values, (rows, classes) = np.asarray(table.values, np.float32), members_of(table.truth)
        is_known = classes < values.shape[1]
        scores = values[rows, classes * is_known] * is_known
        kept = is_known | (table.truth.ndim == 1)
        positives = classes[kept], scores[kept], weights.blocks[rows[kept]]
        return cls(values, weights.blocks, positives)


def areas(
    parts: Sequence[ClassScores], matrix: np.ndarray, *, is_binary: bool, gather: Gather = alone
) -> Figures:
    """Each class is scored against the rest, and the mean is over those for which that is defined.

    Args:
        parts: this rank's, which may be none.
        matrix: that of their `Weights`. With very many weightings, the curves are coarser.
        is_binary: there are two exclusive classes. Only the second is scored, as is usual.
    """
    positives = list(chain(*gather([part.positives for part in parts])))
    if not positives:
        return {}
    classes, scores, blocks = map(np.concatenate, zip(*positives, strict=True))
    order = np.argsort(classes, kind="stable")
    present, starts = np.unique(classes[order], return_index=True)
    rows_of = dict(zip(present.tolist(), np.split(order, starts)[1:], strict=True))
    if is_binary and list(rows_of) == [0, 1]:
        del rows_of[0]
    is_coarse = len(matrix) >= MANY_WEIGHTINGS
    if not rows_of or (is_coarse and len(rows_of) > _MOST_RESAMPLED_CLASSES):
        return {}
    most = int(np.clip(_THRESHOLDS // len(rows_of), _FEWEST_THRESHOLDS, _MOST_THRESHOLDS))
    thresholds = [
        _thresholds(scores[rows], most if is_coarse else len(rows)) for rows in rows_of.values()
    ]
    own_blocks = np.concatenate([blocks[:0], *(part.blocks for part in parts)])
    own_flagged = [
        _at_least(column, edges, Weights(own_blocks, matrix))
        for column, edges in zip(_columns(parts, list(rows_of)), thresholds, strict=True)
    ]
    each = []
    for rows, edges, *flagged in zip(
        rows_of.values(), thresholds, *gather(own_flagged), strict=True
    ):
        hits = _at_least(scores[rows], edges, Weights(blocks[rows], matrix))
        each.append(Curve(edges, np.sum(flagged, 0), hits).areas)
    defined = np.isfinite(each).sum(0)
    return dict(zip(AREAS, np.nansum(each, 0) / np.where(defined, defined, np.nan), strict=True))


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


def _columns(parts: Sequence[ClassScores], classes: list[int]) -> Iterator[np.ndarray]:
    """The scores of each of some rising classes. Only a few are copied at a time."""
    targets = sum(len(part.values) for part in parts)
    known = [label for label in classes if parts and label < parts[0].values.shape[1]]
    step = max(1, _SCORES_AT_ONCE // max(1, targets))
    for first in range(0, len(known), step):
        yield from np.hstack([part.values.T[known[first : first + step]] for part in parts])
    yield from [np.zeros(targets, np.float32)] * (len(classes) - len(known))
