"""What a job prints as it works: hiernn's own messages, and none of its libraries' chatter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from hiernn._terminal import printable_warnings

_LIBRARY_LEVELS = {
    "lightning.pytorch": logging.WARNING,
    "lightning.fabric": logging.WARNING,
    "lightning.pytorch.utilities.rank_zero": logging.WARNING,
    # The report that trainer.profiler asks for is printed through this logger.
    "lightning.pytorch.profilers": logging.INFO,
    "optuna.storages": logging.WARNING,
    # hiernn reports a failed rank itself, in one line.
    "torch.distributed.elastic.multiprocessing.api": logging.CRITICAL,
}
# Warnings from the libraries, each with the reason why it does not apply.
_IGNORED_WARNINGS = {
    "does not have many workers": "Collation is vectorised, and is faster without workers.",
    "LeafSpec.* is deprecated": "Lightning makes this call, and a user cannot change it.",
    "module.s. in eval mode at the start of training": "The averaged weights are never trained.",
    "recommended to use `self.log": "The metrics are already summed over all ranks.",
    "Total length of `list` across ranks is zero": "A run may have no validation data.",
    "resuming from a checkpoint that ended before the epoch": "The loader skips finished batches.",
    "``compute`` method of metric .* was called before": "A rank may have no samples to score.",
    "smaller than the logging interval": "hiernn drives the loggers itself.",
    "You requested to overfit but enabled": "The data module then repeats its first epoch.",
    "RNN module weights are not part of single contiguous": "Weight drop makes new weights.",
    "`srun` command is available": "hiernn starts the ranks of one machine itself.",
}


@contextmanager
def console(*, is_silent: bool = False) -> Iterator[None]:
    """Sets the levels of the logs and filters the warnings. Both are put back afterwards."""
    own_level = logging.ERROR if is_silent else logging.getLogger("hiernn").level or logging.INFO
    with ExitStack() as undo, printable_warnings():
        for pattern in _IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", f".*{pattern}")
        for name, level in (_LIBRARY_LEVELS | {"hiernn": own_level}).items():
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield
