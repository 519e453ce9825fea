"""The heads of the next set and the next item, and `SummaryNets`, as ONNX operators."""

from collections.abc import Sequence

import numpy as np
import torch

from hiernn.data import MOST_CATALOGUE
from hiernn.inference._onnx.graph import Graph, Grid, Value
from hiernn.inference._onnx.runtime import (
    ITEMS_INPUT,
    RANKING_INPUTS,
    SUMMARIES_INPUT,
    TOP_K_INPUT,
    input_names,
)
from hiernn.nn import BLOCK_CLASSES, ItemHead, NextItemHead, SetHead, SummaryNets
from hiernn.ragged import RECENT_ITEMS, REPEAT_FEATURES, FieldSpec
from hiernn.tasks import Hazards


def queries(graph: Graph, head: SetHead, context: Value) -> Value:
    context = context if head.reads_context else graph.op("Mul", context, 0.0)
    return graph.linear(context, head.query)


def _ranking_inputs(graph: Graph) -> list[Value]:
    (targets, pairs, features), top_k = RANKING_INPUTS, TOP_K_INPUT
    return [
        graph.input(targets, np.int64),
        # A member of an ensemble ranks all of its classes, since their mean decides the best.
        graph.op("Identity", [MOST_CATALOGUE]) if graph.scope else graph.input(top_k, np.int64),
        graph.input(pairs, np.int64, 2),
        graph.input(features, np.float32, REPEAT_FEATURES),
    ]


def top_classes(graph: Graph, head: SetHead, every_query: Value) -> tuple[Value, Value]:
    """The best probabilities, and their classes."""
    op, (targets, top_k, pairs, features) = graph.op, _ranking_inputs(graph)
    asked = op("Gather", every_query, targets)
    blocks = torch.arange(len(head.prior)).split(BLOCK_CLASSES)
    taste = graph.cut(asked, 0, head.taste_size, axis=1)
    repeated = op("Gather", pairs, 1, axis=1)
    repeats = _repeat_logits(graph, head, asked, pairs, features) if head.reads_history else None
    best: list[Value] = []
    classes: list[Value] = []
    for block in blocks:
        first, (vectors, constants) = int(block[0]), head.of_new(block)
        logits = op("Gemm", taste, vectors, constants, transB=1)
        if repeats:
            is_within = op("Equal", op("Div", repeated, BLOCK_CLASSES), first // BLOCK_CLASSES)
            cells = op("Sub", op("Compress", pairs, is_within, axis=0), [0, first])
            logits = op("ScatterND", logits, cells, op("Compress", repeats, is_within, axis=0))
        values, places = graph.top(logits, top_k)
        best.append(values)
        classes.append(op("Add", places, first))
    values, winners = graph.top(graph.join(best), top_k)
    return op("Sigmoid", values), op("GatherElements", graph.join(classes), winners, axis=1)


def _repeat_logits(
    graph: Graph, head: SetHead, asked: Value, pairs: Value, features: Value
) -> Value:
    op, everything = graph.op, torch.arange(len(head.prior))
    targets, classes = (op("Gather", pairs, column, axis=1) for column in range(2))
    own = op("Gather", asked, targets)
    taste = graph.cut(own, 0, head.vector_size, axis=1)
    gate = graph.cut(own, head.taste_size, axis=1)
    vectors, traits = (op("Gather", table, classes) for table in head.of_repeats(everything))
    liking = op("ReduceSum", op("Mul", taste, vectors), [1])
    hidden = op("Add", graph.linear(graph.join([features, traits, liking]), head.repeat_in), gate)
    logits = op("Squeeze", graph.linear(op("Relu", hidden), head.repeat_out), [1])
    logits = op("Add", logits, op("Gather", features, -1, axis=1))
    return op("Add", logits, op("Gather", own, head.taste_size - 1, axis=1))


def modulated(graph: Graph, head: NextItemHead, context: list[Value]) -> Value:
    """What its `output` is given."""
    op, (*above, steps), size = graph.op, context, head.hidden.out_features
    both = graph.linear(graph.join(above), head.modulation)
    scale, shift = op("Add", graph.cut(both, 0, size, 1), 1.0), graph.cut(both, size, axis=1)
    return _gelu(graph, op("Add", op("Mul", graph.linear(steps, head.hidden), scale), shift))


def top_items(
    graph: Graph, head: ItemHead, every_query: Value, ways: Sequence[int], hazards: Hazards | None
) -> tuple[Value, Value, Value | None]:
    """Given one of `ways`: the best probabilities, their classes, and any wait for the very best."""
    op, (targets, top_k, pairs, features) = graph.op, _ranking_inputs(graph)
    # The last row is zeros, for an item that is no class.
    table = op("Identity", head.vectors(np.arange(len(head.prior) + 1)))
    recent = op("Gather", graph.input(ITEMS_INPUT, np.int64, RECENT_ITEMS), targets)
    own = op("ReduceSum", op("Mul", op("Gather", table, recent), head.lag_weights), [1], keepdims=0)
    states = _normed(graph, op("Add", op("Gather", every_query, targets), own), head.state_norm)
    shares = op("Softmax", op("Gather", graph.linear(states, head.way_logits), list(ways), axis=1))
    expanded, terms = graph.linear(states, head.expand), []
    for place, way in enumerate(ways):
        hidden = _gelu(graph, op("Add", expanded, head.way_shifts[way]))
        moved = op("Add", states, graph.linear(hidden, head.contract))
        asked = _normed(graph, moved, head.query_norm)
        of_targets = graph.linear(hidden, head.repeat_weights)
        weights = op("Gather", of_targets, op("Gather", pairs, 0, axis=1))
        added = op("ReduceSum", op("Mul", weights, features), [1], keepdims=0)
        logits = op("Gemm", asked, graph.cut(table, 0, -1), head.prior, transB=1)
        chances = op("Softmax", op("ScatterND", logits, pairs, added, reduction="add"))
        terms.append(op("Mul", chances, graph.cut(shares, place, place + 1, 1)))
    chances, classes = graph.top(op("Sum", *terms), top_k)
    if not hazards:
        return chances, classes, None
    best, waits = graph.cut(classes, 0, 1, 1), []
    vectors = op("Gather", table, op("Squeeze", best, [1]))
    vectors = op("LayerNormalization", vectors, torch.ones(head.vectors.size))
    hidden = graph.linear(graph.join([states, vectors]), head.wait_hidden)
    for way, term in zip(ways, terms, strict=True):
        given_way = _gelu(graph, op("Add", hidden, head.way_shifts[way]))
        outputs = graph.linear(given_way, head.wait_output)
        share = op("Div", op("GatherElements", term, best, axis=1), graph.cut(chances, 0, 1, 1))
        waits.append(op("Mul", wait_chances(graph, hazards, outputs), share))
    return chances, classes, op("Sum", *waits)


def wait_chances(graph: Graph, hazards: Hazards, outputs: Value) -> Value:
    op, outputs = graph.op, graph.op("Reshape", outputs, [0, *hazards.usual.shape])
    logits = op("Add", op("MatMul", outputs, hazards.mixing), hazards.usual)
    logs = op("LogSoftmax", op("Pad", logits, [0, 0, 0, 0, 1, 0]), axis=1)
    lasting = op("CumSum", graph.cut(logs, -1, axis=1), 2, exclusive=1)
    return op("Flatten", op("CumSum", op("Exp", op("Add", graph.cut(logs, 0, -1, 1), lasting)), 2))


def _normed(graph: Graph, value: Value, norm: torch.nn.LayerNorm) -> Value:
    return graph.op("LayerNormalization", value, norm.weight, norm.bias, epsilon=norm.eps)


def blend(
    graph: Graph, grids: Sequence[Grid], nets: SummaryNets, rnn_logits: Value | None
) -> Value:
    op, columns = graph.op, _columns(graph, grids[0], nets)
    bends = np.array(nets.bends, np.float32)[:, None]
    pieces = op("Clip", op("Sub", op("Unsqueeze", columns, [1]), bends), -0.5, 0.5)
    bent = op("ReduceSum", op("Mul", pieces, nets.curves), [1], keepdims=0)
    inputs = op("Mul", op("Add", columns, bent), nets.gates)
    hidden = op("Reshape", graph.linear(inputs, nets.first), [-1, *nets.second.shape[:2]])
    hidden = op("MatMul", _gelu(graph, op("Transpose", hidden, perm=[1, 0, 2])), nets.second)
    members = op("Add", op("MatMul", _gelu(graph, hidden), nets.last_weights), nets.bias)

    terms = [
        op("ReduceMean", members, axes=[0], keepdims=0),
        op("MatMul", inputs, nets.direct_weights),
    ]
    if nets.tokens:
        terms.append(op("MatMul", graph.cut(columns, nets.first_effect, axis=1), nets.spread))
    if nets.anchor_weights.any():
        terms.append(op("MatMul", graph.cut(columns, 0, nets.statistics, 1), nets.anchor_weights))
    logits = op("Sum", *terms)
    for grid in grids[1 : nets.target_depth]:
        logits = grid.spread(logits)
    if rnn_logits is None:
        return logits
    return op("Add", op("Mul", logits, 1 - nets.rnn_share), op("Mul", rnn_logits, nets.rnn_share))


def _columns(graph: Graph, outer: Grid, nets: SummaryNets) -> Value:
    def by_row(spec: FieldSpec, values: Value) -> Value:
        return outer.spread(values) if nets.target_depth and spec.depth == 0 else values

    # These fields have been encoded, so they are inputs of the graph already.
    vectors = [by_row(spec, graph.scope + input_names(spec)[0]) for spec in nets.vectors]
    effects = [
        by_row(spec, graph.op("Gather", table, graph.scope + input_names(spec)[0]))
        for spec, table in zip(nets.tokens, nets.effects, strict=True)
    ]
    statistics = graph.input(SUMMARIES_INPUT, np.float32, nets.statistics)
    if nets.takes_last:
        statistics = outer.last(outer.pad(statistics))
    return graph.join([statistics, *vectors, *effects])


def _gelu(graph: Graph, value: Value) -> Value:
    op = graph.op
    return op("Mul", op("Mul", value, 0.5), op("Add", op("Erf", op("Mul", value, 0.5**0.5)), 1.0))
