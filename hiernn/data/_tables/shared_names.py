"""Columns of names that several event tables have, where one table may spell them its own way."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from hiernn.data._blocks import Block, Column, is_text
from hiernn.data._drift import shown
from hiernn.data._parse.format import USUAL, without_missing
from hiernn.data._read import Request

_MOST_NAMES = 200_000  # A table's column is compared by about so many of its first names.


class SharedNames:
    """Survey every table's blocks, and then warn. Names are never merged, since codes may differ so."""

    def __init__(self, request: Request) -> None:
        self._settings, self._journal = request.settings, request.journal
        self._by_column: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)

    def survey(self, table: str, block: Block, columns: Sequence[str]) -> None:
        for column in {*columns} & {*block.column_names} - {*self._settings.text}:
            names = self._by_column[column].setdefault(table, set())
            cells = Column.of(block, column, self._journal).leaves().values
            if is_text(cells) and len(names) < _MOST_NAMES:
                present = without_missing(cells, tuple(self._settings.missing) or USUAL)
                names.update(present.drop_null().unique().to_pylist())

    def warn(self) -> None:
        for column, by_table in sorted(self._by_column.items()):
            earlier: dict[str, tuple[str, str]] = {}  # A table and its spelling, by folded name.
            seen: set[str] = set()
            for table, names in by_table.items():
                new = {name: _folded(name) for name in sorted(names - seen)}
                if alike := [name for name, folded in new.items() if folded in earlier]:
                    other, spelling = earlier[new[alike[0]]]
                    self._journal.warn(
                        f"In '{column}', {table} has {shown(alike[0])} where {other} has "
                        f"{shown(spelling)} (names like this: {len(alike):,}). The model reads them "
                        "as different values. If they are one, spell them alike in both tables."
                    )
                earlier = {folded: (table, name) for name, folded in new.items()} | earlier
                seen |= names


def _folded(name: str) -> str:
    """Without case, padding, a final period, or Unicode's variants of a character."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")
