"""Delimited text, parsed by Arrow where it is certain to agree with Python's `csv`.

That is so when each line is one row of the right width, and quotes are only around whole cells.
"""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hiernn.data._blocks import UNTYPED


class BulkParser:
    """Gives the columns at some `places` of rows that have `width` cells."""

    def __init__(
        self, delimiter: str, has_quoting: bool, width: int, places: Collection[int]
    ) -> None:
        self._names = list(map(str, range(width)))
        wanted = [str(place) for place in {*places}]
        self._types = csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, UNTYPED), include_columns=wanted
        )
        # Between columns that are lined up with spaces, several of those are one delimiter.
        self._dialect = None
        if delimiter.isascii() and delimiter not in ' "\0\r\n':
            self._dialect = csv.ParseOptions(
                delimiter=delimiter, quote_char=has_quoting and '"', ignore_empty_lines=False
            )
        mark = rf"\x{{{ord(delimiter):x}}}"
        cell = rf'(?:"(?:[^"\n]|"")*"| *(?:[^" \n{mark}][^\n{mark}]*)?)'
        self._well_quoted = has_quoting and rf"\A(?:{cell}[\n{mark}])*{cell}\z"

    def __call__(self, lines: str) -> dict[int, pa.Array] | None:
        """None if these lines need Python's parser."""
        if not self._dialect or lines.startswith("\ufeff"):
            return None
        content = lines.encode()
        if self._well_quoted and '"' in lines:
            whole = pa.array([content], pa.large_binary())
            if not pc.match_substring_regex(whole, self._well_quoted).true_count:
                return None
        options = csv.ReadOptions(
            use_threads=False, block_size=len(content) + 1, column_names=self._names
        )
        try:
            table = csv.read_csv(pa.BufferReader(content), options, self._dialect, self._types)
        except pa.ArrowInvalid:
            return None
        (rows,) = table.combine_chunks().to_batches()
        return dict(zip(map(int, rows.column_names), rows.columns, strict=True))
