"""Groups that overlap in time, as sessions on two devices do, must not show a model its future."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    RESERVED,
    Block,
    Column,
    ReadLog,
    descendants,
    nest,
    run_bounds,
    stable_order,
    to_numpy,
)
from hiernn.data._cutoffs.timeline import paired
from hiernn.data._nesting import Nesting, Rows
from hiernn.data._schema import Schema
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, owners_of


def restarts_in_groups(blocks: Iterable[Block], log: ReadLog) -> bool:
    """Whether most groups begin at the same number as the one before, as steps 1, 2, 3 do."""
    alike = neighbours = 0
    for block in blocks:
        times = Column.of(block, EVENT_TIME, log).leaves()
        if len(times.values):
            starts = to_numpy(times.values)[offsets_of(descendants(times.lengths[1:]))[:-1]]
            are_kin = np.diff(owners_of(offsets_of(times.lengths[0]))) == 0
            alike += int((np.diff(starts)[are_kin] == 0).sum())
            neighbours += int(are_kin.sum())
    return 2 * alike > neighbours


def in_order_of_time(nesting: Nesting) -> Nesting:
    """For the next item: a group that another interrupts ends there, and goes on as a new group."""
    block, log, depth = nesting.block, nesting.log, nesting.rows.depth
    times = Column.of(block, EVENT_TIME, log).leaves() if nesting.has(EVENT_TIME) else None
    if times is None or not len(times.values):
        return nesting
    owners = list(map(times.owners, range(depth)))
    order = stable_order(owners[0], to_numpy(times.values))
    if (order[1:] > order[:-1]).all():
        return nesting

    starts = [owners[0].searchsorted(np.arange(len(block) + 1))]
    starts += [run_bounds(own[order]) for own in owners[1:]]
    lengths = [np.diff(inner.searchsorted(outer)) for outer, inner in pairwise(starts)]
    lengths.append(np.diff(starts[-1]))
    what = (
        "times that a group goes on after another has interrupted it, and so is read as a new one"
    )
    log.note(what, len(lengths[-1]) - len(times.lengths[-1]))
    columns = dict(zip(block.schema.names, block.columns, strict=True))
    for name, lists in columns.items():
        if not pa.types.is_list(lists.type):  # It has one value for each sample.
            continue
        if not (name in nesting.rows.fields or name.startswith(RESERVED)):
            raise HiernnError(
                f"Groups overlap in time, so their rows are put in order, but the lists of '{name}' "
                "cannot follow them. Make it a column of the rows."
            )
        for _ in range(depth):
            lists = lists.flatten()
        columns[name] = nest(lists.take(order), lengths)
    return replace(nesting, block=pa.record_batch(columns))


def without_overlaps(nesting: Nesting, schema: Schema) -> Nesting:
    """For a forecast, whose targets stay with their groups.

    If a group goes on after the next has begun, its late rows are from the forecast's future. As
    inputs, they therefore join the group during which they happened.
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
