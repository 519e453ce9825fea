"""Whole jobs: compose the config, build the parts, run them. Hydra goes no further down than here."""

from hiernn.workflows._evaluate import evaluate
from hiernn.workflows._run import Run
from hiernn.workflows._train import train

__all__ = ["Run", "evaluate", "train"]
