"""`data.missing_keys`: a row with an empty key is refused, or left out and counted."""

from collections.abc import Iterable

from hiernn.data._blocks import UNTYPED, Block, Column
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.format import USUAL, without_missing
from hiernn.data._read.request import Request
from hiernn.data._tables.keys import LevelKey, order_fallbacks


def required_keys(settings: ReadingSettings, id_field: str | None) -> list[str]:
    """A bucket is no key, and neither is a time that static rows leave empty."""
    inner, optional = (
        map(LevelKey.parse, settings.levels[1:]),
        order_fallbacks(settings, has_events=False),
    )
    keys = [id_field, *(key.column for key in inner if not key.count)]
    return [key for key in keys if key and key not in optional]


def with_keys(block: Block, keys: Iterable[str], request: Request) -> Block:
    """The rows that have a value in each of the `keys` columns."""
    settings = request.settings
    for key in keys:
        column = Column.of(block, key, request.journal)
        if settings.missing_keys == "error":
            column.refuse(
                without_missing(column.values, ()).is_null(),
                "is empty, but it is a key. To leave out such rows, set data.missing_keys=skip",
            )
            continue
        # Were NA taken as a name, all of the rows without a key would become one huge sample.
        usual = USUAL if column.values.type == UNTYPED else ()
        is_given = without_missing(column.values, tuple(settings.missing) or usual).is_valid()
        request.journal.note(f"rows with no '{key}', left out", is_given.false_count)
        block = block.filter(is_given) if is_given.false_count else block
    return block
