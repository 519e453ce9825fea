"""What the times of a long table's rows show: rows that tie, and one order's lines."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import EVENT_TIME, ORIGIN, Block, Column, ReadLog, nest, to_numpy
from hiernn.data._nesting import Nesting, Rows, equality_codes
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_FEWEST = 20  # So many rows or groups show a habit, and not chance.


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


def refuse_repeated_total(blocks: Iterable[Block], name: str, rows: Rows, log: ReadLog) -> None:
    """For an amount that is to be added up. The lines of one order share a group or a time."""
    pairs = np.zeros((rows.depth, 4), np.int64)  # by what an order may be; as in a forecast's ties
    for block in blocks:
        column, times = (Column.of(block, it, log).leaves() for it in (name, EVENT_TIME))
        if column.depth != rows.depth or not len(column.values):
            continue
        codes = equality_codes(column, rows)
        given = np.flatnonzero(codes >= 0)
        levels = list(map(column.owners, range(rows.depth)))
        are_kin, is_same = np.diff(levels[0][given]) == 0, np.diff(codes[given]) == 0
        for counts, order in zip(pairs, [to_numpy(times.values), *levels[1:]], strict=True):
            is_tie = order[given][1:] == order[given][:-1]
            counts += np.bincount((2 * is_tie + is_same)[are_kin], minlength=4)
    for differing, same, tied_differing, tied_same in pairs.tolist():
        by_chance = (tied_differing + tied_same) * differing / max(1, differing + same)
        # Two orders may share a day, so a few of those rows may differ.
        if by_chance >= _FEWEST and tied_differing < by_chance / 4:
            raise HiernnError(
                f"Rows of one time or group nearly always have the same '{name}', so it may be an "
                f"order's total, repeated on each line. To count it once, set future.per={name}:COLUMN, "
                f"where COLUMN names the order. If each row has its own, set future.per={name}:row."
            )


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
