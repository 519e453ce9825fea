"""When each group of a forecast's data begins and ends, which is what its split goes by."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hiernn.data._blocks import EVENT_TIME, Column, descendants, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._nesting import Nesting
from hiernn.data._parse.times import TimeFormat
from hiernn.data._samples import GROUP_ENDS, GROUP_STARTS, Part
from hiernn.data._schema import Schema
from hiernn.data._tables.keys import ordering_columns


@dataclass(frozen=True)
class GroupTimes:
    """The column that has the times. `depth` is that of an input, or None if it orders a table."""

    name: str
    format: TimeFormat
    depth: int | None = None

    @classmethod
    def find(cls, schema: Schema, settings: ReadingSettings) -> Self | None:
        """The column that orders the rows, or else an input. Dates go before plain numbers."""
        if not schema.target.shift or schema.splits_as_format_1 or settings.cutoff:
            return None
        has_rows = schema.table.levels and schema.fields[schema.leader].depth
        ordering = ordering_columns(settings)[:1] if has_rows else []
        found = [cls(name, schema.table.time_format(name)) for name in ordering]
        found += [
            cls(field.name, field.format, field.depth)
            for field in schema.fields
            if field.depth and isinstance(field.format, TimeFormat)
        ]
        return min(found, key=lambda times: times.format.unit == "plain", default=None)

    def read(self, nesting: Nesting) -> dict[str, Part]:
        """Both are NaN for a group that has no time."""
        if self.depth is None:
            column = Column.of(nesting.block, EVENT_TIME, nesting.journal).leaves()
            seconds = to_numpy(column.values)
        else:
            column = nesting.values(self.name, self.depth)
            seconds = self.format.parse(column)
        groups = np.arange(column.lengths[0].sum())
        owners = groups.repeat(descendants((np.ones_like(groups), *column.lengths[1:])))
        starts, ends = np.full((2, len(groups)), np.nan)
        np.fmin.at(starts, owners, seconds)
        np.fmax.at(ends, owners, seconds)
        return {GROUP_STARTS: Part("1", starts), GROUP_ENDS: Part("1", ends)}
