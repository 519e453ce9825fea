"""Filling a new network with the weights of an earlier run's."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hiernn.data import Schema, Target, same_targets
from hiernn.errors import HiernnError
from hiernn.nn import Encoder, Head, HierarchicalRNN, Stack

# The matrices that read a level's inputs end in one of these names.
_INPUT_MATRICES = ("weight_ih_l0", "weight_ih_l0_reverse", "layers.0.weight")
# For each weight of a head that has an entry for each output, the axes that those lie along.
_OUTPUT_AXES = {
    **{f"output.{name}": (0,) for name in ("weight", "bias", "table.weight")},
    **{f"output.output.{name}": (0,) for name in ("weight", "bias")},
    **{f"summary_nets.{name}": (-1,) for name in ("last", "bias", "direct", "spread")},
    "crf.start": (0,),
    "crf.end": (0,),
    "crf.transitions": (0, 1),
}


@torch.no_grad()
def transfer(
    earlier: HierarchicalRNN, old_schema: Schema, network: HierarchicalRNN, schema: Schema
) -> list[str]:
    """Copy all that fits into `network`. The result is the targets whose heads are among that."""
    for old, encoder in zip(earlier.encoders, network.encoders, strict=True):
        _copy_encoder(old, encoder)
    for depth in range(len(network.levels)):
        _copy_level(earlier, network, depth)
    same = same_targets(schema, old_schema)
    return [name for name in same if _copy_head(name, earlier, old_schema, network, schema)]


def _copy_encoder(earlier: Encoder, encoder: Encoder) -> None:
    pairs = zip(earlier.specs, earlier.fields, strict=True)
    old = {(spec.name, spec.kind, spec.knots): field.state_dict() for spec, field in pairs}
    for spec, field in zip(encoder.specs, encoder.fields, strict=True):
        weights = field.state_dict()
        for name, source in old.get((spec.name, spec.kind, spec.knots), {}).items():
            if (weight := weights[name]).shape == source.shape:
                weight.copy_(source)
            elif weight.shape[1:] == source.shape[1:] and len(weight) % spec.size == 0:
                # A new token starts as the unknown one, which is how the earlier model read it.
                weight.copy_(source[torch.arange(len(weight)) % (len(weight) // spec.size)])
                weight[: len(source)] = source
            else:
                raise HiernnError(
                    f"The encoder of '{spec.name}' has a weight '{name}' of shape "
                    f"{tuple(weight.shape)}, and that of init has {tuple(source.shape)}."
                )


def _copy_level(earlier: HierarchicalRNN, network: HierarchicalRNN, depth: int) -> None:
    """A backward direction, or the columns of `data.known`, may be in only one of the two."""
    old, old_columns = earlier.levels[depth].state_dict(), dict(_input_columns(earlier, depth))
    matrices = ("entry.weight",) if isinstance(network.levels[depth], Stack) else _INPUT_MATRICES
    for name, weight in network.levels[depth].state_dict().items():
        if name not in old:
            continue
        if name.endswith(matrices):
            for title, columns in _input_columns(network, depth):
                if title in old_columns:
                    weight[:, columns] = old[name][:, old_columns[title]]
        elif weight.shape == old[name].shape:
            weight.copy_(old[name])
        else:
            raise HiernnError(f"The RNN's weight '{name}' has another shape in the model of init.")
    if depth:  # The outer level's pool is part of the head.
        network.bridges[depth].load_state_dict(earlier.bridges[depth].state_dict())


def _input_columns(network: HierarchicalRNN, depth: int) -> Iterator[tuple[str | None, slice]]:
    """Where each field lies among a level's inputs; and under None, the bridge from below."""
    encoder, start = network.encoders[depth + 1], 0
    for spec, size in zip(encoder.specs, encoder.sizes, strict=True):
        yield spec.name, slice(start, start := start + size)
    yield None, slice(start, None)


def _copy_head(
    name: str,
    earlier: HierarchicalRNN,
    old_schema: Schema,
    network: HierarchicalRNN,
    schema: Schema,
) -> bool:
    """The RNN's head and the summaries' networks are each kept only if they read what they did."""
    old_head, head = earlier.heads[name], network.heads[name]
    is_kept = _head_inputs(network, head) == _head_inputs(earlier, old_head)
    if is_kept and not head.depth:
        network.bridges[0].load_state_dict(earlier.bridges[0].state_dict())
    parts = ["crf.", "output."] if is_kept else ["crf."]
    summaries, old_summaries = schema.summaries, old_schema.summaries
    if summaries and old_summaries and summaries.columns == old_summaries.columns:
        parts.append("summary_nets.")
    old = dict(old_head.named_parameters())
    outputs = _shared_outputs(old_schema.targets[name], schema.targets[name])
    for key, weight in head.named_parameters():
        if key in old and key.startswith(tuple(parts)):
            _copy_entries(old[key], weight, key, outputs)
    return is_kept


def _head_inputs(network: HierarchicalRNN, head: Head) -> tuple[object, ...]:
    own, outer = network.encoders[0], network.bridges[0]
    pools = () if head.depth else outer.pools
    names = [spec.name for spec in own.specs]
    return type(head.output), names, own.sizes, pools, outer.bidirectional


def _shared_outputs(earlier: Target, target: Target) -> tuple[Tensor, Tensor]:
    """The places of the outputs that both targets have: in the earlier one, and in this one."""
    if not target.classes:
        size = earlier.head_size if earlier.head_size == target.head_size else earlier.outputs
        return torch.arange(size), torch.arange(size)
    places = {name: place for place, name in enumerate(earlier.classes)}
    pairs = [(places[name], at) for at, name in enumerate(target.classes) if name in places]
    then, now = torch.tensor(pairs).unbind(1)
    return then, now


def _copy_entries(
    source: Tensor, weight: Tensor, name: str, outputs: tuple[Tensor, Tensor]
) -> None:
    if name.startswith("summary_nets.tables."):
        weight = weight[: len(source)]
    axes = [axis % weight.dim() for axis in _OUTPUT_AXES.get(name, ())]
    if axes:
        weight[_grid(weight, axes, outputs[1])] = source[_grid(source, axes, outputs[0])]
    elif weight.shape == source.shape:
        weight.copy_(source)


def _grid(like: Tensor, axes: list[int], places: Tensor) -> tuple[Tensor, ...]:
    """An index that takes `places` along `axes`, and everything along the others."""
    each = [places if axis in axes else torch.arange(size) for axis, size in enumerate(like.shape)]
    return torch.meshgrid(each, indexing="ij")
