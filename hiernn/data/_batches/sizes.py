"""The sizes of batches, windows and chunks, where the settings leave them open."""

import logging
import math

import numpy as np

from hiernn.data._data_settings import DataSettings
from hiernn.data._sampler import Sampler
from hiernn.data._samples import Samples
from hiernn.data._schema import Schema
from hiernn.errors import HiernnError
from hiernn.ragged import ranges

_log = logging.getLogger(__name__)

_USUAL_BATCH = 32
_SMALLEST_BATCH = 4
_FEWEST_STEPS = 25  # Batches shrink to give an epoch so many steps.
_WANTED_STEPS = 100  # Samples are cut into windows to give an epoch so many steps.
_SMALLEST_WINDOW = 64
# A window would hide the history that a next set is ranked by, so its batches shrink instead.
_SMALLEST_SET_WINDOW, _FEWEST_SET_STEPS = 1_024, 200
_USUAL_MAX_ITEMS = 200_000
_EVALUATION_ITEMS = 20_000  # Scores do not depend on the batch size, and large batches are faster.
_EVALUATION_LOGITS = 5_000_000


def training_samples(samples: Samples, schema: Schema, settings: DataSettings) -> Samples:
    """Truncated if that is asked for, and cut into windows if that is asked for or needed."""
    everyone, groups = np.arange(len(samples)), samples.counts(1)
    if settings.truncate:
        kept = np.minimum(groups, settings.truncate)
        items = samples.counts(samples.levels).sum()
        samples = samples.windows(everyone, groups - kept, kept)
        lost = (np.count_nonzero(groups - kept), items - samples.counts(samples.levels).sum())
        _log.info("train: data.truncate shortens %d samples, leaving out %d items", *lost)
        groups = kept

    window, wanted = settings.window, _WANTED_STEPS * (settings.batch_size or _USUAL_BATCH)
    can_cut = all(target.name and schema.depth_of(target) for target in schema.targets)
    if window is None and can_cut and len(samples) < wanted:
        smallest = _SMALLEST_SET_WINDOW if schema.next_set else _SMALLEST_WINDOW
        window = max(smallest, int(groups.sum()) // wanted)
    if not window or groups.max() <= window:
        return samples
    parts = np.maximum(1, -(-groups // window))
    owners, part = np.repeat(everyone, parts), ranges(np.zeros_like(parts), parts)
    starts, ends = (groups[owners] * edge // parts[owners] for edge in (part, part + 1))
    if schema.target.shift:  # A window's last target is in the group after it.
        ends = np.minimum(ends + 1, groups[owners])
    _log.info(
        "train: long samples are cut into windows of at most %d groups, losing none (data.window)",
        window,
    )
    return samples.windows(owners, starts, ends - starts)


def training_sampler(
    samples: Samples, items: np.ndarray, schema: Schema, settings: DataSettings, seed: int
) -> Sampler:
    _warn_of_huge_samples(samples, items, schema)
    batch_size = settings.batch_size
    max_items = settings.max_items
    if batch_size is None and max_items is None:
        steps = _FEWEST_SET_STEPS if schema.next_set else _FEWEST_STEPS
        batch_size = int(np.clip(len(samples) // steps, _SMALLEST_BATCH, _USUAL_BATCH))
        if np.sort(items)[-batch_size:].sum() > _USUAL_MAX_ITEMS:
            max_items = _USUAL_MAX_ITEMS
    if settings.chunks and settings.chunks > len(samples):
        raise HiernnError(
            f"data.chunks is {settings.chunks}, but there are only {len(samples)} training samples."
        )
    chunks = settings.chunks or _chunks_within_budget(samples, settings)
    return Sampler(items, batch_size, max_items, chunks, seed)


def _warn_of_huge_samples(samples: Samples, items: np.ndarray, schema: Schema) -> None:
    """The model can read a huge sample in pieces, but only of whole groups that are then pooled."""
    if items.max(initial=0) <= _USUAL_MAX_ITEMS:
        return
    is_whole = schema.is_pretraining or schema.levels in map(schema.depth_of, schema.targets)
    lengths = [items] if is_whole else map(samples.lengths, range(samples.levels))
    if (steps := max(level.max() for level in lengths)) > _USUAL_MAX_ITEMS:
        _log.warning(
            f"train: one sample has {steps:,} steps that must be read at once, which takes several "
            "kilobytes for each. If memory runs out, set data.truncate, data.window or data.group_size."
        )


def evaluation_sampler(
    samples: Samples, items: np.ndarray, schema: Schema, settings: DataSettings
) -> Sampler:
    is_open = settings.batch_size is None and settings.max_items is None
    max_items = _evaluation_items(items, schema) if is_open else settings.max_items
    chunks = max(min(settings.chunks or 1, len(samples)), _chunks_within_budget(samples, settings))
    return Sampler(items, settings.batch_size, max_items, chunks)


def _evaluation_items(items: np.ndarray, schema: Schema) -> int:
    """Fewer where short samples have many classes, since each sample has a logit for every class."""
    outputs = sum(target.outputs for target in schema.targets if target is not schema.next_set)
    items_per_sample = max(1, items.sum() / max(1, len(items)))
    return min(
        _EVALUATION_ITEMS, math.ceil(items_per_sample * _EVALUATION_LOGITS / max(1, outputs))
    )


def _chunks_within_budget(samples: Samples, settings: DataSettings) -> int:
    return max(1, min(len(samples), math.ceil(samples.nbytes / (settings.chunk_megabytes * 2**20))))
