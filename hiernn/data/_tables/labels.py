"""`data.labels`: a table with a row per sample, or with `data.cutoff` a row per sample and time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import CUTOFF, IS_ORPHAN, ORIGIN, SAMPLE_ID, Block
from hiernn.data._parse.clock import limits_of
from hiernn.data._parse.matching import KeyMatcher
from hiernn.data._read import Records
from hiernn.data._read.request import Request
from hiernn.data._tables.cutoffs import events_before, with_cutoffs
from hiernn.data._tables.empty_keys import with_keys
from hiernn.data._tables.side_tables import KeyedTable, add_rows
from hiernn.data._tables.timing import Timing

_BLOCK_BYTES = 16 << 20


class Labels:
    def __init__(
        self,
        records: Records,
        key: str | None,
        names: Sequence[str],
        timing: Timing,
        request: Request,
        *,
        is_loose: bool,
    ) -> None:
        self._journal, self._names = request.journal, names
        keyed = partial(with_keys, keys=[key] if key else [], request=request)
        self._table = KeyedTable(records, key, names, request.journal, keep=keyed)
        self._timing, self._settings = timing, request.settings
        self._is_predicting = not request.settings.target
        self._cutoffs: np.ndarray | None = None
        if cutoff := request.settings.cutoff:
            timing.show_cutoffs(self._table.column(cutoff))
        self._keys = KeyMatcher(list(self._table.rows_by_key), is_loose=is_loose)

    @property
    def lists(self) -> set[str]:
        """Its fields that hold lists."""
        return {name for name in self._names if pa.types.is_list(self._table.rows[name].type)}

    def attach(
        self, samples: Iterable[Block], blank: Block, *, keeps_orphans: bool, shares_histories: bool
    ) -> Iterator[Block]:
        """A sample for each label row, and one with nulls for each sample that has no such row.

        Args:
            blank: a block with the samples' columns, in case there is no other.
            keeps_orphans: label rows that match no sample come last, as empty samples.
            shares_histories: a block keeps one row for each history, which lists its label rows.
        """
        # The cutoffs are read on the events' clock, which is known once their first block is.
        samples = iter(samples)
        first = list(islice(samples, 1))
        if self._settings.cutoff:
            is_inclusive = self._settings.cutoff_inclusive
            self._cutoffs = limits_of(self._timing.cutoffs(), is_inclusive=is_inclusive)
        self._table.keep_one_row_per(self._cutoffs)

        join = self._listed if shares_histories else self._copied
        unmatched, name = dict(self._table.rows_by_key), self._table.name
        # A history with no cutoff has no place in time, so training must not see any of it.
        no_row = [] if shares_histories and not self._is_predicting else [-1]
        for block in chain(first, samples):
            keys = self._keys.matches(block[SAMPLE_ID].to_pylist())
            strangers = sum(key not in self._table.rows_by_key for key in keys)
            fate = "unlabelled" if no_row else "out"
            self._journal.note(f"samples with no row in {name}, left {fate}", strangers)
            for key in keys:
                unmatched.pop(key, None)
            matches = [self._table.rows_by_key.get(key, no_row) for key in keys]
            yield from join(block, matches, are_orphans=False)
            blank = block[:0]

        self._keys.report(name, self._journal)
        orphans = list(unmatched.values())
        if not keeps_orphans:
            self._journal.note(
                f"rows of {name} that belong to no sample here", sum(map(len, orphans))
            )
        elif orphans:
            firsts = [rows[0] for rows in orphans]
            empty = {field.name: pa.nulls(len(orphans), field.type) for field in blank.schema}
            empty[SAMPLE_ID] = self._table.keys.take(firsts)
            empty[ORIGIN] = self._table.column(ORIGIN).values.take(firsts)
            yield from join(pa.record_batch(empty), orphans, are_orphans=True)

    def _listed(self, block: Block, matches: list[list[int]], are_orphans: bool) -> Iterator[Block]:
        rows, counts = _flat(matches)
        if len(rows):
            ids = block.select([SAMPLE_ID]).take(np.arange(len(block)).repeat(counts))
            origins = self._table.rows[ORIGIN].take(rows.clip(0))
            labelled = self._labelled(ids.append_column(ORIGIN, origins), rows, are_orphans)
            yield with_cutoffs(block, labelled, counts)

    def _copied(self, block: Block, matches: list[list[int]], are_orphans: bool) -> Iterator[Block]:
        rows, counts = _flat(matches)
        positions = np.arange(len(block)).repeat(counts)
        # Each cutoff has its own copy of the events, so a block may have to be cut up.
        parts = 1 + block.nbytes * len(rows) // len(block) // _BLOCK_BYTES
        for part in np.array_split(np.arange(len(rows)), min(parts, len(rows))):
            copies = block.take(positions[part])
            if self._cutoffs is not None:
                copies = events_before(copies, _limits(self._cutoffs, rows[part]))
            yield self._labelled(copies, rows[part], are_orphans)

    def _labelled(self, block: Block, rows: np.ndarray, are_orphans: bool) -> Block:
        if self._cutoffs is not None:
            block = block.append_column(CUTOFF, pa.array(_limits(self._cutoffs, rows)))
        block = add_rows(block, self._table.rows, self._names, rows)
        return block.append_column(IS_ORPHAN, pa.repeat(are_orphans, len(block)))


def _limits(cutoffs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A sample with no label row sees all of its events."""
    return np.where(rows < 0, np.inf, cutoffs[rows])


def _flat(matches: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(chain.from_iterable(matches), np.int64), np.array(list(map(len, matches)))
