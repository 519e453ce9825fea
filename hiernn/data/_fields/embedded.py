"""Texts that a frozen sentence-transformers model turns into vectors, as the data is prepared."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hiernn._plugins import import_extra
from hiernn.data._blocks import ReadLog
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.field import Originals
from hiernn.data._fields.number import ScaledField
from hiernn.data._nesting import Nesting
from hiernn.data._parse.names import Dictionary
from hiernn.data._parse.text import TextFormat
from hiernn.data._samples import Parts
from hiernn.errors import HiernnError


class Embedded(ScaledField):
    """The store keeps the vectors, and codes for the texts themselves, which are for people.

    Attributes:
        format: its steps split a text into those that are embedded. There may be none.
        model: a folder, or NAME@COMMIT.
    """

    key, priority = "embed", 2
    unhashed = ("numbers",)  # Their last digits depend on which texts were embedded together.

    kind: str = "embedded"
    format: TextFormat
    model: str

    @classmethod
    def declared(cls, settings: ReadingSettings) -> list[str]:
        return list(settings.embedders)

    @property
    def added_levels(self) -> int:
        return len(self.format.steps)

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        texts, lengths = self.format.parse(nesting.values(self.name, self.depth).values)
        nesting.lengths += lengths
        distinct = pa.array(texts, pa.string()).dictionary_encode()
        vectors = self._vectors(distinct.dictionary.to_pylist(), nesting.log)
        return {"codes": dictionary.encode(texts), "numbers": vectors[distinct.indices.to_numpy()]}

    def _vectors(self, texts: list[str], log: ReadLog) -> np.ndarray:
        model = _loaded(self.model)
        most = model.max_seq_length or np.inf
        if long := [text for text in texts if len(text.encode()) + 2 > most]:
            counts = map(len, model.tokenizer(long, verbose=False)["input_ids"])
            what = f"texts of '{self.name}' of which data.embed reads only the first {most} tokens"
            log.note(what, sum(count > most for count in counts))
        # With no texts, the result must still have the vectors' width.
        return model.encode(texts or [""], show_progress_bar=False)[: len(texts)]

    def ids_of(self, dictionary: Sequence[str]) -> np.ndarray:
        return np.zeros(len(dictionary) + 1, np.int8)

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        return {self.name: [None if at < 0 else dictionary[at] for at in parts["codes"].tolist()]}

    def describe(self) -> str:
        return f"text as {len(self.centers)} frozen numbers from {self.model}"


@lru_cache(maxsize=2)
def _loaded(model: str) -> Any:
    """It runs no code that comes with a model."""
    library = import_extra("sentence_transformers", "embed")
    name, commit = (model, None) if Path(model).is_dir() else model.partition("@")[::2]
    try:
        return library.SentenceTransformer(name, revision=commit, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise HiernnError(f"data.embed: {model} could not be loaded: {reason}") from None
