"""What a reader is asked for: how a user's names find a file's fields, and which rows lack a key."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow.compute as pc

from hiernn.data._blocks import RESERVED, UNTYPED, Block, Column, ReadLog, is_encoded, text_bytes
from hiernn.data._data_settings import ReadingSettings, loosely
from hiernn.data._parse.format import USUAL, Spellings, without_missing
from hiernn.errors import HiernnError, suggest

_Row = TypeVar("_Row")

BLOCK_BYTES = 4 << 20
KEY_GAPS = (*USUAL, "None")
# A typed string may be Namibia's "NA". These are what turning a gap into a string gives.
_TYPED_GAPS = ("<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")


@dataclass(frozen=True)
class Request:
    settings: ReadingSettings
    log: ReadLog
    mentioned: Sequence[str]  # The fields that the settings name. A header row is found by them.
    table: str | None = None  # The sheet, or the database's table, that the source names.
    was_by_file: bool = False  # Whether the model was trained with a table for each sample.

    def name_of(self, path: Path) -> Path:
        return path / self.table if self.table else path


class Reader(Protocol):
    """One file, or one table in memory."""

    @property
    def fields(self) -> list[str]:
        """The names of its fields, as far as its beginning shows them."""

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        """Its records, with a column for each of `names`, and their origins."""


def find(name: str, available: Collection[str], where: object = "") -> str | None:
    """The field that `name` means: the same, or else the only one that is loosely the same."""
    matches = [field for field in available if field == name]
    matches = matches or [field for field in available if loosely(field) == loosely(name)]
    if len(matches) > 1:
        advice = f"Rename one of {matches}."
        raise HiernnError(f"{where} has {len(matches)} fields that '{name}' could mean. {advice}")
    return matches[0] if matches else None


def require(name: str, available: Collection[str], where: object) -> str:
    found = find(name, available, where)
    if found is None:
        own = [field for field in available if not field.startswith(RESERVED)]
        raise HiernnError(f"{where} has no field '{name}'. {suggest(name, own)}")
    return found


def without_empty_keys(
    block: Block, keys: Iterable[str], request: Request, refused: Spellings = ()
) -> Block:
    """`data.missing_keys`: a row with an empty key is refused, or left out and counted.

    Were NA taken as a name, all of the rows without a key would become one huge sample. So it is
    left out too, or is among the spellings that are `refused`, unless `data.missing` names others.
    """
    missing = tuple(request.settings.missing)
    for key in keys:
        column = Column.of(block, key, request.log)
        usual = KEY_GAPS if column.value_type == UNTYPED else _TYPED_GAPS
        if refused and usual is KEY_GAPS:
            _refuse_rounded(column)
        if request.settings.missing_keys == "skip":
            is_given = without_missing(column.array, missing or usual).is_valid()
            request.log.note(f"rows with no '{key}', left out", is_given.false_count)
            block = block.filter(is_given) if is_given.false_count else block
            continue
        empty = tuple(it for it in refused if it in (missing or usual))
        if (given := without_missing(column.array, empty)).null_count:
            advice = "but it is a key. To leave out such rows, set data.missing_keys=skip"
            column.refuse(without_missing(column.array, ()).is_null(), f"is empty, {advice}")
            column.refuse(
                given.is_null(),
                f"is {{}}, which marks a gap, {advice}. If it is a name, list the real gaps in data.missing",
            )
    return block


def _refuse_rounded(keys: Column) -> None:
    values = keys.array.dictionary if is_encoded(keys.array) else keys.array
    if b"E+" in text_bytes(values):
        keys.refuse(
            pc.match_substring_regex(keys.values, r"^\d[.,]\d{1,7}E\+[1-9]\d$"),
            "is {}, a long key that a spreadsheet has rounded, so different keys would become one. "
            "Export the column as text",
        )


def in_blocks(
    rows: Iterable[_Row], size_of: Callable[[_Row], int], full: int = BLOCK_BYTES
) -> Iterator[list[_Row]]:
    """Runs of rows, each of which ends with the row that takes its size past `full`."""
    block, size = [], 0
    for row in rows:
        block.append(row)
        if (size := size + size_of(row)) > full:
            yield block
            block, size = [], 0
    if block:
        yield block
