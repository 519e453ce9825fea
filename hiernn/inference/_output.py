"""Predictions as a file, written in bounded memory, that appears whole or not at all."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from hiernn._files import inert, replacing
from hiernn.errors import HiernnError
from hiernn.inference._predictor import Predictor


def write_predictions(
    predictor: Predictor, source: Any, changes: Mapping[str, Any], path: Path
) -> None:
    """JSON Lines has a line per sample. CSV and Parquet have a row per target."""
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".csv", ".parquet"):
        raise HiernnError(f"output ends in .jsonl, .csv or .parquet, not '{path.name}'.")
    parts = predictor._predictions(source, changes)
    with replacing(path) as file:
        if suffix == ".jsonl":
            for record in (record for part in parts for record in predictor._records(*part)):
                file.write(json.dumps(record, ensure_ascii=False, default=str).encode() + b"\n")
        else:
            write = _write_csv if suffix == ".csv" else _write_parquet
            write((predictor._rows(*part) for part in parts), file)


def _write_csv(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    for index, table in enumerate(tables):
        text = io.StringIO()
        writer = csv.writer(text)
        if index == 0:
            writer.writerow(map(inert, table.column_names))
        columns = (column.cast(pa.string()).to_pylist() for column in table.columns)
        writer.writerows(map(inert, row) for row in zip(*columns, strict=True))
        file.write(text.getvalue().encode())


def _write_parquet(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    from pyarrow import parquet  # noqa: PLC0415  (slow to import)

    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))
