"""Where in its split each sample or target of a batch comes from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hiernn.ragged import owners_of


class Places(NamedTuple):
    """A row for each sample of a batch or, after `at`, for each target.

    Attributes:
        keys: the outermost key's number. The numbering does not depend on the file's order.
        units: the place in the split of the sample, the history or the window.
        samples: which of the history's cutoffs it is. Without cutoffs this is 0.
        targets: the place among the targets of that sample.
        cutoffs: the time of the cutoff, or NaN.
        lengths: how many groups the sample has, up to and including any that the target is in.
        sequences: a number that the targets of one sequence share.
    """

    keys: np.ndarray
    units: np.ndarray
    samples: np.ndarray
    targets: np.ndarray
    cutoffs: np.ndarray
    lengths: np.ndarray
    sequences: np.ndarray

    @classmethod
    def of_samples(
        cls,
        keys: np.ndarray,
        units: np.ndarray,
        lengths: np.ndarray,
        cutoffs: np.ndarray | None = None,
    ) -> "Places":
        """The cutoffs of one unit are next to each other."""
        samples = _places_in_runs(units)
        times = np.full(len(units), np.nan) if cutoffs is None else cutoffs
        return cls(keys, units, samples, 0 * samples, times, lengths, _ids(units, samples))

    @property
    def ids(self) -> np.ndarray:
        """A number for each row, which rises in the order of the split."""
        return _ids(self.units, self.samples + self.targets)

    def where(self, rows: np.ndarray) -> "Places":
        return Places(*(column[rows] for column in self))

    def at(self, offsets: Sequence[np.ndarray], depth: int, *, is_folded: bool = False) -> "Places":
        """The places of the batch's nodes at `depth`.

        Args:
            is_folded: `data.group_size` cut the nodes' sequences, so its groups are not sequences.
        """
        if not depth:
            return self
        ancestors = [np.arange(offsets[depth - 1][-1])]  # These end up ordered by depth.
        for level in reversed(offsets[:depth]):
            ancestors.insert(0, owners_of(level)[ancestors[0]])
        samples, groups = ancestors[:2]
        places = self.where(samples)._replace(
            targets=_places_in_runs(samples), lengths=groups - offsets[0][samples] + 1
        )
        in_sequence = _places_in_runs(ancestors[depth - 1 - is_folded])
        return places._replace(sequences=places.ids - in_sequence)


def _places_in_runs(values: np.ndarray) -> np.ndarray:
    """Each value's place in its run of equal values."""
    places, is_first = np.arange(len(values)), np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return places - np.maximum.accumulate(places * is_first)


def _ids(units: np.ndarray, places: np.ndarray) -> np.ndarray:
    return (units.astype(np.int64) << 32) + places
