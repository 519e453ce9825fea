"""The time and memory of a whole `hiernn` process."""

import subprocess
import sys
import time

from benchmarks.timing import print_row


def run_measured(name: str, arguments: list[str]) -> None:
    print_row([name, *(f"{figure:,.0f}" for figure in measured(arguments))])


def measured(arguments: list[str]) -> tuple[float, float]:
    """Run `hiernn`. Returns its seconds, and its peak resident memory in megabytes."""
    # A child inherits its parent's peak as `ru_maxrss`, so it reports the kernel's own count.
    script = (
        "import sys, hiernn.cli; status = hiernn.cli.main();"
        "print(open('/proc/self/status').read()); sys.exit(status)"
    )
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise SystemExit(result.stderr)
    kilobytes = int(result.stdout.rpartition("VmHWM:")[2].split()[0])
    return time.perf_counter() - start, kilobytes * 1024 / 1e6
