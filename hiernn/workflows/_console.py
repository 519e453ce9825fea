"""What a job prints as it works: hiernn's own messages, and none of its libraries' chatter."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_QUIETENED = ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero")
_BESIDE_THE_POINT = (
    ".*does not have many workers",  # collation is vectorised, and faster without them
    ".*LeafSpec.* is deprecated",
    ".*module.s. in eval mode at the start of training",  # the averaged weights
    ".*recommended to use `self.log",  # the metrics are already global
    ".*Total length of `list` across ranks is zero",  # there is no validation data
    ".*resuming from a checkpoint that ended before the epoch ended",  # which the loader handles
    ".*``compute`` method of metric .* was called before",  # a rank with no samples
    ".*smaller than the logging interval",
    ".*RNN module weights are not part of single contiguous",  # weight drop makes them anew
    ".*`srun` command is available",
)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno == logging.WARNING else "") + record.getMessage()


@contextmanager
def console(*, is_silent: bool = False) -> Iterator[None]:
    """Prints hiernn's log, unless the program has handlers of its own. All is undone afterwards."""
    own = logging.getLogger("hiernn")
    with ExitStack() as undo, warnings.catch_warnings():
        for pattern in _BESIDE_THE_POINT:
            warnings.filterwarnings("ignore", pattern)
        levels = dict.fromkeys(map(logging.getLogger, _QUIETENED), logging.WARNING)
        levels[own] = logging.ERROR if is_silent else own.level or logging.INFO
        for logger, level in levels.items():
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        if not own.hasHandlers():
            handler = logging.StreamHandler(sys.stderr)
            handler.setFormatter(_Formatter())
            own.addHandler(handler)
            undo.callback(own.removeHandler, handler)
        yield
