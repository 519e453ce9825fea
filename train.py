"""The same as `hiernn train`. With no arguments, it trains on the built-in demo."""

import sys

from hiernn.cli import run_program

if __name__ == "__main__":
    run_program(["train", *sys.argv[1:]])
