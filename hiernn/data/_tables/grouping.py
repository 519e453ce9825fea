"""A long table's rows, in any order, sorted and nested into samples.

Sorting brings each sample's rows together and into order, and may spill to disk. A block of whole
samples is then grouped in memory, where that is much cheaper.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._alongside import for_each, mapped
from hiernn.data._blocks import (
    EVENT_TIME,
    ORIGIN,
    ROW_RANK,
    SAMPLE_ID,
    Block,
    Column,
    Journal,
    file_numbers,
    nest,
    to_numpy,
)
from hiernn.data._parse.names import as_keys
from hiernn.data._tables.keys import LevelKey
from hiernn.data._tables.side_tables import common_schema
from hiernn.data._tables.sorting import by_sample, run_starts
from hiernn.data._tables.spool import Spool
from hiernn.data._tables.time_columns import TimeColumns
from hiernn.data._tables.timing import Timing
from hiernn.ragged import owners_of


class Grouping:
    """Nests rows by their keys.

    Args:
        levels: the keys, outermost first.
        timing: has the columns that order rows, and gives each row its time.
        by_file: samples are files, and two with one name in different folders are distinct.
        fallbacks: for each ordering column that may have missing values, where those rows go.
    """

    def __init__(
        self,
        levels: Sequence[LevelKey],
        timing: Timing,
        by_file: bool,
        times: TimeColumns,
        journal: Journal,
        fallbacks: Mapping[str, float],
    ) -> None:
        self._levels, self._by_file = levels, by_file
        self._timing, self._order = timing, timing.order
        self._times, self._journal, self._fallbacks = times, journal, fallbacks
        self._timed = list(
            dict.fromkeys([*self._order, *(key.column for key in levels if key.count)])
        )

    def nest(self, rows: Iterable[Block], kept: Sequence[str], scratch: Path) -> Iterator[Block]:
        """Blocks of samples in order of first appearance, with the fields `kept` and the samples' ids."""
        spool = Spool(scratch)

        def survey(block: Block) -> None:
            for name in self._timed:
                self._times.survey(self._scalars(block, name))
            spool.append(block)

        for_each(rows, survey)
        if not spool.schemas:
            return
        if self._order:
            self._timing.settle(lambda name: (self._seconds(block, name) for block in spool.peek()))
        # Threads share the formats, so all of those are settled first.
        formats = {name: self._times.format(name) for name in self._timed}
        for key in self._levels:
            if key.unit and formats[key.column].unit == "plain":
                self._journal.note(f"column of plain numbers, '{key.column}', read as seconds")
        schema = common_schema(spool.schemas, "The table")
        types = pa.schema(
            field for field in schema if field.name.removeprefix(ORIGIN) in ("", *kept)
        )
        order = [f"o{index}" for index in range(len(self._order))]
        keyed = mapped(partial(self._keyed, types=types), spool)
        for block in by_sample(keyed, order, spool.nbytes, scratch):
            yield self._nest_sorted(block, types)

    def _scalars(self, block: Block, name: str) -> Column:
        column = Column.of(block, name, self._journal)
        if pa.types.is_list(column.values.type):
            column.fail(0, "holds lists, so it cannot group or order rows")
        return column

    def _keyed(self, block: Block, types: pa.Schema) -> Block:
        """Rows with their sort keys, under names that are safe in SQL."""
        times = {name: self._seconds(block, name) for name in self._timed}
        columns = {
            f"c{index}": block[field.name].cast(field.type) for index, field in enumerate(types)
        }
        columns |= {f"o{index}": times[name] for index, name in enumerate(self._order)}
        if self._order:
            columns["t"] = self._timing.events(times)
        for index, level in enumerate(self._levels):
            if level.count:
                columns[f"k{index}"] = self._buckets(level, times[level.column])
            elif level.column in self._fallbacks:
                columns[f"k{index}"] = times[level.column]
            else:
                columns[f"k{index}"] = as_keys(self._scalars(block, level.column))
        if self._by_file:
            columns["id"], columns["k0"] = columns["k0"], file_numbers(to_numpy(block[ORIGIN]))
        return pa.record_batch(columns)

    def _buckets(self, level: LevelKey, seconds: np.ndarray) -> np.ndarray:
        """Static rows, whose time is minus infinity, have a bucket of their own."""
        is_static = np.isinf(seconds)
        buckets = level.buckets(np.where(is_static, 0, seconds), self._times.format(level.column))
        return np.where(is_static, seconds, buckets)

    def _seconds(self, block: Block, name: str) -> np.ndarray:
        column = self._scalars(block, name)
        seconds = self._times.format(name).parse(column)
        if name in self._fallbacks:
            return np.where(np.isnan(seconds), self._fallbacks[name], seconds)
        column.refuse(np.isnan(seconds), "is missing, so its row has no place in the order")
        return seconds

    def _nest_sorted(self, rows: Block, types: pa.Schema) -> Block:
        starts = [run_starts(to_numpy(rows["sample"]))]
        if self._order:
            origins = rows[f"c{types.get_field_index(ORIGIN)}"]
            self._timing.check_order(rows["t"], rows["sample"], origins)
        rows = rows.append_column(ROW_RANK, pa.array(np.arange(len(rows), dtype=np.int32)))
        for depth in range(1, len(self._levels)):
            firsts = _first_of_kin(owners_of(starts[-1]), rows[f"k{depth}"])
            order = np.argsort(firsts, kind="stable")  # Groups go by their earliest row.
            rows = rows.take(order)
            starts.append(run_starts(firsts[order]))
        lengths = [np.diff(np.searchsorted(inner, outer)) for outer, inner in pairwise(starts)]
        lengths.append(np.diff(starts[-1]))
        columns = {
            field.name: nest(rows[f"c{index}"].cast(field.type), lengths)
            for index, field in enumerate(types)
        }
        if self._order:
            columns[EVENT_TIME] = nest(rows["t"], lengths)
            columns[ROW_RANK] = nest(rows[ROW_RANK], lengths)
        ids = rows["id" if self._by_file else "k0"].take(starts[0][:-1])
        return pa.record_batch({**columns, SAMPLE_ID: ids.cast(pa.string())})


def _first_of_kin(parents: np.ndarray, keys: pa.Array) -> np.ndarray:
    """For each row, the first that has the same parent and the same key."""
    codes = to_numpy(keys.dictionary_encode().indices)
    _, firsts, kin = np.unique(parents * len(codes) + codes, return_index=True, return_inverse=True)
    return firsts[kin]
