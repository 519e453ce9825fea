"""The stages of the network's forward pass as ONNX operators, on padded grids."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiernn.errors import HiernnError
from hiernn.inference._onnx.graph import Graph, Grid, Value
from hiernn.inference._onnx.heads import blend, modulated, queries
from hiernn.inference._onnx.runtime import input_names, offsets_name
from hiernn.nn import (
    Bridge,
    Convolution,
    Encoder,
    FeedForward,
    HierarchicalRNN,
    ItemHead,
    Level,
    NextItemHead,
    RecurrentLevel,
    SelfAttention,
    SetHead,
    Stack,
    Stages,
    SummaryNets,
    UnorderedLevel,
    forward_pass,
)
from hiernn.ragged import FieldSpec

# For each of ONNX's gates, its place among torch's.
_GATE_ORDERS = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN_TANH": [0]}


def forward(graph: Graph, network: HierarchicalRNN) -> dict[str, Value]:
    stages = _GraphStages(graph, network)
    if not network.needs_rnn:  # Every export takes all of the fields, even if it reads few.
        for encoder in network.encoders:
            stages.encode(encoder)
    return forward_pass(network, stages)


class _GraphStages(Stages[Value, Value]):
    """A level's steps are a grid. Every other value is rows in natural order."""

    def __init__(self, graph: Graph, network: HierarchicalRNN) -> None:
        self._graph, self._is_next_item = graph, isinstance(network.head, NextItemHead)
        self._grids = [Grid(graph, offsets_name(depth)) for depth in range(len(network.levels))]

    def encode(self, encoder: Encoder) -> list[Value]:
        return [
            _look_up(FORMS, spec.kind)(self._graph, spec, field)
            for spec, field in zip(encoder.specs, encoder.fields, strict=True)
        ]

    def read(self, depth: int, level: Level, fields: list[Value], bridged: list[Value]) -> Value:
        grid = self._grids[depth]
        return _level(grid, level, grid.pad(self._graph.join(fields + bridged)))

    def bridge(self, depth: int, bridge: Bridge, steps: Value) -> Value:
        pools = [_look_up(POOLS, name) for name in bridge.pools]
        return self._graph.join([pool(self._grids[depth], steps, bridge) for pool in pools])

    def vectors(self, field: Value) -> Value:
        return field

    def descend(self, depth: int, context: list[Value], steps: Value) -> list[Value]:
        grid = self._grids[depth]
        if self._is_next_item and grid is not self._grids[-1]:  # See `NextItemStages`.
            steps = grid.shifted(steps, -1)
        return [*map(grid.spread, context), grid.unpad(steps)]

    def score(self, head: nn.Module, context: list[Value], target_depth: int) -> Value:
        if isinstance(head, NextItemHead):
            context, head = [modulated(self._graph, head, context)], head.output
        if isinstance(head, ItemHead):
            head = head.project
        if isinstance(head, SetHead):
            return queries(self._graph, head, self._graph.join(context))
        return self._graph.linear(self._graph.join(context), head)

    def blend(self, nets: SummaryNets, logits: Value | None) -> Value:
        return blend(self._graph, self._grids, nets, logits)


def _look_up(table: Mapping[str, Callable[..., Value]], name: str) -> Callable[..., Value]:
    if name not in table:
        raise HiernnError(f"The ONNX export cannot express '{name}'.")
    return table[name]


def _level(grid: Grid, level: nn.Module, steps: Value) -> Value:
    graph, op = grid.graph, grid.graph.op
    match level:
        case RecurrentLevel():
            return _rnn(graph, level.rnn, grid, steps)
        case SelfAttention():
            return _self_attention(grid, level, steps)
        case FeedForward():
            return graph.linear(op("Relu", graph.linear(steps, level.hidden)), level.output)
        case Convolution():
            windows = graph.join([grid.shifted(steps, by) for by in level.shifts.tolist()])
            return op("Relu", graph.linear(windows, level.linear))
        case Stack():
            steps = graph.linear(steps, level.entry)
            for index, layer in enumerate(level.layers):
                outputs = _level(grid, layer, _norm(graph, steps, level, index))
                steps = op("Add", steps, outputs) if level.norms else outputs
            return _norm(graph, steps, level, -1)
    assert isinstance(level, UnorderedLevel)
    if level.counts:
        steps = graph.join([steps, grid.log_lengths()])
    for layer in level.layers:
        if isinstance(layer, nn.Linear):
            steps = op("Relu", graph.linear(steps, layer))
    return steps


def _norm(graph: Graph, steps: Value, stack: Stack, index: int) -> Value:
    if not stack.norms:
        return steps
    return graph.op("LayerNormalization", steps, *stack.norms[index].parameters())


def _self_attention(grid: Grid, layer: SelfAttention, steps: Value) -> Value:
    graph, op = grid.graph, grid.graph.op
    projections = op("Reshape", graph.linear(steps, layer.inputs), [0, 0, 3, layer.heads, -1])
    by_head = op("Transpose", projections, perm=[2, 1, 3, 0, 4])
    queries, keys, values = (op("Gather", by_head, part) for part in range(3))
    angles = op("Mul", op("CastLike", grid.steps, 0.0), torch.tensor(layer.rates.repeat(2)))
    quarter_turn = torch.block_diag(*[torch.tensor([[0, 1], [-1, 0]])] * layer.pairs)

    def turned(features: Value) -> Value:
        across = op("Mul", op("MatMul", features, quarter_turn), op("Sin", angles))
        return op("Add", op("Mul", features, op("Cos", angles)), across)

    scores = op("MatMul", turned(queries), op("Transpose", turned(keys), perm=[0, 1, 3, 2]))
    is_seen = op("Unsqueeze", op("Transpose", grid.is_real, perm=[1, 2, 0]), [1])
    if layer.is_causal:
        is_seen = op("LessOrEqual", op("Transpose", grid.steps), grid.steps)
    scaled = op("Mul", scores, (2 * layer.pairs) ** -0.5)
    weights = op("Softmax", op("Where", is_seen, scaled, -1e30))
    mixed = op("Transpose", op("MatMul", weights, values), perm=[2, 0, 1, 3])
    return graph.linear(op("Reshape", mixed, [0, 0, -1]), layer.output)


def _rnn(graph: Graph, rnn: nn.RNNBase, grid: Grid, steps: Value) -> Value:
    kind, direction = rnn.mode.partition("_")[0], ("forward", "bidirectional")[rnn.bidirectional]
    options = {"hidden_size": rnn.hidden_size, "direction": direction}
    options |= {"linear_before_reset": 1} if kind == "GRU" else {}
    for layer in range(rnn.num_layers):
        weights = [_stacked(rnn, f"weight_{side}_l{layer}") for side in ("ih", "hh")]
        bias = torch.cat([_stacked(rnn, f"bias_{side}_l{layer}") for side in ("ih", "hh")], 1)
        outputs = graph.op(kind, steps, *weights, bias, grid.lengths, **options)
        steps = graph.op("Reshape", graph.op("Transpose", outputs, perm=[0, 2, 1, 3]), [0, 0, -1])
    return steps


def _stacked(rnn: nn.RNNBase, name: str) -> Tensor:
    """A weight of each direction, with its gates in ONNX's order."""
    order, suffixes = _GATE_ORDERS[rnn.mode], ["", "_reverse"][: 1 + rnn.bidirectional]
    weights = torch.stack([getattr(rnn, name + suffix) for suffix in suffixes])
    return weights.unflatten(1, (len(order), -1))[:, order].flatten(1, 2)


def _vectors(graph: Graph, spec: FieldSpec, field: Any) -> Value:
    return graph.input(input_names(spec)[0], np.float32, spec.size)


def _numbers(graph: Graph, spec: FieldSpec, field: Any) -> Value:
    op, values, terms = graph.op, _vectors(graph, spec, field), []
    tables = field.steps.split([len(knots) + 1 for knots in spec.knots])
    for column, table in enumerate(tables):
        knots, own = torch.tensor(spec.knots[column]), graph.cut(values, column, column + 1, 1)
        along = op("Div", op("Sub", own, knots[:-1]), knots.diff())
        lowest, highest = torch.zeros(len(knots) - 1), torch.ones(len(knots) - 1)
        lowest[0], highest[-1] = -torch.inf, torch.inf
        ramps = op("Min", op("Max", along, lowest), highest)
        vectors = op("Add", op("MatMul", ramps, table[1:-1]), table[0])
        if (place := len(spec.knots) + column) < spec.size:
            is_missing = op("Greater", graph.cut(values, place, place + 1, 1), 0.0)
            vectors = op("Where", is_missing, table[-1], vectors)
        terms.append(vectors)
    return op("Sum", *terms)


def _tokens(graph: Graph, spec: FieldSpec, field: Any) -> Value:
    return graph.op("Gather", field.weight, graph.input(input_names(spec)[0], np.int64))


def _bags(graph: Graph, spec: FieldSpec, field: Any) -> Value:
    vectors, bags = _tokens(graph, spec, field), Grid(graph, input_names(spec)[1])
    return bags.mean(bags.pad(vectors))


def _spellings(graph: Graph, spec: FieldSpec, field: Any) -> Value:
    vectors, tokens = _tokens(graph, spec, field.characters), Grid(graph, input_names(spec)[1])
    return tokens.max(_rnn(graph, field.level.rnn, tokens, tokens.pad(vectors)))


def _measurements(graph: Graph, spec: FieldSpec, field: Any) -> Value:
    (names, readings), triples = input_names(spec), field.weight.unflatten(0, (-1, 3))
    terms = graph.op("Gather", triples, graph.input(names, np.int64))
    scales = graph.op("Pad", graph.input(readings, np.float32, 2), [0, 1, 0, 0], 1.0)
    return graph.op("Einsum", scales, terms, equation="rt,rtf->rf")


def _attention(grid: Grid, steps: Value, bridge: Bridge) -> Value:
    graph, (hidden, _, score) = grid.graph, bridge.score
    return grid.mean(steps, graph.linear(graph.op("Tanh", graph.linear(steps, hidden)), score))


def _last(grid: Grid, steps: Value, bridge: Bridge) -> Value:
    if not bridge.bidirectional:
        return grid.last(steps)
    halves = grid.graph.op("Reshape", steps, [0, 0, 2, -1])
    ahead, back = (grid.graph.op("Gather", halves, half, axis=2) for half in range(2))
    return grid.graph.join([grid.last(ahead), grid.first(back)])


FORMS = {
    "token": _tokens,
    "vector": _vectors,
    "number": _numbers,
    "bag": _bags,
    "spelling": _spellings,
    "measurement": _measurements,
}
POOLS: dict[str, Callable[[Grid, Value, Bridge], Value]] = {
    "last": _last,
    "first": lambda grid, steps, _: grid.first(steps),
    "mean": lambda grid, steps, _: grid.mean(steps),
    "max": lambda grid, steps, _: grid.max(steps),
    "attention": _attention,
}
