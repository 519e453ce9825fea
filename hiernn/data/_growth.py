"""Adding drawn items to the batch of one group, so that a model can read what it has generated."""

import numpy as np

from hiernn.data._arrays import Arrays, FieldArrays
from hiernn.data._attributes import class_tokens
from hiernn.data._schema import Schema
from hiernn.data._targets.next_item import NextItemTarget
from hiernn.ragged import GROUP_CLASSES, UNKNOWN_TOKEN, FieldSpec, ranges


class Growth:
    """A drawn item has its class and that class's attributes. Its other inputs are unknown or usual."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._specs, self._tokens = schema.field_specs, class_tokens(schema)
        self._source = next(spec for spec in self._specs if spec.name == next(iter(self._tokens)))

    def emptied(self, arrays: Arrays) -> Arrays:
        """The same sample with no groups."""
        fields = {spec.name: _emptied(arrays.fields[spec.name], spec) for spec in self._specs}
        none = np.zeros(1, np.int64)
        offsets = (none.repeat(2), *(none for _ in arrays.offsets[1:]))
        return Arrays(fields | {GROUP_CLASSES: (none[:0], none)}, offsets, arrays.ids)

    def with_item(
        self, arrays: Arrays, classes: list[int], way: int, wait: float | None = None
    ) -> Arrays:
        """With one more item, which is the first of `way` new groups, and comes after any `wait`."""
        levels, fields = len(arrays.offsets), dict(arrays.fields)
        offsets = [
            np.append(level, level[-1] + 1) if depth >= levels - way else level.copy()
            for depth, level in enumerate(arrays.offsets)
        ]
        offsets[levels - 1 - way][-1] += 1
        for spec in self._specs:
            if (spec.depth or 0) >= levels - way:
                fields[spec.name] = _extended(fields[spec.name], spec, self._ids(spec, classes))
        if wait is not None:
            target = self._schema.ranked
            assert isinstance(target, NextItemTarget)
            clock, gaps = self._schema.fields[target.clock], np.log1p([[wait * target.unit]])
            scaled = clock.arrays({"numbers": gaps.astype(np.float32)})
            np.asarray(fields[clock.title])[-1:] = scaled
        seen = np.append(fields[GROUP_CLASSES][0], classes)
        fields[GROUP_CLASSES] = seen, np.array([0, len(seen)])
        return Arrays(fields, tuple(offsets), arrays.ids)

    def of_set(self, arrays: Arrays, members: list[int]) -> Arrays:
        """The same sample with only a new group."""
        first, *others = [members] if self._source.kind == "bag" else [[one] for one in members]
        arrays = self.with_item(self.emptied(arrays), first, len(arrays.offsets) - 1)
        way = len(arrays.offsets) - (self._source.depth or 1)
        for classes in others:
            arrays = self.with_item(arrays, classes, way)
        return arrays

    def _ids(self, spec: FieldSpec, classes: list[int]) -> np.ndarray:
        if spec.name not in self._tokens:
            return np.zeros(0, np.int64)
        ids, bounds = self._tokens[spec.name]
        # A class that the model lacks has no tokens.
        starts, stops = (bounds.take(np.add(classes, step), mode="clip") for step in (0, 1))
        return ids[ranges(starts, stops - starts)]


def _emptied(values: FieldArrays, spec: FieldSpec) -> FieldArrays:
    if not spec.depth:
        return values
    if isinstance(values, np.ndarray):
        return values[:0]
    return values[0][:0], values[1][: spec.kind == "bag"]


def _extended(values: FieldArrays, spec: FieldSpec, ids: np.ndarray) -> FieldArrays:
    if spec.kind == "token":
        return np.append(values, ids[0] if len(ids) else UNKNOWN_TOKEN)
    if isinstance(values, np.ndarray):  # Numbers are scaled so that zero is usual.
        return np.pad(values, [(0, 1), (0, 0)])
    if spec.kind == "bag":
        return np.append(values[0], ids), np.append(values[1], len(values[0]) + len(ids))
    return np.append(values[0], UNKNOWN_TOKEN), np.vstack([values[1], np.array([0, 1], np.float32)])
