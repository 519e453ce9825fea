"""A run's config, with the keys that came after the release that wrote it."""

import copy
from collections.abc import Mapping
from typing import Any


def _each(value: object, names: str) -> dict[str, object]:
    return dict.fromkeys(names.split(), value)


# Each key that the first release lacked, with the value that does what was done without it.
# A new key joins this table and makes a new format. A value here never changes, though a default may.
_ADDED: dict[str, Any] = {
    "init": None,
    **_each(True, "report importance baseline"),
    "data": {
        **_each(None, "split_as timezone events"),
        **_each([], "known calendar sets sequences lists"),
        **_each(False, "cutoff_inclusive meds"),
        "target_shift": 0,
        "missing_keys": "error",
    },
    "future": {**_each(None, "target horizon gap active every"), **_each([], "where val test")},
    "model": {
        **_each(0, "number_size locked_dropout weight_drop"),
        **_each("auto", "summaries rnn_share"),
        **_each(None, "pretrained pretrained_size"),
        "freeze_pretrained": False,
        "encoders": [],
        "head": {"crf": False, "module": None, "next_set": "both"},
    },
    "task": {
        **_each([], "class_weights of weights"),
        **_each("auto", "calibrate loss"),
        "label_smoothing": 0,
        "recall_at": None,
        "score": "all",
    },
    "optimizer": {"name": "adamw", "freeze": [], "rates": []},
    "trainer": {"logger": ["tensorboard"]},
    "search": {"trials": None, "space": []},
}


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config of any format. A run's config.yaml does not say which it has."""
    return _merged(copy.deepcopy(_ADDED), config)


def _merged(added: dict[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(stored)
    for key, value in added.items():
        if key not in stored:
            merged[key] = value
        elif isinstance(value, dict) and isinstance(stored[key], dict):
            merged[key] = _merged(value, stored[key])
    return merged
