"""What a catalogue says of each class, for `model.head.attributes`."""

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import SAMPLE_ID, Block, ReadLog
from hiernn.data._fields.tokens import Measurement, TokenField
from hiernn.data._nesting import Nesting, Rows
from hiernn.data._parse.matching import Matcher
from hiernn.data._parse.names import Dictionary
from hiernn.data._schema import Schema
from hiernn.data._targets.next_item import NextItemTarget
from hiernn.errors import HiernnError
from hiernn.ragged import UNKNOWN_TOKEN, offsets_of, owners_of, ranges

Bags = tuple[np.ndarray, np.ndarray]  # flat token ids, and the offsets that divide them by class


def with_catalogue(schema: Schema) -> Schema:
    """A fitted next item also ranks the rows of its catalogue that training lacks."""
    if not isinstance(target := schema.ranked, NextItemTarget):
        return schema
    for name in target.attributes:
        keys = target.format.parse(_catalogue(schema, name)[SAMPLE_ID])
        target = target.with_catalogue(keys.drop_null().unique().to_pylist())
    return schema.with_targets([target])


def class_tokens(schema: Schema) -> dict[str, Bags]:
    """By input, the tokens that make up each class: its own, and those of its attributes."""
    target = schema.ranked
    assert target
    field = next(
        it for it in schema.fields if it.name == target.source and isinstance(it, TokenField)
    )
    own = field.ids_of(target.names)[:-1]
    found = {field.name: (own, np.arange(len(own) + 1))}
    if isinstance(target, NextItemTarget):
        own[target.trained - target.ends :] = UNKNOWN_TOKEN
        found |= {name: _attribute(schema, target, name) for name in target.attributes}
    return {name: _without_unknown(*bags) for name, bags in found.items()}


def _catalogue(schema: Schema, name: str) -> Block:
    key = schema.fields[0].name
    for lookup in schema.table.lookups:
        if name in lookup.names and lookup.key == key and lookup.content:
            return lookup.rows
    raise HiernnError(
        f"model.head.attributes names '{name}', which must be a column of a table in data.join "
        f"that has a row for each '{key}'."
    )


def _attribute(schema: Schema, target: NextItemTarget, name: str) -> Bags:
    rows, field = _catalogue(schema, name), next(it for it in schema.fields if it.name == name)
    if not isinstance(field, TokenField) or isinstance(field, Measurement):
        raise HiernnError(
            f"model.head.attributes takes categories, sets and text, and '{name}' is none of "
            "those. Name it in data.categorical, or leave it only in data.inputs."
        )
    log, dictionary = ReadLog(), Dictionary()
    log.open("the catalogue", "row")
    cells = {column: own.updated(depth=0) for column, own in schema.cells.items()}
    parts = field.updated(depth=0).read(Nesting(rows, log, "", Rows(), cells=cells), dictionary)
    ids = field.ids_of(list(dictionary))[parts["codes"]]
    sizes = parts.get("sizes", np.ones(len(rows), np.int64))
    keys = target.format.parse(rows[SAMPLE_ID].cast(pa.string())).fill_null("").to_pylist()
    places = np.array(Matcher(keys).places(target.names))
    sizes, starts = np.append(sizes, 0)[places], offsets_of(sizes)[places]
    return ids[ranges(starts, sizes)], offsets_of(sizes)


def _without_unknown(ids: np.ndarray, bounds: np.ndarray) -> Bags:
    is_known = ids != UNKNOWN_TOKEN
    sizes = np.bincount(owners_of(bounds)[is_known], minlength=len(bounds) - 1)
    return ids[is_known], offsets_of(sizes)
