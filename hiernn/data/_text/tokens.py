"""A plain text's tokens as a store."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import Journal
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.text import Text
from hiernn.data._infer import Purpose
from hiernn.data._read import TextFile, list_files
from hiernn.data._read.request import Request
from hiernn.data._samples import Part, field_owner, part_column
from hiernn.data._schema import Schema
from hiernn.data._store.files import StoreWriter
from hiernn.data._targets.several import NextToken
from hiernn.data._values.dictionary import Dictionary
from hiernn.data._values.tokens import TextFormat
from hiernn.errors import HiernnError, abridge

OWNER = field_owner(0)

_PIECE = 1 << 20  # characters
_CODE_POINTS = 0x110000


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
    (unit,), journal = settings.tokenize, Journal()
    trained = schema if isinstance(schema, Schema) else schema.earlier
    splitting = text_field(trained).format if trained else TextFormat(steps=(unit,))
    writer, dictionary, column = StoreWriter(folder), Dictionary(), part_column(OWNER, "codes")
    by_code_point = np.full(_CODE_POINTS, -1, np.int32)
    for path in list_files(source):
        for piece in _whole_words(TextFile(path, Request(settings, journal, [])).pieces(_PIECE)):
            if unit == "words":
                codes = dictionary.encode(splitting.split_plain(piece))
            else:  # A table of code points is many times faster than a lookup for each character.
                points = np.frombuffer(piece.encode("utf-32-le"), "<u4")
                codes = by_code_point.take(points)
                if len(unseen := np.unique(points[codes < 0])):
                    by_code_point[unseen] = [dictionary[chr(point)] for point in unseen]
                    codes = by_code_point.take(points)
            writer.append(
                {column: Part("1", codes)}, {"0": np.ones(1), "1": np.array([len(codes)])}
            )
    if not dictionary:
        raise HiernnError(f"There is no text in {abridge(source)}.")
    field = Text(name="text", depth=0, format=splitting)
    schema = Schema(fields=(field,), target=NextToken(depth=1), is_plain_text=True)
    writer.finish(schema, {column: list(dictionary)}, journal.notes, has_ids=False)


def _whole_words(pieces: Iterator[str]) -> Iterator[str]:
    """The same text, cut at white space wherever there is any."""
    rest = ""
    for piece in pieces:
        end = max(piece.rfind(" "), piece.rfind("\n")) + 1 or len(piece)
        yield rest + piece[:end]
        rest = piece[end:]
    if rest:
        yield rest
