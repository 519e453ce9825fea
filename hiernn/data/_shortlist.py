"""Which classes a ranking may have: `exclude=seen` and `candidates`."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import UNTYPED, ReadLog
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.names import KEY_FORMAT
from hiernn.data._read import Records, Request, require
from hiernn.data._read.memory import is_table
from hiernn.data._schema import Schema
from hiernn.data._tables.layout import LevelKey
from hiernn.data._targets.ranked import RankedTarget
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import Repeats, owners_of

_log = logging.getLogger(__name__)

_EVERYONE = None  # in place of a sample's key


class Shortlist:
    """
    Args:
        exclude: "seen" leaves out what a sample has had.
        candidates: a list of labels; a dict of such lists by key; or a table, or its path, that has
            the target's column and perhaps the key's. A key that it lacks gets no ranking.
        key: the column that names a sample, unless the data is a long table.
    """

    def __init__(self, schema: Schema, exclude: object, candidates: Any, key: str | None) -> None:
        if not (target := schema.ranked):
            raise HiernnError(
                "exclude and candidates are for a model of the next item or the next set."
            )
        if exclude not in (None, "seen"):
            raise HiernnError(f"exclude can only be seen, not '{exclude}'.")
        if exclude and not target.source:
            raise HiernnError(
                "exclude=seen needs a model that has the target's column as a category in data.inputs."
            )
        if levels := schema.table.levels:
            key = LevelKey.parse(levels[0]).column
        self._excludes_seen, self._labels = bool(exclude), None
        if candidates is not None:
            self._labels = _by_key(candidates, target.source or target.name, key or "id")
            given = list(dict.fromkeys(label for own in self._labels.values() for label in own))
            unknown = [given[at] for at in np.flatnonzero(_classes(target, given) < 0)]
            if not given:
                raise HiernnError("candidates has no labels.")
            if len(unknown) == len(given):
                raise HiernnError(f"The model knows none of the candidates: {abridge(unknown)}.")
            if unknown:
                _log.warning(
                    f"The model cannot rank {len(unknown):,} of the candidates, which it has never "
                    f"seen: {abridge(unknown)}."
                )

    def apply(self, arrays: Arrays, schema: Schema) -> None:
        """Marks the batch's history, so that every ranking of it obeys."""
        target, history = schema.ranked, arrays.repeats
        assert target
        assert history is not None
        allowed = None
        if (labels := self._labels) is not None:
            keys = [_EVERYONE] * len(arrays.ids) if _EVERYONE in labels else arrays.ids
            by_key = {key: _classes(target, labels.get(key, [])) for key in set(keys)}
            depth = target.model_depth
            owners = owners_of(arrays.bounds(depth)) if depth else range(len(keys))
            allowed = [by_key[keys[owner]] for owner in owners]
        history.barred = partial(_barred, history if self._excludes_seen else None, allowed)


def _barred(
    seen: Repeats | None, allowed: list[np.ndarray] | None, rows: np.ndarray, classes: range
) -> np.ndarray:
    # The last column takes the classes that are out of the range.
    marks = np.full((len(rows), len(classes) + 1), allowed is not None)

    def columns(ids: np.ndarray) -> np.ndarray:
        return np.where((ids >= classes.start) & (ids < classes.stop), ids - classes.start, -1)

    for place, row in enumerate(rows.tolist()) if allowed is not None else ():
        marks[place, columns(allowed[row])] = False  # type: ignore[index]
    if seen is not None:
        distinct, places = np.unique(rows, return_inverse=True)
        pairs, had = seen.pairs(distinct, forgets=False), np.zeros_like(marks[: len(distinct)])
        had[np.searchsorted(distinct, pairs.targets), columns(pairs.classes)] = True
        marks |= had[places]
    return marks[:, :-1]


def _classes(target: RankedTarget, labels: list[str]) -> np.ndarray:
    """-1 for a label that the model lacks."""
    names = target.format.parse(pa.array(labels, UNTYPED)).fill_null("").to_pylist()
    ids = target.ids_of_source(names, ())[:-1]
    return np.where(ids < target.outputs, ids, -1)


def _by_key(candidates: Any, column: str, key: str) -> dict[str | None, list[str]]:
    if isinstance(candidates, Mapping):
        keys = KEY_FORMAT.parse(pa.array(_texts(candidates), UNTYPED)).to_pylist()
        return dict(zip(keys, map(_texts, candidates.values()), strict=True))
    if isinstance(candidates, str | os.PathLike):
        candidates = [os.fspath(candidates)]
    elif not is_table(candidates):
        return {_EVERYONE: _texts(candidates)}
    table = Records(candidates, Request(ReadingSettings(), ReadLog(), [column, key]))
    names = [require(column, table.own_fields, table.name)]
    names += [require(key, table.own_fields, table.name)] if len(table.own_fields) > 1 else []
    found = defaultdict(list)
    for block in table.read(names):
        labels, *of_keys = (block[name] for name in names)
        keys = KEY_FORMAT.parse(of_keys[0]).to_pylist() if of_keys else [_EVERYONE] * len(block)
        for owner, label in zip(keys, labels.to_pylist(), strict=True):
            if label is not None and (owner is not None or not of_keys):
                found[owner].append(str(label))
    return dict(found)


def _texts(values: Iterable[object]) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise HiernnError(f"candidates has {values!r} where a list of labels is expected.")
    return list(map(str, values))
