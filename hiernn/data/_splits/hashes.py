"""A compact record of some labelled samples, by which they are recognised in any other source."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PlainValidator

from hiernn.data._blocks import to_numpy
from hiernn.data._parse.names import hash_names, hash_runs, mix
from hiernn.data._plain import Plain
from hiernn.data._samples import (
    CUTOFFS,
    FIRST_SCORED,
    IDS,
    INPUTS,
    KEY,
    OPENING,
    Samples,
    part_column,
    read_runs,
)
from hiernn.data._schema import Schema
from hiernn.data._splits.strata import strata_of
from hiernn.data._store import Store
from hiernn.ragged import offsets_of, ranges

# A set of hashes is kept as the gaps between them, of this mean size so that each fits in 32 bits.
# False matches: 1 in 2^27.
_MEAN_GAP = 2**27
# Samples of `_LONG` values are not alike by chance. Nor are those of `_FAIRLY_LONG` values that
# could hold `_MANY_BITS`, if no sample of their size repeats.
_FAIRLY_LONG, _LONG, _MANY_BITS = 8, 32, 32
_BITS_OF_A_NUMBER = 4
_FIRST_NAMES = 3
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
    """Each set of hashes takes four bytes a sample, and `ends` eight if the samples have ids.

    Attributes:
        inputs: the samples' inputs, so that other labels make no difference.
        openings: each id together with its sample's first values, which stay as a history grows;
            or with its cutoff alone, unless the ids count from 0 or 1.
        ends: for a forecast, or if the inputs themselves were predicted, each of those two together
            with its sample's number of groups; and likewise each of `_beginnings`.
        repeats: by number of values, the share of the samples whose inputs another sample has too.
        source: a hash of the inputs of the whole source, in any order.
        count: the number of samples.
        targets: the names of the targets that were learned, or none if that is not known.
    """

    inputs: _HashSet
    openings: _HashSet
    ends: _HashSet
    repeats: list[float] = Field(min_length=_LONG + 1)
    source: int
    count: int
    targets: list[str]

    @classmethod
    def of(cls, store: Store, samples: Samples, *, uses_ids: bool) -> Self:
        schema, none = store.manifest.inferred, np.zeros(0, np.uint64)
        samples = samples.select(_labelled(store, samples))
        inputs, sizes = samples.column(INPUTS), _sizes(samples)
        _, which, copies = np.unique(inputs, return_inverse=True, return_counts=True)
        repeated = np.bincount(sizes, copies[which] > 1, _LONG + 1)
        has_ids = store.manifest.has_ids and (uses_ids or CUTOFFS in samples.columns)
        names = [inputs, mix(_ids(samples), samples.column(OPENING))] if has_ids else [inputs]
        has_ends = schema.is_forecast or schema.predicts_next or schema.is_pretraining
        known_by = [*names, *_beginnings(schema, samples)] if has_ends else []
        ends = [none, *(mix(one, samples.counts(1)) for one in known_by)]
        # A store cuts a history at its last cutoff, so even its first values may differ in another.
        if has_ids and CUTOFFS in samples.columns and not _has_counted_ids(store.samples):
            names[1] = _ids(samples)
        return cls(
            inputs=_packed(inputs),
            openings=_packed(names[1] if has_ids else none),
            ends=_packed(np.concatenate(ends)),
            repeats=(repeated / np.bincount(sizes, minlength=_LONG + 1).clip(1)).tolist(),
            source=_source_hash(store),
            count=len(samples),
            targets=list(schema.targets),
        )

    def groups_in(self, store: Store, samples: Samples, *, is_held_out: bool) -> np.ndarray:
        """For each sample, how many of its groups have recorded labels: none, some or all.

        Args:
            is_held_out: the samples were held out of the same source as the recorded ones.
        """
        schema, learned = store.manifest.inferred, np.zeros(len(samples), np.int64)
        is_other_question = self.targets and not schema.targets.keys() & self.targets
        if is_other_question and len(self.ends) and _predicts_inputs(schema):
            # The earlier run read these labels, perhaps among other inputs.
            is_other_question = False
            for names in islice(_beginnings(schema, samples), 1):
                learned = self._groups_by_end(names, samples.counts(1))
        if is_other_question or (FIRST_SCORED in samples.columns and not len(self.ends)):
            return learned
        rows = _labelled(store, samples)
        is_alike, is_telling, is_beyond_chance = self._match_by_inputs(samples.select(rows))
        # The whole source has all the recorded samples, even if they are too short to show it.
        is_whole = _source_hash(store) == self.source and len(samples) == len(store.samples)
        is_known = is_alike & (is_telling | is_whole | (is_beyond_chance and not is_held_out))
        if len(self.openings) and store.manifest.has_ids:
            is_known |= self._match_by_id(store, samples.select(rows))
        known = samples.select(rows := rows[is_known])
        sizes = known.counts(1).clip(1)
        if schema.is_forecast:  # Its later groups are new if the recorded sample ended before them.
            for names in (known.column(INPUTS), mix(_ids(known), known.column(OPENING))):
                learned[rows] = np.maximum(learned[rows], self._groups_by_end(names, sizes))
        learned[rows] = np.where(learned[rows] > 0, learned[rows], sizes)
        return learned

    def _groups_by_end(self, names: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The number of groups, up to its size, that was recorded with each name; or zero."""
        ends, found = ranges(np.ones_like(sizes), sizes), np.zeros(len(sizes), np.int64)
        is_end = _contains(self.ends, mix(names.repeat(sizes), ends))
        np.maximum.at(found, np.arange(len(sizes)).repeat(sizes)[is_end], ends[is_end])
        return found

    def _match_by_inputs(self, samples: Samples) -> tuple[np.ndarray, np.ndarray, bool]:
        """Which are recorded, which could not be so by chance, and whether too many others are."""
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
        return is_alike, is_telling, bool(is_beyond_chance)

    def _match_by_id(self, store: Store, samples: Samples) -> np.ndarray:
        """The same id with other first values is another part of its history, or another sample."""
        ids, openings = _ids(samples), samples.column(OPENING)
        if CUTOFFS in samples.columns and (is_shared := _contains(self.openings, ids)).any():
            return is_shared
        begins_alike = _contains(self.openings, mix(ids, openings))
        is_same_source = _source_hash(store) == self.source
        if is_same_source or not (begins_alike.any() and _has_counted_ids(store.samples)):
            return begins_alike
        # Two files that count their samples share ids. They share samples only if those begin alike
        # more often than samples that are paired at random.
        order = np.argsort(ids, kind="stable")
        strangers = mix(ids[order], np.roll(openings[order], len(order) // 2))
        by_chance, found = _contains(self.openings, strangers).sum(), begins_alike.sum()
        return begins_alike & (found - by_chance > _SIGMAS * (found + by_chance) ** 0.5)


def _predicts_inputs(schema: Schema) -> bool:
    is_read = any(field.name in schema.targets for field in schema.fields)
    return schema.predicts_next or (schema.is_forecast and is_read)


def _beginnings(schema: Schema, samples: Samples) -> Iterator[np.ndarray]:
    """For each input of names, each sample's id with its first few. No other input changes these."""
    for owner, field in schema.owned_fields.items():
        if schema.depth_of(field) and (name := part_column(owner, "codes")) in samples.dictionaries:
            span, names = samples.spans[samples.extents[name]], [*samples.dictionaries[name], ""]
            few = span.counts.clip(max=_FIRST_NAMES)
            firsts = read_runs(samples.columns[name], span.starts, few)
            codes, places = np.unique(firsts, return_inverse=True)
            hashes = hash_names(names[code] for code in codes.tolist())[places]
            yield mix(_ids(samples), hash_runs(hashes, few))


def _labelled(store: Store, samples: Samples) -> np.ndarray:
    """Their places. A model learns nothing from the other samples, and no score rests on them."""
    strata = strata_of(store.manifest.inferred.targets.values(), samples)
    return np.flatnonzero(strata.is_labelled(len(samples)))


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
