"""What a source's events show of it: repeated amounts, files that overlap, and stale tables.

Most of that is tallied in the source's log, and is judged once all of it has been read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    ORIGIN,
    Column,
    ReadLog,
    codes_of,
    file_numbers,
    first_equal,
    to_numpy,
)
from hiernn.data._nesting import Nesting, equality_codes, singles
from hiernn.data._parse.names import mix
from hiernn.errors import HiernnError

_FEWEST = 20  # So many rows show a habit, and not chance.
_FILES_APART = 16  # Any further files share one tally.
_LEAST_AGREEING = 0.3  # of the ties. The lines of an order often have one price by chance.
_MOST_SPREAD = 0.1  # the share of an order's later lines that may lie apart from its first
# A table with fewer events or keys, or a smaller part of the labels, may end early, as births do.
_FEWEST_EVENTS, _FEWEST_KEYS, _LEAST_SHARE = 100, 10, 0.25
_FEWEST_COPIES, _LEAST_COPIED = 5, 0.8  # Some rows may have changed between two exports.
_TIMES_KEPT = 2_000  # of each table in each block


class Counted(NamedTuple):
    """A block's events that count, by history and then by time. `rows` are their places in it."""

    rows: np.ndarray
    owners: np.ndarray
    times: np.ndarray
    amounts: np.ndarray


class TableEnd(NamedTuple):
    time: float
    longest_silence: float  # between two of its events


def first_lines(
    events: Counted, name: str, orders: Column | None, nesting: Nesting, moment: float
) -> np.ndarray:
    """Whether each event's amount is to be added, and is no repeat of an order's total.

    Args:
        orders: the column that names them, if the user gave one. A looked-up row may be one too.
        moment: the longest time between two lines of one order.
    """
    origins = Column.of(nesting.block, ORIGIN, nesting.log).leaves()
    groups = [origins.owners(depth)[events.rows] for depth in range(1, origins.depth)]
    codes, places = np.full(len(events.rows), -1), np.arange(len(events.rows))
    if orders:
        codes = equality_codes(singles(orders), nesting.rows)[events.rows]
    elif name in nesting.rows.headers and nesting.has(ORIGIN + name):
        codes = to_numpy(Column.of(nesting.block, ORIGIN + name, nesting.log).leaves().values)
        codes = codes[events.rows]
    firsts = np.where(codes < 0, places, first_equal(events.owners, pa.array(codes)))
    tally = nesting.log.formats.setdefault(_Repeats, {}).setdefault(name, _Repeats(len(groups)))
    if orders:
        for row in events.rows[events.amounts != events.amounts[firsts]][:1]:
            orders.fail(row, f"names an order whose rows differ in '{name}'. Check future.per")
    else:
        is_apart = events.times - events.times[firsts] > moment
        tally.later += int((firsts != places).sum())
        tally.apart += int(np.all([is_apart, *(own != own[firsts] for own in groups)], 0).sum())

    loose = np.flatnonzero((codes < 0) & (events.amounts != 0))
    files = file_numbers(to_numpy(origins.values)[events.rows[loose]]).clip(max=_FILES_APART - 1)
    are_kin = (np.diff(events.owners[loose]) == 0) & (np.diff(files) == 0)
    cells = 4 * files[1:] + (np.diff(events.amounts[loose]) == 0)
    ties = [np.diff(events.times[loose]) <= moment, *(np.diff(own[loose]) == 0 for own in groups)]
    for pairs, is_tie in zip(tally.pairs, ties, strict=True):
        pairs += np.bincount((cells + 2 * is_tie)[are_kin], minlength=pairs.size).reshape(-1, 4)
    return firsts == places


class _Repeats:
    """
    Attributes:
        later, apart: the lines after a looked-up row's first, and those at other times and groups.
        pairs: (times or each level, files, 4) neighbours that tie or not, and are equal or not.
    """

    def __init__(self, levels: int) -> None:
        self.later = self.apart = 0
        self.pairs = np.zeros((1 + levels, _FILES_APART, 4), np.int64)

    def doubt(self, name: str) -> str:
        if self.apart > _MOST_SPREAD * self.later:
            return (
                f"Events at different times look up one '{name}', so it may be a price or a total"
            )
        counts = np.concatenate([self.pairs.reshape(-1, 4), self.pairs.sum(1)])
        if any(_ties_agree(*own) for own in counts.tolist()):
            return f"Rows of one time or group repeat their '{name}', so it may be an order's total"
        return ""


def _ties_agree(differing: int, same: int, tied_differing: int, tied_same: int) -> bool:
    """Whether the neighbours that tie have one amount always, or far more often than the others."""
    ties, others = tied_differing + tied_same, differing + same
    by_chance = ties * differing / max(1, others)
    if by_chance >= _FEWEST and tied_differing < by_chance / 4:
        return True
    if tied_same >= _FEWEST and not tied_differing:  # One fee may be a line's or an order's.
        return True
    # Where times are only days, many ties are two orders. Then it is telling if others hardly agree.
    share = max(_LEAST_AGREEING, _FEWEST * (same + 1) / (differing + 1))
    return tied_same >= max(_FEWEST, share * ties)


def refuse_repeats(log: ReadLog, filled: Iterable[str], *, is_training: bool) -> None:
    """In the `filled` columns, one line's value holds for all of its order's lines."""
    for name, tally in log.formats.get(_Repeats, {}).items():
        if doubt := tally.doubt(name):
            for column in filled:
                doubt += f", and future.where takes one line's '{column}' for all of them"
            if not is_training:
                doubt += ". Training's did not, so give each total only once. Or train again"
            raise HiernnError(
                f"{doubt}. future.per={name}:COLUMN counts it once for each order, which "
                f"COLUMN names, and future.per={name}:row counts it at every row."
            )


def refuse_copies(nesting: Nesting) -> None:
    """Refuse two files whose rows are the same, as far as they are read, in the period that both have."""
    origins = Column.of(nesting.block, ORIGIN, nesting.log).leaves()
    if not origins.depth:
        return
    files, owners = file_numbers(to_numpy(origins.values)), origins.owners()
    times = nesting.event_times(origins.depth)
    are_tied = (times[1:] == times[:-1]) & (owners[1:] == owners[:-1])
    if not (are_tied & (files[1:] != files[:-1])).any():
        return
    # Two tables of `data.events` may well have rows that look alike.
    tables = np.array([nesting.log.tables.get(file, 0) for file in range(files.max() + 1)])
    hashes = mix(mix(times.view(np.uint64), owners), tables[files])
    for name in filter(nesting.has, nesting.rows.fields):
        column = Column.of(nesting.block, name, nesting.log).leaves()
        if column.depth == origins.depth and not pa.types.is_nested(column.value_type):
            hashes = mix(hashes, codes_of(column.array))
    firsts = files[first_equal(owners, pa.array(hashes))]
    is_copy = (firsts != files) & np.isfinite(times)
    pairs = Counter(zip(firsts[is_copy].tolist(), files[is_copy].tolist(), strict=True))
    for pair, _ in pairs.most_common(1):
        rows = [(files == file) & np.isfinite(times) for file in pair]
        start, end = max(times[own].min() for own in rows), min(times[own].max() for own in rows)
        # Busy keys have equal rows by chance, but not equally many.
        is_shared = (start <= times) & (times <= end)
        one, other = (mix(*np.unique(hashes[own & is_shared], return_counts=True)) for own in rows)
        same = np.intersect1d(one, other)
        if len(same) >= max(_FEWEST_COPIES, _LEAST_COPIED * min(len(one), len(other))):
            row = int((is_copy & rows[1] & (firsts == pair[0])).argmax())
            raise HiernnError(
                f"{origins.locate(row)} is also in {nesting.log.files[pair[0]][0]}, like most rows of "
                "the period that both files cover, so those events would count twice. Give each once; "
                "or, if they are different events, give one of the files as data.events."
            )


def note_tables(events: Counted, tables: pa.Array | None, nesting: Nesting, owner: str) -> None:
    """`tables` names each row's. Without it, a source's few files are compared."""
    log = nesting.log
    if tables is not None:
        encoded = tables.take(events.rows).dictionary_encode()
        names, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices)
    elif 1 < len(log.files) <= _FILES_APART:
        origins = Column.of(nesting.block, ORIGIN, log).leaves().values
        names = [name for name, _ in log.files_to_store]
        codes = file_numbers(to_numpy(origins)[events.rows])
    else:
        return
    noted = log.formats.setdefault((_Table, owner), defaultdict(_Table))
    for code in np.unique(codes).tolist():
        _, owners, times, amounts = (column[codes == code] for column in events)
        table = noted[names[code]]
        table.events += len(times)
        table.keys += len(np.unique(owners))
        table.amount += float(np.abs(amounts).sum())
        table.times += [*times[:: 1 + len(times) // _TIMES_KEPT].tolist(), float(times.max())]


@dataclass
class _Table:
    events: int = 0
    keys: int = 0
    amount: float = 0
    times: list[float] = field(default_factory=list)  # some of them, with the last


def table_ends(log: ReadLog, owner: str, *, are_files: bool) -> dict[str, TableEnd]:
    """Those of the tables that give a large part of the labels, by their events or their amounts."""
    tables: dict[str, _Table] = log.formats.get((_Table, owner), {})
    events = sum(it.events for it in tables.values())
    amount = sum(it.amount for it in tables.values())
    spans, ends = [(min(it.times), max(it.times)) for it in tables.values()], {}
    for name, table in tables.items():
        times = np.unique(table.times)
        share = max(table.events / events, table.amount / (amount or 1))
        # One file for each year is no stale table: the next one begins where it ends.
        is_beside = any(first < np.median(times) and last > times[-1] for first, last in spans)
        is_a_table = not are_files or (is_beside and table.keys >= _FEWEST_KEYS)
        if is_a_table and share >= _LEAST_SHARE and table.events >= _FEWEST_EVENTS:
            ends[name] = TableEnd(float(times[-1]), float(np.diff(times).max(initial=0)))
    return ends
