"""Training on plain text: it is split by position, and read through shuffled windows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hiernn.data._arrays import Arrays
from hiernn.data._data_settings import SPLITS, DataSettings, is_paths
from hiernn.data._datamodule import DataModule
from hiernn.data._dataset import Dataset
from hiernn.data._sampler import USUAL_BATCH, Batches
from hiernn.data._samples import Span
from hiernn.data._schema import Schema, Segments
from hiernn.data._splits.splits import Split
from hiernn.data._store import Store
from hiernn.data._text import TextDataset, shuffled, text_field, write_tokens
from hiernn.errors import HiernnError

_KEYS = (
    "train val test root val_fraction encoding tokenize group_size segment min_count max_vocabulary "
    "sequence_length stride batch_size chunks chunk_megabytes pin_memory num_workers cache_dir "
    "allow_leakage"
)
_NAMED_DELIMITERS = {"space": " ", "newline": "\n", "tab": "\t"}
_USUAL_LENGTH = 128
_BYTES_PER_TOKEN = 4
_PIECE = 1 << 20  # A split is counted so many tokens at a time, so that few pages are resident.


@dataclass(frozen=True)
class WindowCounts:
    """The arithmetic of `Windows`, which needs only the number of tokens."""

    tokens: int
    sequence_length: int
    chunks: int
    stride: int

    def __post_init__(self) -> None:
        if min(self.sequence_length, self.chunks, self.stride) < 1:
            raise HiernnError("sequence_length, chunks and stride must each be at least 1.")
        if self.tokens <= self.sequence_length:
            raise HiernnError(
                f"A text of {self.tokens:,} tokens is too short: a window takes sequence_length, "
                f"which is {self.sequence_length:,}, and one more."
            )
        if self.chunks > self.total:
            raise HiernnError(
                f"chunks is {self.chunks:,}, but the text has only {self.total:,} windows."
            )

    @property
    def total(self) -> int:
        return (self.tokens - self.sequence_length - 1) // self.stride + 1

    @property
    def per_chunk(self) -> int:
        return self.total // self.chunks

    @property
    def usable(self) -> int:
        return self.per_chunk * self.chunks

    @property
    def remainder(self) -> int:
        """The windows at the end that are in no chunk."""
        return self.total - self.usable

    def span(self, chunk: int) -> slice:
        """The tokens that a chunk's windows cover."""
        if not 0 <= chunk < self.chunks:
            raise IndexError(f"There are {self.chunks} chunks, so there is no chunk {chunk}.")
        start = chunk * self.per_chunk * self.stride
        return slice(start, start + (self.per_chunk - 1) * self.stride + self.sequence_length + 1)


class Windows(WindowCounts):
    """Next-token inputs and targets in equal chunks, as views of `tokens`: nothing is copied.

    Window `i` starts at token `i * stride`, and its target is the same window one token later.
    Chunk `c` holds the `per_chunk` windows from `c * per_chunk` on.

    >>> windows = Windows(torch.arange(10), sequence_length=3, chunks=2)
    >>> windows.total, windows.per_chunk, windows.remainder
    (7, 3, 1)
    >>> inputs, targets = windows[1]
    >>> inputs.tolist(), targets[-1].tolist()
    ([[3, 4, 5], [4, 5, 6], [5, 6, 7]], [6, 7, 8])
    """

    def __init__(
        self, tokens: Tensor | np.ndarray, sequence_length: int, chunks: int = 1, stride: int = 1
    ) -> None:
        self._values = torch.as_tensor(tokens)
        if self._values.dim() != 1:
            raise HiernnError(
                f"Tokens are one flat sequence, not of shape {tuple(self._values.shape)}."
            )
        super().__init__(len(self._values), sequence_length, chunks, stride)

    def __len__(self) -> int:
        return self.chunks

    def __getitem__(self, chunk: int) -> tuple[Tensor, Tensor]:
        """The chunk's inputs and targets, each (per_chunk, sequence_length)."""
        both = self._values[self.span(chunk)].unfold(0, self.sequence_length + 1, self.stride)
        return both[:, :-1], both[:, 1:]


class TextDataModule(DataModule):
    """A `DataModule` of windows over plain text, in which each token's target is the next."""

    _write = staticmethod(write_tokens)

    def __init__(self, *, seed: int = 0, schema: Schema | None = None, **settings: Any) -> None:
        super().__init__(seed=seed, schema=schema, predicts_next=True, **settings)

    def describe(self, *, in_full: bool = False) -> str:
        (unit,) = self.settings.tokenize
        lines = [f"{name}: {text.count(1):,} {unit}" for name, text in self.datasets.items()]
        lines.append(f"vocabulary: {len(text_field(self.schema).vocabulary):,} {unit}")
        if "train" in self.datasets:
            counts = self._counts(self.datasets["train"].count(1))
            uncovered = counts.tokens - counts.span(counts.chunks - 1).stop
            lines.append(
                f"windows: {counts.total:,} of {counts.sequence_length:,} tokens at stride "
                f"{counts.stride:,}, in {counts.chunks:,} chunks of {counts.per_chunk:,}; left out: "
                f"{counts.remainder:,} windows, which is the last {uncovered:,} tokens"
            )
        return "\n".join(lines)

    def epoch(self, split: str, number: int = 0, rank: int = 0, world_size: int = 1) -> Batches:
        text, batch_size = self.datasets[split], self.settings.batch_size or USUAL_BATCH
        assert isinstance(text, TextDataset)
        if split != "train":
            return _TextEpoch(text, 1, len(text), batch_size, rank, world_size)
        counts = self._counts(text.count(1))
        text = replace(text, stride=counts.stride, context=0)
        key = int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0])
        return _TextEpoch(text, counts.chunks, counts.per_chunk, batch_size, rank, world_size, key)

    @cached_property
    def _samplers(self) -> dict[str, Any]:
        return {}  # Windows follow from arithmetic, and need no sampler.

    @property
    def _length(self) -> int:
        return self.settings.sequence_length or _USUAL_LENGTH

    def _counts(self, tokens: int) -> WindowCounts:
        settings, length = self.settings, self._length
        needed = max(1, math.ceil(tokens * _BYTES_PER_TOKEN / (settings.chunk_megabytes * 2**20)))
        return WindowCounts(tokens, length, settings.chunks or needed, settings.stride or length)

    def _check_settings(self) -> None:
        settings = self.settings
        for key, field in DataSettings.model_fields.items():
            if key not in _KEYS.split() and getattr(settings, key) not in (None, field.default):
                raise HiernnError(
                    f"data.{key} has no meaning for plain text. For nested data, set data.inputs too."
                )
        sources = (getattr(settings, name) for name in SPLITS)
        if not all(source is None or is_paths(source) for source in sources):
            raise HiernnError(
                "Plain text is read from files. For records in memory, set data.inputs."
            )
        if settings.tokenize not in ([], ["characters"], ["words"]):
            raise HiernnError(
                "For plain text, data.tokenize is characters or words. data.segment sets the level above."
            )
        if settings.group_size and settings.segment:
            raise HiernnError(
                "Segments have a fixed length, data.group_size, or end at data.segment, but not both."
            )
        tokenize = settings.tokenize or ["characters"]
        self.settings = settings.model_copy(update={"tokenize": tokenize})

    def _split(self, stores: Mapping[str, Store]) -> dict[str, Split]:
        sizes = {name: int(store.samples.counts(1).sum()) for name, store in stores.items()}
        held_out = 0
        if "train" in stores and "val" not in stores:
            held_out = math.ceil(round(sizes["train"] * self.settings.val_fraction, 6))
        if "train" in stores:
            sizes["train"] -= held_out
            self._counts(sizes["train"])  # This refuses a text that is too short.
        splits = {name: _stretch(name, store, 0, sizes[name]) for name, store in stores.items()}
        if held_out:
            end = _stretch("val", stores["train"], sizes["train"], held_out)
            splits["val"] = replace(end, origin="the end of the text", is_drawn=True)
        return splits

    def _dataset(self, name: str, split: Split, schema: Schema) -> Dataset:
        return TextDataset.scoring(Dataset.of(split.samples, schema), self._length)

    def _fit(self, train: Dataset) -> Schema:
        schema, settings = super()._fit(train), self.settings
        if settings.group_size or settings.segment == ["none"]:
            segments = Segments(length=settings.group_size) if settings.group_size else None
            return schema.updated(segments=segments)
        usual = ["newline"] if settings.tokenize == ["words"] else ["space", "newline"]
        delimiters = [_NAMED_DELIMITERS.get(name, name) for name in settings.segment or usual]
        ids = text_field(schema).ids_of(delimiters)[:-1]
        if settings.segment and not ids.all():
            raise HiernnError(
                f"data.segment ends segments at {delimiters[ids.argmin()]!r}, "
                "which is not a token of the training text."
            )
        return schema.updated(segments=Segments(delimiters=tuple(ids.tolist())))


@dataclass(frozen=True)
class _TextEpoch:
    """One rank's batches. A `key` shuffles the chunks, and the windows of each."""

    text: TextDataset
    chunks: int
    per_chunk: int
    batch_size: int
    rank: int
    world_size: int
    key: int | None = None

    def __len__(self) -> int:
        return self.chunks * math.ceil(self.per_chunk / (self.batch_size * self.world_size))

    def __getitem__(self, position: int) -> Arrays:
        turn, step = divmod(position, len(self) // self.chunks)
        size, count = self.batch_size * self.world_size, self.per_chunk
        windows = np.arange(step * size + self.rank, min((step + 1) * size, count), self.world_size)
        if self.key is not None:
            chunk = int(shuffled(np.array([turn]), self.chunks, self.key)[0])
            windows = chunk * count + shuffled(windows, count, self.key + 1 + chunk)
        return replace(self.text, selected=windows).batch()


def _stretch(name: str, store: Store, start: int, count: int) -> Split:
    if count < 2:
        raise HiernnError(f"The {name} text has {count} tokens, and needs two to score one.")
    starts = np.arange(start, start + count, _PIECE)
    pieces = Span(np.arange(len(starts)), np.ones_like(starts))
    tokens = Span(starts, np.minimum(_PIECE, start + count - starts))
    return Split(store, replace(store.samples, spans={"0": pieces, "1": tokens}))
