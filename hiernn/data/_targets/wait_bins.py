"""A wait's distribution as NumPy sees it: the chance that each kind of event has come by each edge.

Within a bin, a wait is as likely to end at one time as at another. So a chance is linear between edges.
"""

from typing import Self

import numpy as np

from hiernn.data._plain import Plain

_EVENTS_IN_A_BIN, _FEWEST_BINS = 40, 4
_NARROW = 0.01  # the width of a common value's bin, as a share of that value
_TAIL = (0.99, 0.997, 0.999)  # Where the longest waits are spread thinly, bins must be finer.


class WaitBins(Plain):
    """A bin runs from just after one edge up to the next. The first begins at zero.

    Attributes:
        usual: (kinds * bins) the chances in training.
    """

    edges: list[float]
    usual: list[float]

    @classmethod
    def of(
        cls,
        waits: np.ndarray,
        kinds: np.ndarray,
        most: int,
        horizon: float | None = None,
        step: float = 0,
    ) -> Self:
        """Each bin has about as many of the events. A wait of a negative kind is censored.

        A value that fills a bin has one to itself, which is a `step` of the clock wide, or else narrow.
        """
        ended = waits[(kinds >= 0) & (waits > 0)]
        count = int(np.clip(len(ended) // _EVENTS_IN_A_BIN, _FEWEST_BINS, most))
        tail = [share for share in _TAIL if (1 - share) * len(ended) >= _EVENTS_IN_A_BIN / 4]
        shares = [*np.arange(1, count) / count, *([] if horizon else tail)]
        last = horizon or waits.max() or 1
        inner = np.quantile(ended, shares, method="inverted_cdf") if len(ended) else ended
        values, repeats = np.unique(waits[kinds >= 0], return_counts=True)
        common = values[repeats >= max(_EVENTS_IN_A_BIN / 4, repeats.sum() / count)]
        below = common - (step or _NARROW * common)
        after_zero = [_NARROW * ended.min(initial=last)] if 0 in common else []
        edges = np.array([*inner, *common, *below, *after_zero, last], np.float32)
        edges = np.unique(edges[edges > 0])

        places, size = np.searchsorted(edges, waits).clip(max=len(edges) - 1), len(edges)
        cells = (kinds * size + places)[kinds >= 0]
        events = np.bincount(cells, minlength=(kinds.max() + 1) * size)
        at_risk = np.bincount(places, minlength=size)[::-1].cumsum()[::-1]
        hazards = (events.reshape(-1, size) + 0.5) / (at_risk + 1 + kinds.max())
        return cls(edges=edges.tolist(), usual=incidences(hazards[None])[0].tolist())

    def by(self, chances: np.ndarray, span: float) -> np.ndarray:
        """(targets, kinds): the chances by some time, which is at most the last edge."""
        place = np.interp(span, [0, *self.edges], np.arange(len(self.edges) + 1))
        curves, low = self._curves(chances), min(int(place), len(self.edges) - 1)
        return curves[..., low] + (place - low) * (curves[..., low + 1] - curves[..., low])

    def rebinned(self, chances: np.ndarray, edges: list[float]) -> np.ndarray:
        """The chances by other edges, of which none lies past the last of these."""
        if edges == self.edges:
            return chances
        curves = np.stack([self.by(chances, edge) for edge in edges], 2)
        return curves.reshape(len(curves), curves.shape[1] * len(edges))

    def quantiles(self, chances: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
        """The time by which each target has so much chance of any event; NaN if that is past the edges."""
        curves, edges = self._curves(chances).sum(1), np.array([0, *self.edges])
        rows, shares = np.arange(len(curves)), np.broadcast_to(shares, len(curves))
        high = (curves < shares[:, None]).sum(1).clip(1, len(self.edges))
        below, above = curves[rows, high - 1], curves[rows, high]
        along = (shares - below) / np.maximum(above - below, np.finfo(np.float32).tiny)
        times = edges[high - 1] + along * (edges[high] - edges[high - 1])
        return np.where(curves[:, -1] >= shares, times, np.nan)

    def _curves(self, chances: np.ndarray) -> np.ndarray:
        shape = len(chances), len(self.usual) // len(self.edges), len(self.edges)
        return np.pad(chances.reshape(shape).astype(np.float64), [(0, 0), (0, 0), (1, 0)])


def incidences(hazards: np.ndarray) -> np.ndarray:
    """The (targets, kinds * bins) chances, from (targets, kinds, bins) hazards."""
    lasting = np.cumprod(1 - hazards.sum(1, keepdims=True), 2)
    at_start = np.concatenate([np.ones_like(lasting[..., :1]), lasting[..., :-1]], 2)
    return (hazards * at_start).cumsum(2).reshape(len(hazards), np.prod(hazards.shape[1:]))
