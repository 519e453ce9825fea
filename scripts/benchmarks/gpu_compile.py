"""Compiling the Triton kernels ahead of time, which needs no card.

A layer runs on meta tensors, and each launch becomes a compilation with the same arguments.
"""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from hiernn.nn._packed import Rows, Wanted, state_parts
from hiernn.nn._triton import layer
from hiernn.ragged import Layout

# The shared memory that one program may have, by compute capability.
_SHARED_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
_TYPES = {"bf16": torch.bfloat16, "tf32": torch.float32, "exact": torch.float32}


class Variant(NamedTuple):
    card: int
    mode: str
    size: int
    precision: str
    is_full: bool = True  # with a state, a gather and every pool; else with none of them


# The first two need the most shared memory of all.
_SAMPLE = [
    Variant(80, "LSTM", 128, "bf16"),
    Variant(90, "LSTM", 128, "bf16", is_full=False),
    Variant(80, "GRU", 20, "exact", is_full=False),
    Variant(90, "GRU", 50, "tf32"),
]


def compiled(every_variant: bool) -> Iterator[list[str]]:
    yield ["card", "kernel", "weights", "shared KB", "of", "registers", "spilled bytes"]
    every = product(_SHARED_BYTES, ("LSTM", "GRU"), (50, 128), ("bf16", "tf32", "exact"))
    for variant in [Variant(*own) for own in every] if every_variant else _SAMPLE:
        yield from _compile_layer(variant)


def _compile_layer(variant: Variant) -> list[list[str]]:
    card, mode, size, precision, is_full = variant
    rows = []

    def compile_instead(kernel: Any, grid: object, *given: object, **constants: object) -> None:
        arguments = dict(zip(kernel.arg_names, given, strict=False)) | constants
        binary = _compile(kernel, card, arguments)
        shared, most = binary.metadata.shared, _SHARED_BYTES[card]
        rows.append(
            [
                f"sm_{card}",
                f"{mode} {size} {precision} {kernel.__name__}",
                "on chip" if arguments.get("RESIDENT") else "fetched",
                f"{shared / 1024:.0f}{' FAILED' if shared > most else ''}",
                str(most // 1024),
                *_registers_and_spills(binary.asm["cubin"]),
            ]
        )

    with (
        torch.device("meta"),
        mock.patch.object(layer, "launch", compile_instead),
        mock.patch.object(layer, "card_of", return_value=(_SHARED_BYTES[card], 1)),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=precision == "tf32"),
    ):
        dtype = _TYPES[precision]
        rnn = getattr(torch.nn, mode)(size, size, bidirectional=True, dtype=dtype)
        state = [torch.empty(2, 2, size, dtype=dtype, requires_grad=True)] * state_parts(mode)
        order = torch.arange(3) if is_full else None
        outputs = layer.triton_layer(
            mode,
            Rows(torch.empty(3, size, dtype=dtype), order=order),
            Layout.of(torch.tensor([2, 1], device="cpu"), 2).to("meta"),
            state * is_full,
            list(rnn.parameters()),
            (2, 2, size),
            Wanted(steps=True, maxima=is_full, means=is_full),
        )
        used = [outputs.steps, *([*outputs.state, outputs.maxima, outputs.means] * is_full)]
        torch.stack([part.sum() for part in used if part is not None]).sum().backward()
    return rows


def _compile(kernel: Any, card: int, arguments: dict[str, Any]) -> Any:
    options = {name: value for name, value in arguments.items() if name not in kernel.arg_names}
    constants = {
        parameter.name: arguments[parameter.name]
        for parameter in kernel.params
        if parameter.is_constexpr or arguments[parameter.name] is None
    }
    types = {
        name: "constexpr" if name in constants else mangle_type(arguments[name])
        for name in kernel.arg_names
    }
    # A launch would find that torch's tensors are aligned.
    aligned = {
        (place,): [["tt.divisibility", 16]]
        for place, kind in enumerate(types.values())
        if kind.startswith("*")
    }
    source = triton.compiler.ASTSource(kernel, types, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", card, 32), options)


def _registers_and_spills(cubin: bytes) -> list[str]:
    """Those of one thread."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path])
    return re.findall(r"(?:REG|STACK):(\d+)", usage.decode())
