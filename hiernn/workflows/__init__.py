"""Whole jobs: compose the config, build the parts, run them. Hydra goes no further down than here.

`__all__` is public. The other names are for the command line. Each loads on first use, so that
predicting imports nothing that only training needs.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports

if TYPE_CHECKING:
    from hiernn.workflows._commands.evaluate import evaluate
    from hiernn.workflows._commands.inference import drift, export, generate, predict, serve
    from hiernn.workflows._commands.inspect import config_text, hydra_info, inspect
    from hiernn.workflows._commands.report import report
    from hiernn.workflows._commands.sweep import declares_sweep, sweep
    from hiernn.workflows._commands.train import train, train_or_search
    from hiernn.workflows._config.compose import Command, ConfigFiles, config_from
    from hiernn.workflows._runs.ahead import prepare_ahead
    from hiernn.workflows._runs.cluster import global_rank
    from hiernn.workflows._runs.folder import Run
    from hiernn.workflows._runs.leaderboard import Leaderboard

__all__ = ["Leaderboard", "Run", "evaluate", "inspect", "sweep", "train"]

__getattr__ = lazy_exports(__name__)
