"""The characters of each token of a column, beside that column's own field."""

from collections.abc import Sequence
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import descendants
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.field import Originals
from hiernn.data._fields.tokens import TokenField
from hiernn.data._nesting import Nesting
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._parse.text import TextFormat
from hiernn.data._samples import Parts
from hiernn.ragged import offsets_of


class Spelling(TokenField):
    """A batch holds them as it does a bag's, but in order. Its `format` is that of the tokens."""

    key, is_derived, priority = "spelling", True, -1
    unhashed = ("codes",)

    kind: str = "spelling"
    is_set: bool = True
    format: NameFormat | TextFormat

    @classmethod
    def declared(cls, settings: ReadingSettings) -> list[str]:
        return settings.spelled

    @classmethod
    def allowed(cls, settings: ReadingSettings) -> list[str]:
        return settings.inputs if settings.spelling == ["auto"] else settings.spelled

    @property
    def title(self) -> str:
        return f"{self.name} (spelling)"

    @property
    def added_levels(self) -> int:
        return len(self.format.steps) if isinstance(self.format, TextFormat) else 0

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        values = nesting.values(self.name, self.depth).values
        if isinstance(self.format, TextFormat):
            tokens = as_cased(self.format, values)
        else:
            tokens = self.format.parse(values).fill_null("").to_pylist()
        points = np.frombuffer("".join(tokens).encode("utf-32-le"), "<u4")
        distinct, places = np.unique(points, return_inverse=True)
        codes = dictionary.encode(list(map(chr, distinct.tolist())))[places]
        return {"codes": codes, "sizes": np.fromiter(map(len, tokens), np.int32, len(tokens))}

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        letters = [dictionary[code] for code in parts["codes"].tolist()]
        bounds = pairwise(offsets_of(parts["sizes"]).tolist())
        return {self.name: ["".join(letters[start:end]) or None for start, end in bounds]}

    def describe(self) -> str:
        return f"each token's characters ({len(self.vocabulary):,} distinct)"


def as_cased(splitting: TextFormat, texts: pa.Array) -> list[str]:
    """The tokens of some texts, in the case that they were written in wherever that can be found."""
    tokens, lengths = splitting.parse(texts)
    folded, cased = iter(tokens if isinstance(tokens, list) else tokens.to_pylist()), []
    for text, count in zip(texts.to_pylist(), descendants(lengths).tolist(), strict=True):
        # With the one letter whose small form is longer replaced, the two have the same places.
        text, end = str(text), 0
        small = text.replace("İ", "I").lower()
        for token in islice(folded, count):
            if (start := small.find(token, end, end + len(token) + 20)) < 0:
                cased.append(token)
                end = max(end, small.find(" ", end + 1))
            else:
                cased.append(text[start : (end := start + len(token))])
    return cased
