"""For each kind of target: its loss, its decoding and its metrics. None of this needs Lightning.

Nothing here is public. These names are for the layers above.
"""

from typing import TYPE_CHECKING

from hiernn._lazy import lazy_exports
from hiernn.tasks._settings import TaskSettings

if TYPE_CHECKING:
    from hiernn.tasks._areas import Curve
    from hiernn.tasks._classes import FEW_CLASSES, Classification, ClassTask
    from hiernn.tasks._metrics import F1, is_minimized
    from hiernn.tasks._next_item import NextItemTask
    from hiernn.tasks._numbers import NumberTask
    from hiernn.tasks._predictions import MANY_WEIGHTINGS, Predictions, Weights, members_of
    from hiernn.tasks._ranking import RANKING_METRICS
    from hiernn.tasks._registry import TASKS, own_metrics, tasks_for, weighted_loss
    from hiernn.tasks._scorer import Scorer
    from hiernn.tasks._spans import are_span_tags, legal_steps, span_marks
    from hiernn.tasks._survival_metrics import kaplan_meier
    from hiernn.tasks._task import Calibration, Task
    from hiernn.tasks._waits import Hazards, WaitTask

__getattr__ = lazy_exports(__name__)
