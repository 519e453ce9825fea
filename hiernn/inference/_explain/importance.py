"""The importance of each input: how much worse a metric gets when that input is shuffled.

The work is bounded in multiplications and not in seconds, so that any machine draws the same samples.
"""

import csv
import io
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiernn._files import inert, write_text
from hiernn.data import Dataset, EditableSamples, Shuffle, shuffles_of
from hiernn.errors import HiernnError, abridge
from hiernn.inference._trained import TrainedModel
from hiernn.tasks import Scorer, is_minimized

_log = logging.getLogger(__name__)

_WORK = 4e11  # So many multiplications take one core a few seconds.
_ITEM_WORK = 100_000  # Batching, embedding and pooling an item take about as long as so many.
_FEWEST_UNITS = 8
_MOST_REPEATS = 3
_CONFIRMED = 10  # Of many rows, so many are measured again, on more samples.
_BATCH_ITEMS = 8_000


class Importance(NamedTuple):
    """One row of importance.csv. docs/judging.md says what each column means."""

    input: str
    name: str
    importance: float
    spread: float | None
    metric: str
    score: float
    samples: int

    @property
    def title(self) -> str:
        return f"{self.input}: {self.name}" if self.name else self.input


def importance_of(
    model: TrainedModel,
    dataset: Dataset,
    metric: str,
    split: str,
    *,
    most_samples: int | None = None,
    insists: bool = False,
) -> list[Importance]:
    """The most important first, for each target in turn. It is empty if the samples have no labels.

    Args:
        metric: of several targets it may name one, as in `spend/mae`. The others take their loss.
        most_samples: about how many to draw. By default it is as many as a few seconds allow.
        insists: if the samples leave `metric` undefined, as one class does AUROC, that is an
            error. Otherwise the loss stands in for it.
    """
    prefixes = {target: model.schema.prefix(target) for target, _ in model.schema.targets.items()}
    named = [target for target, prefix in prefixes.items() if metric.startswith(prefix)]
    if not named and metric != "loss":
        raise HiernnError(
            f"This model has the targets {abridge(prefixes)}, so a metric names one, as in "
            f"{next(iter(prefixes))}/loss."
        )
    rows = []
    for target in named if insists and named else prefixes:
        own = metric.removeprefix(prefixes[target]) if target in named else "loss"
        found = _of_target(model, dataset, target, own, most_samples, insists)
        rows += [row._replace(metric=f"{split}/{prefixes[target]}{row.metric}") for row in found]
    return rows


def _of_target(
    model: TrainedModel,
    dataset: Dataset,
    target: str,
    metric: str,
    most_samples: int | None,
    insists: bool,
) -> list[Importance]:
    order = np.random.default_rng(0).permutation(len(dataset))  # A file may be sorted by label.
    weights = _work_per_node(model, target)
    work = (weights @ np.stack(list(map(dataset.sizes, range(len(weights))))))[order].cumsum()

    def drawn(budget: float) -> EditableSamples:
        """The samples that one pass of so much work reads, or as many as were asked for."""
        count = max(_FEWEST_UNITS, np.count_nonzero(work <= budget))
        if most_samples:
            count = max(1, np.count_nonzero(dataset.sizes(0)[order].cumsum() <= most_samples))
        return EditableSamples.load(dataset.select(np.sort(order[:count])), target, model.settings)

    passes = 1 + len(shuffles_of(drawn(0)))
    has_two_rounds = not most_samples and passes > 2 * _CONFIRMED and work[-1] * passes > _WORK
    budget = _WORK / 2 if has_two_rounds else _WORK
    trial = _Trial(model, target, samples := drawn(budget / passes), metric)
    if trial.metric != metric and trial.score is not None and insists:
        raise HiernnError(
            f"This model has no metric '{metric}', or these samples' labels leave it undefined. "
            f"They give {', '.join(sorted(trial.scores))}."
        )
    if trial.score is None:
        return []

    one_pass = sum(own * samples.count(min(at, samples.levels)) for at, own in enumerate(weights))
    shuffles, affordable = shuffles_of(samples), int(budget // max(1, one_pass))
    # Where even the fewest samples are far too long, a measurement's rarer names go unmeasured.
    most = max(2 * affordable, 2 * _CONFIRMED, sum(not shuffle.name for shuffle in shuffles))
    if not most_samples and (left_out := len(shuffles[most:])):
        _log.info(f"importance: the samples are long, so {left_out} rarer names are left out")
        shuffles = shuffles[:most]
    repeats = min(max(1, affordable // (1 + len(shuffles))), _MOST_REPEATS)
    rows, movements = map(
        list, zip(*(trial.measure(one, repeats) for one in shuffles), strict=True)
    )
    if has_two_rounds and len(larger := drawn(budget / (1 + _CONFIRMED))) > len(samples):
        # On few samples a metric is mostly luck, but how far the predictions move is not.
        trial = _Trial(model, target, larger, trial.metric)
        for place in np.argsort(np.negative(movements), kind="stable")[:_CONFIRMED]:
            rows[place], _ = trial.measure(shuffles[place], 1)
    return sorted(rows, key=lambda row: -row.importance)


def _work_per_node(model: TrainedModel, target: str) -> np.ndarray:
    """For each depth, about how many multiplications a node there takes."""
    parts = [*model.network.levels, model.network.heads[target]]
    *levels, head = (sum(weight.numel() for weight in part.parameters()) for part in parts)
    work = np.array([0, *levels], float)
    work[model.schema.targets[target].model_depth] += head
    work[-1] += _ITEM_WORK
    return work


class _Trial:
    """One set of samples, on which shuffles are measured.

    Attributes:
        scores: the metrics that are defined on the samples as they are.
        metric: the one that was asked for if it is among those, and else the loss.
        score: that metric's, or None if the samples have no labels.
    """

    def __init__(
        self, model: TrainedModel, target: str, samples: EditableSamples, metric: str
    ) -> None:
        self._model, self._target, self._samples = model, target, samples
        # The next tokens come from an input, and stay in place when that input is shuffled.
        batches = samples.as_dataset().batches(max_items=_BATCH_ITEMS)
        self._labels = [arrays.targets for arrays in batches] if model.schema.predicts_next else []
        scores, self._outputs = self._scored(samples, ["loss"] if metric == "loss" else None)
        self.scores = scores.keys() - {"count"}
        self.metric = metric if metric in self.scores else "loss"
        self.score = scores[self.metric] if self.metric in self.scores else None

    def measure(self, shuffle: Shuffle, repeats: int) -> tuple[Importance, float]:
        """The shuffle's row, and how far it moves the predictions in all."""
        assert self.score is not None
        sign, losses = 1 if is_minimized(self.metric) else -1, []
        for seed in range(repeats):
            shuffled = shuffle.apply(self._samples, np.random.default_rng(seed))
            scores, outputs = self._scored(shuffled, [self.metric])
            losses.append(sign * (scores[self.metric] - self.score))
        mean = _rounded(statistics.fmean(losses))
        spread = _rounded(statistics.stdev(losses)) if repeats > 1 else None
        about = self.metric, _rounded(self.score), len(self._samples)
        row = Importance(shuffle.input, shuffle.name, mean, spread, *about)
        return row, float(np.nansum(np.abs(outputs - self._outputs)))

    def _scored(
        self, samples: EditableSamples, names: list[str] | None
    ) -> tuple[dict[str, float], np.ndarray]:
        """The scores, and each target's loss."""
        scorer, losses = Scorer(self._model.tasks[self._target], names), [np.zeros(0)]
        for index, arrays in enumerate(samples.as_dataset().batches(max_items=_BATCH_ITEMS)):
            labelled = arrays._replace(targets=self._labels[index]) if self._labels else arrays
            for table in self._model.predictions(labelled, self._target):
                scorer.add(table)
                losses.append(table.columns["losses"].ravel())
        return scorer.scores(), np.concatenate(losses)


def _rounded(figure: float) -> float:
    """To seven digits, which is as many as the network has. Adding zero turns -0 into 0."""
    return float(f"{figure:.7g}") + 0


def write_importance(path: Path, rows: Sequence[Importance]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([Importance._fields, *(map(inert, row) for row in rows)])
    write_text(path, text.getvalue())


def read_importance(path: Path) -> list[Importance]:
    try:
        _, *rows = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
        return list(map(_parsed, rows))
    except (ValueError, csv.Error):
        raise HiernnError(f"{path} is damaged, or hiernn did not write it.") from None


def _parsed(row: list[str]) -> Importance:
    """Names that were made safe for a spreadsheet are themselves again."""
    cells = (cell[1:] if inert(cell[1:]) == cell else cell for cell in row)
    column, name, importance, spread, metric, score, samples = cells
    figures = float(importance), float(spread) if spread else None
    return Importance(column, name, *figures, metric, float(score), int(samples))
