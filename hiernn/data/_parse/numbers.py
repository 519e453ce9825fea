"""Numbers, which text may write with a decimal point or a decimal comma."""

from contextlib import suppress
from functools import partial
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Column, is_text, text_bytes, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.format import (
    AMONG_NUMBERS,
    Format,
    Spellings,
    missing_numbers,
    read_one_way,
    without_missing,
)

DecimalMark = Literal["point", "comma"]

_GROUPING = "[ '\xa0\u202f\u2019]"
_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|SEK|NOK|DKK|PLN|kr|zł|Kč|Rp"
_CURRENCY = rf"(?:(?:R|US|[ACS])?\$|\p{{Sc}}|%$|^(?:{_CODES})[ \x{{a0}}]|[ \x{{a0}}](?:{_CODES})$)"
_WIDE_DIGIT = r"[\x{ff10}-\x{ff19}]"  # East Asian keyboards type these.
_DEBIT_OR_CREDIT = r"(?i)^(.*\d |.*[.,]\d\d)(?:(D)|C)R\.?$"
_LARGEST = np.finfo(np.float32).max


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}(({thousands}|{_GROUPING})\d{{3}})+)"
    if thousands == ",":  # India writes 2,07,100.
        whole = rf"({whole}|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"(?i)^[+-]?(({whole}({decimal}\d*)?|{decimal}\d+)(e[+-]?\d+)?|inf|infinity)$"


NUMBERS: dict[DecimalMark, str] = {"point": _pattern(r"\.", ","), "comma": _pattern(",", r"\.")}


class NumberFormat(Format):
    """How a column writes numbers.

    Attributes:
        decimal: None if no value has shown the mark. A value such as 1,250 is then refused.
        marks: those that a source may show to be its own, if `decimal` cannot read it.
        suffix: the unit that followed each number in training, as in "140 kg".
    """

    decimal: DecimalMark | None = None
    marks: tuple[DecimalMark, ...] = tuple(NUMBERS)
    suffix: str = ""
    missing: Spellings = AMONG_NUMBERS

    def with_keys(self, settings: ReadingSettings) -> Self:
        given, mark = super().with_keys(settings), settings.decimal
        return given.updated(decimal=mark, marks=(mark,)) if mark else given

    def parse(self, column: Column) -> np.ndarray:
        """Finite float64 values, with NaN for those that are missing."""
        return column.numbers(self._parse)

    def _parse(self, column: Column) -> np.ndarray:
        values = column.values
        if is_text(values):
            numbers = self._from_text(column)
        elif pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
            column.refuse(values.is_valid(), "is {}, which is not a number")
            numbers = np.full(len(values), np.nan)
        else:
            numbers = to_numpy(values).astype(np.float64, copy=False)
        for marker in missing_numbers(self.missing):
            numbers = np.where(numbers == marker, np.nan, numbers)
        is_huge = np.abs(numbers) > _LARGEST
        column.refuse(is_huge, "is {}, which is infinite or too large for float32")
        return numbers

    def _from_text(self, column: Column) -> np.ndarray:
        cells = without_suffix(without_missing(column.values, self.missing), self.suffix)
        read, written = partial(_read, column, cells), text_bytes(cells)
        if b"." not in written and b"," not in written:
            return read("point")  # Either mark would do.
        return read_one_way(column, "decimal", self.decimal, self.marks, read)


def _read(column: Column, cells: pa.Array, mark: DecimalMark | None) -> np.ndarray:
    if mark is None:
        _refuse_points_of_thousands(column, undecorated(cells))
    if mark != "comma":
        with suppress(pa.ArrowInvalid):
            return to_numpy(cells.cast(pa.float64()))
    _refuse_mixed_units(column, cells)
    is_marked, cells = pc.match_substring_regex(cells, _DEBIT_OR_CREDIT), undecorated(cells)
    if is_marked.true_count:  # Some statements mark only the credits, and some only the debits.
        is_bare = pc.and_not(pc.match_substring_regex(cells, "[1-9]"), is_marked)
        column.refuse(is_bare, "is {} beside amounts marked DR or CR. Mark them all, or use signs")
    column.refuse(
        pc.invert(pc.match_substring_regex(cells, NUMBERS[mark or "point"])),
        f"is {{}}, which is not a number with a decimal {mark or 'point'}. If it marks a gap, "
        "add it to data.missing; if the field holds codes, add that to data.categorical",
    )
    if mark is None:
        column.refuse(
            pc.match_substring(cells, ","),
            "is {}, where the comma may mark decimals or thousands. "
            "Set data.decimal to comma or point",
        )
    cells = pc.replace_substring_regex(cells, _GROUPING + (r"|\." if mark == "comma" else "|,"), "")
    return to_numpy(pc.replace_substring(cells, ",", ".").cast(pa.float64()))


def _refuse_mixed_units(column: Column, cells: pa.Array) -> None:
    signs = pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{_CURRENCY})"), 0)
    for usual in signs.drop_null()[:1].to_pylist():
        if usual == "%":  # Beside 50%, a bare 0.5 may be the same.
            signs = pc.if_else(pc.match_substring_regex(cells, "[1-9]"), signs.fill_null(""), usual)
        reason = f"is {{}} beside amounts in {usual.strip()}. Convert them to one unit"
        column.refuse(pc.not_equal(signs, usual), reason)


def _refuse_points_of_thousands(column: Column, cells: pa.Array) -> None:
    """Beside 253, and with nothing like 1.5, the number 1.085 may well be above a thousand."""
    is_doubtful = pc.match_substring_regex(cells, r"^-?[1-9]\d{0,2}\.\d{3}$")
    if (
        is_doubtful.true_count == pc.match_substring(cells, ".").true_count
        and pc.match_substring_regex(cells, r"^-?[1-9]\d\d$").true_count
    ):
        reason = "is {}, where the point may mark decimals or thousands"
        column.refuse(is_doubtful, f"{reason}. Set data.decimal to comma or point")


def is_money(text: str) -> bool:
    return "%" not in text and pc.match_substring_regex(pa.scalar(text), _CURRENCY).as_py()


def shared_suffix(cells: pa.Array) -> str:
    """The unit that follows nearly all of these numbers, if there is one."""
    number = rf"[-+]?\d(?:[\d.,]|{_GROUPING})*"
    found = pc.extract_regex(cells, rf"^{number}[ \x{{a0}}](?P<unit>[\pL°][\pL/]{{0,9}}[²³]?)$")
    units = pc.struct_field(found, 0).drop_null()
    is_shared = len(units) > 0.9 * len(cells) and len(units.unique()) == 1
    return units[0].as_py() if is_shared else ""


def without_suffix(cells: pa.Array, suffix: str) -> pa.Array:
    return pc.replace_substring_regex(cells, rf"[ \x{{a0}}]?{suffix}$", "") if suffix else cells


def undecorated(cells: pa.Array) -> pa.Array:
    """Without signs of currency or percent. Wide digits, and minus signs such as DR, are made plain."""
    written = text_bytes(cells)
    if any(mark in written for mark in (b"DR", b"CR", b"Dr", b"Cr")):
        signed = pc.replace_substring_regex(cells, _DEBIT_OR_CREDIT, r"\2\1")
        signed = pc.replace_substring_regex(pc.utf8_rtrim(signed, " "), "^[Dd]", "-")
        cells = pc.if_else(pc.match_substring_regex(cells, _DEBIT_OR_CREDIT), signed, cells)
    is_bare = written.isascii() and not any(mark in written for mark in (b"$", b"(", b"%", b" "))
    if is_bare and not pc.ends_with(cells, "-").true_count:
        return cells
    if (is_wide := pc.match_substring_regex(cells, _WIDE_DIGIT)).true_count:
        cells = pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells)
    if not pc.match_substring_regex(cells, rf"{_CURRENCY}|^\(|\x{{2212}}|\d-$").true_count:
        return cells
    cells = pc.replace_substring_regex(cells, rf"[ \x{{a0}}]?{_CURRENCY}[ \x{{a0}}]?", "")
    return pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*\d)-$|^\x{2212}(.*)$", r"-\1\2\3")


def as_written(numbers: np.ndarray) -> list[object]:
    """The shortest decimals that give these floats, so a stored 2.55 is not 2.549999952."""
    decimals = to_numpy(pa.array(numbers).cast(pa.string()).cast(pa.float64()))
    values = decimals.astype(object)
    is_whole = (decimals.round() == decimals) & (abs(decimals) < 2**53)
    values[is_whole], values[np.isnan(decimals)] = decimals[is_whole].astype(np.int64), None
    return values.tolist()


def plainest(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
