"""LSTM, GRU and RNN: torch's modules, with time loops that suit ragged data."""

import copy
from typing import Any, TypeVar, cast, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch._C._dynamo import eval_frame
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from hiernn.errors import HiernnError, suggest
from hiernn.nn._backends import (
    Backend,
    Way,
    check_triton_covers,
    interceptor,
    layer_function,
    way_for,
)
from hiernn.nn._packed import (
    Lists,
    Outputs,
    Rows,
    State,
    TorchState,
    Wanted,
    along_sequences,
    call_packed,
    step_sizes_error,
    unwrap_state,
    wrap_state,
)
from hiernn.ragged import Layout, Ragged, plan_levels

_Model = TypeVar("_Model", bound=nn.Module)

_DENSE_BATCH = 16  # sequences
_WIDE_STATE = 256  # From this many units, oneDNN is the faster even on a few sequences.

_RATES = 2**16  # A rate of dropout is rounded to a multiple of 1 / _RATES.


class FusedRNNBase(nn.RNNBase):
    """Sends what the kernels cover to them, and all else to the torch class that follows it."""

    backend: Backend

    def __init__(self, *args: Any, backend: Backend = "auto", **kwargs: Any) -> None:
        if backend not in get_args(Backend):
            raise HiernnError(
                f"There is no backend '{backend}'. {suggest(backend, get_args(Backend))}"
            )
        super().__init__(*args, **kwargs)
        self.backend = backend
        if backend == "triton":
            check_triton_covers(self)
        if type(self) in _TORCH_CLASSES:
            # torch.fx cannot trace into an RNN. It records a module as one call only if this
            # attribute names a part of torch.nn. The class keeps its own, which pickle uses.
            self.__module__ = nn.RNNBase.__module__

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript compiles what this returns: torch's class, with the same weights."""
        return _become_torchs(copy.copy(self)) if type(self) in _TORCH_CLASSES else self

    def forward(self, input: Any, hx: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling() and eval_frame.get_eval_frame_callback():
            return self._forward_uncompiled(input, hx)
        # torch's LSTM also takes its pair of states stacked in one tensor.
        state = tuple(hx) if self.mode == "LSTM" and hx is not None else unwrap_state(hx)
        if isinstance(input, Ragged):
            return self._forward_ragged(input, state)
        is_packed = isinstance(input, PackedSequence)
        way = way_for(self, input.data if is_packed else input, state)
        if not way or self.backend == "torch":
            return super().forward(input, hx)
        if is_packed:
            return self._forward_packed(way, input, state)
        # torch has the messages for malformed input, and the results for empty input.
        ranks = {input.dim(), *(part.dim() for part in state)}
        if ranks not in ({2}, {3}) or not input.numel() or self._is_faster_in_torch(input):
            return super().forward(input, hx)
        return self._forward_dense(way, input, state)

    @torch._disable_dynamo
    def _forward_uncompiled(self, input: Any, hx: Any) -> Any:
        """torch.compile has declined to trace this RNN, and would now compile each callee alone."""
        return FusedRNNBase.forward(self, input, hx)

    def _is_faster_in_torch(self, dense: Tensor) -> bool:
        """With AVX-512, oneDNN's fused LSTM is as fast on large dense input with no gradient."""
        # Compiled or under autocast, torch runs other code than that.
        if (
            torch.is_grad_enabled()
            or torch.compiler.is_compiling()
            or torch.is_autocast_enabled("cpu")
        ):
            return False
        if torch.backends.cpu.get_cpu_capability() != "AVX512":
            return False
        sequences = dense.shape[0 if self.batch_first else 1] if dense.dim() == 3 else 1
        mkldnn = torch.backends.mkldnn
        has_onednn = self.mode == "LSTM" and mkldnn.is_available() and bool(mkldnn.enabled)
        is_large = sequences >= (2 if self.hidden_size >= _WIDE_STATE else _DENSE_BATCH)
        is_free = self.backend in ("auto", "cudnn") and dense.is_cpu
        return is_free and is_large and has_onednn

    def _forward_ragged(self, ragged: Ragged, state: State) -> tuple[Ragged, TorchState]:
        values, offsets = ragged.values, ragged.offsets[-1]
        sequences = offsets.shape[0] - 1
        self._check_rows(values, state, sequences)
        # A copy, since building another would check the offsets again.
        result = copy.copy(ragged)
        if values.shape[0] and way_for(self, values, state) == "fused":
            # The kernels find each row where it lies, so nothing is packed or unpacked.
            result.values, state, *_ = self._run(
                "fused", Rows(values), Lists(offsets), state, sequences, Wanted()
            )
            return result, wrap_state(state)
        plan = plan_levels([offsets])[0].to(values.device)
        state = along_sequences(plan.sort, state)
        steps, state, *_ = call_packed(self, self.forward, plan.pack(values), plan, state)
        result.values = plan.unpack(steps)
        return result, wrap_state(along_sequences(plan.unsort, state))

    def _forward_packed(
        self, way: Way, packed: PackedSequence, state: State
    ) -> tuple[PackedSequence, TorchState]:
        data, step_sizes, order, ranks = packed
        # Shapes are known to torch.compile, where values are not.
        sequences = int(step_sizes[0]) if order is None else order.shape[0]
        self._check_rows(data, state, sequences)
        if way != "fused":  # Those kernels check as they plan.
            _check_step_sizes(step_sizes, len(data))
        if order is not None:
            state = [part.index_select(1, order) for part in state]
        outputs, state, *_ = self._run(way, Rows(data), step_sizes, state, sequences, Wanted())
        if ranks is not None:
            state = [part.index_select(1, ranks) for part in state]
        return PackedSequence(outputs, step_sizes, order, ranks), wrap_state(state)

    def _forward_dense(self, way: Way, inputs: Tensor, state: State) -> tuple[Tensor, TorchState]:
        batch_axis = 0 if self.batch_first else 1
        if inputs.dim() == 2:
            batched = [part.unsqueeze(1) for part in state]
            outputs, final = self._forward_dense(way, inputs.unsqueeze(batch_axis), batched)
            unbatched = [part.squeeze(1) for part in unwrap_state(final)]
            return outputs.squeeze(batch_axis), wrap_state(unbatched)
        if state:
            self.check_forward_args(inputs, cast(Tensor, wrap_state(state)), None)
        else:
            self.check_input(inputs, None)
        time_major = inputs.transpose(1, batch_axis)
        steps, sequences, _ = time_major.shape
        step_sizes = torch.full((steps,), sequences, device="cpu")
        outputs, state, *_ = self._run(
            way, Rows(time_major.flatten(0, 1)), step_sizes, state, sequences, Wanted()
        )
        return outputs.unflatten(0, (steps, sequences)).transpose(1, batch_axis), wrap_state(state)

    def _run(
        self,
        way: Way,
        rows: Rows,
        step_sizes: Tensor | Lists,
        state: State,
        sequences: int,
        wanted: Wanted,
        layout: Layout | None = None,
    ) -> Outputs:
        """Read packed rows. Sequences beyond `step_sizes[0]` are empty, and keep their state."""
        run_layer = layer_function(way)
        steps: Tensor | Lists | Layout = step_sizes
        if way != "fused":
            assert isinstance(step_sizes, Tensor)
            steps = layout or Layout.of(step_sizes, sequences).sent_to(rows.values.device)
        directions = 1 + self.bidirectional
        weights = cast(list[Tensor], self._flat_weights)
        per_layer = len(weights) // self.num_layers
        layers: list[Outputs] = []
        for layer in range(self.num_layers):
            if layer:
                rows = Rows(dropout(layers[-1].steps, self.dropout, self.training))
            outputs = run_layer(
                self.mode,
                rows,
                steps,
                [part[layer * directions : (layer + 1) * directions] for part in state],
                weights[layer * per_layer : (layer + 1) * per_layer],
                (directions, sequences, self.hidden_size),
                wanted if layer == self.num_layers - 1 else Wanted(),
            )
            layers.append(outputs)
        if self.num_layers == 1:
            return outputs
        by_part = zip(*(layer.state for layer in layers), strict=True)
        return outputs._replace(state=[torch.cat(parts) for parts in by_part])

    def _check_rows(self, rows: Tensor, state: State, sequences: int) -> None:
        """torch's checks of packed input, without reading the number of sequences from a tensor."""
        self.check_input(rows, rows)  # It asks only whether there are step sizes.
        leading = (self.num_layers * (1 + self.bidirectional), sequences)
        sizes = (self.proj_size or self.hidden_size, self.hidden_size)
        for index, (part, size) in enumerate(zip(state, sizes, strict=False)):
            name = f"hidden[{index}]" if self.mode == "LSTM" else "hidden"
            self.check_hidden_size(part, (*leading, size), f"Expected {name} size {{}}, got {{}}")


def _check_step_sizes(step_sizes: Tensor, rows: int) -> None:
    # The kernels trust these as addresses, and anyone can build a PackedSequence by hand.
    sizes = step_sizes.numpy()
    if sizes.sum() != rows or sizes[-1] < 1 or (sizes[1:] > sizes[:-1]).any():
        raise step_sizes_error(step_sizes, rows)


class LSTM(FusedRNNBase, nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, `state_dict`, inputs and outputs.

    The one extra keyword is `backend`. "auto" runs the fused kernels on CPU float32, the faster of
    the Triton kernels and cuDNN on CUDA, and torch's own code otherwise. "cudnn" is "auto" without
    Triton. "fused" and "triton" run those kernels, and raise where they cannot. "torch" is always
    torch's own code.

    It also takes a `Ragged` of vectors, and reads each of its innermost lists. That gives a `Ragged`.

    >>> outputs, (hidden, memory) = LSTM(3, 5, bidirectional=True)(torch.randn(7, 2, 3))
    >>> outputs.shape, hidden.shape
    (torch.Size([7, 2, 10]), torch.Size([2, 2, 5]))
    """


class GRU(FusedRNNBase, nn.GRU):
    """`torch.nn.GRU`, with the `backend` keyword of `LSTM`."""


class RNN(FusedRNNBase, nn.RNN):
    """`torch.nn.RNN`, with the `backend` keyword of `LSTM`."""


_TORCH_CLASSES: dict[type, type[nn.RNNBase]] = {LSTM: nn.LSTM, GRU: nn.GRU, RNN: nn.RNN}


def to_torch(model: _Model) -> _Model:
    """A copy of `model` in which each `LSTM`, `GRU` and `RNN` is of torch's own class.

    This is for tools that match torch's exact classes, as int8 quantization does. Your own
    subclasses stay as they are, just as those tools would pass over a subclass of torch's.

    >>> type(to_torch(nn.Sequential(GRU(3, 5)))[0]) is nn.GRU
    True
    """
    model = copy.deepcopy(model)
    for module in model.modules():
        _become_torchs(module)
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()  # A copy's weights lie apart, and cuDNN wants them together.
    return model


def _become_torchs(module: nn.Module) -> nn.Module:
    if type(module) in _TORCH_CLASSES:
        module.__class__ = _TORCH_CLASSES[type(module)]
        vars(module).pop("backend")
    return module


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """`functional.dropout`, with a mask that is cheaper on a CPU: a 64-bit draw serves four elements.

    torch's seed decides the mask here too.
    """
    if not training:
        return values
    dropped = round(rate * _RATES)
    if not values.is_cpu or interceptor() or dropped in (0, _RATES):
        return functional.dropout(values, rate, training)
    generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    scales = np.multiply(draws >= dropped, _RATES / (_RATES - dropped), dtype=np.float32)
    return values * torch.from_numpy(scales).view(values.shape).to(values.dtype)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)
