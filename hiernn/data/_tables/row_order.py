"""What the times of a long table's rows show: groups that overlap, rows that tie, and one order's lines."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import EVENT_TIME, ORIGIN, Block, Column, ReadLog, nest, to_numpy
from hiernn.data._cutoffs.timeline import paired
from hiernn.data._nesting import Nesting, Rows, equality_codes
from hiernn.data._schema import Schema
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, owners_of

_FEWEST = 20  # So many rows or groups show a habit, and not chance.


def without_overlaps(nesting: Nesting, schema: Schema) -> Nesting:
    """For a forecast, whose groups may overlap in time, as sessions on two devices do.

    If a group goes on after the next has begun, its late rows are from the forecast's future. As
    inputs, they therefore join the group during which they happened. The targets stay as given.
    """
    block, log = nesting.block, nesting.log
    times = Column.of(block, EVENT_TIME, log).leaves() if nesting.has(EVENT_TIME) else None
    if times is None or not len(times.values):
        return nesting
    seconds, (groups, sizes, *deeper) = to_numpy(times.values), times.lengths
    bounds = offsets_of(sizes)
    for lengths in deeper:
        bounds = offsets_of(lengths)[bounds]
    own, samples = owners_of(bounds), owners_of(offsets_of(groups))
    starts = paired(samples, np.minimum.reduceat(seconds, bounds[:-1]))
    homes = np.maximum(own, np.searchsorted(starts, paired(samples[own], seconds)) - 1)
    late = int(np.count_nonzero(homes != own))
    if not late:
        return nesting

    fields = [
        field for field in schema.fields if field.depth > 1 and field.name in nesting.rows.fields
    ]
    if not fields:
        return nesting
    if obstacle := _obstacle(schema, nesting.rows):
        raise HiernnError(
            f"{times.locate(int((homes != own).argmax()))}: groups overlap, since this row is later than "
            f"the start of the next group, so a forecast would see the future. {obstacle}, so the rows "
            "cannot move. Make the groups time buckets, as in data.levels=KEY,TIME:1h."
        )
    what = "rows overlap a later group, and are read as inputs of that one, so no forecast sees"
    log.note(f"{what} the future", late)
    order = np.lexsort((seconds, homes))
    regrouped = groups, np.bincount(homes, minlength=len(sizes))
    columns = dict(zip(block.schema.names, block.columns, strict=True))
    for name in {name for field in fields for name in field.columns}:
        column = Column.of(block, name, log)
        # The origins move too, so that an error still names the right line.
        for key, lists in ((name, column.values), (ORIGIN + name, column.origins)):
            columns[key] = nest(lists.flatten().flatten().take(order), regrouped)
    return replace(nesting, block=pa.record_batch(columns), as_given=block)


def _obstacle(schema: Schema, rows: Rows) -> str:
    """Why rows cannot move to another group, if they cannot."""
    if rows.depth > 2:
        return "They lie in subgroups"
    if any(known.depth > 1 and not known.field.is_time for known in schema.known_inputs):
        return "data.known reads all the rows of the next group"
    return ""


def refuse_misleading_ties(
    blocks: Iterable[Block], targets: Sequence[str], time: str, rows: Rows, log: ReadLog
) -> None:
    """For a forecast from row to row, where rows with one time are taken in the file's order."""
    ties = forwards = backwards = 0
    # For each target, the pairs of neighbours that tie or not, and have one label or not.
    pairs = {name: np.zeros(4, np.int64) for name in targets if name in rows.fields}
    for block in blocks:
        times, origins = (Column.of(block, name, log).leaves() for name in (EVENT_TIME, ORIGIN))
        if not len(times.values):
            continue
        are_kin = np.diff(owners_of(offsets_of(times.lengths[0]))) == 0
        is_tie = np.diff(to_numpy(times.values))[are_kin] == 0
        steps = np.diff(to_numpy(origins.values))[are_kin][~is_tie]
        ties, forwards = ties + is_tie.sum(), forwards + (steps > 0).sum()
        backwards += (steps < 0).sum()
        for name in pairs:
            if not pa.types.is_list((labels := Column.of(block, name, log).descend()).values.type):
                is_same = np.diff(equality_codes(labels, rows))[are_kin] == 0
                pairs[name] += np.bincount(2 * is_tie + is_same, minlength=4)
    advice = (
        f"Add a column that orders them to data.order_by, or make them one group by adding '{time}' "
        "to data.levels."
    )
    if ties and backwards >= _FEWEST and not forwards:
        raise HiernnError(
            f"The file has its newest rows first, so those with the same '{time}' may be in reverse "
            f"too, and a forecast would see its future. {advice}"
        )
    for name, counts in pairs.items():
        differing, same, tied_differing, tied_same = map(int, counts)
        # So many ties would all agree by chance less than once in a million.
        is_telling = tied_same >= _FEWEST and (same / max(1, same + differing)) ** tied_same < 1e-6
        if is_telling and not tied_differing:
            raise HiernnError(
                f"Rows with the same '{time}' always have the same '{name}', so they are one event, "
                f"and a forecast of one from another is no forecast. {advice}"
            )


def is_on_first_lines(blocks: Iterable[Block], name: str, rows: Rows, log: ReadLog) -> bool:
    """Whether only the first of each group's rows has a value, where all of them have one time."""
    groups = 0
    for block in blocks:
        column, times = (Column.of(block, it, log).leaves() for it in (name, EVENT_TIME))
        if column.depth != rows.depth:
            return False
        firsts, is_given = _first_rows(column), equality_codes(column, rows) >= 0
        is_later, seconds = firsts != np.arange(len(firsts)), to_numpy(times.values)
        if (is_later & (is_given | (seconds != seconds[firsts]))).any():
            return False
        groups += len(np.unique(firsts[is_later & is_given[firsts]]))
    return groups >= _FEWEST


def filled_down(nesting: Nesting, names: Sequence[str]) -> Nesting:
    """Each row that has no value in these columns gets that of its group's first row."""
    block = nesting.block
    for name in names:
        if nesting.has(name) and (column := Column.of(block, name, nesting.log).leaves()).depth:
            own = np.arange(len(column.values))
            sources = np.where(equality_codes(column, nesting.rows) < 0, _first_rows(column), own)
            filled = nest(column.values.take(sources), column.lengths)
            block = block.set_column(block.schema.get_field_index(name), name, filled)
    return nesting if block is nesting.block else replace(nesting, block=block)


def _first_rows(column: Column) -> np.ndarray:
    return offsets_of(column.lengths[-1])[:-1].repeat(column.lengths[-1])
