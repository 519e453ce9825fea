"""The header row of a table that a person may have laid out, in delimited text or on a sheet."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hiernn.data._blocks import ReadLog
from hiernn.data._data_settings import loosely
from hiernn.data._read.request import require
from hiernn.errors import HiernnError

ROWS_PEEKED = 50
# Besides ASCII's spaces, these are NUL and the no-break, narrow, ideographic and zero-width spaces.
PADDING = " \t\n\r\0\xa0\u202f\u3000\u200b"

_TOTAL = re.compile(
    r"(?i)\W*((grand )?total[se]?( g[eé]n[eé]ral)?"
    r"|sum(me)?|gesamt(summe)?|totaal|итого|合计|合計)( \(.*\))?\W*"
)
_FIGURE = re.compile(r"[^\w]*\d[\d\W]*")


@dataclass(frozen=True)
class Header:
    """The name of each column, which is empty for a column that has none.

    Attributes:
        row: its row, counted from one. This is zero if the names are those of `data.columns`.
        matches: how many of the fields that the settings mention are among the names.
        titles: how many of the rows above it are not empty.
    """

    names: list[str]
    row: int = 0
    matches: int = 0
    titles: int = 0

    @property
    def fields(self) -> list[str]:
        return [name for name in self.names if name]

    @property
    def merit(self) -> tuple[int, int]:
        """A header shows the most fields that were asked for. Failing that, it has two cells."""
        return self.matches, min(len(self.fields), 2)

    def places(self, names: Sequence[str], where: object, log: ReadLog) -> list[int]:
        """The column of each of `names`."""
        if not self.fields:
            raise HiernnError(f"{where} is empty: it has no header row.")
        log.note("lines above a header row, skipped", self.titles)
        try:
            return [self.names.index(require(name, self.fields, where)) for name in names]
        except HiernnError as error:
            if self.matches or not self.row:
                raise
            raise HiernnError(f"{error} If it has no header row, set data.columns.") from None


def find_header(
    rows: Iterable[Sequence[list[str]]], mentioned: Sequence[str]
) -> tuple[Header, int]:
    """The first of the best rows. Each row is given split in several ways, and the way is returned."""
    wanted = set(map(loosely, mentioned))
    best, best_way, above = Header([]), 0, list[list[bool]]()
    for number, ways in enumerate(rows, 1):
        for way, cells in enumerate(ways):
            matches = len(wanted.intersection(map(loosely, set(cells))))
            header = Header(cells, number, matches, sum(has_text[way] for has_text in above))
            if header.merit > best.merit:
                best, best_way = header, way
        if best.merit >= (min(2, len(wanted)), 2):
            break
        above.append(list(map(any, ways)))
    return best, best_way


def is_total(last_row: list[str], header: Header, where: str, log: ReadLog) -> bool:
    """Whether a table's last row holds sums: the word Total, and then only figures and gaps."""
    label, *others = [cell for cell in last_row if cell] or [""]
    if not (_TOTAL.fullmatch(label) and others and all(map(_FIGURE.fullmatch, others))):
        return False
    if 1 + len(others) >= len(header.fields):
        raise HiernnError(
            f"{where} says {label!r}, and could be a sum or a row like any other. "
            "Remove it if it is a sum, or else move it up."
        )
    log.note("last rows of totals, skipped")
    return True
