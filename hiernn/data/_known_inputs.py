"""`data.known`: inputs that each group is given a second time, with the values of the group after it.

They join the outer RNN's step, so that its gates can weigh what is coming against the history.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hiernn.data._arrays import Arrays, FieldArrays
from hiernn.data._fields.field import Field
from hiernn.errors import HiernnError
from hiernn.ragged import FieldSpec, offsets_of, ranges

NO_GROUP = -1


@dataclass(frozen=True)
class Known:
    """One such input. `depth` is where the model takes the field itself.

    Of a field with several values in a group, it is the set of the tokens, or the first time.
    """

    field: Field
    depth: int

    @property
    def title(self) -> str:
        return f"{self.field.title} (next)"

    @property
    def spec(self) -> FieldSpec:
        own = self.field.spec(self.depth)
        kind = "bag" if own.kind == "token" and self.depth > 1 else own.kind
        return FieldSpec(self.title, kind, own.size, depth=1)

    def check(self) -> None:
        name = self.field.name
        if not self.depth:
            raise HiernnError(
                f"data.known names '{name}', which has one value per sample, so every group sees "
                "it already. Leave it in data.inputs alone."
            )
        if self.depth > 1 and self.spec.kind != "bag" and not self.field.is_time:
            raise HiernnError(
                f"data.known names '{name}', which has several numbers in a group. "
                "Give a column with one for each group, such as their total."
            )

    def of_groups(self, arrays: Arrays, groups: np.ndarray) -> FieldArrays:
        """Its value in each of some `groups` of a batch. `NO_GROUP` has zeros, or an empty set."""
        values, bounds = arrays.fields[self.field.title], arrays.group_bounds(self.depth)
        is_set = self.spec.kind == "bag"
        if is_set and isinstance(values, tuple):
            values, bounds = values[0], values[1][bounds]
        starts, counts = bounds[groups], np.append(np.diff(bounds), 0)[groups]
        if isinstance(values, tuple):
            return _first(values[0], starts, counts), _first(values[1], starts, counts)
        if is_set:
            return values[ranges(starts, counts)], offsets_of(counts)
        return _first(values, starts, counts)

    def readable(self, arrays: Arrays) -> list[str]:
        texts = self.field.readable(arrays.fields[self.title])
        has_next = following(arrays.offsets[0]) != NO_GROUP
        return [text if shows else "-" for text, shows in zip(texts, has_next, strict=True)]


def following(offsets: np.ndarray) -> np.ndarray:
    """The group after each of a batch's groups, within its own sample."""
    groups = np.arange(1, offsets[-1] + 1)
    return np.where(np.isin(groups, offsets), NO_GROUP, groups)


def with_known(
    arrays: Arrays, inputs: Sequence[Known], source: Arrays, groups: np.ndarray
) -> Arrays:
    """`arrays`, in which each group is followed by one of the `groups` of `source`."""
    added = {known.title: known.of_groups(source, groups) for known in inputs}
    return arrays._replace(fields=arrays.fields | added)


def _first(values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    firsts = np.zeros((len(starts), *values.shape[1:]), values.dtype)
    firsts[counts > 0] = values[starts[counts > 0]]
    return firsts
