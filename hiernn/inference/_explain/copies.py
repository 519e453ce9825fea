"""The changed copies of a sample have most of their groups in common, so those are read only once."""

import numpy as np

from hiernn.data import Arrays, Schema, mix
from hiernn.ragged import GROUP_COPIES, offsets_of, ranges


def without_copies(arrays: Arrays, schema: Schema) -> Arrays:
    """With only the distinct innermost groups, if nothing needs the items but to pool them."""
    bounds, items = arrays.offsets[-1], arrays.offsets[-1][-1]
    if schema.levels < 2 or schema.deepest_target == schema.levels or not items:
        return arrays
    fields = {
        it.name: arrays.fields[it.name] for it in schema.field_specs if it.depth == schema.levels
    }
    parts = [part for it in fields.values() for part in (it if isinstance(it, tuple) else [it])]
    if any(len(part) != items for part in parts):  # Each item has a set of its own.
        return arrays

    lengths = np.diff(bounds)
    _, firsts, places = np.unique(_hashes(parts, lengths), return_index=True, return_inverse=True)
    kept = ranges(bounds[firsts], lengths[firsts])
    distinct = {
        name: (it[0].take(kept, 0), it[1].take(kept, 0))
        if isinstance(it, tuple)
        else it.take(kept, 0)
        for name, it in fields.items()
    }
    return arrays._replace(
        fields=arrays.fields | distinct | {GROUP_COPIES: places},
        offsets=(*arrays.offsets[:-1], offsets_of(lengths[firsts])),
    )


def _hashes(parts: list[np.ndarray], lengths: np.ndarray) -> np.ndarray:
    """Each group's: the sum of its values' bits, each times a random number for its column and place."""
    sums = np.zeros(lengths.sum() + 1, np.uint64)
    for salt, part in enumerate(parts):
        bits = np.ascontiguousarray(part).view(f"u{part.itemsize}").reshape(len(part), -1)
        factors = mix(np.arange(bits.shape[1]), salt) | np.uint64(1)
        sums[1:] += bits[:, 0] * factors[0] if len(factors) == 1 else bits @ factors
    sums ^= sums >> np.uint64(32)
    sums[1:] *= (mix(np.arange(lengths.max()), 0) | np.uint64(1)).take(ranges(0 * lengths, lengths))
    return mix(np.diff(sums.cumsum()[offsets_of(lengths)]), lengths)
