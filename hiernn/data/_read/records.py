"""Python dicts as blocks: from JSON and JSON Lines, from a list, or from a user's own reader."""

import datetime
import decimal
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Self
from uuid import UUID

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import ORIGIN, UNTYPED, Block, Column, ReadLog, nest
from hiernn.data._limits import MOST_JSON_VALUES, MOST_LEVELS, refuse_if_long
from hiernn.data._read.files import TextFile
from hiernn.data._read.request import BLOCK_BYTES, Reader, Request, find, require
from hiernn.errors import HiernnError

_Numbered = tuple[int, Mapping[str, Any]]

_BLOCK_VALUES = 250_000
_RECORDS_PEEKED = 100
_FIRST_SHORT_RECORDS = 1_000
_SHORT_TEXT = 200
_NULL = type(None)
_PLAIN_TYPES: dict[tuple[type, int], pa.DataType] = {
    (kind, depth): reduce(lambda inner, _: pa.list_(inner), range(depth), leaf)
    for kind, leaf in ((str, pa.string()), (int, pa.int64()), (float, pa.float64()))
    for depth in range(MOST_LEVELS)
}
_SCALARS = (str, int, float, decimal.Decimal, datetime.date, datetime.timedelta, UUID, _NULL)

_BETWEEN_RECORDS = re.compile(r"[\s,]*")


@dataclass
class RecordReader:
    """Reads whatever `records` yields: pairs of a line or record number, and a mapping.

    Attributes:
        characters_read: for records that are parsed from text, how much of it has been read so far.
    """

    name: object
    unit: str
    records: Callable[[], Iterable[tuple[int, Any]]]
    log: ReadLog
    characters_read: Callable[[], int] | None = None
    _are_short: bool = True  # The first records are like the rows of a table.

    @classmethod
    def of(cls, name: str, records: Iterable[Any], log: ReadLog) -> Self:
        return cls(name, "record", lambda: enumerate(records, 1), log)

    @cached_property
    def fields(self) -> list[str]:
        found: dict[str, None] = {}
        types: set[type] = set()  # These are known to be of single values.
        for _, record in islice(self._checked(), _RECORDS_PEEKED):
            values = record.values()
            if not (types.issuperset(map(type, values)) and record.keys() <= found.keys()):
                found |= dict.fromkeys(_paths(record))
                types.update(kind for kind in map(type, values) if issubclass(kind, _SCALARS))
                self._are_short &= types.issuperset(map(type, values))
            texts = filter(str.__instancecheck__, values)
            self._are_short &= max(map(len, texts), default=0) < _SHORT_TEXT
        return list(found)

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        base = self.log.open(self.name, self.unit)
        records = self._checked()
        fields = self.fields  # Finding them also shows whether the records are short.
        paths = {name: find(name, fields, self.name) or name for name in names}
        count = _FIRST_SHORT_RECORDS if self._are_short else 1
        while numbered := list(self._within_a_block(islice(records, count))):
            numbers, rows = zip(*numbered, strict=True)
            origins, columns = pa.array([base + number for number in numbers], pa.int64()), {}
            for name, path in paths.items():
                values = self._values(path, rows, numbers)
                columns[name] = to_arrow(values, Column(name, origins, origins, self.log))
            block = pa.record_batch({**columns, ORIGIN: origins})
            yield block
            # Records range from bytes to megabytes, so each block is sized by the one before.
            size = block.get_total_buffer_size()
            count = max(1, min(8 * count, count * 8 * _BLOCK_VALUES // size, 20_000))

    def _within_a_block(self, records: Iterable[_Numbered]) -> Iterable[_Numbered]:
        """Stops early if the records turn out far longer than those before them."""
        if not (read := self.characters_read):
            return records
        limit, remaining = read() + BLOCK_BYTES, iter(records)
        return iter(lambda: next(remaining, None) if read() <= limit else None, None)

    def _checked(self) -> Iterator[_Numbered]:
        for number, record in self.records():
            if type(record) is not dict and not isinstance(record, Mapping):
                raise HiernnError(
                    f"{self.name}, {self.unit} {number} is a {type(record).__name__}, but a record "
                    'is an object with named fields, such as {"text": [...], "label": ...}.'
                )
            yield number, record

    def _values(self, path: str, rows: Sequence[Any], numbers: Sequence[int]) -> list[Any]:
        with suppress(KeyError):
            if type(rows[0]) is dict and path in rows[0]:  # as in the rows of a table
                return list(map(itemgetter(path), rows))
        return list(map(partial(self._value, path), rows, numbers))

    def _value(self, path: str, record: Mapping[str, Any], number: int) -> Any:
        if path in record:
            return record[path]
        if path.partition(".")[0] in record:
            return _follow(record, path)
        where = f"{self.name}, {self.unit} {number}"
        return _follow(record, require(path, list(dict.fromkeys(_paths(record))), where))


def _follow(node: Any, path: str) -> Any:
    """The value at a dotted path, through any lists on the way; null where there is none."""
    if isinstance(node, list | tuple | np.ndarray):
        return [_follow(child, path) for child in node]
    if not isinstance(node, dict | Mapping):
        return None
    head, _, rest = path.partition(".")
    return node[path] if path in node else _follow(node.get(head), rest)


def _paths(node: Any, prefix: str = "", depth: int = 0) -> Iterator[str]:
    if depth > 2 * MOST_LEVELS:
        return
    if isinstance(node, dict | Mapping):
        for key, child in node.items():
            yield f"{prefix}{key}"
            if type(child) not in _SCALARS:
                yield from _paths(child, f"{prefix}{key}.", depth + 1)
    elif isinstance(node, list | tuple):
        for child in node[:_RECORDS_PEEKED]:
            if isinstance(child, dict | list | tuple):
                yield from _paths(child, prefix, depth + 1)


def to_arrow(nodes: list[Any], place: Column) -> pa.Array:
    """Nested lists as Arrow, one depth at a time. Arrow's own inference would blur the types."""
    if (kind := _plain_type(nodes)) is not None:
        with suppress(OverflowError, UnicodeError):
            return pa.array(nodes, kind)
    lengths: list[np.ndarray] = []

    def refuse(is_bad: Callable[[Any], bool], reason: str) -> None:
        above = (*place.lengths, *(level.clip(0) for level in lengths))
        for index in islice((index for index, node in enumerate(nodes) if is_bad(node)), 1):
            replace(place, lengths=above).fail(index, reason)

    while True:
        types = set(map(type, nodes))
        if any(hasattr(kind, "tolist") for kind in types):  # NumPy's values and tensors have it.
            nodes = [node.tolist() if hasattr(node, "tolist") else node for node in nodes]
            types = set(map(type, nodes))
        if not any(issubclass(kind, list | tuple) for kind in types):
            break
        if len(lengths) > MOST_LEVELS:
            refuse(_is_list, f"is nested past the limit of {MOST_LEVELS} levels")
        if types - {list, _NULL}:
            # pandas writes NaN for no list.
            nodes = [None if node != node else node for node in nodes]
            singles = sum(not isinstance(node, list | tuple | None) for node in nodes)
            if singles:
                rarer = _is_list if 2 * singles > len(nodes) else _is_single
                refuse(rarer, "mixes lists and single values at one depth")
        lengths.append(np.array([-1 if node is None else len(node) for node in nodes], np.int64))
        nodes = list(chain.from_iterable(filter(None, nodes)))

    if bytes in types:
        nodes = [UUID(bytes=it) if type(it) is bytes and len(it) == 16 else it for it in nodes]
        types = set(map(type, nodes))
    if not all(issubclass(kind, _SCALARS) for kind in types):
        refuse(
            lambda node: isinstance(node, Mapping),
            f"holds objects. Name one of their fields, as in {place.name}.name",
        )
        refuse(
            lambda node: not isinstance(node, _SCALARS),
            "holds something that is not text, a number or a time",
        )
    try:
        return nest(_scalars_to_arrow(nodes, types - {_NULL}), lengths)
    except UnicodeError:
        refuse(
            lambda node: isinstance(node, str) and node.encode(errors="replace").decode() != node,
            "holds half of a surrogate pair",
        )
        raise


def _plain_type(nodes: list[Any]) -> pa.DataType | None:
    """The type of lists that all have one depth and hold one type of value, as most do."""
    for depth in range(MOST_LEVELS):
        if (types := set(map(type, nodes))) != {list}:
            return _PLAIN_TYPES.get((types.pop(), depth)) if len(types) == 1 else None
        nodes = list(chain.from_iterable(nodes))
    return None


def _is_list(node: object) -> bool:
    return isinstance(node, list | tuple)


def _is_single(node: object) -> bool:
    return not isinstance(node, list | tuple | None)


def _scalars_to_arrow(values: list[Any], types: set[type]) -> pa.Array:
    floats = (value for value in values if isinstance(value, float))
    if types == {str, float} and all(map(math.isnan, floats)):  # pandas writes NaN for no text.
        return pa.array(values, pa.string(), from_pandas=True)
    if types == {UUID}:
        return pa.array(map(_spelled, values), pa.string())
    if len(types) <= 1 or types == {int, float}:
        with suppress(OverflowError, pa.ArrowInvalid):  # An integer may be too long to hold.
            return pa.array(values)
    # Mixed types, such as numbers with "NA" among them, are read as a CSV file's would be.
    return pa.array([_spelled(value) for value in values], UNTYPED)


def _spelled(value: Any) -> str | None:
    return None if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def open_json(path: Path, request: Request) -> Reader:
    file = TextFile(path, request)
    first = next((line.strip() for line in file.lines() if line.strip()), "")
    is_unfinished = first == "{" or (first[-1:] in (",", "[") and ".jsonl" not in path.name)
    is_document = is_unfinished or re.match(r"\[\s*([{\]]|$)", first)
    parse = _document_records if is_document else _line_records
    records = partial(parse, file)
    return RecordReader(path, "line", records, request.log, lambda: file.characters_read)


def _unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{key}' appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _line_records(file: TextFile) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(file.lines(), 1):
        if len(line) > MOST_JSON_VALUES:
            values = sum(map(line.count, ",[{"))
            refuse_if_long(values, f"{file.path}, line {number}", "values", MOST_JSON_VALUES)
        if line.strip(" \t\n\x1a"):
            try:
                yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                raise _invalid(file, number, error) from None


def _document_records(file: TextFile) -> Iterator[tuple[int, object]]:
    """One record at a time, so that each has its line and the objects are never all in memory."""
    text = file.text().rstrip()
    containers = text.count("[") + text.count("{")
    refuse_if_long(containers, f"{file.path}, which is read whole,", "lists", MOST_JSON_VALUES)
    position, end = len(text) - len(text.lstrip()), len(text)
    if text[position] == "[":
        if text[-1] != "]":
            last_line = text.count("\n") + 1
            raise _invalid(file, last_line, ValueError("the file ends before its list does"))
        position, end = position + 1, end - 1
    number, counted = 1, 0
    while (gap := _BETWEEN_RECORDS.match(text, position)) and gap.end() < end:
        number, counted = number + text.count("\n", counted, gap.end()), gap.end()
        try:
            record, position = _DECODER.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise _invalid(file, getattr(error, "lineno", number), error) from None
        yield number, record


def _invalid(file: TextFile, line: int, error: Exception) -> HiernnError:
    where = f"{file.path}, line {line}"
    if isinstance(error, RecursionError):
        return HiernnError(f"{where} is nested past the limit of {MOST_LEVELS} levels.")
    if isinstance(error, json.JSONDecodeError):
        return HiernnError(f"{where} is not valid JSON: {error.msg} (column {error.colno}).")
    return HiernnError(f"{where} is not valid JSON: {error}.")
