"""Timing on a noisy machine: contenders take turns, and each reports its median."""

import platform
import random
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch

# A contender that is this slow is timed only three times.
_SLOW_SECONDS = 1.0


def medians(
    contenders: Mapping[str, Callable[[], object]], rounds: int, device: torch.device
) -> dict[str, float]:
    """Seconds for each. The caller has already run each once, to warm it up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    # The order varies, since each contender finds the caches as the one before it left them.
    order = random.Random(0)
    for _ in range(rounds):
        for name, run in order.sample(list(contenders.items()), len(contenders)):
            if len(times[name]) < 3 or min(times[name]) < _SLOW_SECONDS:
                times[name].append(seconds(run, device))
    return {name: statistics.median(values) for name, values in times.items()}


def seconds(run: Callable[[], object], device: torch.device) -> float:
    synchronize(device)
    start = time.perf_counter()
    run()
    synchronize(device)
    return time.perf_counter() - start


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def print_row(cells: Iterable[object], *, is_header: bool = False) -> None:
    """A row of a Markdown table, printed as soon as it is known."""
    texts = [str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)
    if is_header:
        print("|---" * len(texts) + "|")


def describe_machine(device: torch.device) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    processor = model[1] if model else platform.processor()
    if device.type == "cuda":
        processor = torch.cuda.get_device_name(device)
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{processor}, {vectors}, {torch.get_num_threads()} threads, torch {torch.__version__}"
