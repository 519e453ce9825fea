"""A long table's columns, which may repeat one value down all the rows of a group or a sample."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Column, descendants, sum_within, to_numpy
from hiernn.data._parse.names import NameFormat
from hiernn.ragged import offsets_of


@dataclass(frozen=True)
class Rows:
    """Which fields have a value for each row, and how deep the rows lie. Nested records have none."""

    fields: Collection[str] = ()
    depth: int = 0
    missing: tuple[str, ...] = ()
    sparse: Collection[str] = ()  # These are targets, which some of a group's rows may leave empty.


class RowGroups:
    """A column taken as the groups at `depth`, to see whether each has one value."""

    def __init__(self, column: Column, codes: np.ndarray, depth: int, rows: Rows) -> None:
        self._column = column
        self.sizes = descendants(column.lengths[depth:])
        self._rows = np.arange(len(codes))
        if column.name in rows.sparse:
            self._rows, self.sizes = self._rows[codes >= 0], sum_within(codes >= 0, self.sizes)
            codes = codes[self._rows]
        offsets = offsets_of(self.sizes)
        self._ends, starts = offsets[1:], np.where(self.sizes > 0, offsets[:-1], -1)
        self._firsts = np.append(self._rows, -1)[starts]
        self.differs = codes != np.append(codes, -1)[starts].repeat(self.sizes)

    def values(self) -> pa.Array:
        """Each group's first value, or null."""
        return self._column.values.take(pa.array(self._firsts, mask=self._firsts < 0))

    def first_conflict(self) -> str:
        if not self.differs.any():
            return ""
        column, index = self._column, self.differs.argmax()
        row, first = self._rows[index], self._firsts[np.searchsorted(self._ends, index, "right")]
        return (
            f"{column.locate(row)}: field '{column.name}' is {column.values[row].as_py()!r}, but "
            f"{column.locate(first)} gives {column.values[first].as_py()!r} for the same sample or group."
        )


def equality_codes(column: Column, rows: Rows) -> np.ndarray:
    """Equal for values that are only spelled differently, such as 7 and 7.0; and -1 for a missing one."""
    encoded, names = column.encoded, NameFormat(missing=rows.missing)
    distinct = names.parse(encoded.dictionary).dictionary_encode().indices
    return to_numpy(distinct.take(encoded.indices).fill_null(-1))
