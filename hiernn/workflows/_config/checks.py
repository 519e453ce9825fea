"""Checks of a config against its data: before it is read, and after."""

import logging
from collections.abc import Sequence

from hiernn._files import is_url
from hiernn.data import DataModule, ReadLog, Records, Request, locate
from hiernn.errors import HiernnError, abridge
from hiernn.training import level_names
from hiernn.workflows._config.train_config import SOURCES, TrainConfig
from hiernn.workflows._runs.cluster import launched_ranks

_log = logging.getLogger(__name__)

_CHANGE_THE_LOSS = ("task.class_weights", "task.label_smoothing", "task.loss", "task.weights")


def check_trainable(config: TrainConfig, *, needs_target: bool = True) -> None:
    data, predicts_next = config.data, config.task.name == "next_token"
    needs_target &= config.task.name not in ("pretrain", "next_item")
    if config.trainer.max_time == "00:00:00:00":
        raise HiernnError("trainer.max_time cannot be 0.")
    if data.train is None:
        if config.future.target:
            raise HiernnError("future.target asks about events, so set data.train to their table.")
        if config.task.name != "multiclass":
            raise HiernnError(f"task={config.task.name} has no demo. Set data.train.")
        given = [key for key in SOURCES if getattr(data, key) is not None]
        given += [key for key in ("inputs", "target", "id") if getattr(data, key)]
        if given:
            raise HiernnError(
                f"data.{given[0]} is set, but data.train is not. Without data.train, the built-in demo runs."
            )
        return
    for pattern in config.input_paths():
        try:
            locate(pattern)
        except HiernnError as error:
            hint = " A relative path starts from data.root, or else from the working folder."
            raise HiernnError(f"{error}{'' if is_url(pattern) else hint}") from None
    lacks_target = needs_target and not (data.target or config.future.target)
    if not predicts_next and (not data.inputs or lacks_target):
        fields = Records(data.train, Request(data, ReadLog(), [])).fields
        raise HiernnError(
            "Set data.inputs to the fields to read, and data.target to the label's field "
            "or future.target to a question. "
            f"The data has: {abridge((field[:40] for field in fields), 30)}."
        )


def warn_of_idle_keys(given: Sequence[str], config: TrainConfig, data: DataModule) -> None:
    if (fractions := _why_regression(config, data)) and {"task", "task.name"} & {*given}:
        _log.warning("task=multiclass has no effect: %s.", fractions)
    idle = idle_keys(config, data)
    for key in given:
        for reason in (reason for prefix, reason in idle.items() if key.startswith(prefix)):
            _log.warning("%s has no effect: %s.", key, reason)


def _why_regression(config: TrainConfig, data: DataModule) -> str:
    """The reason, if the data overruled the default task."""
    kinds = {target.kind for target in data.schema.targets.values()}
    if data.schema.outcomes and kinds == {"number"} and config.task.name == "multiclass":
        return f"'{data.schema.outcomes[0].column}' has fractions, so the task is regression"
    return ""


def idle_keys(config: TrainConfig, data: DataModule) -> dict[str, str]:
    """The keys, or the beginnings of keys, that have no effect on this run; and for each, why."""
    schema, model, val = data.schema, config.model.for_data(data.schema), data.splits.get("val")
    targets, names = schema.targets.values(), level_names(schema.levels)
    absent = {"inner", "middle"} - {*names}
    cells = {getattr(model, name).cell for name in names}
    embedded = {spec.name for spec in schema.field_specs if spec.kind != "vector"}
    levels = f"the data has {schema.levels} level{'s' if schema.levels > 1 else ''}"
    fractions, has_question = _why_regression(config, data), bool(schema.outcomes)
    has_no_rnn = cells <= {"none", "set", "transformer", "cnn"}
    has_own_rnn = bool(cells & {"lstm", "gru", "rnn"})
    has_knots = any(getattr(field, "knots", ()) for field in schema.fields)
    is_ranked = any(one.is_ranked for one in targets)
    rules = [
        ("model.inner. model.bridge.", "inner" in absent, levels),
        ("model.middle.", "middle" in absent, levels),
        ("optimizer.freeze", absent & {*config.optimizer.freeze}, levels),
        ("data.target", schema.is_pretraining, "task=pretrain has no target"),
        ("model.weight_drop model.locked_dropout", has_no_rnn, "no level has an RNN"),
        ("model.backend", not has_own_rnn, "no level has one of hiernn's own RNNs"),
        ("model.head.pool", all(one.model_depth for one in targets), "labels are not per sample"),
        ("model.embedding_size", not embedded, "every input is numeric"),
        ("model.number_size", not has_knots, "no input is a single number or a time"),
        ("model.rnn_share", not schema.summaries, "the model has no summaries"),
        (
            "model.token_dropout",
            embedded <= model.encoders.keys(),
            "it acts only on text and categories that hiernn embeds itself",
        ),
        (
            "model.causal",
            has_question and not model.causal and schema.is_single_pass,
            "future.target needs model.outer.bidirectional=true to read both ways",
        ),
        (
            "data.val_fraction",
            config.data.train is None or (val and not val.is_drawn),
            "future.val chooses the validation data, by time"
            if has_question
            else "there is validation data",
        ),
        ("task.recall_at", not is_ranked, "the run is no forecast of classes or of a set"),
        ("task.score", not schema.deepest_target, "a sample has only one target"),
        ("task.class_weights task.label_smoothing", fractions, fractions),
        ("model.head.next_set", not schema.ranked, "the target is no next set or item"),
        ("early_stopping. task.monitor", not val, "there is no validation data"),
        ("trainer.strategy", launched_ranks() == 1, "one device needs no strategy"),
    ]
    return {key: reason for keys, holds, reason in rules if holds for key in keys.split()}


def changes_the_monitor(key: str, config: TrainConfig) -> bool:
    """A user's own loss only trains, so with classes the loss that is scored is always the same."""
    if key == "task.loss" and all(task.name != "regression" for task in config.tasks.values()):
        return False
    return key in _CHANGE_THE_LOSS and config.task.monitor.endswith("/loss")
