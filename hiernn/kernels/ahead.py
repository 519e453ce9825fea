"""Compiling a layer's kernels in other processes, while this one does something else.

Each process compiles the kernels of one pass, which leaves them in the cache on disk.
"""

import atexit
import subprocess
import sys
from pathlib import Path

from hiernn.kernels.gradients import correlate, sum_rows
from hiernn.kernels.matmul import fill_panels, multiply
from hiernn.kernels.recurrence import Layer, run_backward, run_forward, share_out
from hiernn.kernels.rows import no_floats, no_indices
from hiernn.kernels.runtime import Kernel, announce

_ROWS, _STACK = no_floats(2), no_floats(3)
_LAYER = Layer(0, False, no_indices(1), no_floats(4), _STACK, _STACK, _STACK, _STACK)

# For each kernel, arguments of the types that it takes. The two passes take about equally long.
_PASSES: dict[str, dict[Kernel[..., object], tuple[object, ...]]] = {
    "forward": {
        fill_panels: (_STACK, _ROWS, False),
        multiply: (_ROWS, _ROWS, _STACK, 1),
        share_out: (no_indices(1), 1, 1),
        run_forward: (_LAYER, no_indices(2), 1, 1),
    },
    "backward": {
        run_backward: (_LAYER, no_indices(2), 1, 1),
        sum_rows: (_ROWS, _ROWS, no_indices(2), _ROWS, 1),
        correlate: (_STACK, _ROWS, _STACK, _STACK, 1, 1),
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
