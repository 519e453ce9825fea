"""What the times of a long table's rows show: rows that tie, and one order's lines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    Block,
    Column,
    ReadLog,
    file_numbers,
    nest,
    to_numpy,
)
from hiernn.data._nesting import Nesting, Rows, equality_codes
from hiernn.errors import HiernnError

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


def line_with_value(blocks: Iterable[Block], name: str, rows: Rows, log: ReadLog) -> int:
    """1 if as a rule only the first of an order's lines has a value, -1 if only the last; or else 0."""
    counts = np.zeros((2, 3), np.int64)
    for block in blocks:
        column = Column.of(block, name, log).leaves()
        if column.depth != rows.depth or not len(column.array):
            continue
        is_given, orders = equality_codes(column, rows) >= 0, _orders(block, log)
        is_blank = ~is_given & (np.bincount(orders, is_given) > 0)[orders]
        for own, step in zip(counts, (1, -1), strict=True):
            is_filled = is_blank & (_sources(is_given, orders, step) != np.arange(len(orders)))
            own += len(np.unique(orders[is_filled])), is_filled.sum(), is_blank.sum()
    found = (counts[:, 0] >= _FEWEST) & (counts[:, 1] >= (1 - 1 / _FEWEST) * counts[:, 2])
    return int(found[0]) or -int(found[1])


def with_lines_filled(nesting: Nesting, steps: Mapping[str, int]) -> Nesting:
    """A line with no value in these columns gets that of its order's line before it, or after it."""
    block, log = nesting.block, nesting.log
    for name, step in steps.items():
        if nesting.has(name) and (column := Column.of(block, name, log).leaves()).depth:
            sources = _sources(equality_codes(column, nesting.rows) >= 0, _orders(block, log), step)
            filled = nest(column.values.take(sources), column.lengths)
            block = block.set_column(block.schema.get_field_index(name), name, filled)
    return nesting if block is nesting.block else replace(nesting, block=block)


def _orders(block: Block, log: ReadLog) -> np.ndarray:
    """For each row, a number that it shares with its neighbours of one group, time and file."""
    times, origins = (Column.of(block, name, log).leaves() for name in (EVENT_TIME, ORIGIN))
    groups, files = times.owners(times.depth - 1), file_numbers(to_numpy(origins.values))
    is_new = np.any([key[1:] != key[:-1] for key in (groups, to_numpy(times.values), files)], 0)
    return np.append(0, is_new.cumsum())[: len(groups)]


def _sources(is_given: np.ndarray, orders: np.ndarray, step: int) -> np.ndarray:
    """For each row, the nearest in its order that has a value, looking against `step`; or itself."""
    own = np.arange(len(orders))
    latest = np.maximum.accumulate(np.where(is_given[::step], own, 0))
    nearest = own[::step][latest][::step]
    return np.where(is_given[nearest] & (orders[nearest] == orders), nearest, own)
