"""CSV, TSV and their kin. Arrow reads every cell as text, and the column's format parses it later."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hiernn.data._blocks import ORIGIN, SEMICOLON_FILE, UNTYPED, Block, to_numpy
from hiernn.data._limits import MOST_ROW_CELLS, refuse_if_long
from hiernn.data._read.files import TextFile, count_lines
from hiernn.data._read.header import PADDING, ROWS_PEEKED, Header, find_header, is_total
from hiernn.data._read.request import Request
from hiernn.errors import HiernnError, abridge

_DELIMITERS = (",", "\t", ";", "|")
_PASSAGE_CHARACTERS = 1 << 21
_BLANK = PADDING + "\x1a"  # DOS programs write this code after the last line.
_QUOTED = r'"(?:[^"]|"")*'  # a quoted cell, up to its closing quote
_STAND_IN = "\x1f"  # ASCII's unit separator replaces a delimiter that Arrow cannot take.


class DelimitedReader:
    def __init__(self, file: TextFile, request: Request) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CELLS))
        self._file, self._log = file, request.log
        self._header, self._delimiter = _layout(file.head[:ROWS_PEEKED], request)
        self.fields = self._header.fields
        # These are regular expressions. Arrow would let a stray quote swallow the rows after it.
        self._mark = mark = _escaped(self._delimiter)
        self._cell = rf' *(?:{_QUOTED}"|[^" \n{mark}][^\n{mark}]*)?'
        quoting = request.settings.quoting
        self._has_quoting = self._detect_quoting() if quoting is None else quoting

    def is_prose(self) -> bool:
        """Whether no field was found in the file, and its first lines differ in their columns too."""
        if self._header.matches:
            return False
        lines = filter(str.strip, self._file.head[self._header.row : ROWS_PEEKED])
        widths = [len(_cells(line, self._delimiter)) for line in lines]
        width = len(self._header.names)
        is_regular = width > 1 and 2 * widths.count(width) > len(widths)
        has_phrases = any(len(name.split()) > 3 for name in self._header.names)
        return not is_regular and (has_phrases or width == 1)

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        places = self._header.places(names, self._file.path, self._log)
        path, base = self._file.path, self._log.open(self._file.path)
        if self._delimiter == ";":
            self._log.formats.update({(SEMICOLON_FILE, name): path for name in names})
        block = None
        for first, count, passage in self._passages():
            rows, lines = self._data_rows(passage, first, count, places)
            if not len(rows):
                continue
            if block:  # It is held back in case it is the last, which may end in totals.
                yield block
            columns = {
                name: _trimmed(rows[str(place)]) for name, place in zip(names, places, strict=True)
            }
            block, number = pa.record_batch({**columns, ORIGIN: base + lines}), lines[-1]
            ending = passage, number - first
        if block:
            passage, line = ending
            cells = _cells(passage.split("\n")[line][:MOST_ROW_CELLS], self._delimiter)
            has_total = is_total(cells, self._header, f"{path}, line {number}", self._log)
            yield block[:-1] if has_total else block

    def _passages(self) -> Iterator[tuple[int, int, str]]:
        """Runs of whole rows below the header, each with its first line's number and its count of lines."""
        number, text, unfinished = 1, "", ""
        for more in chain(self._file.passages(_PASSAGE_CHARACTERS), [""]):
            text += more if more.endswith("\n") or not more else f"{more}\n"
            while number <= self._header.row and text:
                number, text = number + 1, text.partition("\n")[2]
            if more and len(text) < 2 * len(unfinished):
                continue  # A long row is tried at doubling lengths, so that the work stays linear.
            count = count_lines(text)
            self._check_size(text[text.rfind("\n", 0, -1) + 1 :], number + count - 1)
            unfinished = self._after_whole_rows(text)
            if count := count - unfinished.count("\n"):
                yield number, count, text[: len(text) - len(unfinished)]
            number, text = number + count, unfinished
            self._check_size(unfinished, number)
            open_row = rf"\A(?:{self._cell}{self._mark})* *{_QUOTED}\z"
            if unfinished and not (more and _has(unfinished, open_row)):
                raise HiernnError(
                    f"{self._file.path}, line {number} has a quote that is not closed where its "
                    "cell ends. If quotes are plain text in this file, set data.quoting=false."
                )

    def _check_size(self, row: str, number: int) -> None:
        where = f"{self._file.path}, line {number}"
        refuse_if_long(len(row), where)
        refuse_if_long(row.count(self._delimiter), where, "delimiters", MOST_ROW_CELLS)

    def _after_whole_rows(self, text: str) -> str:
        """What is left of `text` after the rows whose quotes are all in order."""
        if not self._has_quoting or '"' not in text:
            return ""
        return _replaced(text, rf"\A(?:(?:{self._cell}{self._mark})*{self._cell}\n)*", "")

    def _data_rows(
        self, text: str, first: int, count: int, places: Sequence[int]
    ) -> tuple[pa.Table, np.ndarray]:
        """The rows that are neither empty nor a repeated header, and the line that each starts on."""
        (text, delimiter), names = self._in_arrows_dialect(text), self._header.names
        rows, _ = self._parse(text, delimiter, {0, *places})
        if len(rows) == count and not (_is(rows["0"], "") | _is(rows["0"], names[0])).any():
            return rows, first + np.arange(len(rows))
        rows, lines = self._all_rows(text, delimiter, first)
        is_empty = np.all([_is(column, "") for column in rows.columns], axis=0)
        is_header = np.all(list(map(_is, rows.columns, names)), axis=0)
        self._log.note("rows that repeat the header, skipped", is_header.sum())
        is_data = ~(is_empty | is_header)
        return rows.filter(is_data), lines[is_data]

    def _all_rows(self, text: str, delimiter: str, first: int) -> tuple[pa.Table, np.ndarray]:
        """Every cell of rows that may span lines, or end in too few or too many empty cells."""
        every_place = range(len(self._header.names))
        rows, uneven = self._parse(text, delimiter, every_place)
        is_uneven = np.zeros(len(rows) + len(uneven), bool)
        is_uneven[[row.number - 1 for row in uneven]] = True
        spans = np.ones(len(is_uneven), np.int64)
        spans[~is_uneven] += sum(to_numpy(pc.count_substring(one, "\n")) for one in rows.columns)
        spans[is_uneven] = [1 + row.text.count("\n") for row in uneven]
        lines = first + spans.cumsum() - spans
        if not uneven:
            return rows, lines
        evened = self._evened(uneven, delimiter, lines[is_uneven])
        rows = pa.concat_tables([rows, self._parse(evened, delimiter, every_place)[0]])
        return rows.take(is_uneven.argsort(kind="stable").argsort()), lines

    def _evened(self, uneven: list[pa.csv.InvalidRow], delimiter: str, lines: np.ndarray) -> str:
        """Rows at the header's width. Each may lack only unnamed cells, and add only empty ones."""
        names, texts = self._header.names, pa.array([row.text for row in uneven])
        named = max(position for position, name in enumerate(names, 1) if name)
        empty = rf'[{_BLANK}]*(?:"[{_BLANK}]*")?' if self._has_quoting else f"[{_BLANK}]*"
        filled = pc.replace_substring_regex(texts, rf"(?:(?:^|{_escaped(delimiter)}){empty})+$", "")
        widths = np.array([row.actual_columns for row in uneven])
        before, after = (to_numpy(pc.count_substring(rows, delimiter)) for rows in (texts, filled))
        lacking = len(names) - (widths - before + after)
        for row in np.flatnonzero((lacking < 0) | ((widths < named) & ~_is(filled, "")))[:1]:
            raise HiernnError(
                f"{self._file.path}, line {lines[row]} has {widths[row]} cells, but there are "
                f"{named} columns ({abridge(self.fields, 20)}) separated by {self._delimiter!r}."
            )
        rows = zip(filled.to_pylist(), lacking.tolist(), strict=True)
        return "".join(f"{text}{delimiter * count}\n" for text, count in rows)

    def _in_arrows_dialect(self, text: str) -> tuple[str, str]:
        """Arrow needs a delimiter of one byte, and takes no spaces before a cell for padding."""
        mark, delimiter = self._mark, self._delimiter
        has_quotes = self._has_quoting and '"' in text
        has_padded_quotes = has_quotes and ' "' in text and _has(text, rf'(?m)(^|{mark}) +"')
        if delimiter.isascii() and delimiter not in ' "\0' and not has_padded_quotes:
            return text, delimiter
        cell = rf'{_QUOTED}"|[^\n{mark}]*' if self._has_quoting else rf"[^\n{mark}]*"
        text = _replaced(text, rf" *({cell})(?:{mark}|(\n))", rf"\1\2{_STAND_IN}")
        return text.replace(f"\n{_STAND_IN}", "\n"), _STAND_IN

    def _parse(
        self, text: str, delimiter: str, places: Iterable[int]
    ) -> tuple[pa.Table, list[pa.csv.InvalidRow]]:
        """Some columns of the rows that have the header's width, and the other rows as text."""
        content, wanted = text.encode(), list(map(str, places))
        uneven: list[pa.csv.InvalidRow] = []

        def set_aside(row: pa.csv.InvalidRow) -> str:
            uneven.append(row)
            return "skip"

        names = list(map(str, range(len(self._header.names))))
        has_quotes = self._has_quoting and '"' in text
        reading = pa.csv.ReadOptions(
            use_threads=False, block_size=len(content) + 1, column_names=names
        )
        dialect = pa.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=has_quotes and '"',
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        )
        types = pa.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, UNTYPED), include_columns=wanted
        )
        return pa.csv.read_csv(pa.BufferReader(content), reading, dialect, types), uneven

    def _detect_quoting(self) -> bool:
        """Files split by tabs or bars are often written with no quoting, whatever their text holds."""
        if self._delimiter in ",;":
            return True
        whole_line, is_well_quoted = rf"\A(?:{self._cell}{self._mark})*{self._cell}\n?\z", True
        lines = islice(self._file.lines(), self._header.row, None)
        while some := list(islice(filter(str.strip, lines), 10_000)):
            if {line.count(self._delimiter) for line in some} != {len(self._header.names) - 1}:
                return True
            quoted = pa.array([line for line in some if '"' in line], UNTYPED)
            is_well_quoted &= not pc.match_substring_regex(quoted, whole_line).false_count
        return is_well_quoted


def _trimmed(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    # As signed numbers, all the bytes of any padding are below those of the visible ASCII characters.
    lowest = np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=ord("!"))
    return cells if lowest == ord("!") else pc.utf8_trim(cells, _BLANK)


def _is(cells: pa.Array | pa.ChunkedArray, text: str) -> np.ndarray:
    return to_numpy(pc.equal(_trimmed(cells), text))


def _escaped(character: str) -> str:
    return rf"\x{{{ord(character):x}}}"


def _has(text: str, pattern: str) -> bool:
    """Arrow's regular expressions take linear time, and Python's may not."""
    return pc.match_substring_regex(pa.scalar(text, UNTYPED), pattern).as_py()


def _replaced(text: str, pattern: str, replacement: str) -> str:
    return pc.replace_substring_regex(pa.scalar(text, UNTYPED), pattern, replacement).as_py()


def _cells(line: str, delimiter: str) -> list[str]:
    """Those of one line of the head, if it were split by this delimiter."""
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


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
