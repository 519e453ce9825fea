"""A compact record of some labelled samples, by which they are recognised in any other source."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._batches.splits import Split
from hiernn.data._blocks import to_numpy
from hiernn.data._parse.names import mix
from hiernn.data._samples import CUTOFFS, IDS, INPUTS, KEY, OPENING, TARGET, Samples, Stored
from hiernn.ragged import offsets_of

# A set of hashes is kept as the gaps between them, of this mean size so that each fits in 32 bits.
# It is also the odds against taking a stranger for a member.
_MEAN_GAP = 2**27
# Samples of `_LONG` values are not alike by chance. Nor are those of `_FAIRLY_LONG` values that
# could hold `_MANY_BITS`, if no sample of their size repeats.
_FAIRLY_LONG, _LONG, _MANY_BITS = 8, 32, 32
_BITS_OF_A_NUMBER = 4
_SIGMAS = 3
_NUMBER_IN_ID = (r"^\D*(?P<n>\d{1,15})", r"(?P<n>\d{1,15})\D*$")
_SPARSEST_COUNT = 4


@dataclass(frozen=True)
class Roster:
    """It takes four bytes a sample for each of its three sets of hashes.

    Attributes:
        inputs: the samples' inputs, so that other labels make no difference.
        ids: their ids, if they have any.
        openings: if the ids count from 0 or 1, each id together with its sample's first values.
        repeats: by number of values, the share of the samples whose inputs another one has too.
        source: a hash of the inputs of the whole source that they came from, in any order.
        count: how many they are.
    """

    inputs: np.ndarray
    ids: np.ndarray
    openings: np.ndarray
    repeats: list[float]
    source: int
    count: int

    @classmethod
    def of(cls, split: Split, *, uses_ids: bool) -> Self:
        samples, none = _labelled(split), np.zeros(0, np.uint64)
        inputs, sizes = samples.column(INPUTS), _sizes(samples)
        _, which, copies = np.unique(inputs, return_inverse=True, return_counts=True)
        repeated = np.bincount(sizes, copies[which] > 1, _LONG + 1)
        repeats = repeated / np.bincount(sizes, minlength=_LONG + 1).clip(1)
        uses_ids |= CUTOFFS in samples.columns
        ids = _ids(samples) if uses_ids and split.store.manifest.has_ids else none
        is_counted = len(ids) > 0 and _has_counted_ids(split.store.samples)
        openings = mix(ids, samples.column(OPENING)) if is_counted else none
        sets = _packed(inputs), _packed(ids), _packed(openings)
        return cls(*sets, repeats.tolist(), _source_hash(split), len(samples))

    def count_in(self, split: Split) -> int:
        """How many of the labelled samples of `split` are on the roster, by id or by inputs."""
        return self.find_in(split)[0]

    def find_in(self, split: Split) -> tuple[int, np.ndarray]:
        """That count, and a mark for each labelled sample that can be told to be among them."""
        samples, is_same_source = _labelled(split), _source_hash(split) == self.source
        is_known = self._match_by_inputs(samples)
        if len(self.ids) and split.store.manifest.has_ids:
            is_known |= self._match_by_id(samples, split.store.samples, is_same_source)
        # The whole source has all of the roster, even if its samples are too short to show it.
        is_whole = is_same_source and len(split.samples) == len(split.store.samples)
        return max(int(is_known.sum()), min(self.count, len(samples)) * is_whole), is_known

    def _match_by_inputs(self, samples: Samples) -> np.ndarray:
        sizes = _sizes(samples)
        is_alike = _contains(self.inputs, samples.column(INPUTS)) & (sizes > 0)
        # A new sample is like one on the roster about as often as those are like one another.
        chances = np.array(self.repeats)[sizes]
        is_varied = (sizes >= _FAIRLY_LONG) & (_bits(samples) >= _MANY_BITS) & (chances == 0)
        is_telling = (sizes >= _LONG) | is_varied
        is_short = ~is_telling & (sizes > 0)
        chances = np.minimum(1, chances[is_short] + 0.5 / (self.count + 1))
        # The chances are estimates, from repeats that come in pairs, which widens the spread.
        variance = (chances * (1 - chances)).sum() * (1 + 2 * len(samples) / (self.count + 1))
        is_beyond_chance = is_alike[is_short].sum() > chances.sum() + _SIGMAS * variance**0.5 + 1
        return is_alike & (is_telling | is_beyond_chance)

    def _match_by_id(self, samples: Samples, source: Samples, is_same_source: bool) -> np.ndarray:
        ids = _ids(samples)
        is_shared = _contains(self.ids, ids)
        may_be_positions = len(self.openings) > 0 and not is_same_source and is_shared.any()
        if not (may_be_positions and _has_counted_ids(source)):
            return is_shared
        # Both files count their samples, so an id means one sample only if they also begin alike,
        # and do so more often than samples that are paired at random.
        openings, shared = samples.column(OPENING), np.flatnonzero(is_shared)
        begins_alike = _contains(self.openings, mix(ids, openings))
        shared = shared[np.argsort(ids[shared], kind="stable")]
        strangers = np.roll(openings[shared], len(shared) // 2)
        by_chance, found = _contains(self.openings, mix(ids[shared], strangers)), begins_alike.sum()
        return begins_alike & (found - by_chance.sum() > _SIGMAS * (found + by_chance.sum()) ** 0.5)


def _labelled(split: Split) -> Samples:
    """A model learns nothing from the others, and no score rests on them."""
    strata = split.store.manifest.inferred.target.strata(Stored(split.samples, TARGET))
    return split.samples.select(np.flatnonzero(strata.is_labelled(len(split.samples))))


def _ids(samples: Samples) -> np.ndarray:
    """A hash of each sample's id. A history is another sample at each of its cutoffs."""
    keys = samples.column(KEY)
    if CUTOFFS not in samples.columns:
        return keys
    return mix(keys, samples.column(CUTOFFS).view(np.uint64))


def _value_counts(samples: Samples) -> dict[str, np.ndarray]:
    """How many values each sample has in each column of the inputs."""
    return {
        name: samples.spans[samples.extents[name]].counts * int(np.prod(values.shape[1:]))
        for name, values in samples.columns.items()
        if name.endswith((".codes", ".numbers"))
    }


def _sizes(samples: Samples) -> np.ndarray:
    """How many input values each sample has, up to `_LONG`. One with no items counts as having none."""
    sizes = np.sum(list(_value_counts(samples).values()), 0)
    return np.minimum(sizes, _LONG) * (samples.counts(samples.levels) > 0)


def _bits(samples: Samples) -> np.ndarray:
    """Roughly how much information each sample's inputs could hold."""
    bits = np.zeros(len(samples))
    for name, counts in _value_counts(samples).items():
        dictionary = samples.dictionaries.get(name)
        bits += counts * (np.log2(len(dictionary)) if dictionary else _BITS_OF_A_NUMBER)
    return bits


def _source_hash(split: Split) -> int:
    return int(split.store.samples.column(INPUTS).sum() >> np.uint64(1))


def _has_counted_ids(samples: Samples) -> bool:
    """Whether the ids count from 0 or 1, as in `0, 1, 2` or `doc1.txt, doc2.txt`."""
    buffers = offsets_of(samples.spans[IDS].counts).astype(np.int64), samples.column(IDS)
    ids = pa.LargeStringArray.from_buffers(len(samples), *map(pa.py_buffer, buffers))
    for pattern in _NUMBER_IN_ID:
        found = pc.extract_regex(ids, pattern)
        if not found.null_count:
            numbers = np.sort(to_numpy(found.field("n").cast(pa.int64()).unique()))
            is_dense = numbers[-1] < _SPARSEST_COUNT * len(numbers)
            if numbers[0] <= 1 and is_dense and _SPARSEST_COUNT * len(numbers) >= len(ids.unique()):
                return True
    return False


def _packed(hashes: np.ndarray) -> np.ndarray:
    distinct = to_numpy(pc.unique(hashes))  # NumPy takes several times as long over this.
    places = np.sort(distinct % np.uint64(_MEAN_GAP * max(1, len(distinct))))
    return np.diff(places, prepend=np.uint64(0)).astype(np.uint32).view(np.int32)


def _contains(gaps: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    if not len(gaps):
        return np.zeros(len(hashes), bool)
    places = gaps.view(np.uint32).cumsum(dtype=np.uint64)
    wanted = hashes % np.uint64(_MEAN_GAP * len(gaps))
    return places[np.searchsorted(places, wanted).clip(max=len(places) - 1)] == wanted
