"""The time and memory of a whole `hiernn` process."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.timing import print_row


def run_measured(name: str, arguments: list[str]) -> None:
    print_row([name, *(f"{figure:,.0f}" for figure in measured(arguments))])


def measured(arguments: list[str]) -> tuple[float, float]:
    """Run `hiernn`. Returns its seconds, and its peak megabytes with those of any process that it forks."""
    # A child inherits its parent's peak as `ru_maxrss`, so it reports the kernel's own count.
    script = (
        "import sys, hiernn.cli; status = hiernn.cli.main();"
        "print(open('/proc/self/status').read()); sys.exit(status)"
    )
    start, peak, outputs = time.perf_counter(), 0, None
    command = [sys.executable, "-c", script, *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        while not outputs:
            with suppress(subprocess.TimeoutExpired):
                outputs = run.communicate(timeout=0.2)
            with suppress(OSError, IndexError):  # A process may end at any moment.
                peak = max(peak, _with_children(Path(f"/proc/{run.pid}")))
    if run.returncode:
        raise SystemExit(outputs[1])
    return time.perf_counter() - start, max(peak, _kilobytes(outputs[0], "VmHWM:")) * 1024 / 1e6


def _with_children(process: Path) -> int:
    """The kilobytes that it holds, and those that only its children do."""
    children = (process / "task" / process.name / "children").read_text().split()
    theirs = (Path(f"/proc/{child}/smaps_rollup").read_text() for child in children)
    own = _kilobytes((process / "status").read_text(), "VmRSS:")
    return own + sum(_kilobytes(text, "Private_Dirty:") for text in theirs)


def _kilobytes(text: str, entry: str) -> int:
    return int(text.split(entry)[1].split()[0])
