"""CSV, TSV and their kin. Every cell is read as text; types are decided later, from all of them."""

import csv
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import ORIGIN, UNTYPED, Block
from hiernn.data._limits import MOST_RECORD_CHARACTERS
from hiernn.data._read.bounds import MOST_ROW_CELLS, refuse_if_long
from hiernn.data._read.bulk import BulkParser
from hiernn.data._read.header import PADDING, ROWS_PEEKED, Header, find_header, note_total
from hiernn.data._read.request import Request
from hiernn.data._read.text_file import TextFile, lines_of
from hiernn.errors import HiernnError, abridge

if TYPE_CHECKING:
    from _csv import Reader as Parser

_DELIMITERS = (",", "\t", ";", "|")
_END_OF_FILE = "\x1a"  # DOS programs write this after the last line.
_PASSAGE_CHARACTERS = 1 << 19


class _Rows(NamedTuple):
    columns: dict[int, pa.Array]  # by place
    numbers: np.ndarray  # of each row's first line
    last: list[str]  # all of the last row's cells

    @classmethod
    def of(cls, cells: list[str], numbers: list[int], places: Sequence[int]) -> "_Rows":
        """From the cells of all the rows, one after another."""
        width = len(cells) // len(numbers)
        columns = {place: pa.array(cells[place::width], UNTYPED) for place in places}
        return cls(columns, np.array(numbers, np.int64), cells[-width:])


class DelimitedReader:
    def __init__(self, file: TextFile, request: Request) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_RECORD_CHARACTERS))
        self._file, self._journal = file, request.journal
        self._header, self._delimiter = _layout(file.head[:ROWS_PEEKED], request)
        quoting = request.settings.quoting
        self._has_quoting = self._detect_quoting() if quoting is None else quoting

    def fields(self) -> list[str]:
        return self._header.fields

    def is_prose(self) -> bool:
        """Whether no field was found in it, and its first lines do not have the same columns either."""
        if self._header.matches:
            return False
        lines = filter(str.strip, self._file.head[self._header.row : ROWS_PEEKED])
        widths = [len(_cells(line, self._delimiter)) for line in lines]
        width = len(self._header.names)
        is_regular = width > 1 and 2 * widths.count(width) > len(widths)
        has_phrases = any(len(name.split()) > 3 for name in self._header.names)
        return not is_regular and (has_phrases or width == 1)

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        places = self._header.places(names, self._file.path, self._journal)
        base = self._journal.open(self._file.path)
        last_row: list[str] = []
        for rows in self._rows(places):
            columns = {
                name: pc.utf8_trim(rows.columns[place], PADDING)
                for name, place in zip(names, places, strict=True)
            }
            yield pa.record_batch({**columns, ORIGIN: base + rows.numbers})
            last_row = rows.last
        note_total(last_row, self._journal)

    def _rows(self, places: Sequence[int]) -> Iterator[_Rows]:
        """Arrow parses each passage that is regular, and Python any other."""
        names, passages = self._header.names, self._file.passages(_PASSAGE_CHARACTERS)
        in_bulk = BulkParser(self._delimiter, self._has_quoting, len(names), [0, *places])
        suspects, number = pa.array(self._suspects, UNTYPED), 1
        for passage in passages:
            start = 0
            while number <= self._header.row and start < len(passage):
                number, start = number + 1, passage.find("\n", start) + 1 or len(passage)
            lines = passage[start:]
            columns = in_bulk(lines) if 0 < len(lines) < MOST_ROW_CELLS else None
            if not columns or pc.is_in(pc.utf8_trim_whitespace(columns[0]), suspects).true_count:
                number = yield from self._rows_in_python(lines, passages, number, places)
                continue
            last_line = lines[lines.rfind("\n", 0, -1) + 1 :]
            last = next(_parse([last_line], self._delimiter, self._has_quoting))
            yield _Rows(columns, np.arange(number, number + len(columns[0])), last)
            number += len(columns[0])

    @property
    def _suspects(self) -> set[str]:
        """A row that starts with one of these may be no data."""
        return {self._header.names[0], "", _END_OF_FILE}

    def _rows_in_python(
        self, passage: str, later: Iterator[str], first: int, places: Sequence[int]
    ) -> Generator[_Rows, None, int]:
        """It goes on into `later` passages while a row is open. Returns the next line's number."""
        number, size = first, 0

        def stretches() -> Iterator[list[str]]:
            """The parser builds a row of any size, so its input is measured before it gets there."""
            text: str | None = passage
            unread, length, delimiters, measured = first, 0, 0, first
            while text is not None:
                lines = lines_of(text)
                if number > measured:
                    length, delimiters, measured = 0, 0, number
                length, delimiters = length + len(text), delimiters + text.count(self._delimiter)
                # What is too long is a row that is still open, or else the passage's last line.
                where = f"{self._file.path}, line {number if number < unread else unread + len(lines) - 1}"
                refuse_if_long(length, where)
                refuse_if_long(delimiters, where, "delimiters", MOST_ROW_CELLS)
                unread += len(lines)
                yield lines
                text = next(later, None) if number < unread else None

        lines = chain.from_iterable(stretches())
        parser = _parse(lines, self._delimiter, self._has_quoting, strict=True)
        width, suspects = len(self._header.names), self._suspects
        cells: list[str] = []
        numbers: list[int] = []
        try:
            for row in parser:
                if len(row) == width and row[0].strip() not in suspects:
                    cells += row
                    numbers.append(number)
                elif self._holds_data(row, number):
                    cells += (row + [""] * width)[:width]
                    numbers.append(number)
                number = first + parser.line_num
                size += width + sum(map(len, row))
                if size > _PASSAGE_CHARACTERS and numbers:
                    yield _Rows.of(cells, numbers, places)
                    cells, numbers, size = [], [], 0
        except csv.Error as error:
            raise HiernnError(
                f"{self._file.path}, line {number} has a quote that is not closed where its cell ends "
                f"({error}). If quotes are plain text in this file, set data.quoting=false."
            ) from None
        if numbers:
            yield _Rows.of(cells, numbers, places)
        return number

    def _holds_data(self, row: list[str], number: int) -> bool:
        """False for an empty row and for a repeated header. A row of the wrong width is refused."""
        cells, names = [cell.strip().strip(_END_OF_FILE) for cell in row], self._header.names
        if not self._header.is_data(cells, self._journal):
            return False
        if any(names[len(row) :]) or any(cells[len(names) :]):
            named = max(position for position, name in enumerate(names, 1) if name)
            raise HiernnError(
                f"{self._file.path}, line {number} has {len(row)} cells, but there are {named} columns "
                f"({abridge(self.fields(), 20)}) separated by {self._delimiter!r}."
            )
        return True

    def _detect_quoting(self) -> bool:
        """Files split by tabs or bars are often written with no quoting, whatever their text holds."""
        if self._delimiter in ",;":
            return True
        is_well_quoted = True
        for line in islice(self._file.lines(), self._header.row, None):
            if line.strip() and line.count(self._delimiter) != len(self._header.names) - 1:
                return True
            try:
                if is_well_quoted and '"' in line:
                    next(_parse([line], self._delimiter, strict=True))
            except csv.Error:
                is_well_quoted = False
        return is_well_quoted


def _parse(
    lines: Iterable[str], delimiter: str, has_quoting: bool = True, strict: bool = False
) -> "Parser":
    quote = '"' if has_quoting else None
    return csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict
    )


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(_parse([line], delimiter))]


def _layout(head: list[str], request: Request) -> tuple[Header, str]:
    """A file's header and its delimiter, from its first lines."""
    settings = request.settings
    given = {"tab": "\t", r"\t": "\t"}.get(settings.delimiter or "", settings.delimiter)
    delimiters = [given] if given else _DELIMITERS
    if width := len(settings.columns):
        fits = {d: sum(len(_cells(line, d)) == width for line in head) for d in delimiters}
        return Header(list(settings.columns)), max(fits, key=fits.__getitem__)
    rows = ([_cells(line, delimiter) for delimiter in delimiters] for line in head)
    header, way = find_header(rows, request.mentioned)
    if not header.matches and not given:
        # The columns may be lined up with spaces.
        spaced, _ = find_header(([_cells(line, " ")] for line in head), request.mentioned)
        if spaced.matches > 1:
            return spaced, " "
    return header, delimiters[way]
