"""Drawing a share of the samples, or dealing them into folds, so that each part has each label."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hiernn.data._parse.names import hash_names, mix
from hiernn.data._targets.strata import Strata

_FEW_RARE = 5


@dataclass(frozen=True)
class Units:
    """Sets of samples that stay together. Each belongs to the stratum of its rarest label.

    Attributes:
        of_samples: each sample's unit.
        lots: each unit's seeded hash, which orders the units at random.
        weights: how many labelled samples each unit has.
        strata: a seeded hash of each unit's stratum.
    """

    of_samples: np.ndarray
    lots: np.ndarray
    weights: np.ndarray
    strata: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, labels: Strata, seed: int) -> Self:
        """Samples with equal `hashes` are one unit."""
        lots, of_samples = np.unique(mix(hashes, seed), return_inverse=True)
        weights = np.bincount(of_samples[labels.is_labelled(len(hashes))], minlength=len(lots))
        sorts = int(labels.codes.max(initial=0)) + 1
        units, codes = np.divmod(
            np.unique(of_samples[labels.samples] * sorts + labels.codes), sorts
        )
        # Codes follow the order of the file, so a class is known by the hash of its name.
        names = hash_names([*labels.names, ""])[:sorts] if labels.names else np.arange(sorts)
        names = mix(names, seed)
        rarest_first = np.lexsort((names, np.bincount(codes, minlength=sorts)))
        rarest = np.full(len(lots), sorts - 1)
        np.minimum.at(rarest, units, np.argsort(rarest_first)[codes])
        return cls(of_samples, lots, weights, names[rarest_first][rarest])

    def count(self, among: np.ndarray) -> int:
        """How many units of these samples have a label."""
        return len(self._labelled(among))

    def folds(self, count: int) -> np.ndarray:
        """Each sample's fold, or -1 if its unit has no label."""
        units = np.flatnonzero(self.weights)
        # Units of like size are dealt one after another, so that the folds come out about even.
        sizes = np.log2(self.weights[units]).astype(int)
        order = units[np.lexsort((-sizes, self.strata[units]))]
        folds = np.full(len(self.lots), -1)
        folds[order] = np.arange(len(order)) % count
        return folds[self.of_samples]

    def drawn(self, among: np.ndarray, fraction: float) -> np.ndarray:
        """Whether each sample is in a draw of `fraction` of the labelled ones `among` them."""
        units = self._labelled(among)
        units = units[np.argsort(self.strata[units], kind="stable")]
        queue = units[np.argsort(self._turns(units, fraction), kind="stable")]
        totals = self.weights[queue].cumsum()
        taken = 1 + np.abs(totals[:-1] - fraction * totals[-1]).argmin()
        return np.isin(self.of_samples, queue[:taken])

    def _labelled(self, among: np.ndarray) -> np.ndarray:
        is_among = np.bincount(self.of_samples[among], minlength=len(self.lots)) > 0
        return np.flatnonzero(is_among & (self.weights > 0))

    def _turns(self, units: np.ndarray, fraction: float) -> np.ndarray:
        """When each unit is drawn. Each stratum is spread evenly from 0 to 1, from a random start."""
        weights = self.weights[units]
        strata, firsts, sizes = np.unique(self.strata[units], return_index=True, return_counts=True)
        before = weights.cumsum() - weights
        starts = mix(strata, self.lots[units[firsts]]) / 2.0**64
        places = before - before[firsts].repeat(sizes) + weights * starts.repeat(sizes)
        turns = places / np.add.reduceat(weights, firsts).repeat(sizes)

        # A few rare strata each get a unit on both sides. Favouring many would distort the scores.
        share = fraction * weights.sum()
        if np.count_nonzero(fraction * sizes < 1) <= max(_FEW_RARE, share / 4):
            turns[firsts + sizes - 1] += 1
            if weights[firsts[sizes > 1]].sum() <= round(share):
                turns[firsts[sizes > 1]] -= 1
        return turns
