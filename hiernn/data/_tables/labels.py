"""`data.labels`: a table with a row for each sample, or for each of a history's cutoffs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    CUTOFF,
    CUTOFF_ROWS,
    IS_ORPHAN,
    ORIGIN,
    SAMPLE_ID,
    Block,
    nest,
    to_numpy,
)
from hiernn.data._nesting import events_before
from hiernn.data._parse.clock import limits_of
from hiernn.data._parse.matching import KeyMatcher
from hiernn.data._read import Records, Request, find, require
from hiernn.data._read.request import without_empty_keys
from hiernn.data._tables.joins import add_rows, keyed_rows, open_side_table, without_repeats
from hiernn.errors import HiernnError, suggest
from hiernn.ragged import offsets_of, ranges

_BLOCK_BYTES = 16 << 20


class LabelTable:
    """A label table, read whole.

    Args:
        wanted: the fields to read, from this table or from the data.
        id_field: the field that names the data's samples.

    Attributes:
        names: the fields that this table gives.
    """

    def __init__(
        self, wanted: Sequence[str], id_field: str | None, request: Request, *, is_training: bool
    ) -> None:
        self._is_training = is_training
        self._settings, self._log = settings, log = request.settings, request.log
        table, key = open_side_table(settings.labels, request), settings.labels_key or id_field
        if settings.meds:  # A task's folder may also hold its configuration and its logs.
            table.paths = [it for it in table.paths if it.suffix == ".parquet"] or table.paths
        self.names = [name for name in wanted if find(name, table.own_fields) and name != id_field]
        if table.is_arrays and len(settings.targets) == len(table.own_fields) == 1:
            self.names = settings.targets  # A lone array takes the name that it is asked for.
            table = open_side_table(settings.labels, Request(settings, log, self.names))
        elif settings.cutoff:
            require(settings.cutoff, table.own_fields, table.name)
            self.names = list(dict.fromkeys([*self.names, settings.cutoff]))
        _check_key(key, table)
        self._is_positional = key is None
        keys = [key] if key else []
        blocks = (without_empty_keys(rows, keys, request) for rows in table.read(keys + self.names))
        self.name, self.own_fields = table.name, table.own_fields
        self.rows = keyed_rows(blocks, key, table.name, log)

    def attach(
        self,
        samples: Iterable[Block],
        cutoffs: np.ndarray | None,
        blank: Block,
        *,
        keeps_orphans: bool,
        as_histories: bool,
    ) -> Iterator[Block]:
        """A sample for each label row, and one with nulls for each sample that has no such row.

        Args:
            cutoffs: the seconds of each row's cutoff.
            blank: a block with the samples' columns, in case there is no other.
            keeps_orphans: label rows that match no sample come last, as empty samples.
            as_histories: a block keeps one row for each history, which lists its label rows.
        """
        table, identity = self.rows, [SAMPLE_ID]
        as_histories &= cutoffs is not None
        if cutoffs is not None:
            limits = limits_of(cutoffs, is_inclusive=self._settings.cutoff_inclusive)
            table, identity = table.append_column(CUTOFF, pa.array(limits)), [SAMPLE_ID, CUTOFF]
        table = without_repeats(table, identity, self.names, self.name, self._log)
        keys = table[SAMPLE_ID].dictionary_encode()
        places = {key: place for place, key in enumerate(keys.dictionary.to_pylist())}
        matcher, is_orphan = KeyMatcher(list(places)), np.ones(len(places) + 1, bool)
        # After the keys' own rows comes row -1, for the samples that have none. But a history with
        # no cutoff has no place in time, so training must not see any of it.
        keeps_strangers = not (as_histories and self._settings.target)
        by_key = np.append(np.argsort(to_numpy(keys.indices), kind="stable"), -1)
        counts = np.append(np.bincount(to_numpy(keys.indices)), int(keeps_strangers))
        starts, join = offsets_of(counts)[:-1], self._listed if as_histories else self._copied

        count = 0
        for block in samples:
            count += len(block)
            ids = matcher.matches(block[SAMPLE_ID].to_pylist())
            found = np.array([places.get(key, -1) for key in ids], np.int64)
            fate = "unlabelled" if keeps_strangers else "out"
            self._log.note(f"samples with no row in {self.name}, left {fate}", (found < 0).sum())
            is_orphan[found], blank = False, block[:0]
            if len(rows := by_key[ranges(starts[found], counts[found])]):
                yield from join(block, table, rows, counts[found], False)

        if self._is_positional and count != len(table):
            raise HiernnError(
                f"The data has {count:,} samples, and {self.name} has {len(table):,} labels. "
                "The first axis of each array must be its samples."
            )
        if self._is_training and count and is_orphan[:-1].all():
            raise HiernnError(
                f"No key of {self.name}, such as '{table[SAMPLE_ID][0]}', is one of the data's, such "
                f"as '{ids[0]}'. Write both alike, or name the right column with data.labels_key."
            )
        matcher.report(self.name, self._log)
        found = np.flatnonzero(is_orphan[:-1])
        rows = by_key[ranges(starts[found], counts[found])]
        if not keeps_orphans:
            self._log.note(f"rows of {self.name} that belong to no sample here", len(rows))
        elif len(rows):
            empty = {field.name: pa.nulls(len(found), field.type) for field in blank.schema}
            empty |= {name: table[name].take(by_key[starts[found]]) for name in (SAMPLE_ID, ORIGIN)}
            yield from join(pa.record_batch(empty), table, rows, counts[found], True)

    def _listed(
        self, block: Block, table: Block, rows: np.ndarray, counts: np.ndarray, are_orphans: bool
    ) -> Iterator[Block]:
        if not counts.all():
            block, counts = block.filter(counts > 0), counts[counts > 0]
        ids = block.select([SAMPLE_ID]).take(np.arange(len(block)).repeat(counts))
        ids = ids.append_column(ORIGIN, table[ORIGIN].take(rows.clip(0)))
        labelled = self._labelled(ids, table, rows, are_orphans)
        last_cutoffs = np.maximum.reduceat(_limits(table, rows), offsets_of(counts)[:-1])
        listed = nest(labelled.to_struct_array(), [counts])
        yield events_before(block, last_cutoffs).append_column(CUTOFF_ROWS, listed)

    def _copied(
        self, block: Block, table: Block, rows: np.ndarray, counts: np.ndarray, are_orphans: bool
    ) -> Iterator[Block]:
        positions = np.arange(len(block)).repeat(counts)
        # Each cutoff has its own copy of the events, so a block may have to be cut up.
        parts = 1 + block.nbytes * len(rows) // len(block) // _BLOCK_BYTES
        for part in np.array_split(np.arange(len(rows)), min(parts, len(rows))):
            copies = block.take(positions[part])
            if self._settings.cutoff:
                copies = events_before(copies, _limits(table, rows[part]))
            yield self._labelled(copies, table, rows[part], are_orphans)

    def _labelled(self, block: Block, table: Block, rows: np.ndarray, are_orphans: bool) -> Block:
        if self._settings.cutoff:
            block = block.append_column(CUTOFF, pa.array(_limits(table, rows)))
        block = add_rows(block, table, self.names, rows)
        return block.append_column(IS_ORPHAN, pa.repeat(are_orphans, len(block)))


def _check_key(key: str | None, table: Records) -> None:
    if key is None and not table.is_arrays:
        raise HiernnError(
            "data.labels is joined on the field that names a sample: set data.id or data.levels."
        )
    if key is not None and not find(key, table.fields):
        raise HiernnError(
            f"{table.name} has no field '{key}' to join on. Name its key with data.labels_key. "
            + suggest(key, table.own_fields)
        )


def _limits(table: Block, rows: np.ndarray) -> np.ndarray:
    """A sample with no label row sees all of its events."""
    return np.where(rows < 0, np.inf, to_numpy(table[CUTOFF])[rows])
