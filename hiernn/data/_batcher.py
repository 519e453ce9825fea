"""From parts to the arrays of a batch, with no loop over items and no torch."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hiernn.data._arrays import Arrays, FieldArrays
from hiernn.data._encode import Encoded
from hiernn.data._fields.tokens import TokenField
from hiernn.data._known_inputs import following, with_known
from hiernn.data._samples import FIRST_SCORED, SCORED, Parts, Samples, field_owner, part_column
from hiernn.data._schema import Schema
from hiernn.data._targets.next_item import NextItemTarget
from hiernn.data._targets.target import without_labels
from hiernn.ragged import GROUP_CLASSES, WAITS, CarriedHistory, Paths, offsets_of, owners_of, ranges

if TYPE_CHECKING:
    from hiernn.data._shortlist import Shortlist


class Batcher:
    """Applies a fitted schema to what was encoded with one source's dictionaries."""

    shortlist: "Shortlist | None" = None  # An evaluation may set it.

    def __init__(self, schema: Schema, dictionaries: Mapping[str, list[str]]) -> None:
        self.schema, self._dictionaries = schema, dictionaries

    @cached_property
    def ids(self) -> dict[str, np.ndarray]:
        """By owner, the model's id for each of the source's codes."""
        return {
            owner: kind.ids_of(self._dictionaries[column])
            for owner, kind in self.schema.owners.items()
            if (column := part_column(owner, "codes")) in self._dictionaries
        }

    @cached_property
    def unseen_labels(self) -> dict[str, tuple[str, ...]]:
        """By target, the source's labels that training never saw."""
        return {
            name: target.unseen_labels(self._dictionaries.get(target.owner, []))
            for name, target in self.schema.targets.items()
        }

    def __call__(self, samples: Samples) -> Arrays:
        samples = samples.load()
        lengths = tuple(map(samples.lengths, range(samples.levels)))
        parts = {owner: samples.parts(owner) for owner in self.schema.owners}
        arrays = self.arrays(Encoded(lengths, parts), samples.ids())
        for name, labels in arrays.targets.items() if FIRST_SCORED in samples.columns else ():
            is_scored = _are_scored(samples, arrays, self.schema.targets[name].model_depth)
            without_labels(labels.values, np.flatnonzero(~np.roll(is_scored, -1)))
        return arrays

    def arrays(self, encoded: Encoded, names: list[str], paths: Paths | None = None) -> Arrays:
        """The batch of some samples' parts.

        Args:
            paths: given if the samples are cutoffs that share their groups.
        """
        schema = self.schema
        parts = {owner: encoded.parts.get(owner, {}) for owner in schema.owners}
        for owner, ids in self.ids.items():
            parts[owner] = parts[owner] | {"codes": ids.take(parts[owner]["codes"])}
        offsets = tuple(map(offsets_of, encoded.lengths))
        fields = {
            field.title: field.arrays(field.in_groups(parts[owner], offsets[-1]))
            for owner, field in schema.owned_fields.items()
        }
        if schema.segments:
            offsets = schema.segments.cut(parts[field_owner(0)]["codes"], *offsets)
        arrays = Arrays(fields, offsets, ids=names, paths=paths)
        if schema.ranked:
            arrays = self._with_item_history(arrays, encoded.parts)
        if schema.known:
            arrays = with_known(arrays, schema.known_inputs, arrays, following(offsets[0]))
        if schema.summaries:
            arrays = schema.summary_reader.with_summaries(arrays, schema, parts)
        targets = {}
        for name, target in schema.targets.items():
            if target.has_column and not parts[target.owner]:  # It is only predicted for.
                continue
            if labels := target.batch_labels(arrays, parts[target.owner], self.unseen_labels[name]):
                targets[name] = labels
        return arrays._replace(targets=targets)

    @cached_property
    def _item_source(self) -> tuple[str | None, np.ndarray]:
        """The owner whose codes are the samples' item history, and the class of each code.

        It follows the source's names, so it also knows those that the input's vocabulary lacks. Where
        no input has the classes, a forecast's labels stand in, for the baselines and metrics alone.
        """
        target = self.schema.ranked
        assert target
        inputs = (
            owner
            for owner, field in self.schema.owners.items()
            if isinstance(field, TokenField) and field.name == target.source
        )
        owner = next(inputs, target.owner if target.shift else None)
        names = self._dictionaries.get(part_column(owner, "codes"), []) if owner else []
        return owner, target.ids_of_source(names, self.unseen_labels[target.name])

    def _with_item_history(self, arrays: Arrays, parts: Mapping[str, Parts]) -> Arrays:
        """`parts` still have the source's own codes."""
        target, (owner, ids) = self.schema.ranked, self._item_source
        assert target
        bounds = arrays.group_bounds(target.source_depth)
        if owner and (own := parts.get(owner)):
            if "sizes" in own:
                bounds = offsets_of(own["sizes"])[bounds]
            members = ids.take(own["codes"]), bounds
        else:
            members = bounds[:0], np.zeros_like(bounds)
        added: dict[str, FieldArrays] = {GROUP_CLASSES: members}
        if isinstance(target, NextItemTarget) and target.bins:
            gaps = self.schema.fields[target.clock].gaps(parts[field_owner(target.clock)])
            added[WAITS] = (gaps / target.unit).astype(np.float32)
        arrays = arrays._replace(fields=arrays.fields | added)
        arrays = arrays._replace(repeats=target.repeats(arrays, CarriedHistory()))
        if self.shortlist:
            self.shortlist.apply(arrays, self.schema)
        return arrays


def _are_scored(samples: Samples, arrays: Arrays, depth: int) -> np.ndarray:
    """Whether a split scores the forecast of each node at `depth`, or has it only as the past."""
    sizes = np.diff(arrays.offsets[0])
    marks = ranges(np.zeros_like(sizes), sizes) >= samples.columns[FIRST_SCORED].repeat(sizes)
    for level in range(1, depth + 1):
        if SCORED in samples.columns and samples.extents[SCORED] == str(level):
            marks &= samples.columns[SCORED]
        marks = marks[owners_of(arrays.offsets[level])] if level < depth else marks
    return marks
