"""What tells a person which group is meant, though the model does not read it: its key and its time."""

from collections.abc import Sequence

import numpy as np

from hiernn.data._blocks import EVENT_TIME, Column, descendants
from hiernn.data._nesting import Nesting
from hiernn.data._samples import TIMES, Part
from hiernn.data._schema import Schema
from hiernn.data._tables.layout import LevelKey
from hiernn.ragged import offsets_of

ROW_TIMES = f"rows.{TIMES}"  # when each group of a long table begins
GROUP_KEYS = "keys:"  # The name of the key's column follows.


def row_times(nesting: Nesting, schema: Schema) -> dict[str, Part]:
    """A history has its events' times already."""
    has_rows = schema.fields[schema.leader].depth and EVENT_TIME in nesting.block.schema.names
    if nesting.is_history or not has_rows:
        return {}
    depth = schema.levels if schema.unfolded_levels == 1 else 1
    return {ROW_TIMES: Part(str(depth), nesting.event_times(1).astype(np.float64))}


def group_keys(nesting: Nesting, schema: Schema, levels: Sequence[str]) -> dict[str, Part]:
    """Those of a long table's inner levels. A bucket of time has no key but its time."""
    columns = {}
    for depth, key in enumerate(map(LevelKey.parse, levels)):
        if 0 < depth <= schema.fields[schema.leader].depth and not key.count:
            rows = Column.of(nesting.of_target().block, key.column, nesting.journal).leaves()
            if rows.depth > depth:  # Otherwise no sample here has any rows.
                keys = rows.values.take(offsets_of(descendants(rows.lengths[depth:]))[:-1])
                values = np.fromiter(keys.to_pylist(), object, len(keys))
                columns[GROUP_KEYS + key.column] = Part(str(depth), values)
    return columns
