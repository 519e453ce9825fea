"""Numbers, which text may write with a decimal point or a decimal comma."""

from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Column, is_text, text_bytes, to_numpy
from hiernn.data._plain import Plain
from hiernn.data._values.missing import AMONG_NUMBERS, Spellings, missing_numbers, without_missing

DecimalMark = Literal["point", "comma"]

_GROUPING = r"[ '\x{a0}\x{202f}\x{2019}]"
_CURRENCY = r"[$€£¥]"
_WIDE_DIGIT = r"[\x{ff10}-\x{ff19}]"  # East Asian keyboards type these.
_LARGEST = np.finfo(np.float32).max


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}(({thousands}|{_GROUPING})\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}({decimal}\d*)?|{decimal}\d+)(e[+-]?\d+)?|inf|infinity)$"


PATTERNS: dict[DecimalMark, str] = {"point": _pattern(r"\.", ","), "comma": _pattern(",", r"\.")}


class NumberFormat(Plain):
    """`decimal` is None if no value has shown the mark. A value that depends on it is then refused."""

    decimal: DecimalMark | None = None
    missing: Spellings = AMONG_NUMBERS

    def parse(self, column: Column) -> np.ndarray:
        """Finite float64 values, with NaN for those that are missing."""
        values = column.values
        if is_text(values):
            values = self._from_text(column, without_missing(values, self.missing))
        elif pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
            column.refuse(values.is_valid(), "is {}, which is not a number")
            values = pa.nulls(len(values))
        numbers = to_numpy(values).astype(np.float64, copy=False)
        for marker in missing_numbers(self.missing):
            numbers = np.where(numbers == marker, np.nan, numbers)
        column.refuse(
            np.abs(numbers) > _LARGEST, "is {}, which is infinite or too large for float32"
        )
        return numbers

    def _from_text(self, column: Column, cells: pa.Array) -> pa.Array:
        if self.decimal != "comma":
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64())
        cells, mark = undecorated(cells), self.decimal or "point"
        column.refuse(
            pc.invert(pc.match_substring_regex(cells, PATTERNS[mark])),
            f"is {{}}, which is not a number with a decimal {mark}. If it marks a gap, "
            "add it to data.missing; if the field holds codes, add that to data.categorical",
        )
        if self.decimal is None:
            column.refuse(
                pc.match_substring(cells, ","),
                "is {}, where the comma may mark decimals or thousands. "
                "Set data.decimal to comma or point",
            )
        thousands = _GROUPING + (r"|\." if mark == "comma" else "|,")
        cells = pc.replace_substring_regex(cells, thousands, "")
        return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def undecorated(cells: pa.Array) -> pa.Array:
    """Without currency signs. Wide digits, and the other ways of writing a minus, are made plain."""
    written = text_bytes(cells)
    is_bare = written.isascii() and b"$" not in written and b"(" not in written
    if is_bare and not pc.ends_with(cells, "-").true_count:
        return cells
    if (is_wide := pc.match_substring_regex(cells, _WIDE_DIGIT)).true_count:
        cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    if not pc.match_substring_regex(cells, rf"{_CURRENCY}|^\(|\x{{2212}}|\d-$").true_count:
        return cells
    cells = pc.replace_substring_regex(cells, rf"[ \x{{a0}}]?{_CURRENCY}[ \x{{a0}}]?", "")
    return pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d)-$|^\x{2212}(.*)$", r"-\1\2\3")
