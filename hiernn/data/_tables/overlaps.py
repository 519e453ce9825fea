"""Groups that overlap in time, and rows that tie, must not show a model its future."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    RESERVED,
    ROW_RANK,
    TIE_BREAK,
    Block,
    Column,
    ReadLog,
    file_numbers,
    nest,
    run_bounds,
    stable_order,
    to_numpy,
)
from hiernn.data._cutoffs.timeline import paired
from hiernn.data._nesting import Nesting, Rows, equality_codes
from hiernn.data._parse.times import TimeFormat
from hiernn.data._schema import Schema
from hiernn.data._tables.layout import Grouping, SharedOrder
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of, owners_of

_FEWEST, _NEARLY_ALL = 20, 0.8  # So many rows or groups show a habit, and not chance.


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
        are_kin = np.diff(times.owners()) == 0
        is_tie = np.diff(to_numpy(times.values))[are_kin] == 0
        is_one_file = np.diff(file_numbers(places := to_numpy(origins.values)))[are_kin] == 0
        steps = np.diff(places)[are_kin][is_one_file & ~is_tie]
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
    if ties and backwards >= max(_FEWEST, 10 * forwards):
        raise HiernnError(
            f"The file has its newest rows first, so those with the same '{time}' may be in reverse "
            f"too, and a forecast would see its future. {advice}"
        )
    for name, counts in pairs.items():
        differing, same, tied_differing, tied_same = map(int, counts)
        # So many ties would all agree by chance less than once in a million.
        is_telling = tied_same >= _FEWEST and (same / max(1, same + differing)) ** tied_same < 1e-6
        by_chance = (tied_same + tied_differing) * differing / max(1, same + differing)
        if is_telling and tied_differing <= by_chance / _FEWEST:
            raise HiernnError(
                f"Rows with the same '{time}' nearly always have the same '{name}', so they are one event, "
                f"and a forecast of one from another is no forecast. {advice}"
            )


def shared_order(blocks: Iterable[Block], grouping: Grouping, log: ReadLog) -> SharedOrder:
    """A last column restarts if the groups that overlap by it mostly begin at one value."""
    last = grouping.order[-1] if grouping.order else None
    if last is None or grouping.layout.time_format(last).nature == "dates":
        return "all"
    counts = sum((_neighbours(block, log) for block in blocks), Counter[str]())
    restarts = 2 * counts["overlap from one start"] > counts["overlap"]
    if last not in grouping.event_columns:
        return "time" if restarts else "all"
    all_overlap = counts["far, and overlap the first"] >= max(_FEWEST, _NEARLY_ALL * counts["far"])
    if counts["start apart"] and (restarts or all_overlap):
        raise HiernnError(
            f"'{last}' seems to count from the start of each group, so it cannot put the groups in "
            "order. Put a column that does before it in data.order_by."
        )
    return "none" if restarts else "all"


def _neighbours(block: Block, log: ReadLog) -> Counter[str]:
    """How each innermost group lies to the one before it, and to its sample's first."""
    times = Column.of(block, EVENT_TIME, log).leaves()
    if not len(times.array):
        return Counter()
    moments, bounds = _moments(block, log, "all"), offsets_of(times.lengths[-1])[:-1]
    starts, ends = (how.reduceat(moments, bounds) for how in (np.minimum, np.maximum))
    samples = times.owners()[bounds]
    firsts, are_kin = samples.searchsorted(samples), np.diff(samples) == 0
    overlaps, is_far = are_kin & (starts[1:] < ends[:-1]), np.arange(len(bounds)) > firsts + 1
    marks = {
        "overlap": overlaps,
        "overlap from one start": overlaps & (starts[1:] == starts[:-1]),
        "start apart": are_kin & (starts[1:] != starts[:-1]),
        "far": is_far,
        "far, and overlap the first": is_far & (starts < ends[firsts]),
    }
    return Counter({name: int(own.sum()) for name, own in marks.items()})


def _moments(block: Block, log: ReadLog, shared: SharedOrder) -> np.ndarray:
    """For each row, a number that rises with its place in time. Rows that tie have the same."""
    times = to_numpy(Column.of(block, EVENT_TIME, log).leaves().values)
    if shared != "all" or TIE_BREAK not in block.column_names:
        return times
    pairs = paired(times, to_numpy(Column.of(block, TIE_BREAK, log).leaves().values))
    return np.unique(pairs, return_inverse=True)[1].astype(np.float64)


def in_order_of_time(nesting: Nesting, schema: Schema) -> Nesting:
    """For the next item, and landmarks: a group that another interrupts goes on as a new group."""
    block, log, depth = nesting.block, nesting.log, nesting.rows.depth
    ranks = Column.of(block, ROW_RANK, log).leaves() if nesting.has(ROW_RANK) else None
    if ranks is None or not len(ranks.values):
        return nesting
    owners, shared = list(map(ranks.owners, range(depth))), schema.table.shared_order
    # Rows that tie are in the file's order, unless that means nothing, as among a basket's lines.
    is_by_rank = not nesting.has(EVENT_TIME) or (shared == "all" and not schema.has_unordered_items)
    moments = to_numpy(ranks.values) if is_by_rank else _moments(block, log, shared)
    order = stable_order(owners[0], moments)
    if (order[1:] > order[:-1]).all():
        return nesting

    starts = [owners[0].searchsorted(np.arange(len(block) + 1))]
    starts += [run_bounds(own[order]) for own in owners[1:]]
    lengths = [np.diff(inner.searchsorted(outer)) for outer, inner in pairwise(starts)]
    lengths.append(np.diff(starts[-1]))
    what = "times that a group goes on after another has interrupted it"
    log.note(f"{what}, and so is read as a new one", len(lengths[-1]) - len(ranks.lengths[-1]))
    columns = dict(zip(block.schema.names, block.columns, strict=True))
    of_samples = {it.name for it in schema.fields if not it.depth} - {*nesting.rows.fields}
    for name, lists in columns.items():
        if name in of_samples or not pa.types.is_list(lists.type):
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
    if times is None and schema.table.shared_order == "all":
        _refuse_unordered(nesting, schema)
    if times is None or not len(times.values) or len(times.lengths[1]) < 2:
        return nesting
    seconds, (groups, sizes, *_) = _moments(block, log, schema.table.shared_order), times.lengths
    own, samples = times.owners(1), owners_of(offsets_of(groups))
    starts = paired(samples, np.minimum.reduceat(seconds, run_bounds(own)[:-1]))
    homes = np.maximum(own, np.searchsorted(starts, paired(samples[own], seconds)) - 1)
    late = int(np.count_nonzero(homes != own))
    if not late:
        return nesting

    fields = [it for it in schema.fields if it.depth > 1 and it.name in nesting.rows.fields]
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


def _refuse_unordered(nesting: Nesting, schema: Schema) -> None:
    """With no `data.order_by`, an input of dates may still show that groups overlap."""
    for field in schema.fields:
        is_of_rows = field.depth == nesting.rows.depth and field.name in nesting.rows.fields
        if is_of_rows and isinstance(field.format, TimeFormat) and field.format.nature == "dates":
            column = Column.of(nesting.block, field.name, nesting.log).leaves()
            goes_back = np.diff(field.format.parse(column), prepend=np.nan) < 0
            samples, groups = (np.diff(column.owners(depth), prepend=-1) for depth in (0, 1))
            column.refuse(
                goes_back & (samples == 0) & (groups > 0),
                "is {}, before the last row of the group before it, so a forecast may see its "
                "future. Set data.order_by",
            )


def _obstacle(schema: Schema, rows: Rows) -> str:
    """Why rows cannot move to another group, if they cannot."""
    if rows.depth > 2:
        return "They lie in subgroups"
    if any(known.depth > 1 and not known.field.is_time for known in schema.known_inputs):
        return "data.known reads all the rows of the next group"
    return ""
