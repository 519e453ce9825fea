"""One RNN layer whose weights are laid out for the kernels once, to read one sequence at a time."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from hiernn import kernels
from hiernn.nn._fused import ops
from hiernn.nn._fused.passes import CELLS
from hiernn.nn._packed import by_role


class FrozenLayer:
    def __init__(self, mode: str, weights: Sequence[Tensor], directions: int) -> None:
        inputs, recurrent, *biases = by_role(list(map(ops.array, weights)), directions)
        self._cell, self._width = CELLS[mode], len(inputs[0])
        self._input_panels = ops.panels_of([np.concatenate(inputs)], transpose=True)[0]
        self._panels = ops.panels_of(recurrent, transpose=True)
        self._bias = np.concatenate([np.stack(role) for role in biases], 1)
        self._shares = np.array([(direction, 0, 1) for direction in range(directions)], np.int64)

    def __call__(self, values: np.ndarray, hidden: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """The outputs at each step. The state is moved on in place."""
        steps, (directions, _, size) = len(values), hidden.shape
        gates = np.empty((steps, directions, self._width), np.float32)
        outputs = np.empty((steps, directions, size), np.float32)
        kernels.multiply(gates.reshape(steps, -1), values, self._input_panels, 1)
        layer = kernels.Layer(
            cell=self._cell,
            has_state=True,
            starts=np.arange(steps + 1),
            panels=self._panels,
            bias=self._bias,
            gates=gates,
            outputs=outputs,
            hidden=hidden,
            memory=memory,
        )
        kernels.run_forward(layer, self._shares, 1, 1)
        return outputs.reshape(steps, -1)
