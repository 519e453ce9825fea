"""The importance of each input: how much worse a metric gets when that input is shuffled.

The work is bounded in multiplications and not in seconds, so that any machine draws the same samples.
"""

import csv
import io
import logging
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiernn._files import inert, write_text
from hiernn.data import Arrays, Dataset, Shuffle, shuffles_of
from hiernn.errors import HiernnError, abridge
from hiernn.inference._explain.reasons import Views, views_of
from hiernn.inference._trained import TorchModel, TrainedModel
from hiernn.tasks import Scorer, is_minimized

_log = logging.getLogger(__name__)

_WORK = 4e11  # So many multiplications take one core a few seconds.
_ITEM_WORK = 100_000  # Batching, embedding and pooling an item take about as long as so many.
_FEWEST_UNITS = 8
_MOST_REPEATS = 3
_CONFIRMED = 10  # Of many rows, so many are measured again, on more samples.
_BATCH_ITEMS = 8_000
_SUMMARIES_BATCHES = 3  # With no RNN an item takes little memory, so a batch is so many usual ones.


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
    model: TorchModel,
    datasets: Sequence[Dataset],
    metric: str,
    split: str,
    *,
    most_samples: int | None = None,
    insists: bool = False,
) -> list[Importance]:
    """The most important first, for each target in turn. It is empty if the samples have no labels.

    Args:
        datasets: the same samples, as each of the model's members reads them.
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
        found = _of_target(model, datasets, target, own, most_samples, insists)
        rows += [row._replace(metric=f"{split}/{prefixes[target]}{row.metric}") for row in found]
    return rows


def _of_target(
    model: TorchModel,
    datasets: Sequence[Dataset],
    target: str,
    metric: str,
    most_samples: int | None,
    insists: bool,
) -> list[Importance]:
    dataset, weights = datasets[0], [_work_per_node(member, target) for member in model.members]
    order = np.random.default_rng(0).permutation(len(dataset))  # A file may be sorted by label.
    sizes = (np.stack(list(map(own.sizes, range(1 + own.samples.levels)))) for own in datasets)
    work = np.sum(list(map(_work, weights, sizes)), 0)[order].cumsum()

    def drawn(budget: float) -> Views:
        """The samples that one pass of so much work reads, or as many as were asked for."""
        count = max(_FEWEST_UNITS, np.count_nonzero(work <= budget))
        if most_samples:
            count = max(1, np.count_nonzero(dataset.sizes(0)[order].cumsum() <= most_samples))
        return views_of(model, [own.select(np.sort(order[:count])) for own in datasets], target)

    passes = 1 + len(_shuffles(drawn(0)))
    has_two_rounds = not most_samples and passes > 2 * _CONFIRMED and work[-1] * passes > _WORK
    budget = _WORK / 2 if has_two_rounds else _WORK
    trial = _Trial(model, target, views := drawn(budget / passes), metric)
    if trial.metric != metric and trial.score is not None and insists:
        raise HiernnError(
            f"This model has no metric '{metric}', or these samples' labels leave it undefined. "
            f"They give {', '.join(sorted(trial.scores))}."
        )
    if trial.score is None:
        return []

    counts = ([*map(view.count, range(1 + view.levels))] for view in views)
    one_pass = sum(map(_work, weights, map(np.array, counts)))
    shuffles, affordable = _shuffles(views), int(budget // max(1, one_pass))
    # Where even the fewest samples are far too long, a measurement's rarer names go unmeasured.
    most = max(2 * affordable, 2 * _CONFIRMED, sum(not shuffle.name for shuffle in shuffles))
    if not most_samples and (left_out := len(shuffles[most:])):
        _log.info(f"importance: the samples are long, so {left_out} rarer names are left out")
        shuffles = shuffles[:most]
    repeats = min(max(1, affordable // (1 + len(shuffles))), _MOST_REPEATS)
    rows, movements = map(
        list, zip(*(trial.measure(one, repeats) for one in shuffles), strict=True)
    )
    if has_two_rounds and len((larger := drawn(budget / (1 + _CONFIRMED)))[0]) > len(views[0]):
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


def _work(per_node: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Plain text is stored as one level, which then stands for those that its segments add."""
    return per_node @ counts.take(range(len(per_node)), 0, mode="clip")


class _JointShuffle(NamedTuple):
    input: str
    name: str
    of_members: list[Shuffle | None]  # A member that does not read the input has none.


def _shuffles(views: Views) -> list[_JointShuffle]:
    each = [{(one.input, one.name): one for one in shuffles_of(view)} for view in views]
    keys = sorted(dict.fromkeys(key for own in each for key in own), key=lambda key: bool(key[1]))
    return [_JointShuffle(*key, [own.get(key) for own in each]) for key in keys]


class _Trial:
    """One set of samples, on which shuffles are measured.

    Attributes:
        scores: the metrics that are defined on the samples as they are.
        metric: the one that was asked for if it is among those, and else the loss.
        score: that metric's, or None if the samples have no labels.
    """

    def __init__(self, model: TorchModel, target: str, views: Views, metric: str) -> None:
        self._model, self._target, self._views = model, target, views
        source = views[0].source
        if len(views) > 1:  # An ensemble's labels have the classes of all members.
            source = source.with_schema(source.schema.with_targets(model.schema.targets.values()))
        self._source = source
        # The next tokens come from an input, and stay in place when that input is shuffled.
        batches = self._batches(views) if model.schema.predicts_next else ()
        self._labels = [labelled.targets for labelled, _ in batches]
        scores, self._outputs = self._scored(views, ["loss"] if metric == "loss" else None)
        self.scores = scores.keys() - {"count"}
        self.metric = metric if metric in self.scores else "loss"
        self.score = scores[self.metric] if self.metric in self.scores else None

    def measure(self, shuffle: _JointShuffle, repeats: int) -> tuple[Importance, float]:
        """The shuffle's row, and how far it moves the predictions in all."""
        assert self.score is not None
        sign, losses = 1 if is_minimized(self.metric) else -1, []
        for seed in range(repeats):
            # With one seed, members that cut the samples alike get the same shuffle.
            shuffled = [
                own.apply(view, np.random.default_rng(seed)) if own else view
                for view, own in zip(self._views, shuffle.of_members, strict=True)
            ]
            scores, outputs = self._scored(shuffled, [self.metric])
            losses.append(sign * (scores[self.metric] - self.score))
        mean = _rounded(statistics.fmean(losses))
        spread = _rounded(statistics.stdev(losses)) if repeats > 1 else None
        about = self.metric, _rounded(self.score), len(self._views[0])
        row = Importance(shuffle.input, shuffle.name, mean, spread, *about)
        return row, float(np.nansum(np.abs(outputs - self._outputs)))

    def _batches(self, views: Views) -> Iterator[tuple[Arrays, list[Arrays]]]:
        """Each labelled batch; and of an ensemble, the same samples as each member reads them."""
        members = [view.as_dataset() for view in views] if len(views) > 1 else []
        dataset, items = self._source.holding(views[0].samples), _BATCH_ITEMS
        if not any(member.network.needs_rnn for member in self._model.members):
            items = _SUMMARIES_BATCHES * dataset.evaluation_items
        for labelled in dataset.batches(max_items=items):
            assert labelled.places
            yield labelled, [own.select(labelled.places.units).batch() for own in members]

    def _scored(self, views: Views, names: list[str] | None) -> tuple[dict[str, float], np.ndarray]:
        """The scores, and each target's loss."""
        scorer, losses = Scorer(self._model.tasks[self._target], names), [np.zeros(0)]
        for index, (arrays, of_members) in enumerate(self._batches(views)):
            labelled = arrays._replace(targets=self._labels[index]) if self._labels else arrays
            for table in self._model.predictions(labelled, self._target, of_members):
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
