"""The network that a schema and the model's settings describe."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from hiernn._plugins import load_plugin
from hiernn.data import MOST_CLASSES, NextSet, Schema
from hiernn.errors import HiernnError
from hiernn.nn import HierarchicalRNN, LevelSpec, MultiTargetRNN, PretrainingRNN, SummaryNets
from hiernn.ragged import FieldSpec
from hiernn.training._settings import ModelSettings
from hiernn.training._tasks.next_set import set_head

_UNVALIDATED_SHARE = 0.5


def level_names(levels: int) -> list[str]:
    """Which settings serve each level, outermost first. A flat sequence has only the outer one."""
    return ["outer", *["middle"] * (levels - 2), *["inner"] * (levels > 1)]


def is_causal(settings: ModelSettings, schema: Schema) -> bool:
    return settings.causal or schema.target.shift or schema.predicts_next or schema.is_single_pass


def level_specs(settings: ModelSettings, schema: Schema) -> list[LevelSpec]:
    specs = []
    for name in level_names(schema.levels):
        level, is_outer = getattr(settings, name), name == "outer"
        must_not_look_ahead = schema.predicts_next or (is_outer and is_causal(settings, schema))
        if must_not_look_ahead and level.bidirectional:
            raise HiernnError(f"model.{name}.bidirectional=true would see what it is to predict.")
        design = level.model_dump() | {
            "pool": tuple((settings.head if is_outer else settings.bridge).pool)
        }
        if level.bidirectional is None:
            design["bidirectional"] = level.cell != "none" and not must_not_look_ahead
        if ":" in level.cell:
            design["cell"] = load_plugin(level.cell, f"model.{name}.cell")
        specs.append(LevelSpec(**design))
    return specs


def build_network(schema: Schema, settings: ModelSettings) -> HierarchicalRNN:
    if not schema.has_several_targets:
        return _of_one_target(schema, settings)
    views, head = schema.views, settings.head
    tags = [name for name, view in views.items() if is_tagged(view)]
    if head.crf and not tags:
        raise HiernnError("model.head.crf needs a target that has a class for each group or item.")
    plain = settings.model_copy(update={"head": head.model_copy(update={"crf": False})})
    return MultiTargetRNN(
        {name: _of_one_target(views[name], settings if name in tags else plain) for name in views}
    )


def is_tagged(schema: Schema) -> bool:
    """Of several targets, `model.head.crf` is for those of which this holds."""
    return schema.target.kind == "class" and schema.target_depth > 0


def _of_one_target(schema: Schema, settings: ModelSettings) -> HierarchicalRNN:
    if settings.head.crf and schema.target_depth == 1 and is_causal(settings, schema):
        raise HiernnError(
            "With model.head.crf, a group's label depends on later groups, which a causal model forbids."
        )
    head = settings.head.module
    if head and isinstance(schema.target, NextSet):
        raise HiernnError(
            f"model.head.module needs an output for each class, and there are {schema.outputs:,}. "
            f"It serves up to {MOST_CLASSES:,}, from a DataModule without ranks_sets."
        )
    if head and schema.is_pretraining:
        raise HiernnError("task=pretrain has heads of its own, so leave out model.head.module.")
    network = (PretrainingRNN if schema.is_pretraining else HierarchicalRNN)(
        _field_specs(schema, settings),
        schema.outputs,
        level_specs(settings, schema),
        target_depth=schema.target_depth,
        predicts_next=schema.predicts_next,
        embedding_size=settings.embedding_size,
        dropout=settings.dropout,
        token_dropout=settings.token_dropout,
        locked_dropout=settings.locked_dropout,
        weight_drop=settings.weight_drop,
        crf=settings.head.crf,
        encoders={
            field: load_plugin(name, "model.encoders")
            for field, name in settings.own_encoders.items()
        },
        head=load_plugin(head, "model.head.module") if head else set_head(schema, settings),
        backend=settings.backend,
    )
    network.summary_nets = _summary_nets(schema, settings)
    return network


def _field_specs(schema: Schema, settings: ModelSettings) -> list[FieldSpec]:
    size, knots = settings.number_size, schema.knots
    return [
        replace(spec, kind="number", embedding_size=size, knots=knots[spec.name])
        if size and spec.name in knots and spec.name not in settings.own_encoders
        else spec
        for spec in schema.field_specs
    ]


def _summary_nets(schema: Schema, settings: ModelSettings) -> SummaryNets | None:
    if schema.next_set or not (schema.summaries and settings.summaries):
        return None
    # Where the next group's value is known, that is the one that the target depends on.
    outdated = {known.field.title for known in schema.known_inputs}
    depths = range(1 + (schema.target_depth > 0))
    own = [
        spec for spec in schema.field_specs if spec.depth in depths and spec.name not in outdated
    ]
    share = _UNVALIDATED_SHARE if settings.rnn_share == "auto" else settings.rnn_share
    columns = len(schema.summaries.columns)
    sizes = columns, own, schema.outputs, schema.target_depth
    takes_last = schema.summaries.is_per_group and not schema.target_depth
    return SummaryNets(*sizes, settings.dropout, share, takes_last=takes_last)


def use_pretrained(
    network: HierarchicalRNN, vectors: Mapping[str, np.ndarray], *, is_frozen: bool
) -> None:
    """A resumed run has no `vectors`: its checkpoint fills the tables."""
    for encoder in network.encoders:
        for spec, table in zip(encoder.specs, encoder.fields, strict=True):
            if spec.embedding_size is None or spec.kind == "number":
                continue
            if not isinstance(table, nn.Embedding):
                raise HiernnError(
                    f"'{spec.name}' has both model.pretrained and one of model.encoders."
                )
            if spec.name in vectors:
                table.weight.detach().copy_(torch.from_numpy(vectors[spec.name]))
            table.requires_grad_(not is_frozen)


def describe_network(network: HierarchicalRNN, settings: ModelSettings, schema: Schema) -> str:
    levels = [
        f"{name} {'bidirectional ' * spec.bidirectional}{getattr(settings, name).cell} "
        f"{spec.num_layers}x{spec.hidden_size}"
        for name, spec in zip(
            level_names(schema.levels), level_specs(settings, schema), strict=True
        )
    ]
    weights = sum(weight.numel() for weight in network.parameters())
    causal = str(is_causal(settings, schema)).lower()
    beside = ", beside summaries" * any(view.summary_nets for view in network._views().values())
    return f"model: {', '.join(reversed(levels))}{beside}; {weights:,} weights; causal={causal}"
