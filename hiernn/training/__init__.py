"""The LightningModule, its tasks and metrics, callbacks and checkpoints.

`__all__` is public. The other names are for the layers above.
"""

from hiernn.training._build import (
    build_network,
    describe_network,
    is_causal,
    level_names,
    level_specs,
)
from hiernn.training._calibration import Calibration
from hiernn.training._callbacks import (
    CURVES,
    BestAndEarlyStop,
    EpochProgress,
    History,
    Referee,
    Row,
    is_minimized,
    read_curves,
)
from hiernn.training._checkpoint_io import AtomicCheckpointIO, check_resumable
from hiernn.training._checkpoints import BEST, LAST, Checkpoint, add_calibration, read_checkpoint
from hiernn.training._metrics import SpanF1, are_span_tags, class_reliability, set_reliability
from hiernn.training._module import TrainingModule
from hiernn.training._objectives import Objective, objectives_for, own_metrics
from hiernn.training._saver import Saver
from hiernn.training._settings import (
    EarlyStoppingSettings,
    ModelSettings,
    OptimizerSettings,
    TrainerSettings,
)
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks import TASKS, name_for, task_for
from hiernn.training._tasks.base import Decoded, Scores, Task, target_of
from hiernn.training._tasks.forecast import (
    RANKING_METRICS,
    Hits,
    most_popular,
    own_favourites,
    ranking_scores,
)
from hiernn.training._tasks.multilabel import log_odds
from hiernn.training._tasks.next_set import SetRanking
from hiernn.training._transfer import transfer

__all__ = ["TrainingModule"]
