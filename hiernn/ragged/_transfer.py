"""Moving and pinning a batch's tensors, while its lengths stay on the host."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.weak import WeakIdKeyDictionary

if TYPE_CHECKING:
    from hiernn.ragged._batch import Batch

# What each tensor that `send` made was on the host, for as long as it lives.
_ORIGINALS = WeakIdKeyDictionary()

_ALIGNMENT = 256  # bytes; kernels load faster from an aligned address
_copy_stream = cache(lambda device: torch.cuda.Stream(device))


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A host tensor on `device`. The host does not wait, as it may for a copy from unpinned memory."""
    if tensor.device == device or device.type == "cpu":
        return tensor.to(device)
    source = tensor.contiguous().pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor
    return _remember(source.to(device, non_blocking=_is_safe_unblocked(device)), tensor)


def _is_safe_unblocked(device: torch.device) -> bool:
    """The CPU could read a copy before it arrives. Apple's GPU could read a source that was freed."""
    return device.type not in ("cpu", "mps")


def _remember(sent: Tensor, original: Tensor) -> Tensor:
    _ORIGINALS[sent] = original
    return sent


def on_host(tensor: Tensor) -> Tensor:
    """The values of a tensor that is not changed in place. If the host sent it, there is no wait."""
    return tensor if tensor.is_cpu else _ORIGINALS.get(tensor, tensor).cpu()


def widest_float(device: torch.device) -> torch.dtype:
    """Apple's GPU has no float64."""
    return torch.float32 if device.type == "mps" else torch.float64


@dataclass(eq=False)
class Transferable:
    """The two methods that torch's DataLoader and Lightning look for on a batch.

    Subclasses must not be frozen: Lightning assigns to their fields to change precision.
    """

    _HOST_FIELDS: ClassVar[tuple[str, ...]] = ()

    def to(
        self,
        device: torch.device | str | torch.dtype | None = None,
        dtype: torch.dtype | None = None,
        *,
        non_blocking: bool | None = None,
    ) -> Self:
        """A copy on `device`, with floating-point tensors cast to `dtype`.

        By default the copy is non-blocking, unless it goes to the CPU or to Apple's GPU.
        """
        if isinstance(device, torch.dtype):
            return self.to(None, device, non_blocking=non_blocking)
        if non_blocking is None:
            non_blocking = device is not None and _is_safe_unblocked(torch.device(device))

        def move(tensor: Tensor) -> Tensor:
            cast = dtype if tensor.is_floating_point() else None
            if device is not None and (cast or tensor.dtype) == torch.float64:
                cast = widest_float(torch.device(device))
            return tensor.to(device=device, dtype=cast, non_blocking=non_blocking)

        return self._map(move)

    def sent_to(self, device: torch.device) -> Self:
        """As `to`, but by `send`."""
        return self._map(lambda tensor: send(tensor, device))

    def pin_memory(self) -> Self:
        """A copy in which every tensor that `to` would move is in pinned memory."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        names = (field.name for field in fields(self) if field.name not in self._HOST_FIELDS)
        return replace(self, **{name: _map(function, getattr(self, name)) for name in names})


def _map(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    match value:
        case Tensor():
            return function(value)
        case Transferable():
            return value._map(function)
        case PackedSequence(data, step_sizes, order, ranks):
            return PackedSequence(function(data), step_sizes, *_map(function, (order, ranks)))
        case tuple() if hasattr(value, "_fields"):
            return type(value)(*(_map(function, part) for part in value))
        case tuple() | list():
            return type(value)(_map(function, part) for part in value)
        case dict():
            mapped = value.copy()  # keeps the type of a subclass
            mapped.update((key, _map(function, part)) for key, part in value.items())
            return mapped
    return value


class _Slot(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]
    start: int  # in elements


def _views(buffer: Tensor, slots: Sequence[_Slot]) -> list[Tensor]:
    """One operator for each, since a GPU's step waits for the host."""
    typed = {dtype: buffer.view(dtype) for dtype in {slot.dtype for slot in slots}}
    return [typed[slot.dtype].as_strided(slot.shape, slot.strides, slot.start) for slot in slots]


@dataclass(frozen=True)
class PinnedBatch:
    """A batch whose tensors lie in one buffer, so that it is pinned once and copied to a GPU once.

    `outline` is the batch with a blank for each tensor, and `slots` has those in the same order.
    """

    outline: "Batch"
    slots: tuple[_Slot, ...]
    buffer: Tensor  # of bytes

    @classmethod
    def of(cls, batch: "Batch") -> Self:
        """Its plans gain the indices that a GPU needs."""
        tensors, slots, size = [], [], 0
        blank = torch.empty(0)

        def take(tensor: Tensor) -> Tensor:
            nonlocal size
            tensors.append(tensor := tensor.contiguous())
            slots.append(
                _Slot(tensor.dtype, tensor.shape, tensor.stride(), size // tensor.itemsize)
            )
            size += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
            return blank

        outline = replace(batch, _plans=tuple(plan.laid_out() for plan in batch._plans))._map(take)
        buffer = torch.empty(size, dtype=torch.uint8)
        for view, tensor in zip(_views(buffer, slots), tensors, strict=True):
            view.copy_(tensor)
        return cls(outline, tuple(slots), buffer)

    def pin_memory(self) -> Self:
        """torch's DataLoader calls this."""
        return replace(self, buffer=self.buffer.pin_memory())

    def opened(self, copy: Tensor) -> "Batch":
        """The batch, as views of a `copy` of the buffer. `on_host` knows each of them."""
        views = map(_remember, _views(copy, self.slots), _views(self.buffer, self.slots))
        return self.outline._map(lambda _: next(views))


def delivered(batches: Iterable[PinnedBatch], device: torch.device) -> Iterator["Batch"]:
    """The batches on a CUDA device. Each is given only once the next one is on its way."""
    arriving = None
    for pinned in batches:
        arrived, arriving = arriving, _Copy.start(pinned, device)
        if arrived:
            yield arrived.received()
    if arriving:
        yield arriving.received()


class _Copy(NamedTuple):
    """A copy on a stream of its own, so that it overlaps with the step before."""

    pinned: PinnedBatch
    copy: Tensor
    done: torch.cuda.Event

    @classmethod
    def start(cls, pinned: PinnedBatch, device: torch.device) -> Self:
        copies = _copy_stream(device)
        with torch.cuda.stream(copies):
            copy = pinned.buffer.to(device, non_blocking=True)
        return cls(pinned, copy, copies.record_event())

    def received(self) -> "Batch":
        compute = torch.cuda.current_stream(self.copy.device)
        compute.wait_event(self.done)  # The GPU waits, not the host.
        # Without this, a later copy could reuse the memory while the step still reads it.
        self.copy.record_stream(compute)
        return self.pinned.opened(self.copy)
