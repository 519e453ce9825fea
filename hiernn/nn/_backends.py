"""Which code runs an RNN's layers, given its `backend` and the tensors of a call.

The kernels and NumPy read a tensor's memory directly. Whatever records, replaces or transforms
torch's operators would not see that work, so then the work is left to torch's own operators.
The exception is torch.compile, to which the CPU kernels are operators too.
"""

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.util import find_spec
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from hiernn.errors import HiernnError
from hiernn.nn import _cudnn
from hiernn.nn._packed import Outputs, State, state_parts

Backend = Literal["auto", "fused", "triton", "cudnn", "torch"]
Way = Literal["fused", "triton", "cudnn", "packed cudnn"]

_log = logging.getLogger(__name__)

# Above this, a layer's recurrent weights do not fit in the registers of one multiprocessor.
_LARGEST_FOR_TRITON = 128


def way_for(rnn: nn.RNNBase, inputs: Tensor, state: State) -> Way | None:
    """None leaves the whole call to torch's own module."""
    backend = cast(Backend, rnn.backend)
    if backend == "triton":
        check_triton_covers(rnn)
        _refuse("triton", _obstacle(rnn, inputs, state, anywhere=True))
        _refuse("triton", _mismatch(inputs, state, _weights(rnn)))
        if not find_spec("triton"):
            raise HiernnError("The triton backend needs Triton: pip install 'hiernn[triton]'")
        _refuse("triton", _obstacle_to_triton(inputs, _weights(rnn)[0].dtype))
        return "triton"
    if backend != "fused" and inputs.device.type in _cudnn.DEVICES:
        if _obstacle(rnn, inputs, state, anywhere=True) or _mismatch(inputs, state, _weights(rnn)):
            return None
        if backend == "torch":
            return "packed cudnn"
        return "triton" if backend == "auto" and _suits_triton(rnn, inputs) else "cudnn"
    if backend == "torch":
        return None
    found = _obstacle(rnn, inputs, state)
    if backend == "fused":
        _refuse("fused", found)
    return None if found else "fused"


def layer_function(way: Way) -> Callable[..., Outputs]:
    """Each imports its compiler on first use, so that a run loads only the one that it needs."""
    if way == "fused":
        from hiernn.nn._fused import fused_layer  # noqa: PLC0415

        return fused_layer
    if way == "triton":
        from hiernn.nn._triton import triton_layer  # noqa: PLC0415

        return triton_layer
    return partial(_cudnn.cudnn_layer, stays_packed=way == "packed cudnn")


def check_triton_covers(rnn: nn.RNNBase) -> None:
    _refuse("triton", _beyond_triton(rnn))


def _beyond_triton(rnn: nn.RNNBase) -> str | None:
    if rnn.mode not in ("LSTM", "GRU"):
        return "the plain RNN cell, only LSTM and GRU"
    if rnn.hidden_size > _LARGEST_FOR_TRITON:
        return f"a hidden_size of {rnn.hidden_size}, only up to {_LARGEST_FOR_TRITON}"
    return "proj_size" if rnn.proj_size else None


def _suits_triton(rnn: nn.RNNBase, inputs: Tensor) -> bool:
    """Whether this is a call on which Triton's kernels beat cuDNN. docs/gpu.md has the times."""
    dtype = _weights(rnn)[0].dtype
    if _beyond_triton(rnn) or dtype == torch.float64 or not _triton_is_measured(inputs.device):
        return False
    return dtype != torch.float32 or torch.is_autocast_enabled("cuda") or _cudnn.allows_tf32()


@cache
def _triton_is_measured(device: torch.device) -> bool:
    """Whether Triton runs here, on a card of the kind that its kernels were timed on."""
    if device.type != "cuda" or torch.version.hip or not find_spec("triton"):
        return False
    if torch.cuda.get_device_capability(device) != (9, 0):
        return False
    try:
        from triton.runtime import driver  # noqa: PLC0415

        driver.active.get_current_target()
    except Exception as error:  # It builds a module here, for which it needs a C compiler.
        _log.warning("Triton cannot start, so RNNs run on cuDNN, which is slower: %s", error)
        return False
    return True


def _refuse(backend: Backend, uncovered: str | None) -> None:
    if uncovered:
        raise HiernnError(
            f"The {backend} backend does not cover {uncovered}. Use the backend 'auto'."
        )


def _weights(rnn: nn.RNNBase) -> list[Tensor]:
    return cast(list[Tensor], rnn._flat_weights)


def _obstacle(rnn: nn.RNNBase, inputs: Tensor, state: State, anywhere: bool = False) -> str | None:
    """What keeps this call from being run a layer at a time, if anything does."""
    is_narrowed = torch.is_autocast_enabled("cpu")
    if found := obstacle([inputs, *state], anywhere, is_narrowed):
        return found
    if is_narrowed and anywhere and inputs.is_cpu:
        return "autocast"
    if rnn.proj_size:
        return "proj_size"
    if len(state) not in (0, state_parts(rnn.mode)):
        return f"a state of {len(state)} tensors"
    rnn._update_flat_weights()
    return _unreadable(rnn._flat_weights, anywhere, is_narrowed=False)


def _mismatch(inputs: Tensor, state: State, weights: list[Tensor]) -> str | None:
    """Only autocast may mix types, and nothing may mix devices."""
    may_mix = torch.is_autocast_enabled("cuda")
    for tensor in (*state, *weights):
        if tensor.device != inputs.device or not (may_mix or tensor.dtype == inputs.dtype):
            return (
                f"{inputs.dtype} inputs on {inputs.device} with {tensor.dtype} weights or state "
                f"on {tensor.device}"
            )
    return None


def _obstacle_to_triton(inputs: Tensor, dtype: torch.dtype) -> str | None:
    from triton import knobs  # noqa: PLC0415

    types = [torch.float32, torch.float16]
    if inputs.is_cuda:
        if torch.version.hip or torch.cuda.get_device_capability(inputs.device) < (8, 0):
            return "this GPU, only NVIDIA's of compute capability 8.0 and above"
        types.append(torch.bfloat16)  # The interpreter gets it wrong, and says nothing.
    elif not (inputs.is_cpu and knobs.runtime.interpret):
        return f"tensors on {inputs.device}, only on CUDA, or on the CPU with TRITON_INTERPRET=1"
    return None if dtype in types else f"{dtype} on {inputs.device}"


def interceptor(allows_compile: bool = False) -> str | None:
    """What is watching torch's operators at this moment, if anything is."""
    # An exported program must run without hiernn.
    is_allowed = (
        allows_compile
        and torch.compiler.is_dynamo_compiling()
        and not torch.compiler.is_exporting()
    )
    if (torch.compiler.is_compiling() and not is_allowed) or torch.jit.is_tracing():
        return "compiling or tracing"
    if torch._C._are_functorch_transforms_active():
        return "torch.func transforms"
    if forward_ad._current_level >= 0:
        return "forward-mode derivatives"
    if not is_allowed and torch._C._len_torch_dispatch_stack():
        return "dispatch modes"
    # A default device is a function mode too, but it changes only where new tensors go.
    if not all(isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()):
        return "function modes"
    return None


def obstacle(
    tensors: Iterable[object], anywhere: bool = False, is_narrowed: bool = False
) -> str | None:
    """What keeps kernels from these tensors, if anything does.

    They must be float32 on the CPU, unless they may be of any type and `anywhere`. What autocast
    has narrowed, the CPU kernels widen again.
    """
    return interceptor(allows_compile=not anywhere) or _unreadable(tensors, anywhere, is_narrowed)


def _unreadable(tensors: Iterable[object], anywhere: bool, is_narrowed: bool) -> str | None:
    types = (torch.float32, torch.bfloat16, torch.float16) if is_narrowed else (torch.float32,)
    is_real = not torch.compiler.is_compiling()
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or type(tensor) not in (Tensor, nn.Parameter):
            return type(tensor).__name__
        if not anywhere and (tensor.dtype not in types or not tensor.is_cpu):
            return f"{tensor.dtype} on {tensor.device}"
        is_lazy = is_real and (
            torch._C._functorch.is_legacy_batchedtensor(tensor) or tensor.is_neg()
        )
        if is_lazy or tensor.is_nested or tensor.layout != torch.strided:
            return "tensors that are not plain arrays in memory"
    return None
