"""The same as `hiernn train`. With no arguments, it trains on the built-in demo."""

import sys

from hiernn.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
