"""Measure hiernn beside stock torch. docs/performance.md has the method and the latest results.

python scripts/benchmark.py                      the layer, forward and backward
python scripts/benchmark.py special              equal lengths, one sequence, inference...
python scripts/benchmark.py steps --root DATA    whole training steps on real data
python scripts/benchmark.py first --root DATA    from raw files to a score, with cold caches
python scripts/benchmark.py loading              preparing and loading large generated data
"""

import argparse
from pathlib import Path

import torch
from benchmarks import (
    against,
    answering,
    catalogue,
    cutoffs,
    layer,
    loading,
    preparing,
    serving,
    softmax,
    startup,
    steps,
    waiting,
)
from benchmarks.timing import describe_machine


def main() -> None:
    suites = {
        "layer": layer.ragged_cases,
        "special": layer.special_cases,
        "modes": layer.modes,
        "against": against.against_checkout,
        "scaling": layer.scaling,
        "steps": steps.whole_steps,
        "startup": startup.startup,
        "first": startup.first_runs,
        "waiting": waiting.file_to_report,
        "preparing": preparing.against_duckdb,
        "loading": loading.loading,
        "huge": loading.huge_sample,
        "cutoffs": cutoffs.daily_against_monthly,
        "events": cutoffs.many_events,
        "catalogue": catalogue.small_against_large,
        "softmax": softmax.against_torch,
        "text": loading.long_text,
        "torchrua": layer.against_torchrua,
        "stream": serving.stream,
        "serve": serving.one_customer,
        "answers": answering.requests_and_reasons,
        "memory": serving.long_run,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites))
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--threads", default=torch.get_num_threads(), type=int)
    parser.add_argument("--rounds", default=7, type=int, help="timings behind each median")
    parser.add_argument(
        "--sizes", default=[50, 64, 128, 256], type=int, nargs="+", help="of a layer"
    )
    parser.add_argument("--root", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--checkout", type=Path, help="the version that the against suite races")
    parser.add_argument("--plot", type=Path, help="where the layer suite draws its speed-ups")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"there is no suite {min(unknown)}")

    torch.set_num_threads(options.threads)
    print(describe_machine(options.device))
    for name in options.suites or ["layer"]:
        print()
        suites[name](options)


if __name__ == "__main__":
    main()
