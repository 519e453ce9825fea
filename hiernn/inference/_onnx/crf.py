"""A CRF as ONNX operators. One more class stands for what lies outside a chain, its padding included."""

import torch
from torch import Tensor

from hiernn.inference._onnx.graph import Graph, Grid, Value
from hiernn.nn import CRF

_NEVER = -1e9


def crf_outputs(grid: Grid, crf: CRF, logits: Value) -> tuple[Value, Value]:
    """The logarithms of the marginals, and the classes of the best path."""
    op, scores = grid.graph.op, crf._scores(keeps_legal=True)
    transitions = torch.block_diag(scores.transitions, torch.zeros(1, 1))
    transitions[-1, :-1], transitions[:-1, -1] = scores.start, scores.end
    outside = torch.tensor([*[_NEVER] * len(scores.start), 0])
    steps = op("Where", grid.is_real, grid.pad(op("Pad", logits, [0, 0, 0, 1], _NEVER)), outside)
    edge = op("Expand", outside, op("Shape", steps, start=1))

    def through_each_class(over_paths: str) -> Value:
        earlier = _messages(grid.graph, edge, steps, transitions, over_paths, is_reversed=False)
        later = _messages(grid.graph, edge, steps, transitions.T, over_paths, is_reversed=True)
        return grid.graph.cut(grid.unpad(op("Sum", earlier, steps, later)), 0, -1, axis=1)

    best = op("ArgMax", through_each_class("ReduceMax"), axis=1, keepdims=0)
    return op("LogSoftmax", through_each_class("ReduceLogSumExp")), best


def _messages(
    graph: Graph,
    edge: Value,
    steps: Value,
    transitions: Tensor,
    over_paths: str,
    *,
    is_reversed: bool,
) -> Value:
    """At each step, the score of the paths that reach each class from one end of the chain."""

    def advance(scores: Value, step: Value) -> tuple[Value, Value]:
        pairs = graph.op("Add", graph.op("Unsqueeze", scores, [2]), transitions)
        message = graph.op(over_paths, pairs, axes=[1], keepdims=0)
        return graph.op("LogSoftmax", graph.op("Add", message, step)), message

    return graph.scan(advance, edge, steps, is_reversed=is_reversed)
