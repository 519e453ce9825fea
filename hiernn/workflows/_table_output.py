"""Predictions as a database's table. It replaces only a table that hiernn wrote, in one transaction."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from hiernn._files import as_path, is_on_server
from hiernn.data import Table, quoted
from hiernn.errors import HiernnError
from hiernn.inference import Reason, as_cells

_BATCH_CELLS = 100_000
_LONGEST_NAME = 63  # bytes. PostgreSQL would cut a longer one short.
_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "bigint",
    pa.float64(): "double precision",
    pa.string(): "text",
}
# Each gives a row if there is such a table or view, with the text that would hold the mark.
_DESCRIPTIONS = {
    "postgresql": "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass($1)",
    "duckdb": """SELECT table_comment FROM information_schema.tables WHERE lower(table_name) = lower($1)
        AND lower(table_schema) = lower(coalesce(nullif($2, ''), current_schema()))""",
    "sqlite": "SELECT sql FROM sqlite_master WHERE name = $1 COLLATE NOCASE",
}


@contextmanager
def replacing_table(output: str, inputs: Sequence[object]) -> Iterator[Path]:
    """A Parquet file whose rows take the table's place, once it is written.

    So the transaction is short, and the input may be in the same database.
    """
    if output in inputs:
        raise HiernnError(f"output would replace {output}, which is an input.")
    table = Table.on_server(output) if is_on_server(output) else Table.in_file(as_path(output))
    if table.engine == "postgresql" or Path(table.address).exists():
        with table.cursor() as cursor:
            _old_mark(cursor, table)  # This refuses before any work is done.
    with tempfile.TemporaryDirectory(prefix="hiernn-") as folder:
        yield (path := Path(folder, "rows.parquet"))
        if table.engine != "postgresql":
            Path(table.address).parent.mkdir(parents=True, exist_ok=True)
        with (
            parquet.ParquetFile(path, pre_buffer=False) as file,
            table.cursor(writes=True) as cursor,
        ):
            schema = _plain(pa.RecordBatch.from_pylist([], file.schema_arrow)).schema
            _make_empty(cursor, table, schema)
            batches = map(_plain, file.iter_batches(1 + _BATCH_CELLS // len(schema)))
            *outer, name = table.parts
            rows = pa.RecordBatchReader.from_batches(schema, batches)
            cursor.adbc_ingest(name, rows, "append", db_schema_name=next(iter(outer), None))


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With only the types that every database has. Sets and reasons are written as in a CSV file."""
    columns = []
    for column in batch.columns:
        if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
            column = as_cells([[Reason(**one) for one in own] for own in column.to_pylist()])
        elif pa.types.is_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
        elif pa.types.is_floating(column.type):
            column = column.cast(pa.float64())
        elif pa.types.is_integer(column.type):
            column = column.cast(pa.int64())
        columns.append(column if column.type in _TYPES else column.cast(pa.string()))
    return pa.record_batch(columns, batch.column_names)


def _make_empty(cursor: Any, table: Table, schema: pa.Schema) -> None:
    """A table with the same columns stays, and so do its grants, its indexes and the views on it."""
    for name in [*table.parts, *schema.names] if table.engine == "postgresql" else ():
        if len(name.encode()) > _LONGEST_NAME:
            raise HiernnError(
                f"The name '{name}' is too long for PostgreSQL. With top_k, no column is named "
                "after a label."
            )
    columns = ", ".join(f"{quoted(field.name)} {_TYPES[field.type]}" for field in schema)
    mark = f"{_mark(schema.names)}-{_digest(columns)}"
    if (old := _old_mark(cursor, table)) and mark in old:
        if table.engine == "postgresql":
            # Other writers wait, and readers go on seeing the old rows.
            cursor.execute(f"LOCK TABLE {table.sql} IN EXCLUSIVE MODE")
        cursor.execute(f"DELETE FROM {table.sql}")
        return
    if old:
        cursor.execute(f"DROP TABLE {table.sql}")
    # SQLite has no comments on tables, but keeps those in the statement.
    cursor.execute(f"CREATE TABLE {table.sql} (/* {mark} */ {columns})")
    if table.engine != "sqlite":
        cursor.execute(f"COMMENT ON TABLE {table.sql} IS '{mark}'")


def _old_mark(cursor: Any, table: Table) -> str | None:
    """The text that has it, if the table exists. A table with no mark for its columns is refused."""
    *schema, name = table.parts
    given = {"postgresql": [table.sql], "duckdb": [name, "".join(schema)], "sqlite": [name]}
    if not (found := cursor.execute(_DESCRIPTIONS[table.engine], given[table.engine]).fetchall()):
        return None
    names = cursor.execute(f"SELECT * FROM {table.sql} LIMIT 0").fetch_arrow_table().column_names
    if _mark(names) not in (text := found[0][0] or ""):
        raise HiernnError(
            f"output would replace {table.shown}, which hiernn did not write, or whose columns have "
            "been changed. Drop that table, or choose another output."
        )
    return text


def _mark(names: Sequence[str]) -> str:
    return f"Predictions by hiernn, which may replace them. Columns: {_digest(repr(list(names)))}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
