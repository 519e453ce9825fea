"""The ways to run ragged RNNs on a card, timed side by side. On a CPU the shapes are tiny."""

import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from benchmarks.gpu_checks import failure, sent
from benchmarks.layer import SHAPES, draw_lengths
from benchmarks.stock_model import StockModel
from benchmarks.timing import medians
from hiernn import Batch, FieldSpec
from hiernn.nn import Backend, Cell, HierarchicalRNN, LevelSpec, RecurrentLevel
from hiernn.nn._level import Noise
from hiernn.nn._packed import Rows, Wanted
from hiernn.ragged import Layout, offsets_of, plan_levels
from hiernn.ragged._plan import SPARE_CELLS

Job = Callable[[], object]

_TYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Each form's backend, and how many cells of padding its buckets may have to spare.
_FORMS: dict[str, tuple[Backend, int]] = {
    "packed": ("torch", 0),
    "tight buckets": ("cudnn", 0),
    "buckets": ("cudnn", SPARE_CELLS),
    "one bucket": ("cudnn", 2**62),
}
_STEP_WAYS: dict[str, Backend] = {"packed": "torch", "cudnn": "cudnn", "triton": "triton"}
_STEPS = 4  # in one timing, so that a batch can be sent during the step before
_VOCABULARY = 20_000


class Case(NamedTuple):
    cell: Cell
    shape: str
    size: int
    trains: bool = True
    bidirectional: bool = True

    def __str__(self) -> str:
        notes = {"no gradient": not self.trains, "one way": not self.bidirectional}
        return ", ".join([f"{self.cell} {self.shape} {self.size}", *filter(notes.get, notes)])

    def lengths(self) -> Tensor:
        if self.shape == "many":
            return draw_lengths("sentences").repeat(24)
        if self.shape == "single":
            return torch.tensor([200])
        return torch.full((256,), 64) if self.shape == "dense" else draw_lengths(self.shape)


_CELLS: list[Cell] = ["lstm", "gru"]
CASES = [
    *(Case(*own) for own in product(_CELLS, [*SHAPES, "dense", "many"], (64, 128))),
    *(Case(cell, "sentences", size) for cell, size in product(_CELLS, (16, 50))),
    *(Case("lstm", shape, 128, trains=False) for shape in ("sentences", "long", "dense", "single")),
    *(Case("gru", shape, 128, bidirectional=False) for shape in ("sentences", "long", "dense")),
]


def layers(device: torch.device, rounds: int) -> Iterator[list[str]]:
    """One layer, from flat values to flat outputs and back to the gradients.

    Against Triton in bf16, cuDNN may take whichever type is fastest.
    """
    # torch never puts bfloat16 weights in cuDNN's layout, and says so at each call.
    warnings.filterwarnings("ignore", "RNN module weights are not part of")
    yield ["layer, ms", "type", "Triton", "best cuDNN", "ratio", "bare cuDNN", "ratio"]
    for case in CASES if device.type == "cuda" else CASES[:1]:
        lengths = case.lengths() if device.type == "cuda" else torch.tensor([1, 3])
        times = _race(layer_jobs(case, lengths, device), rounds, device)
        if failures := [time for time in times.values() if isinstance(time, str)]:
            yield [str(case), *failures]
            continue
        known = cast(dict[tuple[str, str, str], float], times)
        for precision in ("float32", "bf16"):
            ours = known["triton", "", precision]
            row = [str(case), precision, f"{ours:.2f}"]
            for group in ("whole", "bare"):
                rivals = [key for key in known if key[0] == group and precision in ("bf16", key[2])]
                best = min(rivals, key=known.__getitem__)
                row += [f"{known[best]:.2f} ({best[1]}, {best[2]})", f"{known[best] / ours:.1f}"]
            yield row


def layer_jobs(
    case: Case, lengths: Tensor, device: torch.device
) -> dict[tuple[str, str, str], Job]:
    """By group, form and type. Every way is planned beforehand, as a loader does it.

    A *bare* job is torch's module alone, on input that is already packed or padded, and of its type.
    It neither gathers nor keeps padding from the reverse direction, so no whole way is as fast.
    """
    spec = LevelSpec(cell=case.cell, hidden_size=case.size, bidirectional=case.bidirectional)
    (planned,) = plan_levels([torch.from_numpy(offsets_of(lengths))])
    rows = int(lengths.sum())

    def timed(
        forward: Callable[[], list[Tensor]], sources: list[Tensor], narrow: str = "float32"
    ) -> Job:
        gradients: list[Tensor] = []

        def run() -> None:
            with _autocast(narrow, device), torch.set_grad_enabled(case.trains):
                outputs = forward()
            if case.trains:
                gradients.extend(map(torch.randn_like, outputs[len(gradients) :]))
                torch.autograd.grad(outputs, sources, gradients)

        return run

    def whole(backend: Backend, spare_cells: int, precision: str) -> Job:
        level = RecurrentLevel(case.size, spec, Noise(0, 0, 0), backend).to(device)
        layout = Layout.of(planned.step_sizes, planned.sequences, spare_cells)
        plan = replace(planned, layout=layout).to(device)
        values = torch.randn(rows, case.size, device=device, requires_grad=True)
        given = Rows(values, order=plan.order.to(device))

        def forward() -> list[Tensor]:
            return [plan.unpack(level(given, plan, (), Wanted()).steps)]

        return timed(forward, [values, *level.parameters()], precision)

    def bare(backend: Backend, spare_cells: int, precision: str) -> Job:
        dtype = _TYPES[precision] if device.type == "cuda" else torch.float32
        options: dict[str, Any] = {"device": device, "dtype": dtype}
        module = nn.LSTM if case.cell == "lstm" else nn.GRU
        rnn = module(case.size, case.size, bidirectional=case.bidirectional, **options)
        layout = Layout.of(planned.step_sizes, planned.sequences, spare_cells)
        shapes = [(rows,)] if backend == "torch" else layout.buckets
        parts = [torch.randn(*shape, case.size, requires_grad=True, **options) for shape in shapes]

        def forward() -> list[Tensor]:
            if backend == "torch":
                return [rnn(PackedSequence(parts[0], planned.step_sizes))[0].data]
            return [rnn(part)[0] for part in parts]

        return timed(forward, [*parts, *rnn.parameters()])

    jobs = {("triton", "", name): whole("triton", 0, name) for name in ("float32", "bf16")}
    for (form, way), precision in product(_FORMS.items(), _TYPES):
        jobs["bare", form, precision] = bare(*way, precision)
        if precision != "bf16":  # Under bf16, hiernn gives cuDNN float32.
            jobs["whole", form, precision] = whole(*way, precision)
    return jobs


def whole_steps(device: torch.device, rounds: int) -> Iterator[list[str]]:
    """Two levels of LSTMs with max pools: planning, the copy to the card and AdamW included."""
    names = ["stock packed", *_STEP_WAYS]
    yield ["whole step, ms", *names, "triton over the best"]
    cases = list(product(SHAPES, (64, 128), ("float32", "bf16")))
    for shape, size, precision in cases if device.type == "cuda" else cases[:1]:
        lengths = draw_lengths(shape) if device.type == "cuda" else torch.tensor([1, 2])
        jobs = _step_jobs(size, lengths, precision, device)
        times = _race(jobs, rounds, device, repeats=_STEPS if device.type == "cuda" else 1)
        yield [f"{shape} {size} {precision}", *_figures(times, names[:-1], ["triton"])]


def _step_jobs(size: int, lengths: Tensor, precision: str, device: torch.device) -> dict[str, Job]:
    samples, steps = min(32, len(lengths)), _STEPS if device.type == "cuda" else 1
    groups = torch.randint(samples, (len(lengths) - samples,)).bincount(minlength=samples) + 1
    offsets = tuple(torch.from_numpy(offsets_of(counts)) for counts in (groups, lengths))
    words, labels = torch.randint(_VOCABULARY, (int(lengths.sum()),)), torch.randint(2, (samples,))

    def job(backend: Backend, is_stock: bool = False) -> Job:
        levels = [LevelSpec(hidden_size=size, bidirectional=True, pool="max")] * 2
        fields = [FieldSpec("words", "token", _VOCABULARY)]
        ours = HierarchicalRNN(fields, 2, levels, embedding_size=size, dropout=0.3, backend=backend)
        model = StockModel(ours.to(device), buckets=0) if is_stock else ours.to(device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        # The stock model plans as it goes, so its batch is neither planned nor sent again.
        ready = Batch({"words": words}, offsets, labels).to(device)

        def run() -> None:
            planned = (Batch({"words": words}, offsets, labels) for _ in range(steps))
            for batch in [ready] * steps if is_stock else sent(planned, device):
                with _autocast(precision, device):
                    loss = functional.cross_entropy(model(batch), cast(Tensor, batch.target))
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()

        return run

    return {"stock packed": job("torch", True)} | {
        name: job(way) for name, way in _STEP_WAYS.items()
    }


def _autocast(precision: str, device: torch.device) -> torch.autocast:
    is_narrow = precision != "float32" and device.type == "cuda"
    return torch.autocast("cuda", _TYPES[precision] if is_narrow else None, is_narrow)


def _race(
    jobs: Mapping[Any, Job], rounds: int, device: torch.device, repeats: int = 1
) -> dict[Any, float | str]:
    """Milliseconds for each job, or why it failed. The first run compiles it."""
    failed: dict[str, float | str] = {}
    for name, job in jobs.items():
        try:
            job()
        except Exception as error:
            traceback.print_exc()
            failed[name] = failure(error)
    times = medians({name: job for name, job in jobs.items() if name not in failed}, rounds, device)
    return {name: failed.get(name) or 1e3 * times[name] / repeats for name in jobs}


def _figures(times: Mapping[str, float | str], rivals: list[str], ours: list[str]) -> list[str]:
    """Each time, and then how many times as fast as the best of the `rivals` each of `ours` is."""
    known = {name: time for name, time in times.items() if isinstance(time, float)}
    best = min((known[name] for name in rivals if name in known), default=None)
    ratios = [f"{best / known[name]:.2f}" if best and name in known else "" for name in ours]
    return [f"{known[name]:.2f}" if name in known else str(times[name]) for name in times] + ratios
