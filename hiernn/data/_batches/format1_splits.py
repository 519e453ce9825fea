"""How a run of checkpoint format 1 is split. It must get the same samples for all of its life."""

import numpy as np

from hiernn.data._batches.holdout import HeldOut, check_folds
from hiernn.data._data_settings import DataSettings
from hiernn.data._parse.names import mix
from hiernn.data._samples import CONTENT, KEY, SPLIT, Samples
from hiernn.data._splits.holdout import content_hashes, threshold


def held_out_as_format_1(
    pool: Samples, settings: DataSettings, seed: int, *, has_ids: bool
) -> dict[str, HeldOut]:
    places = _places(pool, seed, has_ids)
    is_time = places.dtype.kind == "f"
    is_left, parts = np.ones(len(pool), bool), {}
    if settings.folds:
        distinct, ranks = np.unique(places, return_inverse=True)
        check_folds(settings.folds, len(distinct), is_by_time=is_time)
        is_left = ranks % settings.folds != settings.fold
        parts["test"] = HeldOut(~is_left, f"fold {settings.fold} of {settings.folds}")
    if settings.val is None and settings.val_fraction:
        is_val = is_left & (places >= threshold(places[is_left], settings.val_fraction))
        origin = f"the latest samples by '{settings.split_by}'" if is_time else "drawn at random"
        parts["val"] = HeldOut(is_val, origin)
    return parts


def _places(pool: Samples, seed: int, has_ids: bool) -> np.ndarray:
    """Values to sort by, equal for samples that stay together: times, or seeded hashes."""
    if SPLIT in pool.columns:
        values = pool.column(SPLIT)
        return values if values.dtype.kind == "f" else mix(values, seed)
    return mix(pool.column(KEY) if has_ids else content_hashes(pool, CONTENT), seed)
