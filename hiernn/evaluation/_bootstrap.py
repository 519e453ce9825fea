"""Each metric with its 95% interval, from resamples of whole keys."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from hiernn.data import Places
from hiernn.tasks import MANY_WEIGHTINGS, Predictions, Task, Weights, members_of

# More keys than this are dealt into so many blocks. Those are as independent as the keys are.
_MOST_BLOCKS = 512
_TAIL = 0.025
_FEWEST_STUDENTISED = 30  # blocks

_UNBOUNDED = ("loss", "mae", "rmse", "pinball", "bits_per_token", "perplexity")
_RANGES = {**dict.fromkeys(_UNBOUNDED, (0, math.inf)), "brier": (0, 2), "r2": (-math.inf, 1)}
_RANGES["log_likelihood"] = -math.inf, math.inf
_HEAVY_TAILED = ("mae", "rmse", "r2", "pinball")  # A few large amounts can decide these.
_SHARE = (0, 1)
_BY_CLASS = ("auroc", "auprc", "f1_macro")


class Estimate(NamedTuple):
    """A figure and its 95% interval. There is no interval if all of the targets have one key."""

    value: float
    low: float | None = None
    high: float | None = None

    def in_words(self, *, is_signed: bool = False) -> str:
        style = "+" * is_signed + (",.1f" if abs(self.value) >= 100 else ",.3f")
        if self.low is None or self.high is None:
            return f"{self.value:{style}}"
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"


@dataclass(frozen=True)
class Scored:
    """What the model and its rival predict for the same targets of one split.

    Attributes:
        share: how much of the split's labelled targets these are. Of a very large split, they are
            those of a fixed random part of its keys.
    """

    task: Task
    model: Predictions
    rival: Predictions | None = None
    share: float = 1.0

    def __len__(self) -> int:
        return len(self.model)

    @property
    def truth(self) -> np.ndarray:
        return self.model.truth

    @property
    def places(self) -> Places:
        return self.model.places

    @property
    def classes(self) -> Sequence[str]:
        return self.model.classes

    @property
    def outputs(self) -> int:
        return self.task.target.outputs

    def where(self, rows: np.ndarray) -> Self:
        rival = self.rival and self.rival.where(rows)
        return replace(self, model=self.model.where(rows), rival=rival)


@dataclass(frozen=True)
class Part:
    """The metrics of one split, by their bare names. A difference is the model's minus the rival's."""

    scored: Scored
    model: dict[str, Estimate]
    rival: dict[str, Estimate]
    difference: dict[str, Estimate]


class _Figure(NamedTuple):
    """A metric on the targets as they are, in each resample, and perhaps with each block left out."""

    value: float
    resampled: np.ndarray
    jackknifed: np.ndarray | None = None


def estimates(
    scored: Scored, names: Collection[str] | None = None, scores: Mapping[str, float] | None = None
) -> Part:
    """A metric that is undefined on these targets is left out.

    Args:
        names: the metrics that are wanted; by default all.
        scores: the model's figures on the whole split, if they are known.
    """
    part = Part(scored, {}, {}, {})
    if not len(scored):
        return part
    resamples = resamples_of(scored.places.keys)

    def figures(table: Predictions) -> dict[str, _Figure]:
        table = replace(table, baseline=None)  # A forecast's simple rule gets no intervals.
        resampled = scored.task.metrics(table, resamples, names)
        leaving_one_out = Weights(resamples.blocks, 1 - np.eye(resamples.matrix.shape[1]))
        jackknifed = scored.task.metrics(table, leaving_one_out, {*resampled} & {*_HEAVY_TAILED})
        return {
            name: _Figure(float(value), resampled[name], jackknifed.get(name))
            for name, (value,) in scored.task.metrics(table, None, resampled).items()
            if np.isfinite(value) and (names is None or name in names)
        }

    theirs = figures(scored.rival) if scored.rival else {}
    for name, ours in figures(scored.model).items():
        whole, share = (scores[name], scored.share) if scores else (ours.value, 1)
        estimate = _interval(ours._replace(value=whole), resamples, share)
        part.model[name] = _bounded(name, estimate, scored)
        if name in theirs:
            part.rival[name] = _bounded(name, _interval(theirs[name], resamples), scored)
            with np.errstate(invalid="ignore"):
                paired = ours.resampled - theirs[name].resampled
            difference = (whole if share == 1 else ours.value) - theirs[name].value
            part.difference[name] = _interval(_Figure(difference, paired), resamples)
    return part


def resamples_of(keys: np.ndarray) -> Weights:
    """Each resample draws as many blocks of keys as there are. The draws are always the same."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    count, random = min(len(distinct), _MOST_BLOCKS), np.random.default_rng(0)
    blocks = random.permutation(len(distinct))[numbers] % count
    draws = random.integers(count, size=(MANY_WEIGHTINGS, count))
    draws += count * np.arange(len(draws))[:, None]
    times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    return Weights(blocks, times_drawn.astype(np.float64))


def _interval(figure: _Figure, resamples: Weights, share: float = 1) -> Estimate:
    """The resampled targets are only a `share` of those that the figure's value comes from."""
    value, resampled, jackknifed = figure
    count, resampled = resamples.matrix.shape[1], resampled[np.isfinite(resampled)]
    if count < 2 or not len(resampled):
        return Estimate(value)
    # Plain percentiles are too narrow when there are few keys. This is Hesterberg's correction.
    tail = special.ndtr(math.sqrt(count / (count - 1)) * special.stdtrit(count - 1, _TAIL))
    low, middle, high = np.quantile(resampled, [tail, 0.5, 1 - tail]).tolist()
    # Resampling biases some metrics, such as ece. So only the spread is taken from it.
    below, above = low - middle, high - middle
    if jackknifed is not None and count >= _FEWEST_STUDENTISED:
        ends = _studentised(jackknifed, resamples)
        below, above = float(np.fmin(below, ends[0])), float(np.fmax(above, ends[1]))
    return Estimate(value, value + below * math.sqrt(share), value + above * math.sqrt(share))


def _studentised(jackknifed: np.ndarray, resamples: Weights) -> np.ndarray:
    """The ends of the bootstrap-t interval, less the value. They reach out on the side of a long tail."""
    count = len(jackknifed)
    influences = (count - 1) * (jackknifed.mean() - jackknifed)
    means, squares = (resamples.matrix @ influences**power / count for power in (1, 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = means / np.sqrt(squares - means**2)
    if not np.isfinite(ratios).all():  # Some resample does not vary at all.
        return np.zeros(2)
    return -np.quantile(ratios, [1 - _TAIL, _TAIL]) * influences.std()


def _bounded(name: str, estimate: Estimate, scored: Scored) -> Estimate:
    value, low, high = estimate
    if low is None or high is None:
        return estimate
    least, most = _RANGES.get(name, _SHARE)
    if (least, most) == _SHARE and name != "ece" and low == high and value in _SHARE:
        # Every resample of a perfect score is perfect too. In place of that, this is the exact
        # bound on a rate that never failed in so many trials.
        bound = _TAIL ** (1 / _trials(name, scored))
        low, high = (bound, 1) if value else (0, 1 - bound)
    return Estimate(value, float(max(low, least)), float(min(high, max(most, value))))


def _trials(name: str, scored: Scored) -> int:
    """The keys; or for an average over classes, the keys that have the rarest class."""
    keys = scored.places.keys
    if name not in _BY_CLASS:
        return len(np.unique(keys))
    rows, classes = members_of(scored.truth)
    pairs = np.unique([classes, keys[rows]], axis=1)
    return int(np.unique(pairs[0], return_counts=True)[1].min(initial=len(keys)))
