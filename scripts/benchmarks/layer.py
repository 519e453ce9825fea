"""One RNN layer: from flat values and lengths to flat outputs, and back to the gradients."""

import importlib.util
import multiprocessing
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import hiernn.nn
from benchmarks import stock
from benchmarks.timing import medians, print_row, seconds
from hiernn import Ragged

# Sequences, and the median and sigma of their log-normal lengths.
SHAPES = {"sentences": (330, 23, 0.55), "turns": (550, 6, 0.95), "long": (64, 100, 0.9)}
_BUCKET_COUNTS = (2, 4, 8, 16, 32)
_FAR_BEHIND = 3  # A way that takes this many times the best stock way's time is timed only once.
# The speed limit is measured on a product of square matrices of this size.
_SQUARE = 1536


def draw_lengths(shape: str) -> Tensor:
    count, median, sigma = SHAPES[shape]
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, count)
    return torch.from_numpy(lengths.round().clip(1).astype(np.int64))


def ours(rnn: torch.nn.RNNBase, values: Tensor, lengths: Tensor) -> Tensor:
    return rnn(Ragged(values, (functional.pad(lengths.cumsum(0), (1, 0)),)))[0].values


def _large_products(device: torch.device) -> dict[str, Callable[[], object]]:
    """The same product by each library that torch has. On AMD, oneDNN is faster than torch.mm."""
    square, result = torch.randn(2, _SQUARE, _SQUARE, device=device)
    products: dict[str, Callable[[], object]] = {
        "torch.mm": partial(torch.mm, square, square, out=result)
    }
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        blocked = square.to_mkldnn()
        products["oneDNN"] = partial(functional.linear, blocked, blocked)
    for multiply in products.values():
        multiply()
    return products


@dataclass
class Case:
    cell: str
    size: int
    lengths: Tensor
    device: torch.device
    bidirectional: bool = False
    trains: bool = True

    def __post_init__(self) -> None:
        torch.manual_seed(0)
        options = {"bidirectional": self.bidirectional, "device": self.device}
        self.ours = getattr(hiernn.nn, self.cell)(self.size, self.size, **options)
        self.stock = getattr(torch.nn, self.cell)(self.size, self.size, **options)
        self.stock.load_state_dict(self.ours.state_dict())
        items = int(self.lengths.sum())
        self.values = torch.randn(items, self.size, device=self.device, requires_grad=True)
        self.gradient = torch.randn(items, self.size * (1 + self.bidirectional), device=self.device)

    @property
    def flops(self) -> int:
        """Of the matrix products on real items: forward, and twice that for backward."""
        weights = sum(weight.numel() for weight in self.ours.parameters() if weight.dim() == 2)
        return 2 * len(self.values) * weights * (3 if self.trains else 1)

    def job(self, way: Callable[..., Tensor], rnn: torch.nn.RNNBase) -> Callable[[], list[Tensor]]:
        def run() -> list[Tensor]:
            with torch.set_grad_enabled(self.trains):
                outputs = way(rnn, self.values, self.lengths)
            sources = [self.values, *rnn.parameters()]
            return [
                outputs,
                *(torch.autograd.grad(outputs, sources, self.gradient) if self.trains else ()),
            ]

        return run

    def race(self, ways: dict[str, Callable[..., Tensor]], rounds: int) -> dict[str, float]:
        """Median seconds of each way, once all agree; and of the limit."""
        jobs: dict[str, Callable[[], list[Tensor]]] = {
            name: self.job(way, self.ours if name == "hiernn" else self.stock)
            for name, way in ways.items()
        }
        expected = jobs["hiernn"]()
        # cuDNN may compute in TF32, which is less exact.
        tolerance = 1e-4 if self.device.type == "cpu" else 1e-2
        first = {}
        for name, job in jobs.items():
            start = time.perf_counter()
            results, first[name] = job(), time.perf_counter() - start
            for found, wanted in zip(results, expected, strict=True):
                if not (found - wanted).abs().max() <= tolerance * wanted.abs().max():
                    raise AssertionError(f"{name} and hiernn disagree")
        products = _large_products(self.device)
        best = min(own for name, own in first.items() if name != "hiernn")
        # On a GPU, the first run is not waited for.
        slow = {
            name for name in jobs if self.device.type == "cpu" and first[name] > _FAR_BEHIND * best
        }
        racing = {name: job for name, job in jobs.items() if name not in slow}
        times = {name: seconds(jobs[name], self.device) for name in slow}
        times |= medians(racing | products, rounds, self.device)
        fastest = min(times.pop(name) for name in products)
        return times | {"limit": fastest * self.flops / (2 * _SQUARE**3)}

    def ragged_ways(self) -> dict[str, Callable[..., Tensor]]:
        """The two bucket counts that are fastest in a trial go on to the race."""
        ways = {
            f"{count} buckets": partial(stock.bucketed, buckets=count) for count in _BUCKET_COUNTS
        }
        trial = {
            name: min(seconds(self.job(way, self.stock), self.device) for _ in range(2))
            for name, way in ways.items()
        }
        best = {name: ways[name] for name in sorted(trial, key=trial.__getitem__)[:2]}
        return {
            "hiernn": ours,
            "padded": partial(stock.bucketed, buckets=1),
            "packed": stock.packed,
            **best,
        }


def ragged_cases(options: Namespace) -> None:
    print_row(
        ["case", "hiernn ms", "padded", "packed", "bucketed (count)", "speed-up", "share of limit"],
        is_header=True,
    )
    speed_ups = {}
    for cell, shape, size in product(("LSTM", "GRU"), SHAPES, options.sizes):
        case, name = Case(cell, size, draw_lengths(shape), options.device), f"{cell} {shape} {size}"
        times = case.race(case.ragged_ways(), options.rounds)
        buckets = min((way for way in times if way.endswith("buckets")), key=times.__getitem__)
        speed_ups[name] = min(times[way] for way in ("padded", "packed", buckets)) / times["hiernn"]
        figures = [f"{1e3 * times[way]:.0f}" for way in ("padded", "packed", buckets)]
        figures.insert(0, f"{1e3 * times['hiernn']:.1f}")
        figures[-1] += f" ({buckets.split()[0]})"
        print_row(
            [name, *figures, f"{speed_ups[name]:.2f}", f"{times['limit'] / times['hiernn']:.0%}"]
        )
    print(
        "\nSpeed-up over the fastest stock way: geometric mean "
        f"{statistics.geometric_mean(speed_ups.values()):.2f}, least {min(speed_ups.values()):.2f}"
    )
    if options.plot:
        _plot(speed_ups, options.plot)


def special_cases(options: Namespace) -> None:
    def dense(rnn: torch.nn.RNNBase, values: Tensor, lengths: Tensor) -> Tensor:
        return rnn(values.unflatten(0, (-1, len(lengths))))[0].flatten(0, 1)

    kinds: dict[str, dict[str, Any]] = {
        "equal lengths, 64 x 100": {"lengths": torch.full((64,), 100)},
        "equal lengths, inference": {"lengths": torch.full((64,), 100), "trains": False},
        "one sequence of 1,000": {"lengths": torch.tensor([1_000])},
        "one sequence, inference": {"lengths": torch.tensor([1_000]), "trains": False},
        "sentences, inference": {"lengths": draw_lengths("sentences"), "trains": False},
        "sentences, bidirectional": {"lengths": draw_lengths("sentences"), "bidirectional": True},
    }
    columns = list(product(("LSTM", "GRU"), options.sizes))
    print_row(
        ["speed-up over the fastest stock way", *(f"{cell} {size}" for cell, size in columns)],
        is_header=True,
    )
    for name, settings in kinds.items():
        figures = []
        for cell, size in columns:
            case = Case(cell, size, device=options.device, **settings)
            ways = (
                case.ragged_ways()
                if name.startswith("sentences")
                else {"hiernn": dense, "dense": dense}
            )
            times = case.race(ways, options.rounds)
            own, _ = times.pop("hiernn"), times.pop("limit")
            figures.append(f"{min(times.values()) / own:.2f}")
        print_row([name, *figures])


def modes(options: Namespace) -> None:
    """A layer's time under autocast and under torch.compile, over its plain time."""

    def narrowed(rnn: torch.nn.RNNBase, values: Tensor, lengths: Tensor) -> Tensor:
        with torch.autocast(options.device.type, torch.bfloat16):
            return ours(rnn, values, lengths)

    print_row(["over the plain layer", "bf16 autocast", "compiled", "as one graph"], is_header=True)
    for cell, size in product(("LSTM", "GRU"), (50, 128)):
        case = Case(cell, size, draw_lengths("sentences"), options.device)
        torch.compiler.reset()
        compiled: Any = torch.compile(case.ours)
        whole: Any = torch.compile(lambda ragged, rnn=case.ours: rnn(ragged), fullgraph=True)
        jobs = {
            "plain": case.job(ours, case.ours),
            "autocast": case.job(narrowed, case.ours),
            "compiled": case.job(lambda _, *rest, run=compiled: ours(run, *rest), case.ours),
            "whole": case.job(lambda _, *rest, run=whole: ours(run, *rest), case.ours),
        }
        for name, job in jobs.items():
            with torch._dynamo.config.patch(allow_rnn=name == "whole"):
                torch.testing.assert_close(job(), jobs["plain"]())
        plain, *others = medians(jobs, options.rounds, options.device).values()
        print_row([f"{cell} sentences {size}", *(f"{own / plain:.2f}" for own in others)])


def scaling(options: Namespace) -> None:
    print_row(["hidden 128", "time for sequences 10 times as long"], is_header=True)
    for cell, shape in product(("LSTM", "GRU"), SHAPES):
        cases = {
            name: Case(cell, 128, factor * draw_lengths(shape), options.device)
            for name, factor in (("short", 1), ("long", 10))
        }
        jobs = {name: case.job(ours, case.ours) for name, case in cases.items()}
        for job in jobs.values():
            job()
        times = medians(jobs, options.rounds, options.device)
        print_row([f"{cell} {shape}", f"{times['long'] / times['short']:.1f}x"])


def against_torchrua(options: Namespace) -> None:
    """In a process of its own, since importing torchrua patches torch."""
    if not importlib.util.find_spec("torchrua"):
        raise SystemExit("This suite needs torchrua: pip install --no-deps torchrua")
    process = multiprocessing.get_context("spawn").Process(target=_race_torchrua, args=(options,))
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def _race_torchrua(options: Namespace) -> None:
    from torchrua import C  # noqa: PLC0415

    def with_torchrua(rnn: torch.nn.RNNBase, values: Tensor, lengths: Tensor) -> Tensor:
        return rnn(C(values, lengths.to(values.device)).pack())[0].cat().data

    torch.set_num_threads(options.threads)
    print_row(["hidden 128", "speed-up over torchrua"], is_header=True)
    for cell, shape in product(("LSTM", "GRU"), SHAPES):
        case = Case(cell, 128, draw_lengths(shape), options.device)
        times = case.race({"hiernn": ours, "torchrua": with_torchrua}, options.rounds)
        print_row([f"{cell} {shape}", f"{times['torchrua'] / times['hiernn']:.1f}"])


def _plot(speed_ups: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure  # noqa: PLC0415  (only this needs it)

    figure = Figure(figsize=(6.5, 6), layout="constrained")
    axes = figure.add_subplot()
    axes.bar_label(
        axes.barh(list(speed_ups), list(speed_ups.values()), color="#3b6ea5"), fmt=" %.1f"
    )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xlabel="forward and backward: times faster than the fastest stock torch way",
        ylim=(len(speed_ups) - 0.5, -0.5),
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
