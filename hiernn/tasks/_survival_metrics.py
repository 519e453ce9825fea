"""The C-index and the Brier score, of the chance that any event has come by one time."""

import numpy as np

from hiernn.data import WaitBins
from hiernn.tasks._metrics import Figures, Gather, Metric, alone
from hiernn.tasks._predictions import Predictions, Weights

_MOST_COMPARED = 20_000  # The C-index looks at pairs, so of more targets it takes a part.
_EVENTS_AT_ONCE = 256


class SurvivalMetrics(Metric):
    """They equal scikit-survival's: `brier_score`, and Harrell's index of the waits cut at `span`."""

    column, names = "values", ("c_index", "brier")

    def __init__(self, bins: WaitBins, span: float) -> None:
        self._bins, self._span = bins, float(np.float32(span))
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def update(self, table: Predictions, weights: Weights) -> None:
        risks = self._bins.by(table.columns["values"], self._span).sum(1)
        rows = np.column_stack([table.truth, risks, weights.blocks])
        self._parts.append((rows, weights.matrix))

    def compute(self, gather: Gather = alone) -> Figures:
        if not (parts := [part for own in gather(self._parts) for part in own]):
            return {}
        rows = np.concatenate([rows for rows, _ in parts])
        waits, kinds, risks, blocks = rows[np.lexsort(rows.T[::-1])].T
        weights = Weights(blocks.astype(np.int64), parts[0][1])
        has_come = (kinds >= 0) & (waits <= self._span)
        known = np.where(has_come | (waits >= self._span), 1.0, 0.0)
        times, uncensored = kaplan_meier(waits, kinds < 0, reverse=True)
        # A wait that is censored at the span itself is known to have lasted that long.
        before_span = np.nextafter(self._span, 0)
        last = np.where(has_come, np.minimum(waits, before_span), before_span)
        chances = np.append(1, uncensored)[times.searchsorted(last, "right")]
        # If nobody was followed as far as the span, the score is undefined.
        errors = known * (risks - has_come) ** 2 / np.where(chances > 0, chances, np.nan)
        totals = weights.sums(np.column_stack([errors, np.ones_like(errors)]))
        some = np.arange(0, len(waits), 1 + (len(waits) - 1) // _MOST_COMPARED)
        pairs = _concordance(waits[some], has_come[some], risks[some], weights.where(some))
        with np.errstate(invalid="ignore", divide="ignore"):
            return {"c_index": pairs[0] / pairs[1], "brier": totals[:, 0] / totals[:, 1]}


def kaplan_meier(
    waits: np.ndarray, has_ended: np.ndarray, *, reverse: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the chance of lasting past each.

    With `reverse`, the ends are censorings, which come just after any events at the same time.
    """
    times, places = np.unique(waits, return_inverse=True)
    leaving, ending = np.bincount(places), np.bincount(places, has_ended)
    at_risk = leaving[::-1].cumsum()[::-1] - reverse * (leaving - ending)
    return times, np.cumprod(1 - ending / np.maximum(at_risk, 1))


def _concordance(
    waits: np.ndarray, has_come: np.ndarray, risks: np.ndarray, weights: Weights
) -> np.ndarray:
    """(2, weightings): the pairs that are in the right order, and all that can be compared."""
    order, size = np.argsort(weights.blocks, kind="stable"), weights.matrix.shape[1]
    waits, has_come, risks = waits[order], has_come[order], risks[order]
    blocks = weights.blocks[order]
    present, starts = np.unique(blocks, return_index=True)
    pairs, events = np.zeros((2, size, size)), np.flatnonzero(has_come)
    for own in np.array_split(events, 1 + len(events) // _EVENTS_AT_ONCE):
        wait, risk = waits[own, None], risks[own, None]
        is_later = (waits > wait) | ((waits == wait) & ~has_come)
        halves = is_later * ((risk > risks).view(np.uint8) + (risk >= risks))
        for total, counts in zip(pairs, (halves, is_later), strict=True):
            by_block = np.add.reduceat(counts, starts, 1, dtype=np.int32)
            np.add.at(total, (blocks[own, None], present), by_block)
    return ((weights.matrix @ pairs) * weights.matrix).sum(2) / [[2], [1]]
