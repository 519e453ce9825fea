"""Bounds far above real use, past which input is refused at once. docs/files.md lists them.

A small file can unpack to any size, so each reader checks what it holds.
"""

from hiernn.errors import HiernnError

MOST_LEVELS = 8
MOST_RECORD_CHARACTERS = 256 * 2**20
MOST_CLASSES = 10_000
MOST_CATALOGUE = 1_000_000  # the classes of the next set or the next item

# Each value in a line of text becomes a Python object, which takes many times its characters.
MOST_ROW_CELLS = 1 << 22
MOST_JSON_VALUES = 1 << 24
# A few formats can only be unpacked whole.
MOST_UNPACKED_BYTES = 4 << 30


def refuse_if_long(size: int, where: object, unit: str = "characters", limit: int = 0) -> None:
    """Fail if `size` reaches `limit`, which is by default that of one record."""
    limit = limit or MOST_RECORD_CHARACTERS
    if size >= limit:
        raise HiernnError(f"{where} reaches the limit of {limit:,} {unit}.")
