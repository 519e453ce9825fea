"""Blocks: what every reader yields. A block is an Arrow record batch of nested lists.

Beside the fields, it has a column that says where each record came from, so that an error found
at any later stage can name the file and the line.

A large table's text is dictionary-encoded, so that work on it is done once for each distinct value.
`Column.values` and `Column.encoded` give a column in either form, whichever the block has.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn._secrets import without_secrets
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_log = logging.getLogger(__name__)

Block: TypeAlias = pa.RecordBatch

RESERVED = "\N{SYMBOL FOR NULL}"  # The names of hiernn's own columns start with it.
ORIGIN = f"{RESERVED}origin"  # with a field's name appended, if it came from another file
SAMPLE_ID = f"{RESERVED}id"
SAMPLE_NUMBER = f"{RESERVED}sample"  # It rises in the order of the samples' first rows.
EVENT_TIME = f"{RESERVED}time"
TIE_BREAK = f"{RESERVED}tie"  # the last column of the order, if it is not the time
ROW_RANK = f"{RESERVED}rank"  # a row's place in the order of time, before it was grouped
CUTOFF = f"{RESERVED}cutoff"  # Only the events before this time are seen.
CUTOFF_ROWS = f"{RESERVED}cutoffs"  # a history's samples: its label rows, each with a cutoff
IS_ORPHAN = f"{RESERVED}orphan"  # a label row with no events in this source

# With a column's name, a key of `ReadLog.formats`: the file, if semicolons divide its cells.
SEMICOLON_FILE = "semicolon file"

# Text from a format without types, where 1.5 may be a number and NA a gap. Strings that a format
# declares to be strings are `pa.string()`.
UNTYPED = pa.large_string()

_LINE_BITS = 40
_FEW_ROWS = 2_000  # For so few, NumPy's own sort is the quickest.
_VISIBLE = bytes(range(ord("!"), ord("~") + 1))
_WARNING = "warning: "
_shown_url = lru_cache(without_secrets)  # Predictions may ask for it at each row.


@dataclass
class ReadLog:
    """The files that a source was read from, and counts of what its user should know.

    Attributes:
        formats: how each column has been read so far, since one source must be read one way.
        opened: the first origin of each lookup table.
        tables: with `data.events`, the number of each file's table.
    """

    files: list[tuple[str, str]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    formats: dict[Any, Any] = field(default_factory=dict)
    opened: dict[object, int] = field(default_factory=dict)
    tables: dict[int, int] = field(default_factory=dict)

    def open(self, name: object, unit: str = "line") -> int:
        """Add a file. Its line `n` has the origin `n` plus the result."""
        self.files.append((str(name), unit))
        return (len(self.files) - 1) << _LINE_BITS

    @property
    def files_to_store(self) -> tuple[tuple[str, str], ...]:
        """The files by their last names, since a whole path may be a URL with a password in it."""
        return tuple((re.sub(r"^[^?]*[/\\]|\?.*", "", name), unit) for name, unit in self.files)

    def describe(self, origin: int) -> str:
        name, unit = self.files[origin >> _LINE_BITS]
        name = _shown_url(name) if "://" in name else name
        return f"{name}, {unit} {origin % (1 << _LINE_BITS)}" if unit else name

    def note(self, what: str, count: int = 1) -> None:
        if count:
            self.notes[what] += int(count)

    def warn(self, message: str) -> None:
        """Add a note that is logged as a warning, and with no count."""
        self.notes[_WARNING + message] += 1


def log_notes(source: str, notes: Mapping[str, int]) -> None:
    for note, count in notes.items():
        if note.startswith(_WARNING):
            _log.warning(f"{source}: {note.removeprefix(_WARNING)}")
        else:
            _log.info(f"{source}: {count:,} {note}")


def cutoff_rows(block: Block) -> Block | None:
    """If the block's rows are histories that each have several cutoffs: a row for each cutoff."""
    if block.schema.get_field_index(CUTOFF_ROWS) < 0:
        return None
    return pa.RecordBatch.from_struct_array(block[CUTOFF_ROWS].flatten())


def file_numbers(origins: np.ndarray) -> np.ndarray:
    return origins >> _LINE_BITS


@dataclass
class Column:
    """One field of a block, opened to some depth: `array` has its nodes there."""

    name: str
    array: pa.Array
    origins: pa.Array
    log: ReadLog
    lengths: tuple[np.ndarray, ...] = ()  # of the lists at each depth above

    @classmethod
    def of(cls, block: Block, name: str, log: ReadLog) -> Self:
        has_own_origin = block.schema.get_field_index(ORIGIN + name) >= 0
        return cls(name, block[name], block[ORIGIN + name if has_own_origin else ORIGIN], log)

    @property
    def depth(self) -> int:
        return len(self.lengths)

    @property
    def has_lists(self) -> bool:
        return isinstance(self.array, pa.ListArray)

    @property
    def value_type(self) -> pa.DataType:
        return self.array.type.value_type if is_encoded(self.array) else self.array.type

    @property
    def values(self) -> pa.Array:
        return self.array.dictionary_decode() if is_encoded(self.array) else self.array

    @property
    def encoded(self) -> pa.DictionaryArray:
        return encoded(self.array, is_ordered=False)

    def holding(self, values: pa.Array) -> Self:
        return type(self)(self.name, values, self.origins, self.log, self.lengths)

    def leaves(self) -> Self:
        return self.descend().leaves() if self.has_lists else self

    def owners(self, depth: int = 0) -> np.ndarray:
        """For each value, the place of the node at `depth` that holds it. Samples are at 0."""
        if depth == self.depth:
            return np.arange(len(self.array))
        sizes = descendants(self.lengths[depth:])
        return np.arange(len(sizes)).repeat(sizes)

    def numbers(self, parse: Callable[[Self], np.ndarray]) -> np.ndarray:
        """What `parse` gives, with NaN for a null. It sees each value of an encoded column once."""
        if not is_encoded(self.array):
            return parse(self)
        values = self.encoded
        try:
            numbers = parse(self.holding(values.dictionary))
        except HiernnError:
            return parse(self.holding(self.values))  # This time the error names the right row.
        return np.append(numbers, np.nan).take(codes_of(values))

    def descend(self, expected: np.ndarray | None = None, like: str = "") -> Self:
        """Open one more level of lists.

        Given the `expected` lengths, which are those of `like`, a null list becomes that many nulls.
        """
        lists = self.array
        if not self.has_lists:
            self.refuse(lists.is_valid(), "is {} where a list is expected")
            lists = pa.nulls(len(lists), pa.list_(lists.type))
        if lists.null_count:
            lengths, children = lengths_of(lists), lists.flatten()
        else:
            bounds = lists.offsets.to_numpy().astype(np.int64)
            lengths, children = bounds[1:] - bounds[:-1], lists.values[bounds[0] : bounds[-1]]
        if expected is not None and lengths.tobytes() != expected.tobytes():
            is_given = to_numpy(lists.is_valid())
            for index in np.flatnonzero(is_given & (lengths != expected))[:1]:
                self.fail(
                    index, f"has a list of {lengths[index]} where {like} has {expected[index]}"
                )
            is_kept = np.repeat(is_given, expected)
            children = children.take(pa.array(is_kept.cumsum() - 1, mask=~is_kept))
            lengths = expected
        return type(self)(self.name, children, self.origins, self.log, (*self.lengths, lengths))

    def refuse(self, is_bad: np.ndarray | pa.Array, reason: str) -> None:
        """Fail at the first bad value, if there is one. `{}` in `reason` stands for it."""
        if isinstance(is_bad, pa.Array):
            is_bad = to_numpy(is_bad.fill_null(False))
        if np.count_nonzero(is_bad):
            shown = repr(self.array[index := int(is_bad.argmax())].as_py())
            shown = shown if len(shown) < 60 else shown[:57] + "..."
            self.fail(index, reason.replace("{}", shown, 1))

    def fail(self, index: int, reason: str) -> NoReturn:
        raise HiernnError(f"{self.locate(index)}: field '{self.name}' {reason}.")

    def locate(self, index: int) -> str:
        """The file and line of `values[index]`, or of the first row under it."""
        origins = Column("", self.origins, self.origins, self.log).leaves()
        for lengths in reversed(self.lengths[origins.depth :]):
            index = int(np.searchsorted(lengths.cumsum(), index, side="right"))
        for lengths in origins.lengths[self.depth :]:
            if not lengths[index]:
                return "A sample with no rows"
            index = int(lengths[:index].sum())
        return self.log.describe(origins.values[index].as_py())


def nest(values: pa.Array, lengths: tuple[np.ndarray, ...] | list[np.ndarray]) -> pa.Array:
    """The inverse of opening a column. A negative length is a null list."""
    for level in reversed(lengths):
        offsets, is_null = pa.array(offsets_of(np.maximum(level, 0)), pa.int32()), level < 0
        mask = pa.array(is_null) if is_null.any() else None
        values = pa.ListArray.from_arrays(offsets, values, mask=mask)
    return values


def concat(blocks: Sequence[Block], source: str) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    schema = common_schema({block.schema for block in blocks}, source)
    return pa.concat_batches([it if it.schema == schema else it.cast(schema) for it in blocks])


def common_schema(schemas: Iterable[pa.Schema], source: str) -> pa.Schema:
    """Types that every block can be cast to. Where single values disagree, they become untyped text."""
    fields = []
    for given in zip(*schemas, strict=True):
        variants = given
        if len(set(given)) > 1:
            variants = tuple(
                it.with_type(it.type.value_type) if pa.types.is_dictionary(it.type) else it
                for it in given
            )
        try:
            alone = [pa.schema([variant]) for variant in variants]
            fields.append(pa.unify_schemas(alone, promote_options="permissive")[0])
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            if any(pa.types.is_list(variant.type) for variant in variants):
                types = " and ".join(sorted({str(variant.type) for variant in variants}))
                raise HiernnError(
                    f"{source}: field '{variants[0].name}' mixes the types {types}."
                ) from None
            fields.append(pa.field(variants[0].name, UNTYPED))
    return pa.schema(fields)


def is_encoded(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray)


def encoded(array: pa.Array, *, is_ordered: bool = True) -> pa.DictionaryArray:
    """Its distinct values, in order of appearance if that is asked for, and each one's place in them."""
    if not is_encoded(array):
        return array.dictionary_encode()
    if is_ordered or array.null_count:
        used = array.indices.dictionary_encode()
        return with_dictionary(used.indices, array.dictionary.take(used.dictionary))
    is_used, codes = np.zeros(len(array.dictionary), bool), to_numpy(array.indices)
    is_used[codes] = True
    if is_used.all():
        return array
    places = (is_used.cumsum(dtype=np.int32) - 1).take(codes)
    return with_dictionary(pa.array(places), array.dictionary.filter(is_used))


def with_dictionary(codes: pa.Array, dictionary: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(codes, dictionary, safe=False)


def codes_of(array: pa.Array) -> np.ndarray:
    """Numbers that are equal where the values are, and -1 for a null."""
    codes = (array if is_encoded(array) else array.dictionary_encode()).indices
    return to_numpy(codes.fill_null(-1) if codes.null_count else codes)


def respelled(texts: pa.DictionaryArray, respell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Encoded texts, once `respell` has changed their dictionary."""
    new = respell(texts.dictionary)
    if not new.null_count and text_bytes(new) == text_bytes(texts.dictionary):
        return with_dictionary(texts.indices, new)
    return new.dictionary_encode().take(texts.indices)


def trimmed(keys: pa.Array) -> pa.Array:
    """Padding is no part of a key, in a typed file as in a delimited one."""
    if is_encoded(keys):
        return respelled(keys, trimmed)
    return pc.utf8_trim_whitespace(keys) if text_bytes(keys).translate(None, _VISIBLE) else keys


def stable_order(*keys: np.ndarray) -> np.ndarray:
    """The order by the first key, then by the next, and so on. Rows that tie keep their order.

    It is a radix sort, which is several times as fast as `np.lexsort`. No key may have a NaN.
    """
    if len(keys[0]) < _FEW_ROWS:
        return np.lexsort(keys[::-1])
    order, rises = np.arange(len(keys[0])), np.ones(len(keys[0]) - 1, bool)
    for key in reversed(keys):
        rises = (key[1:] > key[:-1]) | (rises & (key[1:] == key[:-1]))
    for key in () if rises.all() else reversed(keys):
        if key.dtype.kind == "f":  # A float's bits rise with it, unless it is negative.
            bits = np.add(key, 0, dtype=np.float64).view(np.int64)
            bits ^= (bits >> 63) & np.iinfo(np.int64).max
        else:
            bits = key.astype(np.int64)
        bits -= bits.min()
        used = int(np.bitwise_or.reduce(digits := bits.view(np.uint64)))
        for shift in range((used & -used).bit_length() - 1, used.bit_length(), 16) if used else ():
            order = order[(digits >> shift).astype(np.uint16)[order].argsort(kind="stable")]
    return order


def first_equal(
    groups: np.ndarray, keys: pa.Array, order: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """For each row, the first that is in the same group and has the same key, taken in `order`."""
    pairs = groups.astype(np.int64) << 32 | codes_of(keys)[order].view(np.uint32)
    bounds = run_bounds(pairs)  # Equal rows tend to be together, so runs are far fewer than rows.
    firsts, pairs = bounds[:-1], pairs[bounds[:-1]]
    if np.count_nonzero(pairs[1:] < pairs[:-1]):  # Otherwise no pair comes back.
        runs = codes_of(pa.array(pairs))
        firsts = bounds[np.maximum.accumulate(runs).searchsorted(runs)]
    return firsts.repeat(bounds[1:] - bounds[:-1])


def run_bounds(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and where the last one ends."""
    is_bound = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_bound[1:-1])
    return is_bound.nonzero()[0]


def lengths_of(lists: pa.Array) -> np.ndarray:
    """The length of each list, and zero for a null."""
    return to_numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def sum_within(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The sum of each run of `lengths` values; zero for an empty run."""
    totals = np.zeros(len(values) + 1, np.uint64 if values.dtype == np.uint64 else np.int64)
    values.cumsum(out=totals[1:])
    bounds = totals[offsets_of(lengths)]
    return bounds[1:] - bounds[:-1]


def descendants(lengths: tuple[np.ndarray, ...]) -> np.ndarray:
    """For each node at the top of `lengths`, how many lie under it at the bottom."""
    counts = lengths[-1]
    for level in reversed(lengths[:-1]):
        counts = sum_within(counts, level)
    return counts


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def text_bounds(texts: pa.Array) -> np.ndarray:
    """Where each of one or more texts starts among the bytes, and where the last one ends."""
    bounds = np.frombuffer(texts.buffers()[1], np.int64 if texts.type == UNTYPED else np.int32)
    return bounds[texts.offset : texts.offset + len(texts) + 1]


def text_bytes(texts: pa.Array) -> bytes:
    """Those of all the texts together, in which a search is far quicker than one in each."""
    if not len(texts) or not (content := texts.buffers()[2]):
        return b""
    bounds = text_bounds(texts)
    return bytes(memoryview(content)[bounds[0] : bounds[-1]])


def is_text(array: pa.Array) -> bool:
    return isinstance(array, (pa.StringArray, pa.LargeStringArray))
