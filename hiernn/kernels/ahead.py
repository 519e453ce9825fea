"""Compiling a layer's kernels in other processes, while this one does something else.

Each process compiles the kernels of one pass, which leaves them in the cache on disk.
"""

import atexit
import subprocess
import sys
from pathlib import Path

import numpy as np

from hiernn.kernels.backward import Gradients, run_backward
from hiernn.kernels.forward import run_forward
from hiernn.kernels.layer import Layer, Threads
from hiernn.kernels.runtime import Kernel, announce
from hiernn.kernels.schedule import Schedule, plan
from hiernn.kernels.weights import Packed, Weights, pack

_ROW, _ROWS, _STACK = (np.empty((0,) * axes, np.float32) for axes in (1, 2, 3))
_INDEX, _INDICES = np.empty(0, np.int64), np.empty((0, 0), np.int64)
_STATE = (_STACK,) * 4
_LAYER = Layer(0, False, _ROWS, _STACK, _STATE, _STATE, _STACK, _INDICES, _ROWS, _STACK)
_PACKED = Packed(_ROWS, (0, 0), ((0, 0), (0, 0)))
_SETTING = (Schedule(_INDEX, _INDICES, _INDEX, _INDICES, _INDICES), _PACKED, Threads(1, 1, 1))
_GRADIENTS = Gradients((_ROWS, _ROWS), (_STACK, _STACK), _STACK, (_STACK, _STACK))

# For each kernel, arguments of the types that it takes. The two passes take about equally long.
_PASSES: dict[str, dict[Kernel[..., object], tuple[object, ...]]] = {
    "forward": {
        plan: (_INDEX, _INDEX, _INDEX, 1, 1, 1, 1),
        pack: (_PACKED, (Weights((_ROWS, _ROWS), (_ROW, _ROW)),) * 2, True),
        run_forward: (_LAYER, *_SETTING),
    },
    "backward": {
        run_backward: (_LAYER, _STACK, _GRADIENTS, *_SETTING),
    },
}
_PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
from hiernn.kernels.ahead import compile_pass
compile_pass(sys.argv[2])
"""


def compile_ahead() -> None:
    """Start on the kernels that the cache lacks. If a process fails, their first use compiles them."""
    for name, kernels in _PASSES.items():
        if missing := [kernel for kernel in kernels if kernel.can_be_compiled_ahead()]:
            announce(has_cache=True)
            # With -P, a file in the working folder cannot stand in for a library.
            command = [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[2]), name]
            quiet = subprocess.DEVNULL
            compiler = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
            atexit.register(compiler.kill)
            for kernel in missing:
                kernel.compiler = compiler


def compile_pass(name: str) -> None:
    for kernel, arguments in _PASSES[name].items():
        kernel.load(arguments)
