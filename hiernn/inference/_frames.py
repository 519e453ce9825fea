"""Results as a DataFrame that merges back: its keys have the input's own names and types."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hiernn._plugins import import_extra
from hiernn.data import KEY_FORMAT, LevelKey, as_table, is_paths, is_table
from hiernn.inference._model import Model, Query


def as_data_frame(tables: Iterable[pa.Table], model: Model, query: Query) -> Any:
    """From tables as a Parquet file has them. It is polars' if the source is, and else pandas'."""
    schema, reading, sources = model.schema, model.reading, [query.source, query.changes["labels"]]
    table = pa.concat_tables(tables, promote_options="permissive")
    keys = [LevelKey.parse(entry).column for entry in schema.table.levels]
    outermost = keys[0] if keys else reading.get("id")
    names = table.column_names
    if outermost:
        aliases = [outermost, reading.get("labels_key")]
        table = table.set_column(0, "id", _in_own_type(table["id"], aliases, sources))
        names[0] = "id" if outermost in names else outermost
    if "cutoff" in names and not reading.get("cutoff") and pa.types.is_string(table["cutoff"].type):
        table = table.set_column(names.index("cutoff"), "cutoff", _as_times(table["cutoff"]))
    table = table.rename_columns(names)
    if type(sources[0]).__module__.startswith("polars"):
        return import_extra("polars", "notebook").from_arrow(table)
    import_extra("pandas", "notebook")
    return table.to_pandas()


def _in_own_type(ids: pa.ChunkedArray, aliases: list[str | None], sources: list[Any]) -> Any:
    """Ids are text. This gives the values that they were made from, if a source in memory has all."""
    for source in sources:
        for name in filter(None, aliases):
            if (values := _distinct(source, name)) is not None:
                places = pc.index_in(ids, KEY_FORMAT.parse(values))
                if not places.null_count:
                    return values.take(places)
    return ids


def _distinct(source: Any, name: str) -> pa.Array | None:
    """None unless the source is in memory, and has the column with values of one type."""
    try:
        if is_table(source):
            values = as_table(source)[name].combine_chunks()
        elif isinstance(source, list) and not is_paths(source):
            values = pa.array([record[name] for record in source])
        else:
            return None
    except (KeyError, pa.ArrowException):
        return None
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return pc.unique(values.cast(pa.string()) if pa.types.is_string_view(values.type) else values)


def _as_times(cutoffs: pa.ChunkedArray) -> pa.ChunkedArray:
    """They are in ISO 8601, and those with an offset are given in UTC."""
    has_offset = pc.match_substring_regex(cutoffs, r"T.*[+-]\d\d:\d\d$")
    if not pc.any(has_offset).as_py():
        return cutoffs.cast(pa.timestamp("us"))
    own = pc.if_else(has_offset, None, cutoffs).cast(pa.timestamp("us"))
    others = pc.if_else(has_offset, cutoffs, None).cast(pa.timestamp("us", "UTC"))
    return pc.coalesce(others, own.cast(others.type))
