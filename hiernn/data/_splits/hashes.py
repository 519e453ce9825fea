"""A compact record of some labelled samples, by which they are recognised in any other source."""

from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PlainValidator

from hiernn.data._blocks import to_numpy
from hiernn.data._parse.names import mix
from hiernn.data._plain import Plain
from hiernn.data._samples import CUTOFFS, IDS, INPUTS, KEY, OPENING, Samples
from hiernn.data._splits.strata import strata_of
from hiernn.data._store import Store
from hiernn.ragged import offsets_of

# A set of hashes is kept as the gaps between them, of this mean size so that each fits in 32 bits.
# False matches: 1 in 2^27.
_MEAN_GAP = 2**27
# Samples of `_LONG` values are not alike by chance. Nor are those of `_FAIRLY_LONG` values that
# could hold `_MANY_BITS`, if no sample of their size repeats.
_FAIRLY_LONG, _LONG, _MANY_BITS = 8, 32, 32
_BITS_OF_A_NUMBER = 4
_SIGMAS = 3
_NUMBER_IN_ID = (r"^\D*(?P<n>\d{1,15})", r"(?P<n>\d{1,15})\D*$")
_SPARSEST_COUNT = 4


def as_array(stored: Any, dtype: type[np.generic] = np.int32) -> np.ndarray:
    """A checkpoint holds each array as a tensor, which loads without running any code."""
    array = stored.cpu().numpy() if hasattr(stored, "cpu") else stored
    if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == 1):
        raise ValueError(f"This is not a row of {dtype.__name__}.")
    return array


_HashSet = Annotated[np.ndarray, PlainValidator(lambda stored: as_array(stored))]


class TrainingHashes(Plain):
    """Each of its three sets of hashes takes four bytes a sample.

    Attributes:
        inputs: the samples' inputs, so that other labels make no difference.
        ids: their ids, if they have any.
        openings: if the ids count from 0 or 1, each id together with its sample's first values.
        repeats: by number of values, the share of the samples whose inputs another sample has too.
        source: a hash of the inputs of the whole source, in any order.
        count: the number of samples.
    """

    inputs: _HashSet
    ids: _HashSet
    openings: _HashSet
    repeats: list[float] = Field(min_length=_LONG + 1)
    source: int
    count: int

    @classmethod
    def of(cls, store: Store, samples: Samples, *, uses_ids: bool) -> Self:
        samples, none = _labelled(store, samples), np.zeros(0, np.uint64)
        inputs, sizes = samples.column(INPUTS), _sizes(samples)
        _, which, copies = np.unique(inputs, return_inverse=True, return_counts=True)
        repeated = np.bincount(sizes, copies[which] > 1, _LONG + 1)
        uses_ids |= CUTOFFS in samples.columns
        ids = _ids(samples) if uses_ids and store.manifest.has_ids else none
        is_counted = len(ids) > 0 and _has_counted_ids(store.samples)
        return cls(
            inputs=_packed(inputs),
            ids=_packed(ids),
            openings=_packed(mix(ids, samples.column(OPENING)) if is_counted else none),
            repeats=(repeated / np.bincount(sizes, minlength=_LONG + 1).clip(1)).tolist(),
            source=_source_hash(store),
            count=len(samples),
        )

    def find_in(self, store: Store, samples: Samples) -> tuple[int, np.ndarray]:
        """How many labelled `samples` are recorded here, and a mark for each that can be told to be."""
        is_same_source = _source_hash(store) == self.source
        # The whole source has all the recorded samples, even if they are too short to show it.
        is_whole = is_same_source and len(samples) == len(store.samples)
        samples = _labelled(store, samples)
        is_known = self._match_by_inputs(samples)
        if len(self.ids) and store.manifest.has_ids:
            is_known |= self._match_by_id(samples, store.samples, is_same_source)
        return max(int(is_known.sum()), min(self.count, len(samples)) if is_whole else 0), is_known

    def _match_by_inputs(self, samples: Samples) -> np.ndarray:
        sizes = _sizes(samples)
        is_alike = _contains(self.inputs, samples.column(INPUTS)) & (sizes > 0)
        # A new sample is like a recorded one about as often as the recorded ones are like one another.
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


def _labelled(store: Store, samples: Samples) -> Samples:
    """A model learns nothing from unlabelled samples, and no score rests on them."""
    strata = strata_of(store.manifest.inferred.targets.values(), samples)
    return samples.select(np.flatnonzero(strata.is_labelled(len(samples))))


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


def _source_hash(store: Store) -> int:
    return int(store.samples.column(INPUTS).sum() >> np.uint64(1))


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
