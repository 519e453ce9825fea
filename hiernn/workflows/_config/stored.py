"""A checkpoint's config: as a later command may change it, and as a run with `init` inherits it."""

import logging
from collections.abc import Collection, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from hiernn._files import as_path, is_on_server
from hiernn._plugins import OWN_READER, check_reader, check_trusted, plugins_in
from hiernn._validation import as_list, flattened, validated, with_values
from hiernn.data import DEMO_FIELDS, is_paths
from hiernn.errors import HiernnError
from hiernn.training import Checkpoint, level_names, level_specs, read_checkpoint
from hiernn.workflows._config.overrides import as_typed
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig

_log = logging.getLogger(__name__)


def _keys(group: str, names: str) -> tuple[str, ...]:
    return tuple(f"{group}.{name}" for name in names.split())


# Keys that say where and how a job runs, and do not change its results.
MACHINE_KEYS = (
    *_keys("data", "cache_dir num_workers pin_memory"),
    *_keys("trainer", "accelerator devices num_nodes strategy enable_progress_bar profiler logger"),
    *_keys("trainer", "log_every_n_steps enable_autolog_hparams default_root_dir"),
    *("model.backend", "report", "title", "baseline", "importance"),
)
# Scoring a model runs none of the code that these keys name.
_ONLY_OF_TRAINING = (
    *("callbacks", "task.loss"),
    *_keys("optimizer", "name schedule"),
    *_keys("trainer", "logger strategy plugins profiler"),
)
# Keys that say how a source is read. Another source may need other values than training's.
SOURCE_KEYS = _keys(
    "data",
    "labels labels_key cutoff join join_key events id levels order_by reader columns delimiter quoting "
    "encoding decimal date_order time_format timezone missing missing_keys batch_size max_items",
)
# The keys that a run may take from the run of `init`.
_READING = _keys(
    "data",
    "inputs id reader columns delimiter quoting encoding decimal date_order time_format timezone missing "
    "levels order_by missing_keys join join_key events meds name_value calendar tokenize group_size segment "
    "min_count max_vocabulary",
)
_OF_COLUMNS = _keys("data", "text categorical numeric time sets sequences lists vectors depths")
_LABELS = _keys("data", "labels labels_key cutoff cutoff_inclusive")
_QUESTION = (
    *_keys("data", "target target_shift known sequence_length stride"),
    *_keys("future", "target horizon gap where per active every"),
    "task.",
    "model.",
)
_SPLITS = _keys("data", "train val test val_fraction split_by split_as folds fold")
_LOWER_RATES = ["inputs:0.3", "inner:0.3", "middle:0.3", "outer:0.3"]
# A model that already answers the question is at its best within an epoch or two.
_RETRAINING_PATIENCE = 2


def stored_config(
    checkpoint: Checkpoint,
    changes: Mapping[str, object],
    *,
    trust_code: bool,
    resumes: bool = False,
) -> TrainConfig:
    """The stored values are plain data: they never pass through Hydra, so nothing in them is resolved."""
    config = _config_of(checkpoint)
    idle = () if resumes else _ONLY_OF_TRAINING
    keys = TRAIN_TYPES.keys() - {*changes, *idle, "data.reader"}
    code = plugins_in([attrgetter(key)(config) for key in keys])
    check_trusted(checkpoint.path, sorted(code), trust_code)
    implied: dict[str, object] = {}
    if not resumes:  # A Trainer is built for scoring too, and would be given these.
        implied |= {"trainer.strategy": "auto", "trainer.plugins": [], "trainer.profiler": None}
    if config.data.cache_dir and not Path(config.data.cache_dir).is_dir():
        implied["data.cache_dir"] = None
    # The model has its own copy of the lookups. A resumed run checks the files that are still there.
    are_there = (is_on_server(path) or as_path(path).exists() for path in config.data.join)
    checks_lookups = resumes and all(are_there)
    if checkpoint.schema.table.holds_lookups and not checks_lookups:
        implied["data.join"] = []
    changes = {**_without_gpu(config, changes), **implied, **changes}
    config = validated(TrainConfig, with_values(checkpoint.config, changes)).anchored()
    if any(map(is_paths, (config.data.train, config.data.val, config.data.test))):
        check_reader(checkpoint.path, config.data.reader, trust_code or "data.reader" in changes)
    return config


def _config_of(checkpoint: Checkpoint) -> TrainConfig:
    """One that a user's own Trainer wrote has only the keys of the module and the data module."""
    if checkpoint.config.get("own_trainer"):
        return validated(TrainConfig, checkpoint.config)
    return checkpoint.settings(TrainConfig)


def _without_gpu(config: TrainConfig, changes: Mapping[str, object]) -> dict[str, object]:
    """If a run that asked for a GPU is now to go on a CPU, the settings that suit that."""
    trainer, has_triton = config.trainer, config.model.backend == "triton"
    is_on_cpu = changes.get("trainer.accelerator") == "cpu" or not torch.cuda.is_available()
    if not is_on_cpu or not (trainer.accelerator in ("cuda", "gpu") or has_triton):
        return {}
    _log.info("This run asked for a GPU. Here it runs on the CPU.")
    suited: dict[str, object] = {"trainer.accelerator": "cpu", "trainer.devices": 1}
    if trainer.precision.endswith("mixed"):
        suited["trainer.precision"] = "32-true"
    return suited | {"trainer.num_nodes": 1} | ({"model.backend": "auto"} if has_triton else {})


def inheriting(values: Mapping[str, Any], chosen: Collection[str]) -> dict[str, Any]:
    """The config `values`, where each key that is not `chosen` may come from `init` instead."""
    earlier = read_checkpoint(validated(TrainConfig, {"init": values["init"]}).init or "")
    now, config = dict(flattened(values)), _config_of(earlier)
    config = config.model_copy(update={"model": config.model.for_data(earlier.schema)})
    then = config.by_key() | dict(_directions(earlier, config))
    if config.data.train is None and "data.train" in chosen:
        then["data.inputs"] = as_list(DEMO_FIELDS["inputs"])
    sizes = list(_sizes(earlier, config))
    keeps_question = _keeps_question(now, then, chosen)

    keys = [*_READING, *sizes, "model.freeze_pretrained"]
    if keeps_question:
        keys += [*_LABELS, *(key for key in then if key.startswith(_QUESTION))]
        keys += _OF_COLUMNS if "data.inputs" not in chosen else ()
    if "data.train" not in chosen:
        keys += _SPLITS[:3] if "future.target" in chosen and not keeps_question else _SPLITS
        keys += _LABELS if "future.target" not in chosen else ()
        keys += _keys("future", "val test") if keeps_question else ()
    taken = {key: then[key] for key in keys if key not in {*chosen, *MACHINE_KEYS}}
    _check_runs_no_code(taken, config)
    if not (keeps_question or "optimizer.rates" in chosen):
        taken["optimizer.rates"] = _LOWER_RATES
    if keeps_question and "early_stopping.patience" not in chosen:
        taken["early_stopping.patience"] = _RETRAINING_PATIENCE
    inherited = with_values(values, taken | {"init": str(earlier.path.absolute())})
    _check_fits(validated(TrainConfig, inherited), {key: then[key] for key in sizes}, earlier)
    return inherited


def _keeps_question(
    now: Mapping[str, object], then: Mapping[str, object], chosen: Collection[str]
) -> bool:
    keys = [key for key in ("data.target", "future.target", "task.name") if key in chosen]
    is_other = any(as_list(now[key]) != as_list(then[key]) for key in keys)
    return not is_other and then["task.name"] != "pretrain"


def _directions(earlier: Checkpoint, config: TrainConfig) -> Iterator[tuple[str, bool]]:
    """Of the levels whose directions the next run must share. A plain outer RNN may gain or lose one."""
    # A user's own cell is not trusted yet, so a stack of built-in ones stands in for it.
    stand_in = {"cell": "gru", "num_layers": 2}
    levels = {name: getattr(config.model, name) for name in ("inner", "middle", "outer")}
    own = {name: one.model_copy(update=stand_in) for name, one in levels.items() if ":" in one.cell}
    specs = level_specs(config.model.model_copy(update=own), earlier.schema)
    for name, spec in zip(level_names(earlier.schema.levels), specs, strict=True):
        is_plain = spec.num_layers == 1 and isinstance(spec.cell, str) and spec.cell != "none"
        if name != "outer" or spec.is_stack or not is_plain:
            yield f"model.{name}.bidirectional", spec.bidirectional


def _sizes(earlier: Checkpoint, config: TrainConfig) -> Iterator[str]:
    """The keys that the earlier weights depend on."""
    yield from _keys("model", "embedding_size number_size pretrained pretrained_size encoders")
    yield from _keys("data", "tokenize embed group_size segment")
    yield from (key for key, _ in _directions(earlier, config))
    for name in level_names(earlier.schema.levels):
        yield from _keys(f"model.{name}", "cell hidden_size num_layers residual")
    if earlier.schema.levels > 1:
        yield "model.bridge.pool"


def _check_runs_no_code(taken: Mapping[str, object], config: TrainConfig) -> None:
    """Only the user may name code to run."""
    for key, value in taken.items():
        if (names := plugins_in(attrgetter(key)(config))) and names != [OWN_READER]:
            raise HiernnError(
                f"The run of init needs to run {names[0]}. If you trust that code, add "
                f"{key}={_spelled(value)}."
            )


def _check_fits(config: TrainConfig, sizes: Mapping[str, object], earlier: Checkpoint) -> None:
    is_plain_text = config.task.name == "next_token" and not config.data.inputs
    if is_plain_text != earlier.schema.is_plain_text:
        kinds = ("nested data", "plain text")
        raise HiernnError(
            f"The model of init reads {kinds[not is_plain_text]}, so it cannot start one that reads "
            f"{kinds[is_plain_text]}. To pretrain on nested data, use task=pretrain with data.inputs."
        )
    now = config.by_key()
    usual_unit = ["characters" if is_plain_text else "words"]
    for key, size in sizes.items():
        is_usual = key == "data.tokenize" and (now[key] or usual_unit) == (size or usual_unit)
        if now[key] != size and not is_usual:
            raise HiernnError(
                f"{key} is {_spelled(now[key])}, but the model of init has {_spelled(size)}. "
                f"Set {key}={_spelled(size)}, or leave out init."
            )


def _spelled(value: object) -> str:
    if isinstance(value, dict) and not plugins_in(value):
        value = [f"{name}:{one}" for name, one in value.items()]
    return ",".join(map(as_typed, as_list(value))) or "null"
