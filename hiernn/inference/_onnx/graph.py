"""Building blocks of an ONNX graph. ONNX's RNNs take a padded grid, so a level here has one.

Axes: rows (a level's steps, in natural order), steps, sequences, features.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hiernn._plugins import import_extra

if TYPE_CHECKING:
    import onnx
else:
    onnx = import_extra("onnx", "onnx")

_OPSET, _IR_VERSION = 17, 8
_END = np.iinfo(np.int64).max

Value = str  # the name of a tensor in the graph


class Graph:
    def __init__(self) -> None:
        self.scope = ""  # It begins the names of inputs, which keeps an ensemble's members apart.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: type, *row_shape: int) -> Value:
        name = self.scope + name
        if all(known.name != name for known in self._inputs):
            self._inputs.append(_declared(name, dtype, f"rows of {name}", *row_shape))
        return name

    def op(self, kind: str, *inputs: ArrayLike | Tensor, **attributes: Any) -> Value:
        """The operator's first output. An input that is not a name becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(kind, names, [name], name, **attributes))
        return name

    def cut(self, value: Value, start: int, end: int = _END, axis: int = 0) -> Value:
        return self.op("Slice", value, [start], [end], [axis])

    def join(self, values: list[Value]) -> Value:
        return self.op("Concat", *values, axis=-1)

    def linear(self, value: Value, layer: nn.Module) -> Value:
        assert isinstance(layer, nn.Linear)
        product = self.op("MatMul", value, layer.weight.T)
        return product if layer.bias is None else self.op("Add", product, layer.bias)

    def top(self, values: Value, k: Value) -> tuple[Value, Value]:
        """The k greatest of each row, or all if there are fewer; and their places."""
        best = self.op("TopK", values, self.op("Min", k, self.op("Shape", values, start=1)))
        self._nodes[-1].output.append(places := f"{best}_places")
        return best, places

    def scan(
        self,
        advance: Callable[[Value, Value], tuple[Value, Value]],
        state: Value,
        steps: Value,
        *,
        is_reversed: bool,
    ) -> Value:
        """`advance` maps a state and a step to the next state and an output. These are the outputs."""
        start, constants = len(self._nodes), len(self._constants)
        given = [f"{role}_{constants}" for role in ("state", "step")]
        results = advance(*given)
        inputs, outputs = list(map(_of_floats, given)), list(map(_of_floats, results))
        body = onnx.helper.make_graph(
            self._nodes[start:], given[1], inputs, outputs, self._constants[constants:]
        )
        # The body's nodes stay in the list, so that their names stay taken, until `model` drops them.
        directions = {f"scan_{side}_directions": [int(is_reversed)] for side in ("input", "output")}
        final = self.op("Scan", state, steps, body=body, num_scan_inputs=1, **directions)
        self._nodes[-1].output.append(stacked := f"{final}_outputs")
        return stacked

    def output(self, name: str, value: Value, dtype: type, *row_shape: int | str) -> None:
        self._nodes.append(onnx.helper.make_node("Identity", [value], [name], name))
        self._outputs.append(_declared(name, dtype, f"rows of {name}", *row_shape))

    def model(self) -> onnx.ModelProto:
        """It leaves out whatever no output depends on."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [constant for constant in self._constants if constant.name in needed]
        parts = self._inputs, self._outputs, constants
        return onnx.helper.make_model(
            onnx.helper.make_graph(nodes[::-1], "hiernn", *parts),
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="hiernn",
        )

    def _constant(self, value: ArrayLike | Tensor) -> Value:
        if isinstance(value, Tensor):
            value = value.detach().cpu().float().numpy()
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = f"constant_{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(array, name))
        return name


def _declared(name: str, dtype: type, *shape: int | str) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, element, shape)


def _of_floats(name: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


class Grid:
    """A level as (steps, sequences, features). It has a spare sequence, so that no axis is ever empty."""

    def __init__(self, graph: Graph, offsets_name: str) -> None:
        op, self.graph, offsets = graph.op, graph, graph.input(offsets_name, np.int64)
        rows = graph.cut(offsets, -1)
        lengths = op("Sub", op("Concat", graph.cut(offsets, 1), rows, axis=0), offsets)
        self._lengths = op("Max", lengths, 1)
        self.lengths = op("Cast", self._lengths, to=onnx.TensorProto.INT32)  # as RNNs take them
        steps = op("Unsqueeze", op("Range", 0, op("ReduceMax", self._lengths, keepdims=0), 1), [1])
        self.steps, is_real = steps, op("Less", steps, lengths)
        self._index = op("Where", is_real, op("Add", steps, offsets), rows)
        self.is_real = op("Unsqueeze", is_real, [2])
        self._is_filled = op("Unsqueeze", op("Greater", lengths, 0), [1])
        self._sequences = op("Shape", offsets)
        places = op("NonZero", op("Transpose", is_real))
        self._owners = op("Gather", places, 0)
        self._cells = op("Add", op("Mul", op("Gather", places, 1), self._sequences), self._owners)

    def pad(self, rows: Value) -> Value:
        return self.graph.op("Gather", self.graph.op("Pad", rows, [0, 0, 1, 0]), self._index)

    def unpad(self, grid: Value) -> Value:
        return self.graph.op("Gather", self.graph.op("Flatten", grid, axis=2), self._cells)

    def spread(self, per_sequence: Value) -> Value:
        return self.graph.op("Gather", per_sequence, self._owners)

    def shifted(self, grid: Value, by: int) -> Value:
        """At each step, the one that is `by` later, or zeros if its sequence has none."""
        op, room = self.graph.op, abs(by)
        padded = op("Pad", op("Where", self.is_real, grid, 0.0), [room, 0, 0, room, 0, 0])
        return self.graph.cut(padded, room + by, by - room or _END)

    def log_lengths(self) -> Value:
        """A grid whose one feature is the logarithm of its sequence's length."""
        op = self.graph.op
        logs = op("Log", op("Cast", self._lengths, to=onnx.TensorProto.FLOAT))
        return op("Where", self.is_real, op("Unsqueeze", logs, [1]), 0.0)

    def first(self, grid: Value) -> Value:
        return self._per_sequence(self.graph.op("Gather", grid, 0))

    def last(self, grid: Value) -> Value:
        op = self.graph.op
        columns = op("Range", 0, op("Squeeze", self._sequences), 1)
        cells = op("Add", op("Mul", op("Sub", self._lengths, 1), self._sequences), columns)
        return self._per_sequence(op("Gather", op("Flatten", grid, axis=2), cells))

    def max(self, grid: Value) -> Value:
        op = self.graph.op
        masked = op("Where", self.is_real, grid, -1e30)
        return self._per_sequence(op("ReduceMax", masked, axes=[0], keepdims=0))

    def mean(self, grid: Value, scores: Value | None = None) -> Value:
        """Weighted by the softmax of the (steps, sequences, 1) `scores`, if there are any."""
        op = self.graph.op
        weights = op("Softmax", op("Where", self.is_real, scores or 0.0, -1e30), axis=0)
        return self._per_sequence(op("ReduceSum", op("Mul", grid, weights), [0], keepdims=0))

    def _per_sequence(self, pooled: Value) -> Value:
        return self.graph.cut(self.graph.op("Where", self._is_filled, pooled, 0.0), 0, -1)
