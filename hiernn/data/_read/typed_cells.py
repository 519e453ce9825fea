"""Tables in which each cell has a type of its own: a workbook's sheets and SQLite's tables."""

import datetime
import pickle
import re
import sqlite3
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import ORIGIN, UNTYPED, Block
from hiernn.data._limits import MOST_RECORD_CHARACTERS, MOST_UNPACKED_BYTES
from hiernn.data._read.files import LocalFile
from hiernn.data._read.header import PADDING, ROWS_PEEKED, Header, find_header, is_total
from hiernn.data._read.request import Request, in_blocks, require
from hiernn.errors import HiernnError, abridge, suggest

_PROGRAM = Path(__file__).with_name("workbook_process.py")
_LARGEST_EXACT_INTEGER = 2**53

_TABLES = r"""
    SELECT name FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
"""

Cell: TypeAlias = str | float | datetime.date | datetime.time | datetime.timedelta | None

_CELL_BYTES = 16


class WorkbookReader:
    def __init__(self, path: Path, request: Request) -> None:
        self._name, self._request = request.name_of(path), request
        self._pickles = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._pickles.close)
        _unpack(path, request.table, self._pickles)
        self._pickles.seek(0)
        choose_table(path, request.table, pickle.load(self._pickles), "sheet")
        # These are the first row, the last row and the column of each merged cell.
        self._merged: list[tuple[int, int, int]] = pickle.load(self._pickles)
        # These are the row and the column of each column's first formula with no result.
        self._uncalculated: list[tuple[int, int]] = pickle.load(self._pickles)
        self._rows_start = self._pickles.tell()
        self._header = Header(list(request.settings.columns))
        if not self._header.names:
            head = ([_texts(row)] for row in islice(self._rows(), ROWS_PEEKED))
            self._header, _ = find_header(head, request.mentioned)
        self.fields = self._header.fields

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        places = self._header.places(names, self._name, self._request.log)
        for number, place in self._uncalculated:
            if place in places:
                raise HiernnError(
                    f"{self._name}, row {number}: field '{self._header.names[place]}' is a formula "
                    "that was never calculated. Open the workbook in a spreadsheet, and save it."
                )
        base = self._request.log.open(self._name, "row")
        rows = ((base + number, [row[at] for at in places]) for number, row in self._data_rows())
        return _blocks_of(rows, names, self._request)

    def _rows(self) -> Iterator[list[Cell]]:
        self._pickles.seek(self._rows_start)
        while self._pickles.peek(1):
            yield [_whole(cell) for cell in pickle.load(self._pickles)]

    def _data_rows(self) -> Iterator[tuple[int, list[Cell]]]:
        header, log, held = self._header, self._request.log, None
        for number, row in self._unmerged(islice(enumerate(self._rows(), 1), header.row, None)):
            if len(row) != len(header.names):
                raise HiernnError(
                    f"{self._name} has {len(row)} columns, but data.columns names {len(header.names)}."
                )
            if (texts := _texts(row)) == header.names:
                log.note("rows that repeat the header, skipped")
            elif any(texts):
                if held:  # It is held back in case it is the last, which may hold totals.
                    yield held
                held = number, row
        if held and not is_total(_texts(held[1]), header, f"{self._name}, row {held[0]}", log):
            yield held

    def _unmerged(self, rows: Iterator[tuple[int, list[Cell]]]) -> Iterator[tuple[int, list[Cell]]]:
        """A cell that is merged over several rows is stored in the first, but belongs to them all."""
        below_header = (span for span in self._merged if span[0] > self._header.row)
        waiting = sorted(below_header, reverse=True)
        spanning: dict[int, tuple[int, Cell]] = {}
        for number, row in rows:
            while waiting and waiting[-1][0] == number:
                _, last, column = waiting.pop()
                if 0 <= column < len(row):
                    spanning[column] = last, row[column]
            for column, (last, cell) in spanning.items():
                if number <= last:
                    row[column] = cell
            yield number, row


def _unpack(path: Path, sheet: str | None, output: IO[bytes]) -> None:
    local = LocalFile(path)
    arguments = [str(MOST_UNPACKED_BYTES), str(local.path), sheet or ""]
    # With -P, the files beside the program cannot be taken for modules of the same names.
    command = [sys.executable, "-P", str(_PROGRAM), *arguments]
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, check=False)
    said = done.stderr.decode(errors="replace").strip()
    if re.search("memory allocation|MemoryError|Cell limit", said):
        raise HiernnError(
            f"{path} has a sheet that is too large to hold in memory. "
            "Delete any stray cell far from the table, or save the sheet as CSV."
        )
    if done.returncode:
        cause = said.rpartition("\n")[2].partition(": ")[2] or f"exit code {done.returncode}"
        raise HiernnError(f"Cannot read the workbook {path}: {cause.rstrip('.')}.")


def _whole(cell: Cell) -> Cell:
    """A workbook stores every number as a float, even one that is a code or a count."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < _LARGEST_EXACT_INTEGER
    return int(cell) if is_whole else cell  # type: ignore[arg-type]


def _texts(row: list[Cell]) -> list[str]:
    return [str(cell).strip() for cell in row]


class SqliteReader:
    def __init__(self, path: Path, request: Request) -> None:
        self._name, self._request, self._local = request.name_of(path), request, LocalFile(path)
        with self._connect() as database:
            tables = [str(name) for (name,) in database.execute(_TABLES)]
            self._table = quoted(choose_table(path, request.table, tables, "table"))
            columns = database.execute(f"SELECT * FROM {self._table} LIMIT 0").description
        self.fields = [name for name, *_ in columns]

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        columns = [require(name, self.fields, self._name) for name in names]
        return _blocks_of(self._rows(columns), names, self._request)

    def _rows(self, columns: list[str]) -> Iterator[tuple[int, Sequence[Cell]]]:
        base = self._request.log.open(self._name, "row")
        # Were an index used, the order of the rows would depend on which columns are read.
        query = f"SELECT {', '.join(map(quoted, columns)) or 1} FROM {self._table} NOT INDEXED"
        with self._connect() as database:
            for number, row in enumerate(database.execute(query), 1):
                if bytes in (types := list(map(type, row))):
                    where = f"{self._name}, row {number}: field '{columns[types.index(bytes)]}'"
                    raise HiernnError(f"{where} is a BLOB, not text or a number.")
                yield base + number, row

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        address = f"{self._local.path.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, uri=True)) as database:
                # A view is a query that the file's author wrote, so it is kept within bounds.
                database.execute("PRAGMA trusted_schema = OFF")
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_RECORD_CHARACTERS)
                database.set_authorizer(_without_recursion)
                yield database
        except (sqlite3.Error, UnicodeError) as error:
            is_denied = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH
            cause = "it is a recursive view, which may never end" if is_denied else error
            raise HiernnError(f"Cannot read {self._name}: {cause}.") from None


def _without_recursion(action: int, *_: str | None) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_RECURSIVE else sqlite3.SQLITE_OK


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _blocks_of(
    rows: Iterable[tuple[int, Sequence[Cell]]], names: Sequence[str], request: Request
) -> Iterator[Block]:
    """`rows` are pairs of an origin and a cell for each of `names`."""
    for held in in_blocks(rows, lambda row: _size(row[1])):
        columns = {
            name: _column([cells[place] for _, cells in held], request.settings.decimal)
            for place, name in enumerate(names)
        }
        yield pa.record_batch({**columns, ORIGIN: [origin for origin, _ in held]})


def _size(cells: Sequence[Cell]) -> int:
    return _CELL_BYTES * (1 + len(cells)) + sum(len(cell) for cell in cells if type(cell) is str)


def _column(cells: list[Cell], decimal: str | None) -> pa.Array:
    """Numbers and times keep their type. Text, and a mixture, is read as a CSV file's would be."""
    values = [None if cell == "" else cell for cell in cells]
    types = set(map(type, values)) - {type(None)}
    if types == {datetime.date, datetime.datetime}:
        values = [_at_midnight(value) for value in values]
    elif str in types or (len(types) > 1 and types != {int, float}):
        has_commas = any(isinstance(value, str) and "," in value for value in values)
        values = [_spelled(value, decimal, has_commas) for value in values]
        return pc.utf8_trim(pa.array(values, UNTYPED), PADDING)
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, OverflowError):  # An integer is too long to be held beside fractions.
        return pa.array([_spelled(value, decimal, False) for value in values], UNTYPED)


def _at_midnight(cell: Cell) -> Cell:
    return datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell


def _spelled(cell: Cell, decimal: str | None, has_commas: bool) -> str | None:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    if not isinstance(cell, float):
        return None if cell is None else str(cell)
    if decimal == "comma":
        return str(cell).replace(".", ",")
    # Beside a text such as "2,5", the number 1.125 would be taken for 1125 unless it ends in a zero.
    return re.sub(r"\.\d{3}$", r"\g<0>0", str(cell)) if has_commas else str(cell)


def choose_table(path: object, wanted: str | None, names: Sequence[str], kind: str) -> str:
    """The sheet or table that was named, or else the only one that the file has."""
    if wanted and wanted not in names:
        raise HiernnError(f"{path} has no {kind} '{wanted}'. {suggest(wanted, names)}")
    if not names:
        raise HiernnError(f"{path} has no {kind}s.")
    if not wanted and len(names) > 1:
        advice = f"Name one after the file, as in {path}/{names[0]}."
        raise HiernnError(f"{path} has the {kind}s {abridge(names, 20)}. {advice}")
    return wanted or names[0]
