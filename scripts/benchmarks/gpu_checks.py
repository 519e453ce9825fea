"""What only a card can show. On a CPU each check runs on a tiny shape, to show that it works."""

import copy
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor

from hiernn import Batch, FieldSpec, Ragged
from hiernn.nn import Backend, HierarchicalRNN, LevelSpec, _cudnn, to_torch
from hiernn.ragged import PinnedBatch, delivered, offsets_of

# The error that each precision may have, as a share of a tensor's largest value.
_TOLERANCES = {"exact": 1e-4, "tf32": 1e-2, "bf16": 6e-2}
_LARGE_CARD = 30 * 2**30  # bytes


def outcomes(device: torch.device) -> Iterator[list[str]]:
    """A check that fails does not stop the others."""
    yield ["check", "result"]
    for name, check in checks(device).items():
        torch.manual_seed(0)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "RNN module weights are not part of")
                result = check() or "passed"
        except Exception as error:
            traceback.print_exc()
            result = failure(error)
        yield [name, result]


def failure(error: Exception) -> str:
    return f"FAILED: {type(error).__name__}: {' '.join(str(error).split())[:200]}"


def checks(device: torch.device) -> dict[str, Callable[[], str | None]]:
    found: dict[str, Callable[[], str | None]] = {}
    variants = [(50, "exact"), (128, "exact"), (64, "tf32"), (128, "tf32"), (128, "bf16")]
    backends: list[Backend] = ["cudnn", "triton"]
    for backend, cell in product(backends, ("lstm", "gru")):
        for size, precision in variants if device.type == "cuda" else [(5, "exact")]:
            name = f"{backend}: {cell} of size {size} in {precision} equals torch in float64"
            found[name] = partial(_equals_torch, device, backend, cell, size, precision)
    for backend, (name, check) in product(backends, _OF_EACH_BACKEND.items()):
        found[f"{backend}: {name}"] = partial(check, device, backend)
    return found | {
        "triton: repeated runs give the same bits": partial(_is_repeatable, device),
        "triton: offsets pass 2**31": partial(_reaches_far, device),
    }


def _model(backend: Backend, cell: str = "gru", size: int = 128) -> HierarchicalRNN:
    """A maximum's gradient jumps where two steps nearly tie, so only exact checks pool by it."""
    spec = LevelSpec(cell=cell, hidden_size=size, bidirectional=True, pool=["last", "mean"])  # type: ignore[arg-type]
    return HierarchicalRNN(8, 3, [spec], backend=backend)


def _samples(device: torch.device) -> Ragged:
    """Several blocks and buckets, with empty sequences among them."""
    lengths = torch.randn(300).mul(1.2).add(2).exp().long().clamp(max=150)
    return _of_lengths(lengths if device.type == "cuda" else torch.tensor([2, 0, 1]))


def _of_lengths(lengths: Tensor) -> Ragged:
    return Ragged(torch.randn(int(lengths.sum()), 8), (torch.from_numpy(offsets_of(lengths)),))


def _results(
    model: HierarchicalRNN, samples: Ragged, precision: str = "tf32", scale: float = 1
) -> list[Tensor]:
    """The logits, and the gradients of the inputs and of every weight."""
    weight = next(model.parameters())
    values = samples.values.to(weight).requires_grad_()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=precision != "exact"):
        with torch.autocast("cuda", torch.bfloat16, precision == "bf16" and weight.is_cuda):
            logits = model(Ragged(values, samples.offsets)).to(weight.dtype)
        loss = logits.square().sum() * scale
        return [logits, *torch.autograd.grad(loss, [values, *model.parameters()])]


def _compare(found: list[Tensor], expected: list[Tensor], precision: str) -> str:
    pairs = zip(found, expected, strict=True)
    errors = [(ours.to(theirs) - theirs).abs().max() / theirs.abs().max() for ours, theirs in pairs]
    worst = torch.stack(errors).max().item()
    assert worst <= _TOLERANCES[precision], f"the relative error is {worst:.1e}"
    return f"passed, to {worst:.0e}"


def _equals_torch(
    device: torch.device, backend: Backend, cell: str, size: int, precision: str
) -> str:
    model, samples = _model(backend, cell, size), _samples(device)
    expected = _results(to_torch(model).double(), samples)
    return _compare(_results(model.to(device), samples, precision), expected, precision)


def _keeps_small_gradients(device: torch.device, backend: Backend) -> str:
    """These would be zero in float16, so that must not stand in for bfloat16."""
    model, samples = _model(backend).to(device), _samples(device)
    found, expected = (_results(model, samples, name, 1e-12) for name in ("bf16", "tf32"))
    return _compare(found, expected, "bf16")


def _reads_long_sequences(device: torch.device, backend: Backend) -> str:
    """A GRU soon forgets, so a long sequence's ends give what they would give alone."""
    model, steps = _model(backend).to(device), _cudnn.MOST_STEPS + 3
    values = torch.randn(steps + 2, 8, device=device, requires_grad=True)
    outputs = model.embed(Ragged(values, (torch.tensor([0, steps, steps + 2]),)), depth=1)[:steps]
    (gradient,) = torch.autograd.grad(outputs.sum(), values)
    stock, found, expected = to_torch(model).levels[0].rnn, [], []
    for end, kept in ((slice(400), slice(200)), (slice(-400, None), slice(-200, None))):
        alone = values[:steps][end]
        wanted = stock(alone)[0]  # type: ignore[operator]
        expected += [wanted[kept], torch.autograd.grad(wanted.sum(), alone)[0][kept]]
        found += [outputs[end][kept], gradient[:steps][end][kept]]
    return _compare(found, expected, "tf32")


def _never_waits(device: torch.device, backend: Backend) -> str | None:
    """Steps that reseed, with dropout between layers, on batches that are sent a step ahead."""
    spec = LevelSpec(cell="gru", num_layers=2, bidirectional=True, pool="max")
    words = FieldSpec("words", "token", 99)
    model = HierarchicalRNN([words], 3, [spec], dropout=0.1, backend=backend).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    offsets = _samples(device).offsets
    batch = Batch({"words": torch.randint(99, (int(offsets[0][-1]),))}, offsets)

    def train(steps: int) -> None:
        for seed, moved in enumerate(sent([batch] * steps, device)):
            torch.manual_seed(seed)
            model(moved).sum().backward()
            optimizer.step()

    train(1)
    if device.type != "cuda":
        return "ran, but only a card can wait"
    torch.cuda.set_sync_debug_mode("error")
    try:
        train(3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return None


def sent(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """As training's loader gives them."""
    buffered = map(PinnedBatch.of, batches)
    if device.type == "cuda":
        return delivered((batch.pin_memory() for batch in buffered), device)
    return (batch.opened(batch.buffer.clone()) for batch in buffered)


def _pools_maxima(device: torch.device, backend: Backend) -> str:
    spec = LevelSpec(cell="gru", hidden_size=20, bidirectional=True, pool="max")
    model = HierarchicalRNN(8, 3, [spec], backend=backend)
    samples = _of_lengths(torch.tensor([3, 0, 1, 2] * (9 if device.type == "cuda" else 1)))
    expected = _results(to_torch(model).double(), samples)
    return _compare(_results(model.to(device), samples, "exact"), expected, "exact")


_OF_EACH_BACKEND = {
    "the max pool equals torch's": _pools_maxima,
    "bf16 keeps gradients that fp16 would lose": _keeps_small_gradients,
    "a sequence has over 65,535 steps": _reads_long_sequences,
    "no step makes the host wait": _never_waits,
}


def _is_repeatable(device: torch.device) -> None:
    """A race between threads would show as a difference."""
    model, samples = _model("triton", "lstm").to(device), _samples(device)
    first = _results(model, samples, "bf16")
    for _ in range(20 if device.type == "cuda" else 1):
        again = _results(copy.deepcopy(model), samples, "bf16")
        assert all(map(torch.equal, first, again)), "two runs differ"


def _reaches_far(device: torch.device) -> str:
    """The last sequences of a very large batch give what they give alone."""
    is_card = device.type == "cuda"
    if is_card and torch.cuda.mem_get_info(device)[0] < _LARGE_CARD:
        return "not run: it needs 30 GB"
    model, (count, steps) = _model("triton").to(device), (17_500, 100) if is_card else (3, 2)
    samples = _of_lengths(torch.tensor([steps] * (count - 1) + [steps - 1]))
    last = Ragged(samples.values[-(steps - 1) :], (torch.tensor([0, steps - 1]),))
    logits, gradient, *_ = _results(model, samples, "bf16")
    found = [logits[-1:], gradient[-(steps - 1) :]]
    return _compare(found, _results(model, last, "bf16")[:2], "bf16")
