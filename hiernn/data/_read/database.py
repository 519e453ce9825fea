"""A database's table, through ADBC. PostgreSQL's and DuckDB's are read here, a batch at a time.

SQLite's are only written so. Each of their cells has its own type, so typed_cells.py reads them.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import unquote

import pyarrow as pa

from hiernn._plugins import import_extra
from hiernn._secrets import without_secrets
from hiernn.data._blocks import ReadLog
from hiernn.data._read.arrow import ArrowReader
from hiernn.data._read.files import LocalFile
from hiernn.data._read.finding import DUCKDB_SUFFIXES
from hiernn.data._read.request import BLOCK_BYTES, Reader, Request
from hiernn.data._read.typed_cells import choose_table, quoted
from hiernn.errors import HiernnError

Engine = Literal["postgresql", "duckdb", "sqlite"]

_URL = re.compile(r"([^/]+//[^/]*/[^/?]+)/([^/?]+)(\?.*)?")
# With these, a table's rows come in the order in which they lie, whichever columns are read.
_IN_ORDER = ("synchronize_seqscans", "enable_indexonlyscan", "max_parallel_workers_per_gather")
_TABLES = """
    SELECT CASE WHEN table_schema = current_schema() THEN '' ELSE table_schema || '.' END || table_name
    FROM information_schema.tables WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
"""
_TYPES = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = $1::regclass"
# A view is a query that the file's author wrote, so it may open no other file or address.
_DUCKDB_LIMITS = {"enable_external_access": "false", "autoinstall_known_extensions": "false"}


@dataclass(frozen=True)
class Table:
    """`address` is the database's URL or path. `name` may begin with a schema and a dot, but in SQLite."""

    engine: Engine
    address: str
    name: str
    shown: str

    @classmethod
    def on_server(cls, url: str) -> Self:
        if not (parts := _URL.fullmatch(url)):
            raise HiernnError(f"{url} names no table. Write postgresql://HOST/DATABASE/TABLE.")
        database, name, options = parts.groups("")
        return cls("postgresql", database + options, unquote(name), without_secrets(url))

    @classmethod
    def in_file(cls, path: Path) -> Self:
        """Such as shop.duckdb/orders. An old file is known by its content, and a new one by its suffix."""
        file, is_duckdb = path.parent, path.parent.suffix.lower() in DUCKDB_SUFFIXES
        if file.is_file():
            with file.open("rb") as content:
                is_duckdb = content.read(12)[8:] == b"DUCK" or (is_duckdb and not content.tell())
        return cls("duckdb" if is_duckdb else "sqlite", str(file.absolute()), path.name, str(path))

    @property
    def parts(self) -> list[str]:
        return [self.name] if self.engine == "sqlite" else self.name.split(".", 1)

    @property
    def sql(self) -> str:
        return ".".join(map(quoted, self.parts))

    @contextmanager
    def cursor(self, *, writes: bool = False) -> Iterator[Any]:
        """It is in one transaction, which is kept only if it `writes` and nothing fails."""
        manager = import_extra("adbc_driver_manager.dbapi", "database")
        driver = import_extra(f"adbc_driver_{self.engine}.dbapi", "database")
        try:
            if self.engine == "duckdb":
                mode = "read_write" if writes else "read_only"
                options = {"path": self.address, "access_mode": mode} | _DUCKDB_LIMITS
                library = import_extra("adbc_driver_duckdb", "database").driver_path()
                connection = manager.connect(
                    driver=library, entrypoint="duckdb_adbc_init", db_kwargs=options
                )
            else:
                connection = driver.connect(self.address)
            with connection, connection.cursor() as cursor:
                if self.engine == "postgresql" and not writes:
                    for setting in ("TRANSACTION READ ONLY", *(f"{key} = 0" for key in _IN_ORDER)):
                        cursor.execute(f"SET LOCAL {setting}")
                    size = {"adbc.postgresql.batch_size_hint_bytes": str(BLOCK_BYTES)}
                    cursor.adbc_statement.set_options(**size)
                yield cursor
                if writes:
                    connection.commit()
        except (manager.Error, pa.ArrowException) as error:
            cause = re.sub(r"(?s)^.*?(ERROR|FATAL): +|\n(LINE \d+|Query was):.*", "", str(error))
            verb, cause = "write" if writes else "read", " ".join(cause.split()).rstrip(".")
            raise HiernnError(f"Cannot {verb} {self.shown}: {cause}.") from None


def open_server_table(url: str, log: ReadLog) -> Reader:
    table = Table.on_server(url)
    with table.cursor() as cursor:
        _check_exists(cursor, table)
        declared = dict(cursor.execute(_TYPES, [table.sql]).fetchall())
        fields = _schema_of(cursor, f"SELECT * FROM {table.sql}")
    return _reader(table, {one.name: _readable(one, declared[one.name]) for one in fields}, log)


def _check_exists(cursor: Any, table: Table) -> None:
    if not cursor.execute("SELECT to_regclass($1)::text", [table.sql]).fetchone()[0]:
        choose_table(table.address, table.name, _names(cursor), "table")


def _names(cursor: Any) -> list[str]:
    return sorted(name for (name,) in cursor.execute(_TABLES).fetchall())


def _schema_of(cursor: Any, query: str) -> pa.Schema:
    return cursor.execute(f"{query} LIMIT 0").fetch_arrow_table().schema


def _readable(field: pa.Field, declared: str) -> str:
    """A PostgreSQL column, cast where the driver would give raw bytes, cents or a flattened array."""
    column, opaque = quoted(field.name), getattr(field.type, "type_name", None)
    if pa.types.is_list(field.type):
        return f"to_json({column})::text"
    if whole := re.fullmatch(r"numeric\((\d+),0\)", declared):
        return f"{column}::{'int8' if int(whole[1]) < 19 else 'text'}"
    if opaque == "numeric" or declared == "money":
        return f"{column}::numeric::float8"
    return f"{column}::text" if opaque else column


def identify_server_table(url: str) -> object:
    """The server sums a hash of each row, so that a table which is in the cache is not sent again."""
    table = Table.on_server(url)
    hashes = "hashtextextended(ROW(own.*)::text, row_number() OVER ()) AS hash"
    with table.cursor() as cursor:
        _check_exists(cursor, table)
        query = f"SELECT sum(hash)::text FROM (SELECT {hashes} FROM {table.sql} AS own) AS hashes"
        content = cursor.execute(query).fetchall()
        return content, sorted(cursor.execute(_TYPES, [table.sql]).fetchall())


def open_duckdb(path: Path, request: Request) -> Reader:
    local, wanted = LocalFile(path), request.table and request.table.removeprefix("main.")
    with Table("duckdb", str(local.path), "", str(path)).cursor() as cursor:
        name = choose_table(path, wanted, _names(cursor), "table")
        table = Table("duckdb", str(local.path), name, str(request.name_of(path)))
        fields = _schema_of(cursor, f"SELECT * FROM {table.sql}")
    return _reader(table, {name: quoted(name) for name in fields.names}, request.log, local)


def _reader(table: Table, columns: dict[str, str], log: ReadLog, file: object = None) -> Reader:
    """`columns` has the SQL for each. The reader holds on to any `file`, which may be a copy."""

    def query(names: list[str]) -> str:
        chosen = ", ".join(f"{columns[name]} AS {quoted(name)}" for name in names)
        return f"SELECT {chosen or 1} FROM {table.sql}"

    def batches(names: list[str], _: object = file) -> Iterator[pa.RecordBatch]:
        with table.cursor() as cursor:
            yield from cursor.execute(query(names)).fetch_record_batch()

    with table.cursor() as cursor:
        schema = _schema_of(cursor, query(list(columns)))
    return ArrowReader(table.shown, schema, batches, log)
