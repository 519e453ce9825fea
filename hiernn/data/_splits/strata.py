"""Stratifying: the sorts of label that each sample has, and draws and folds that balance them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from hiernn.data._parse.names import hash_names, mix
from hiernn.data._samples import Parts, Samples, Stored, part_column

if TYPE_CHECKING:
    from hiernn.data._targets.target import Target

_QUANTILES = 10
_FEW_RARE = 5

# From a target's parts: the place of each label, and its code or its number.
LabelFinder = Callable[[Parts], tuple[np.ndarray, np.ndarray]]


class Strata(NamedTuple):
    """The sample `samples[i]` has a label of the sort `codes[i]`. An unlabelled one has no entry.

    If the sorts are classes, `names` has the name of each code. An empty set has the code after them.
    """

    samples: np.ndarray
    codes: np.ndarray
    names: Sequence[str] = ()

    def is_labelled(self, count: int) -> np.ndarray:
        return np.bincount(self.samples, minlength=count) > 0


def strata_of(targets: Iterable["Target"], samples: Samples) -> Strata:
    """Those of the first target. The samples that have only other labels are one more sort."""
    each = [target.strata(Stored(samples, target.owner)) for target in targets]
    first = each[0] if each else Strata(np.arange(len(samples)), np.zeros(len(samples), np.int64))
    if len(each) < 2:
        return first
    rest = np.setdiff1d(np.concatenate([other.samples for other in each[1:]]), first.samples)
    sort = len(first.names) or first.codes.max(initial=-1) + 1
    codes = np.append(first.codes, np.full(len(rest), sort))
    return Strata(np.append(first.samples, rest), codes, first.names)


def class_strata(stored: Stored, find: LabelFinder, *, shift: bool) -> Strata:
    """An entry for each class that a sample has anywhere."""
    sorts = len(stored.dictionary) + 1
    pairs = [
        np.unique(samples * sorts + codes % sorts)
        for samples, codes in _labels(stored, find, shift)
    ]
    samples, codes = np.divmod(np.concatenate([np.zeros(0, np.int64), *pairs]), sorts)
    return Strata(samples, codes, stored.dictionary)


def quantile_strata(stored: Stored, find: LabelFinder, *, shift: bool) -> Strata:
    """An entry for the decile of each sample's mean."""
    totals, counts = np.zeros((2, len(stored.samples)))
    for samples, numbers in _labels(stored, find, shift):
        np.add.at(totals, samples, numbers.astype(np.float64))
        np.add.at(counts, samples, 1.0)
    labelled = np.flatnonzero(counts)
    means = totals[labelled] / counts[labelled]
    _, which, repeats = np.unique(means, return_inverse=True, return_counts=True)
    middle_ranks = repeats.cumsum() - repeats / 2
    return Strata(labelled, (_QUANTILES * middle_ranks[which] / len(means)).astype(np.int64))


def _labels(
    stored: Stored, find: LabelFinder, shift: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each label's sample and value, a piece at a time."""
    names = {part: part_column(stored.owner, part) for part in stored.samples.parts(stored.owner)}
    done = 0
    for piece in stored.samples.pieces():
        places, values = find({part: piece.column(name) for part, name in names.items()})
        # The members of sets have an extent of their own, but their sizes have one for each place.
        of_places = names.get("sizes") or next(iter(names.values()))
        counts = piece.spans[piece.extents[of_places]].counts
        samples = np.arange(len(piece)).repeat(counts)[places]
        # A forecast never predicts the labels of a sample's first group.
        is_target = places >= (counts.cumsum() - counts)[samples] + shift
        yield done + samples[is_target], values[is_target]
        done += len(piece)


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
        pairs = np.unique(of_samples[labels.samples] * sorts + labels.codes)
        units, codes = np.divmod(pairs, sorts)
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
