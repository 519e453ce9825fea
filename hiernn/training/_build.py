"""The network that a schema and the model's settings describe, and the parts that keys name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from hiernn._plugins import load_plugin
from hiernn.data import MOST_CLASSES, NextItemTarget, NextSetTarget, Schema, Target, class_tokens
from hiernn.errors import HiernnError, abridge
from hiernn.nn import (
    ClassVectors,
    HierarchicalRNN,
    ItemHead,
    LevelSpec,
    NextItemHead,
    PretrainingRNN,
    SetHead,
    SummaryNets,
    UsersLevel,
)
from hiernn.ragged import REPEAT_FEATURES, SOLE_TARGET, FieldSpec
from hiernn.tasks import are_span_tags, legal_steps
from hiernn.training._settings import ModelSettings

_UNVALIDATED_SHARE = 0.5
_PRIOR_COUNT = 1  # Each class is taken to have been in so many more sets.


def level_names(levels: int) -> list[str]:
    """Which settings serve each level, outermost first. A flat sequence has only the outer one."""
    return ["outer", *["middle"] * (levels - 2), *["inner"] * (levels > 1)]


def is_causal(settings: ModelSettings, schema: Schema) -> bool:
    looks_ahead = schema.is_forecast or schema.predicts_next or schema.has_landmarks
    return settings.causal or looks_ahead or schema.is_single_pass


def level_specs(settings: ModelSettings, schema: Schema) -> list[LevelSpec]:
    specs, settings = [], settings.for_data(schema)
    for name in level_names(schema.levels):
        level, is_outer = getattr(settings, name), name == "outer"
        must_not_look_ahead = _must_be_causal(name, settings, schema)
        if must_not_look_ahead and level.bidirectional:
            raise HiernnError(f"model.{name}.bidirectional=true would see what it is to predict.")
        pool = (settings.head if is_outer else settings.bridge).pool
        design = level.model_dump() | {"pool": tuple(pool)}
        if level.bidirectional is None:
            design["bidirectional"] = level.is_ordered and not must_not_look_ahead
        if ":" in level.cell:
            design["cell"] = load_plugin(level.cell, f"model.{name}.cell")
        specs.append(LevelSpec(**design))
    return specs


def check_causal_cells(network: HierarchicalRNN, settings: ModelSettings, schema: Schema) -> None:
    """A cell of the user's own could read the steps that it is to predict."""
    specs, names = level_specs(settings, schema), level_names(schema.levels)
    for level, spec, name in zip(network.levels, specs, names, strict=True):
        is_checked = _must_be_causal(name, settings, schema) or schema.is_pretraining
        if not is_checked or spec.bidirectional:
            continue
        if any(isinstance(one, UsersLevel) and one.looks_ahead() for one in level.modules()):
            raise HiernnError(
                f"model.{name}.cell={getattr(settings, name).cell} looks ahead: its output at a step "
                "changes with later steps, and this model must be causal."
            )


def _must_be_causal(level: str, settings: ModelSettings, schema: Schema) -> bool:
    return schema.predicts_next or (level == "outer" and is_causal(settings, schema))


def build_network(schema: Schema, settings: ModelSettings) -> HierarchicalRNN:
    targets = list(schema.targets.values())
    if not targets:
        raise HiernnError("The data has no target, so there is nothing to learn. Set data.target.")
    if settings.head.crf is True and len(targets) > 1 and not any(map(takes_crf, targets)):
        raise HiernnError("model.head.crf needs a target that has a class for each group or item.")
    networks = {target.name: _network_for(target, schema, settings) for target in targets}
    # Only a network with a label per sample has the weights that pool its outer level.
    shared = min(networks.values(), key=lambda network: network.target_depth)
    shared.set_heads({name: network.heads[SOLE_TARGET] for name, network in networks.items()})
    return shared


def takes_crf(target: Target) -> bool:
    """Of several targets, `model.head.crf` is for those with a class for each group or item."""
    return target.kind == "class" and target.model_depth > 0


def _legal_steps(target: Target, schema: Schema) -> Tensor | None:
    """If the target's classes are tags such as B-PER, which of them may follow which."""
    if not ((pairs := getattr(target, "pair_counts", ())) and are_span_tags(target.classes)):
        return None
    is_legal = torch.from_numpy(legal_steps(target.classes, np.array(pairs)))
    if schema.group_size:  # Folding cuts a sequence anywhere, even within an entity.
        is_legal[-1] = is_legal[:, -1] = True
    return is_legal


def _network_for(target: Target, schema: Schema, settings: ModelSettings) -> HierarchicalRNN:
    has_crf = settings.head.crf is True and (len(schema.targets) == 1 or takes_crf(target))
    if settings.head.crf == "auto" and schema.tokens and target.model_depth == schema.levels:
        may_stream = is_causal(settings, schema) or settings.outer.bidirectional is False
        has_crf = not may_stream and _legal_steps(target, schema) is not None
    if has_crf and target.model_depth == 1 and is_causal(settings, schema):
        raise HiernnError(
            "With model.head.crf, a group's label depends on later groups, which a causal model forbids."
        )
    network = (PretrainingRNN if schema.is_pretraining else HierarchicalRNN)(
        _field_specs(schema, settings),
        target.head_size,
        level_specs(settings, schema),
        target_depth=target.model_depth,
        predicts_next=schema.predicts_next,
        embedding_size=settings.embedding_size,
        dropout=settings.dropout,
        token_dropout=settings.token_dropout,
        locked_dropout=settings.locked_dropout,
        weight_drop=settings.weight_drop,
        crf=has_crf,
        encoders={
            field: load_plugin(name, "model.encoders") for field, name in settings.encoders.items()
        },
        head=_output_factory(target, settings),
        backend=settings.backend,
    )
    if has_crf and (is_legal := _legal_steps(target, schema)) is not None:
        network.crf.is_legal.copy_(is_legal)
    head = network.heads[SOLE_TARGET]
    head.summary_nets = _summary_nets(target, schema, settings)
    if isinstance(target, NextItemTarget):  # Its head needs the encoders, so it comes after them.
        owner = head.output if isinstance(head.output, NextItemHead) else head
        assert isinstance(owner.output, nn.Linear)
        owner.output = _item_head(network, owner.output.in_features, target, schema, settings)
    return network


def _item_head(
    network: HierarchicalRNN,
    size: int,
    target: NextItemTarget,
    schema: Schema,
    settings: ModelSettings,
) -> ItemHead:
    tokens = class_tokens(schema)
    encoders = {
        spec.name: field
        for encoder in network.encoders
        for spec, field in zip(encoder.specs, encoder.fields, strict=True)
    }
    tables = [table for name in tokens if isinstance(table := encoders[name], nn.Embedding)]
    if len(tables) < len(tokens) or len({table.embedding_dim for table in tables}) > 1:
        raise HiernnError(
            f"The next item's classes share the vectors of {abridge(tokens)}. So those take none of "
            "model.encoders, and model.pretrained serves all of them or none."
        )
    prior = (torch.tensor(target.class_counts) + _PRIOR_COUNT).log()
    # A new product is taken for a usual one.
    prior[target.trained :] = prior[: target.trained].mean()
    vectors = ClassVectors(tables, list(tokens.values()), target.end)
    bins = len(target.bins.edges) if target.bins else 0
    head = ItemHead(size, vectors, prior - prior.mean(), schema.levels, settings.dropout, bins)
    if settings.head.next_set == "rnn":
        head.ignore_history()
    return head


def _output_factory(target: Target, settings: ModelSettings) -> Callable[[int, int], nn.Module]:
    module, evidence = settings.head.module, settings.head.next_set
    if module and target.kind == "contents":
        raise HiernnError("task=pretrain has heads of its own, so leave out model.head.module.")
    if isinstance(target, NextItemTarget):
        if module:
            raise HiernnError(
                "task=next_item has a head of its own, so leave out model.head.module."
            )
        if evidence == "history":
            raise HiernnError(
                "task=next_item always reads its RNN: model.head.next_set is both or rnn."
            )
        return lambda size, _: nn.Linear(size, 1)
    if not isinstance(target, NextSetTarget):
        return load_plugin(module, "model.head.module") if module else nn.Linear
    if module:
        raise HiernnError(
            f"model.head.module needs an output for each class, and there are {target.outputs:,}. "
            f"It serves up to {MOST_CLASSES:,}, from a DataModule without ranks_sets."
        )
    if evidence == "history" and not target.source:
        raise HiernnError(
            "model.head.next_set=history needs the target's column as a category in data.inputs."
        )
    counts = torch.tensor(target.class_counts) + _PRIOR_COUNT
    prior = (counts / (target.labelled + 2 * _PRIOR_COUNT)).logit(1e-7).clamp(max=4)
    features = REPEAT_FEATURES if target.source and evidence != "rnn" else 0
    return partial(SetHead, prior=prior, features=features, reads_context=evidence != "history")


def _field_specs(schema: Schema, settings: ModelSettings) -> list[FieldSpec]:
    """With `model.number_size`, each input of numbers that has knots is embedded.

    A schema gives a spelling as a bag, which is how the rival reads it.
    """
    fields = [*schema.fields, *(known.field for known in schema.known_inputs)]
    specs, size = [], settings.number_size
    for spec, field in zip(schema.field_specs, fields, strict=True):
        knots = getattr(field, "knots", ()) if spec.name not in settings.encoders else ()
        if size and knots:
            spec = replace(spec, kind="number", embedding_size=size, knots=knots)
        elif field.kind == "spelling":
            spec = replace(spec, kind="spelling")
        specs.append(spec)
    return specs


def _summary_nets(target: Target, schema: Schema, settings: ModelSettings) -> SummaryNets | None:
    if target.is_sampled or not (schema.summaries and settings.summaries):
        return None
    # Where the next group's value is known, that is the one that the target depends on.
    outdated = {known.field.title for known in schema.known_inputs}
    depths = range(1 + (target.model_depth > 0))
    own = [
        spec for spec in schema.field_specs if spec.depth in depths and spec.name not in outdated
    ]
    share = _UNVALIDATED_SHARE if settings.rnn_share == "auto" else settings.rnn_share
    columns = len(schema.summaries.columns)
    sizes = columns, own, target.head_size, target.model_depth
    takes_last = schema.summaries.is_per_group and not target.model_depth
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
    levels, settings = [], settings.for_data(schema)
    for name, spec in zip(level_names(schema.levels), level_specs(settings, schema), strict=True):
        cell = ("bidirectional " if spec.bidirectional else "") + getattr(settings, name).cell
        levels.append(f"{name} {cell} {spec.num_layers}x{spec.hidden_size}")
    weights = sum(weight.numel() for weight in network.parameters())
    causal = str(is_causal(settings, schema)).lower()
    has_summaries = any(head.summary_nets for head in network.heads.values())
    beside = ", beside summaries" if has_summaries else ""
    return f"model: {', '.join(reversed(levels))}{beside}; {weights:,} weights; causal={causal}"
