"""Excerpts of a split: one sample to show, or as many as some work allows."""

import numpy as np

from hiernn.data._batcher import Batcher
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._excerpts.excerpt import Excerpt
from hiernn.data._samples import IDS, Part, Samples, part_column, read_runs
from hiernn.data._schema import Schema
from hiernn.data._splits.splits import Split
from hiernn.data._text import OWNER

_WINDOW = 128  # Plain text has no samples, so it is cut into runs of so many tokens.


def excerpt_of(
    split: Split,
    schema: Schema,
    settings: ReadingSettings,
    units: np.ndarray,
    only: int | None = None,
) -> Excerpt:
    """The samples of some units, or `only` the one at that place among them."""
    shown = split.store.shown.as_parts()
    if schema.is_plain_text:
        samples = _windows(split.samples, units)
    elif split.histories:
        samples = split.histories.listed(units, shown)
    else:
        samples = split.samples.beside(shown).select(units)
    if only is not None:
        samples = samples.select(np.array([only]))
    return Excerpt.of(samples, Batcher(schema, samples.dictionaries), settings)


def unit_sizes(split: Split, schema: Schema) -> np.ndarray:
    """(depths, units): at most how many samples, groups and items each unit's excerpt has."""
    if schema.is_plain_text:
        tokens = int(split.samples.counts(1).sum())
        sizes = np.full((schema.levels + 1, max(1, tokens // _WINDOW)), min(tokens, _WINDOW))
        sizes[0] = 1
        return sizes
    copies = split.histories.cutoffs if split.histories else 1
    return np.stack([split.units.counts(depth) * copies for depth in range(schema.levels + 1)])


def _windows(text: Samples, windows: np.ndarray) -> Samples:
    name, count = part_column(OWNER, "codes"), len(windows)
    lengths = np.full(count, min(_WINDOW, text.counts(1).sum()))
    starts = text.spans["1"].starts[0] + _WINDOW * windows
    columns = {
        name: Part("1", read_runs(text.columns[name], starts, lengths)),
        IDS: Part(IDS, np.zeros(0, np.uint8)),
    }
    counts = {"0": np.ones(count, np.int64), "1": lengths, IDS: np.zeros(count, np.int64)}
    return Samples.of(columns, counts, 1, text.dictionaries)
