"""Long plain text, for next-token training: a store of one run of tokens, read through windows."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._blocks import ReadLog
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._dataset import Dataset, Places
from hiernn.data._encode import Encoded
from hiernn.data._fields.tokens import Text
from hiernn.data._parse.names import Dictionary, mix
from hiernn.data._parse.text import TextFormat
from hiernn.data._purpose import Purpose
from hiernn.data._read import TextFile, list_files
from hiernn.data._read.request import Request
from hiernn.data._samples import IDS, Part, Samples, field_owner, part_column, read_runs
from hiernn.data._schema import Schema
from hiernn.data._store import StoreWriter
from hiernn.data._targets import NextTokenTarget
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import UNLABELLED, offsets_of, ranges

OWNER = field_owner(0)

_PIECE = 1 << 20  # characters
_CODE_POINTS = 0x110000
_CODES = part_column(OWNER, "codes")
_STRETCHES = 100  # Plain text has no keys, so about so many stretches of windows stand in for them.
_SHUFFLE_ROUNDS = 4


def text_field(schema: Schema) -> Text:
    (field,) = schema.fields
    assert isinstance(field, Text)
    return field


class _AsPlainText(TextFormat):
    def parse(self, values: pa.Array) -> tuple[list[str], tuple[np.ndarray, ...]]:
        texts = [self.split_plain(text or "") for text in values.cast(pa.string()).to_pylist()]
        return list(chain.from_iterable(texts)), (np.array(list(map(len, texts)), np.int64),)


def for_records(schema: Schema) -> Schema:
    """A plain text's schema, changed to read records. Each has a `text`, split as training's was."""
    field = text_field(schema)
    return schema.updated(fields=(field.updated(format=_AsPlainText(**dict(field.format))),))


def write_tokens(
    source: Sequence[str],
    settings: ReadingSettings,
    schema: Schema | Purpose,
    folder: Path,
    scratch: Path,
) -> None:
    """A store whose one column is the tokens of all the files, one after another."""
    (unit,), log = settings.tokenize, ReadLog()
    trained = schema if isinstance(schema, Schema) else schema.earlier
    splitting = text_field(trained).format if trained else TextFormat(steps=(unit,))
    writer, dictionary = StoreWriter(folder), Dictionary()
    by_code_point = np.full(_CODE_POINTS, -1, np.int32)
    for path in list_files(source):
        for piece in _whole_words(TextFile(path, Request(settings, log, [])).pieces(_PIECE)):
            if unit == "words":
                codes = dictionary.encode(splitting.split_plain(piece))
            else:  # A table of code points is many times faster than a lookup for each character.
                points = np.frombuffer(piece.encode("utf-32-le"), "<u4")
                codes = by_code_point.take(points)
                if len(unseen := np.unique(points[codes < 0])):
                    by_code_point[unseen] = [dictionary[chr(point)] for point in unseen]
                    codes = by_code_point.take(points)
            writer.append(
                {_CODES: Part("1", codes)}, {"0": np.ones(1), "1": np.array([len(codes)])}
            )
    if not dictionary:
        raise HiernnError(f"There is no text in {abridge(source)}.")
    field = Text(name="text", depth=0, format=splitting)
    schema = Schema(
        fields=(field,),
        targets={"next_token": NextTokenTarget(depth=1, model_depth=1)},
        is_plain_text=True,
    )
    writer.finish(schema, {_CODES: list(dictionary)}, log.notes, has_ids=False)


def _whole_words(pieces: Iterator[str]) -> Iterator[str]:
    """The same text, cut at white space wherever there is any."""
    rest = ""
    for piece in pieces:
        end = max(piece.rfind(" "), piece.rfind("\n")) + 1 or len(piece)
        yield rest + piece[:end]
        rest = piece[end:]
    if rest:
        yield rest


@dataclass(frozen=True, eq=False, kw_only=True)
class TextDataset(Dataset):
    """Windows of `length` tokens, a `stride` apart. `samples` is always the whole text, in pieces.

    Attributes:
        context: after the first window, so many tokens at the start of each have no target.
    """

    length: int
    stride: int
    context: int = 0

    @classmethod
    def scoring(cls, text: Dataset, length: int) -> Self:
        """Windows that overlap by half, and score every token but the first exactly once."""
        return cls(**vars(text), length=length, stride=(length + 1) // 2, context=length // 2)

    def __len__(self) -> int:
        return self._window_count if self.selected is None else len(self.selected)

    @property
    def keys(self) -> np.ndarray:
        return self.units // max(1, self._window_count // _STRETCHES)

    @property
    def costs(self) -> np.ndarray:
        return np.minimum(self.length, self.count(1) - 1 - self.units * self.stride)

    def sizes(self, depth: int) -> np.ndarray:
        return self.costs if depth else np.ones(len(self), np.int64)

    def select(self, index: np.ndarray | slice) -> Self:
        return replace(self, selected=self.units[index])

    def batch(self) -> Arrays:
        starts, lengths = self.units * self.stride, self.costs
        codes = self._codes(lengths + 1)  # The token after a window is its last target.
        inputs = ranges(offsets_of(lengths + 1)[:-1], lengths)
        encoded = Encoded((lengths,), {OWNER: {"codes": codes[inputs]}})
        arrays = self.batcher.arrays(encoded, [f"window at token {at}" for at in starts.tolist()])
        targets = self.batcher.ids[OWNER][codes[inputs + 1]]
        targets[ranges(offsets_of(lengths)[:-1], (starts > 0) * self.context)] = UNLABELLED
        places = Places.of_samples(self.keys, self.units, np.diff(arrays.offsets[0]))
        return arrays.with_labels("next_token", targets)._replace(places=places)

    def sample(
        self,
        most_targets: int,
        most_items: int = sys.maxsize,
        *,
        depth: int = 0,
        may_cut: bool = False,
    ) -> Self:
        count = self._window_count
        wanted = min(count, max(1, min(most_targets, most_items) // self.stride))
        size = max(1, wanted // _STRETCHES)
        stretches = shuffled(np.arange(math.ceil(wanted / size)), math.ceil(count / size), key=0)
        starts = np.sort(stretches) * size
        units = ranges(starts, np.minimum(size, count - starts))
        return replace(self, selected=units, share=len(units) / count)

    def load(self) -> Samples:
        lengths, none = self.costs, np.zeros(len(self), np.int64)
        codes = self._codes(lengths)
        columns = {_CODES: Part("1", codes), IDS: Part(IDS, np.zeros(0, np.uint8))}
        counts = {"0": none + 1, "1": lengths, IDS: none}
        return Samples.of(columns, counts, 1, self.samples.dictionaries)

    @property
    def _window_count(self) -> int:
        return 1 + max(0, math.ceil((self.count(1) - 1 - self.length) / self.stride))

    def _codes(self, lengths: np.ndarray) -> np.ndarray:
        first = self.samples.spans["1"].starts[0]
        return read_runs(self.samples.columns[_CODES], first + self.units * self.stride, lengths)


def shuffled(positions: np.ndarray, count: int, key: int) -> np.ndarray:
    """What stands at `positions` in a shuffle of `range(count)`, without making the shuffle.

    A Feistel network permutes the next power of four. Applying it again to any result that falls
    outside the range leaves a permutation of the range.
    """
    half = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    values, is_pending = positions.astype(np.uint64), np.ones(len(positions), bool)
    while is_pending.any():
        left, right = values[is_pending] >> half, values[is_pending] & mask
        for round_number in range(_SHUFFLE_ROUNDS):
            left, right = right, left ^ (mix(mix(right, key), round_number) & mask)
        values[is_pending] = (left << half) | right
        is_pending = values >= count
    return values.astype(np.int64)
