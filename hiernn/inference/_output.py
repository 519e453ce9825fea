"""Results as a file, written in bounded memory, or as a DataFrame that merges back with the input."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from hiernn._files import inert, replacing
from hiernn._plugins import import_extra
from hiernn.data import KEY_FORMAT, Choices, KeyedBatch, LevelKey, as_table, is_paths, is_table
from hiernn.errors import HiernnError
from hiernn.inference._explain.wording import as_cells, as_structs
from hiernn.inference._model import Model, Query
from hiernn.inference._records import (
    DEPTHS,
    check_has_labels,
    embedding_table,
    in_parts,
    records_of,
    table_of,
)

if TYPE_CHECKING:
    from hiernn.inference._predictor import Predictor


def write_predictions(
    predictor: "Predictor", query: Query, choices: Choices, embeddings: str | None, path: Path
) -> None:
    """JSON Lines has a line per sample. CSV and Parquet have a row per target, and CoNLL a line."""
    model, schema, suffix = predictor._model, predictor._model.schema, path.suffix.lower()
    depth = DEPTHS[embeddings] if embeddings else None
    if suffix not in (".jsonl", ".csv", ".parquet", ".conll"):
        raise HiernnError(f"output ends in .jsonl, .csv, .parquet or .conll, not '{path.name}'.")
    if depth is None:
        check_has_labels(model)
    if suffix != ".jsonl" and schema.has_labels and (depth or 0) > schema.deepest_target:
        raise HiernnError(
            "This model's table has a row per sample, so embeddings=groups needs a .jsonl output."
        )
    batches = model.batches(query._replace(of_groups=bool(depth) or choices.attention))
    with replacing(path) as file:
        if suffix == ".jsonl":
            records = in_parts(records_of, model, batches, choices, embedded_depth=depth)
            for record in chain.from_iterable(records):
                file.write(json.dumps(record, ensure_ascii=False, default=str).encode() + b"\n")
            return
        if suffix == ".conll":
            _check_conll(model, choices, embeddings)
            file.writelines(_as_conll(model, batch, choices).encode() for batch in batches)
            return
        write, form = (_write_csv, as_cells) if suffix == ".csv" else (_write_parquet, as_structs)
        if schema.has_labels or choices.top:
            tables = in_parts(table_of, model, batches, choices, embedded_depth=depth, form=form)
        else:
            tables = (embedding_table(model, batch, depth or 0) for batch in batches)
        write(tables, file)


def _check_conll(model: Model, choices: Choices, embeddings: str | None) -> None:
    schema = model.schema
    targets = schema.targets.values()
    are_tags = all(one.kind == "class" and one.model_depth == schema.levels for one in targets)
    if not are_tags or schema.cutoffs:
        raise HiernnError("A .conll output is for a model that gives each token a class.")
    adds_more = embeddings or choices.explain or choices.attention or choices.top_k
    if adds_more or choices.top or choices.groups != "all":
        raise HiernnError(
            "A .conll output holds every token and its tag, and nothing else. For top, top_k, groups, "
            "explain, attention or embeddings, write a .jsonl file."
        )


def _as_conll(model: Model, batch: KeyedBatch, choices: Choices) -> str:
    """A token and its tags on each line. Where a sample has several sentences, it is a document."""
    schema, table = model.schema, table_of(model, batch, choices)
    (tokens,) = batch.tokens(schema.tokens or schema.leading_field.name).values()
    tags = (table[f"{schema.prefix(name)}prediction"] for name in schema.targets)
    rows = zip(*map(_cells, (tokens, *tags)), strict=True)
    lines = [
        "\t".join(" ".join((cell or "").split()) or "_" for cell in row) + "\n" for row in rows
    ]
    offsets = batch.arrays.offsets[: schema.unfolded_levels - 1]
    bounds = batch.arrays.offsets[-1]
    if schema.group_size:
        bounds = bounds[batch.arrays.offsets[-2]]
    sentences = [
        "".join(lines[start:end]) + "\n" * (end > start) for start, end in pairwise(bounds.tolist())
    ]
    if not offsets:
        return "".join(sentences)
    start = "\t".join(["-DOCSTART-", *["O"] * len(schema.targets)]) + "\n\n"
    documents = pairwise(batch.arrays.bounds(len(offsets)).tolist())
    return "".join(start + "".join(sentences[first:end]) for first, end in documents)


def _write_csv(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    for index, table in enumerate(tables):
        text = io.StringIO()
        writer = csv.writer(text)
        if index == 0:
            writer.writerow(map(inert, table.column_names))
        writer.writerows(map(inert, row) for row in zip(*map(_cells, table.columns), strict=True))
        file.write(text.getvalue().encode())


def _cells(column: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), "|").to_pylist()
    return column.cast(pa.string()).to_pylist()


def _write_parquet(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    from pyarrow import parquet  # noqa: PLC0415  (slow to import)

    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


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
        has_zone = bool(schema.cutoffs and schema.cutoffs.format.zone)
        times = _as_times(table["cutoff"], has_zone=has_zone)
        table = table.set_column(names.index("cutoff"), "cutoff", times)
    table = table.rename_columns(names)
    if type(sources[0]).__module__.startswith("polars"):
        return import_extra("polars", "notebook").from_arrow(table)
    import_extra("pandas", "notebook")
    return table.to_pandas()


def _in_own_type(ids: pa.ChunkedArray, aliases: list[str | None], sources: list[Any]) -> Any:
    """Ids are text. This gives the values that they were made from, if a source in memory has all."""
    for source in sources:
        for name in filter(None, aliases):
            with suppress(pa.ArrowException):  # Arrow cannot spell a UUID, which then stays text.
                if (values := _distinct(source, name)) is not None:
                    places = pc.index_in(ids, KEY_FORMAT.parse(values))
                    if not places.null_count:
                        return values.take(places)
    return ids


def _distinct(source: Any, name: str) -> pa.Array | None:
    """None unless the source is in memory, and has the column with values of one type."""
    try:
        if is_table(source):
            values = as_table(source, lambda own: own == name)[name].combine_chunks()
        elif isinstance(source, list) and not is_paths(source):
            values = pa.array([record[name] for record in source])
        else:
            return None
    except KeyError:
        return None
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return pc.unique(values.cast(pa.string()) if pa.types.is_string_view(values.type) else values)


def _as_times(cutoffs: pa.ChunkedArray, *, has_zone: bool) -> pa.ChunkedArray:
    """They are in ISO 8601, where a zero offset is not written. Times with a zone are given in UTC."""
    has_offset = pc.match_substring_regex(cutoffs, r"T.*[+-]\d\d:\d\d$")
    if not (has_zone or pc.any(has_offset).as_py()):
        return cutoffs.cast(pa.timestamp("us"))
    own = pc.if_else(has_offset, None, cutoffs).cast(pa.timestamp("us"))
    others = pc.if_else(has_offset, cutoffs, None).cast(pa.timestamp("us", "UTC"))
    return pc.coalesce(others, own.cast(others.type))
