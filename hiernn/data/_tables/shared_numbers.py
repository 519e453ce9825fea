"""Columns of numbers that several event tables have, where some write them with a decimal comma.

A field has one format, so such a column is parsed table by table before the rows are merged.
"""

from collections import defaultdict
from collections.abc import Sequence

from hiernn.data._blocks import Block, Column
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.stats import Evidence
from hiernn.data._read import Request
from hiernn.data._tables.event_sources import EventTable


class SharedNumbers:
    """Survey every table's blocks first, and then ask for their formats."""

    def __init__(self, request: Request, *, is_trained: bool) -> None:
        self._request, self._is_trained = request, is_trained
        self._evidence: defaultdict[str, dict[str, Evidence]] = defaultdict(
            dict
        )  # by field and table

    def survey(self, table: EventTable, block: Block, names: Sequence[str]) -> None:
        """`names` are the columns that several tables have."""
        settings, journal = self._request.settings, self._request.journal
        for name in table.numbers if self._is_trained else names:
            if name in block.column_names and name not in (*settings.categorical, *settings.text):
                evidence = self._evidence[name].setdefault(
                    table.name, Evidence(name, settings, journal)
                )
                evidence.update(Column.of(block, name, journal).leaves().values)

    def formats(self, table: EventTable) -> dict[str, NumberFormat]:
        """Those of a table's columns that are to be parsed before the merge."""
        return {
            name: by_table[table.name].adapt(table.numbers.get(name, NumberFormat()))
            for name, by_table in self._evidence.items()
            if table.name in by_table and (self._is_trained or _has_commas(list(by_table.values())))
        }


def _has_commas(tables: Sequence[Evidence]) -> bool:
    are_numbers = all(evidence.is_numeric for evidence in tables)
    return are_numbers and any(found.adapt(NumberFormat()).decimal == "comma" for found in tables)
