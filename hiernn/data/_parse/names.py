"""Values that name something, such as categories, labels and keys; and their codes and hashes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import blake2b, shake_128
from itertools import count, filterfalse
from operator import xor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import (
    Column,
    codes_of,
    encoded,
    is_encoded,
    is_text,
    respelled,
    sum_within,
    text_bytes,
    trimmed,
)
from hiernn.data._parse.format import USUAL, Format, Spellings, without_missing
from hiernn.ragged import ranges

TRUTHS = ("True", "TRUE", "False", "FALSE")
MISSING_CODE = -1

_LARGEST_EXACT_INTEGER = float(2**53)
_FEW = 100  # With fewer names, finding the distinct ones costs more than it saves.
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


class NameFormat(Format):
    """How values become names, which are strings. The numbers 7 and 7.0 are both named "7".

    Attributes:
        missing: the spellings that `data.missing` gave, which replace the usual ones.
        literal: those of the usual spellings of missing that are names in this column.
        drops_point_zero: the text "7.0" is "7". pandas writes integers so when some are missing.
        lowers_truths: the texts "TRUE" and "True" are "true".
        trims: padding is no part of a name.
        usual_cases: a name that differs from one of these only in case is that one. Each is
            `sealed`, since they include the rare names that a vocabulary leaves out.
    """

    literal: Spellings = ()
    drops_point_zero: bool = True
    lowers_truths: bool = True
    trims: bool = False
    usual_cases: Spellings = ()

    def parse(self, values: pa.Array) -> pa.Array:
        """They are encoded if the values are."""
        if is_encoded(values):
            return respelled(values, self.parse)
        if self.trims and is_text(values):
            values = trimmed(values)
        values = without_missing(values, self.missing or self._usual)
        if pa.types.is_floating(values.type):
            return _float_names(values)
        if not is_text(values):
            return values.cast(pa.string())
        names = self._respelled(values, written := text_bytes(values))
        names = names if isinstance(names, pa.StringArray) else names.cast(pa.string())
        if not written.isascii():  # An accent may be part of its letter, as in NFC, or follow it.
            names = pc.utf8_normalize(names, "NFC")
        return self._in_usual_case(names) if self.usual_cases else names

    def _in_usual_case(self, names: pa.Array) -> pa.Array:
        distinct = encoded(names)
        given = distinct.dictionary.to_pylist()
        usual = [self._unsealed.get(name.casefold()) or self._unseal(name) for name in given]
        return names if usual == given else pa.array(usual, pa.string()).take(distinct.indices)

    def _unseal(self, name: str) -> str:
        if content := self._by_digest.get(digest(key := name.casefold())):
            name = self._unsealed[key] = _masked(content, key).decode()
        return name

    @cached_property
    def _unsealed(self) -> dict[str, str]:
        return {}

    @cached_property
    def _by_digest(self) -> dict[bytes, bytes]:
        return {entry[:8]: entry[8:] for entry in map(bytes.fromhex, self.usual_cases)}

    @cached_property
    def _usual(self) -> Spellings:
        return tuple(spelling for spelling in USUAL if spelling not in self.literal)

    def _respelled(self, names: pa.Array, written: bytes) -> pa.Array:
        if self.drops_point_zero and b".0" in written:
            names = pc.replace_substring_regex(names, r"^(0|-?[1-9][0-9]*)\.0$", r"\1")
        if self.lowers_truths and any(truth.encode() in written for truth in TRUTHS):
            names = pc.if_else(pc.is_in(names, pa.array(TRUTHS)), pc.ascii_lower(names), names)
        return names


class KeyFormat(NameFormat):
    """In a key, NA is a name like any other, and a string that its file declares so is exact."""

    literal: Spellings = USUAL

    def _respelled(self, names: pa.Array, written: bytes) -> pa.Array:
        return names if isinstance(names, pa.StringArray) else super()._respelled(names, written)


KEY_FORMAT = KeyFormat()
# A lookup table may have rows for both 428 and 428.0. Its keys are matched loosely instead.
EXACT_KEY_FORMAT = KeyFormat(drops_point_zero=False)


def as_keys(column: Column, naming: NameFormat = KEY_FORMAT) -> pa.Array:
    """Names that identify something, so that none may be absent."""
    if (keys := naming.parse(column.array)).null_count:
        column.refuse(keys.is_null(), "is empty, but it is a key")
    return keys


def _float_names(values: pa.Array) -> pa.Array:
    is_exact = pc.less(pc.abs(values), _LARGEST_EXACT_INTEGER)
    is_whole = pc.and_(pc.equal(values, pc.floor(values)), is_exact)
    whole = pc.if_else(is_whole, values, 0).cast(pa.int64())
    return pc.if_else(is_whole, whole.cast(pa.string()), values.cast(pa.string()))


class Dictionary(dict[str, int]):
    """Gives each distinct name a code, in order of appearance."""

    is_used = False
    _hashes = np.zeros(1, np.uint64)  # A missing value comes first, and its hash is zero.

    def __init__(self) -> None:
        self._names: list[str] = []

    def __missing__(self, name: str) -> int:
        self._names.append(name)
        return self.setdefault(name, len(self))

    def encode(self, names: pa.Array | Sequence[str]) -> np.ndarray:
        self.is_used = True
        if isinstance(names, pa.Array) and len(names) < _FEW and not names.null_count:
            names = names.to_pylist()
        if not isinstance(names, pa.Array):
            return np.fromiter(map(self.__getitem__, names), np.int32, len(names))
        distinct = encoded(names)
        entries = distinct.dictionary.to_pylist()
        new = list(filterfalse(self.__contains__, entries))
        self.update(zip(new, count(len(self))))
        self._names += new
        codes = [*map(self.__getitem__, entries), MISSING_CODE]
        return np.array(codes, np.int32)[codes_of(distinct)]

    def hashes(self, codes: np.ndarray) -> np.ndarray:
        """The hash of each code's name, which is the same in every source.

        Another thread may be encoding more names meanwhile.
        """
        self._hashes = np.append(self._hashes, hash_names(self._names[len(self._hashes) - 1 :]))
        return self._hashes[codes - MISSING_CODE]


def digest(name: str) -> bytes:
    """A 64-bit hash that is the same in every process, release and file format."""
    return blake2b(name.encode(), digest_size=8).digest()


def sealed(name: str) -> str:
    """A name in a form that can be found and read only with that name, in any case."""
    return (digest(key := name.casefold()) + _masked(name.encode(), key)).hex()


def _masked(content: bytes, key: str) -> bytes:
    return bytes(map(xor, content, shake_128(key.encode()).digest(len(content))))


def hash_names(names: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(map(digest, names)), "<u8")


def mix(hashes: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    """Hashes that look unrelated for each salt."""
    mixed = hashes.astype(np.uint64) + (np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)) * _ODD
    for _ in range(2):
        mixed ^= mixed >> np.uint64(32)
        mixed *= _ODD
    return mixed ^ (mixed >> np.uint64(29))


def hash_runs(hashes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A hash of each run of `lengths` values, which depends on their order."""
    return sum_within(mix(hashes, ranges(np.zeros_like(lengths), lengths)), lengths)
