"""What the CPU that Numba compiles for can do."""

import os
import platform

from numba.core import codegen, config

_features = set((config.CPU_FEATURES or codegen.get_host_cpu_features()).split(","))
if config.CPU_NAME == "generic":
    _features = set()

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

_native_width = 16 if "+avx512f" in _features else 8 if "+avx" in _features else 4

# Floats in a vector register. LLVM lowers any width on any CPU, so tests can force each one.
WIDTH = int(os.environ.get("HIERNN_VECTOR_WIDTH", _native_width))
REGISTERS = 16 if IS_X86 and WIDTH < 16 else 32
LINE = 16  # floats in a cache line
