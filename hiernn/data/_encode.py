"""The one way from raw values to parts, for training, prediction and streams alike."""

from typing import NamedTuple

import numpy as np

from hiernn.data._blocks import (
    CUTOFF_ROWS,
    EVENT_TIME,
    SAMPLE_ID,
    descendants,
    lengths_of,
    sum_within,
)
from hiernn.data._nesting import Nesting, with_lines_filled
from hiernn.data._parse.names import Dictionary
from hiernn.data._samples import (
    CUTOFFS,
    EVENT_TIMES,
    HISTORY,
    IDS,
    SHARED,
    TIMES,
    Part,
    Parts,
    Samples,
    field_owner,
    is_target,
    lengths_column,
    part_column,
)
from hiernn.data._schema import Schema
from hiernn.ragged import folded, offsets_of

ROW_TIMES = f"rows.{TIMES}"  # when each group of a long table begins, for people to read

_STORED_TYPES = {
    "codes": "int32",
    "numbers": "float32",
    "seconds": "float64",
    "sizes": "int32",
    "known": "bool",
    TIMES: "float64",
}


class Encoded(NamedTuple):
    lengths: tuple[np.ndarray, ...]  # at each level
    parts: dict[str, Parts]  # by owner


class Encoder:
    """Encodes the blocks of one source, and builds up that source's dictionaries."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.dictionaries = {owner: Dictionary() for owner in schema.owners}
        self._counted_values = Dictionary()  # An outcome may count values that are no classes.

    def __call__(self, nesting: Nesting) -> Encoded:
        owners, parts = self._schema.owners, {}
        nesting.cells = self._schema.cells
        for owner in dict.fromkeys([field_owner(self._schema.leader), *owners]):
            kind, found = owners[owner], {}
            # An outcome's label depends on the cutoff.
            if not (is_target(owner) and self._schema.outcomes):
                source = nesting.of_target() if is_target(owner) else nesting
                found = kind.read(source.having(kind.name), self.dictionaries[owner])
            parts[owner] = {name: np.asarray(found[name], _STORED_TYPES[name]) for name in found}
        return Encoded(folded(nesting.lengths, self._schema.group_size), parts)

    def entries(self) -> dict[str, list[str]]:
        """The dictionary of each column of codes."""
        used = {owner: names for owner, names in self.dictionaries.items() if names.is_used}
        return {part_column(owner, "codes"): list(names) for owner, names in used.items()}

    def samples(self, nesting: Nesting) -> Samples:
        """Those of a block that stands alone."""
        return Samples.of(*self.columns(nesting), self._schema.levels, self.entries())

    def columns(self, nesting: Nesting) -> tuple[dict[str, Part], dict[str, np.ndarray]]:
        """A block's share of each column of `Samples`, and how much of each extent each sample has."""
        lengths, parts = self(nesting)
        # Where cutoffs are listed, a row of the block is a history, and each cutoff is a sample.
        lists_cutoffs = nesting.samples is not nesting
        of_rows = _Columns(HISTORY if lists_cutoffs else "0", len(nesting.block))
        of_samples = _Columns("0", len(nesting.samples.block)) if lists_cutoffs else of_rows
        for depth, level in enumerate(lengths):
            of_rows.counts[str(depth + 1)] = descendants(lengths[: depth + 1])
            if depth:
                of_rows.parts[lengths_column(depth)] = Part(str(depth), level.astype(np.int32))
        for owner, kind in self._schema.owners.items():
            home = of_rows if nesting.having(kind.name) is nesting else of_samples
            home.add(owner, parts[owner], self._schema.depth_of(kind))
        ids = [name.encode() for name in nesting.samples.block[SAMPLE_ID].to_pylist()]
        of_samples.counts[IDS] = np.array([len(name) for name in ids], np.int64)
        of_samples.parts[IDS] = Part(IDS, np.frombuffer(b"".join(ids), np.uint8))
        if nesting.is_history:
            self._add_times(nesting, of_rows)
        elif self._schema.leading_field.depth and nesting.has(EVENT_TIME):
            extent = self._schema.levels if self._schema.unfolded_levels == 1 else 1
            of_rows.parts[ROW_TIMES] = Part(str(extent), nesting.event_times(1).astype(np.float64))
        if not lists_cutoffs:
            return of_rows.parts, of_rows.counts
        of_samples.parts[CUTOFFS] = Part("0", np.asarray(nesting.samples.cutoffs))
        shared = of_rows.shared_by(lengths_of(nesting.block[CUTOFF_ROWS]))
        return of_rows.parts | of_samples.parts, shared | of_samples.counts

    def _add_times(self, nesting: Nesting, columns: "_Columns") -> None:
        schema = self._schema
        depth = min(nesting.rows.depth, schema.leading_field.depth)
        extent = str(schema.levels if depth == schema.unfolded_levels else depth)
        columns.parts[EVENT_TIMES] = Part(extent, nesting.event_times(depth))
        filled = with_lines_filled(nesting, schema.table.filled if schema.outcomes else {})
        has_dates = bool(schema.cutoffs and schema.cutoffs.has_dates)
        for outcome in schema.outcomes:
            dictionaries = self.dictionaries[outcome.owner], self._counted_values
            events, columns.counts[outcome.extent] = outcome.read(
                filled, *dictionaries, has_dates=has_dates
            )
            columns.parts |= events


class _Columns:
    """The columns of some rows, whose own extent is `top`, and how much of each extent a row has."""

    def __init__(self, top: str, rows: int) -> None:
        self._top = top
        self.parts: dict[str, Part] = {}
        self.counts = {top: np.ones(rows, np.int64)}

    def add(self, owner: str, parts: Parts, depth: int) -> None:
        extent = str(depth) if depth else self._top
        for name, values in parts.items():
            self.parts[part_column(owner, name)] = Part(extent, values)
        if "sizes" in parts:  # The members of sets have an extent of their own.
            members = f"{owner}.codes"
            self.counts[members] = sum_within(parts["sizes"], self.counts[extent])
            self.parts[part_column(owner, "codes")] = Part(members, parts["codes"])

    def shared_by(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """The counts, when each row has several samples that share all of it."""
        shared = {extent: np.full(samples.sum(), SHARED) for extent in self.counts}
        for extent, counts in self.counts.items():
            shared[extent][offsets_of(samples)[:-1]] = counts
        return shared
