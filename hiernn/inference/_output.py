"""Predictions as a file, written in bounded memory, that appears whole or not at all."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from hiernn._files import inert, replacing
from hiernn.data import Choices
from hiernn.errors import HiernnError
from hiernn.inference._explain.wording import as_cells, as_structs
from hiernn.inference._model import Query
from hiernn.inference._predictor import Predictor
from hiernn.inference._records import (
    DEPTHS,
    check_has_labels,
    embedding_table,
    records_of,
    table_of,
)


def write_predictions(
    predictor: Predictor, query: Query, choices: Choices, embeddings: str | None, path: Path
) -> None:
    """JSON Lines has a line per sample. CSV and Parquet have a row per target."""
    model, schema, suffix = predictor._model, predictor._model.schema, path.suffix.lower()
    depth = DEPTHS[embeddings] if embeddings else None
    if suffix not in (".jsonl", ".csv", ".parquet"):
        raise HiernnError(f"output ends in .jsonl, .csv or .parquet, not '{path.name}'.")
    if depth is None:
        check_has_labels(model)
    if suffix != ".jsonl" and schema.has_labels and (depth or 0) > schema.deepest_target:
        raise HiernnError(
            "This model's table has a row per sample, so embeddings=groups needs a .jsonl output."
        )
    batches = model.batches(query._replace(of_groups=bool(depth)))
    with replacing(path) as file:
        if suffix == ".jsonl":
            records = (records_of(model, batch, choices, depth) for batch in batches)
            for record in chain.from_iterable(records):
                file.write(json.dumps(record, ensure_ascii=False, default=str).encode() + b"\n")
            return
        write, form = (_write_csv, as_cells) if suffix == ".csv" else (_write_parquet, as_structs)
        tables = (
            table_of(model, batch, choices, depth, form)
            if schema.has_labels
            else embedding_table(model, batch, depth or 0)
            for batch in batches
        )
        write(tables, file)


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
