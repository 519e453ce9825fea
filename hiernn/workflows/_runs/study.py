"""What Optuna decides: which settings to try next, and when to give a trial up.

Optuna stores nothing. Each decision is made by a new study that is told of the trials so far, with a
sampler seeded by the trial's number. So a search that was stopped goes on as if it never had been.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np
import optuna
from optuna import samplers
from optuna.distributions import FloatDistribution

from hiernn.tasks import is_minimized
from hiernn.training import Row
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.scoring import ending_of
from hiernn.workflows._runs.search_space import Dimension, Point, Space

_RANDOM_TRIALS = 6  # TPE draws at random until it knows of so many trials.
_TRIALS_BEFORE_PRUNING = 4
_VALIDATIONS_BEFORE_PRUNING = 3  # A low rate or a high dropout starts slowly.
_DRAWS_PER_TRIAL = 30
_DIGITS = 3


class Trial(NamedTuple):
    """`score` is the monitored metric of its best checkpoint, and None if it failed."""

    point: Point
    outcome: Literal["complete", "pruned", "failed"]
    score: float | None = None
    curves: Sequence[Row] = ()


def propose(space: Space, trials: Sequence[Trial], monitor: str, seed: int) -> Point | None:
    """Settings that no trial has had, or None if there are none left."""
    own_seed = int(np.random.SeedSequence([seed, len(trials)]).generate_state(1)[0])
    tpe = samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=own_seed)
    study, tried = _study(space, trials, monitor, tpe), [trial.point for trial in trials]
    if not trials:
        study.enqueue_trial(space.start)
    # Among a few choices TPE returns to its best, and the same seed would only repeat that run.
    for _ in range(_DRAWS_PER_TRIAL * (len(trials) + 1)):
        drawn = study.ask(dict(space.dimensions)).params
        point = {key: _rounded(drawn[key], one) for key, one in space.dimensions.items()}
        if point not in tried:
            return point if trials else point | space.start
        if study.sampler is tpe:
            study = _study(space, [], monitor, samplers.RandomSampler(own_seed))
    return None


@dataclass(frozen=True)
class Pruner:
    """Says from a trial's curves whether to give it up. Each rank gets a copy, and the same answer."""

    space: Space
    earlier: Sequence[Trial]
    config: TrainConfig

    def __call__(self, curves: Sequence[Row]) -> bool:
        ending, trainer = ending_of(self.config, curves), self.config.trainer
        if ending is None or ending.has_run_its_course:
            return False
        last = curves[-1]
        if last["epoch"] < (trainer.min_epochs or 0) or last["step"] < (trainer.min_steps or 0):
            return False
        monitor = self.config.task.monitor
        median = optuna.pruners.MedianPruner(
            _TRIALS_BEFORE_PRUNING, _VALIDATIONS_BEFORE_PRUNING, n_min_trials=2
        )
        so_far = optuna.create_trial(
            state=optuna.trial.TrialState.RUNNING, intermediate_values=_best_so_far(curves, monitor)
        )
        return bool(median.prune(_study(self.space, self.earlier, monitor), so_far))


def _study(
    space: Space, trials: Sequence[Trial], monitor: str, sampler: samplers.BaseSampler | None = None
) -> optuna.Study:
    states, directions = optuna.trial.TrialState, optuna.study.StudyDirection
    direction = directions.MINIMIZE if is_minimized(monitor) else directions.MAXIMIZE
    study = optuna.create_study(direction=direction, sampler=sampler)
    for trial in trials:
        # TPE would overlook a failure, and so try its like again. As pruned at once, it ranks last.
        told = optuna.create_trial(
            state=states.COMPLETE if trial.outcome == "complete" else states.PRUNED,
            value=trial.score,
            params=trial.point,
            distributions=dict(space.dimensions),
            intermediate_values=_best_so_far(trial.curves, monitor),
        )
        study.add_trial(told)
    return study


def _best_so_far(curves: Sequence[Row], monitor: str) -> dict[int, float]:
    """After each validation, from 1. A run keeps its best weights, so a later decline costs nothing."""
    scores = (row[monitor] for row in curves if monitor in row)
    return dict(enumerate(accumulate(scores, min if is_minimized(monitor) else max), 1))


def _rounded(value: float | str, dimension: Dimension) -> float | str:
    """A value that is short enough to read, and to type again."""
    if isinstance(dimension, FloatDistribution):
        return min(max(float(f"{value:.{_DIGITS}g}"), dimension.low), dimension.high)
    return value
