"""Checkpoints, exports, stream states and configs: format 1 becomes format 2, and 2 becomes 3."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hiernn.errors import HiernnError
from hiernn.migrations._format1 import schema_as_format_2
from hiernn.migrations._format2 import schema_as_format_3, upgrade_content
from hiernn.migrations._splits import Format1State, Format2State, upgraded_hashes

# Raise this when an older release could not read what this one writes, and add the steps here.
FORMAT_VERSION = 3


def upgrade_checkpoint(content: dict[str, Any], name: str) -> dict[str, Any]:
    """`content`, changed in place. `name` is what an error calls the file."""
    own = content["hiernn"]
    if (version := _version(own, name)) == FORMAT_VERSION:
        return content
    with _refusing_damage(name):
        old = own["schema"]
        if own.get("schema_entries", count_entries(old)) != count_entries(old):
            raise ValueError
        own["schema"] = schema = _upgraded_schema(old, version)
        own |= {"format_version": FORMAT_VERSION, "schema_entries": count_entries(schema)}
        own["config"] = upgrade_config(own["config"])
        if calibration := own.pop("calibration", None):
            (target,) = schema["targets"]
            own["calibrations"] = {target: calibration, **own.get("calibrations", {})}
        began_as_format_1 = version == 1 or old.get("splits_as_format_1")
        if began_as_format_1:
            own["config"]["task"]["calibrate"] = False
        for key in content.keys() & {"DataModule", "TextDataModule"}:
            kind = Format1State if began_as_format_1 else Format2State
            content[key] = kind.model_validate(upgraded_hashes(content[key]))
        if "callbacks" in content:
            content["callbacks"].setdefault("History", {"rows": []})
        upgrade_content(content)
    return content


def upgrade_export(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """The metadata of an ONNX export: its "format_version", "schema" and "reading"."""
    if (version := _version(metadata, name)) == FORMAT_VERSION:
        return metadata
    with _refusing_damage(name):
        schema = _upgraded_schema(metadata["schema"], version)
        return metadata | {"format_version": FORMAT_VERSION, "schema": schema}


def upgrade_stream_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Each format only added entries, which have defaults."""
    _version(state, "The stream's state")
    return {**state, "format_version": FORMAT_VERSION}


def release_of(job: Mapping[str, Any] | None) -> str:
    """The one that began a sweep's job. Until format 3 a record did not say, and came only at the end."""
    return str((job or {}).get("release") or "before format 3")


def _upgraded_schema(schema: dict[str, Any], version: int) -> dict[str, Any]:
    return schema_as_format_3(schema_as_format_2(schema) if version == 1 else schema)


def count_entries(node: object) -> int:
    """The keys in `node`, at any depth. A missing one would take its default in silence."""
    if isinstance(node, dict):
        return len(node) + sum(map(count_entries, node.values()))
    # A list of anything but mappings, such as a long vocabulary, is not walked.
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return sum(map(count_entries, node))
    return 0


def _version(stored: Mapping[str, Any], name: str) -> int:
    if not isinstance(version := stored.get("format_version"), int) or version < 1:
        raise HiernnError(f"{name} is damaged, or was not written by hiernn.")
    if version > FORMAT_VERSION:
        raise HiernnError(
            f"{name} has format {version}, and this hiernn reads up to {FORMAT_VERSION}. "
            "Upgrade hiernn."
        )
    return version


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise HiernnError(f"{name} is damaged: its entries are not those of its format.") from error


def _each(value: object, names: str) -> dict[str, object]:
    return dict.fromkeys(names.split(), value)


# Each key that the first release lacked, with the value that does what was done without it.
# A new key joins this table and makes a new format. A value here never changes, though a default may.
_ADDED: dict[str, Any] = {
    "init": None,
    "title": None,
    "refit": False,
    "callbacks": {},
    **_each(True, "report importance baseline"),
    "data": {
        **_each(None, "split_as timezone events hold_out event"),
        **_each([], "known join_key time_format calendar sets sequences lists axes lengths"),
        **_each([], "spelling embed"),
        **_each(False, "cutoff_inclusive meds"),
        **_each(0, "target_shift min_items"),
        "allow_leakage": True,
        "missing_keys": "error",
    },
    "future": {
        **_each(None, "target horizon gap active every start end"),
        **_each([], "where per val test"),
    },
    "model": {
        **_each(0, "number_size locked_dropout weight_drop"),
        **_each("auto", "summaries rnn_share"),
        **_each(None, "pretrained pretrained_size"),
        "freeze_pretrained": False,
        **{level: {"residual": False} for level in ("inner", "middle", "outer")},
        "encoders": [],
        "head": {"crf": False, "module": None, "attributes": [], "next_set": "both"},
    },
    "task": {
        **_each([], "class_weights of weights"),
        **_each("auto", "calibrate loss"),
        "label_smoothing": 0,
        "recall_at": None,
        "score": "all",
        "metrics": {},
        **_each(False, "ends timed"),
        "quantiles": [],
    },
    "optimizer": {"name": "adamw", "freeze": [], "rates": []},
    "early_stopping": {"rnn": False},
    "trainer": {
        **_each(None, "overfit_batches default_root_dir"),
        **_each(True, "inference_mode enable_autolog_hparams"),
        "logger": ["tensorboard"],
        "log_every_n_steps": 50,
        "plugins": [],
        "sync_batchnorm": False,
    },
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
