"""A set that is yet to come: a sigmoid for each class, of which a step computes only a few."""

# Its network gives `SetScores` where the other tasks have a tensor of logits.
# mypy: disable-error-code="override"

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torchmetrics import Metric

from hiernn.data import MOST_CLASSES, NextSet, Schema
from hiernn.errors import HiernnError
from hiernn.nn import BLOCK_TARGETS, CRF, SetHead, SetScores
from hiernn.ragged import REPEAT_FEATURES, UNLABELLED, Batch, on_host
from hiernn.training._settings import ModelSettings
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks.base import Decoded, Scores, target_of, widened
from hiernn.training._tasks.forecast import by_own_counts, labelled_pairs, most_popular, set_hits
from hiernn.training._tasks.multilabel import Multilabel
from hiernn.training._tasks.set_cells import Cells

_TRAINING_DRAWS = 1_024
_FEW_CLASSES = 100  # Of so few, each probability matters more than their order.
_SIZE_POWER = 0.7  # At 1, recall gains little more, and the probabilities get worse.
_LEAST_RECENCY = 0.05  # It keeps the early groups of a long history in use.
# A step scores all of a sample's most recent targets, unless that would pass its budget.
_RECENT_TARGETS = 16
_TARGETS_A_STEP = 512
_PRIOR_COUNT = 1  # Each class is taken to have been in so many more sets.


def set_head(schema: Schema, settings: ModelSettings) -> Callable[[int, int], SetHead] | None:
    """What builds the head, if the target is a next set."""
    target, evidence = schema.target, settings.head.next_set
    if not isinstance(target, NextSet):
        return None
    if evidence == "history" and not target.source:
        raise HiernnError(
            "model.head.next_set=history needs the target's column as a category in data.inputs."
        )
    counts = torch.tensor(target.class_counts) + _PRIOR_COUNT
    prior = (counts / (target.labelled + 2 * _PRIOR_COUNT)).logit(1e-7).clamp(max=4)
    features = REPEAT_FEATURES if target.source and evidence != "rnn" else 0
    return partial(SetHead, prior=prior, features=features, reads_context=evidence != "history")


class SetRanking(Multilabel):
    """The loss is that of `Multilabel`, with an unbiased estimate of what most classes add to it.

    The classes in a target or in its history are scored exactly. Of all the others a step draws a
    sample, and weighs each by the inverse of its chance of being drawn.
    """

    target_kind = "next_set"
    can_calibrate = False

    popularity: Tensor
    popular: Tensor

    def __init__(self, schema: Schema, settings: TaskSettings) -> None:
        super().__init__(schema, settings)
        assert isinstance(schema.target, NextSet)
        self._usual_top_k = schema.target.usual_top_k
        self._is_small = schema.outputs <= MOST_CLASSES
        monitored = settings.monitor.removeprefix("val/")
        if not self._is_small and monitored != "loss" and monitored in self.monitorable:
            raise HiernnError(
                f"task.monitor={settings.monitor} is measured for up to {MOST_CLASSES:,} classes, "
                f"and there are {schema.outputs:,}. Choose val/loss, val/recall@10 or val/ndcg@10."
            )
        counts = torch.tensor(schema.class_counts)
        self._usual_size = max(1, int(counts.sum()) / schema.labelled)
        # Popular classes add the most to the loss, but rare ones must be drawn now and then too.
        # These are no buffers, so they stay on the host, where a step chooses what to score.
        self._shares = (16 * (counts + 1) ** 0.75).long()
        self._cumulative = self._shares.cumsum(0)
        constants = {
            "popularity": counts,
            "popular": most_popular(schema.class_counts, max(self._ks, default=0)),
        }
        for name, values in constants.items():
            self.register_buffer(name, values, persistent=False)

    def loss(self, logits: SetScores, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        target = on_host(target_of(batch))
        is_labelled, ages = target[:, 0] != UNLABELLED, self._ages(batch)
        count = logits.sent(is_labelled.sum())
        is_kept, stands_for = self._thinned(is_labelled, ages)
        scores, sets = logits[is_kept], target[is_kept]
        drawn = self._drawn(_TRAINING_DRAWS, float(torch.rand(())))
        cells = Cells.of(scores, sets, *drawn)
        losses = partial(
            cells.losses, weights=self.weights, smoothing=self._settings.label_smoothing
        )
        if scores.outputs <= _FEW_CLASSES:
            return losses().sum(), count
        # The ranking learns from the emphasised loss. That biases its probabilities, so each
        # target's shift learns from the plain loss, which is also the value that is reported.
        emphasis = logits.sent(self._emphasis(sets, ages[is_kept]) * stands_for)
        stands_for = logits.sent(stands_for)
        emphasised = (losses(-scores.shifts) * emphasis).sum()
        plain = (losses(scores.shifts - scores.shifts.detach(), is_fixed=True) * stands_for).sum()
        return plain + (emphasised - emphasised.detach()), count

    def decode(self, logits: SetScores, batch: Batch, crf: CRF | None) -> Decoded:
        return self.ranked(logits)

    def ranked(self, logits: SetScores, top_k: int | None = None) -> Decoded:
        """The best classes. With no `top_k`, each class of a small catalogue has its column."""
        if top_k := top_k or self._usual_top_k:
            best, classes = logits.top(top_k)
            return Decoded(best.sigmoid(), classes=classes)
        return Decoded(widened(_in_full(logits)).sigmoid())

    def metrics(self) -> dict[str, Metric]:
        return (self._class_metrics() if self._is_small else {}) | self._ranking_metrics()

    def terms(self, logits: SetScores, batch: Batch, crf: CRF | None) -> dict[str, Tensor]:
        """The metrics of the ranking are left to `ranking_scores`."""
        target, drawn = target_of(batch), self._drawn(MOST_CLASSES, phase=0.5)
        losses = torch.zeros(len(target), device=logits.device)
        for rows in (target[:, 0] != UNLABELLED).nonzero()[:, 0].split(BLOCK_TARGETS):
            losses[rows] = Cells.of(logits[rows], target[rows], *drawn).losses().float()
        return {"loss": losses}

    def update(self, scores: Scores, logits: SetScores, batch: Batch, crf: CRF | None) -> None:
        target = target_of(batch)
        is_labelled = target[:, 0] != UNLABELLED
        scores.tally(is_labelled)
        logits, sets = logits[is_labelled], target[is_labelled]
        # The draw is always the same, and a small catalogue is drawn whole.
        drawn = self._drawn(MOST_CLASSES, phase=0.5)
        for start in range(0, max(len(sets), 1), BLOCK_TARGETS):
            rows = slice(start, start + BLOCK_TARGETS)
            total = Cells.of(logits[rows], sets[rows], *drawn).losses().sum()
            scores.add("loss", total, len(sets[rows]))
            if self._is_small:
                marks = _marks(sets[rows], logits.outputs + len(batch.unseen_labels))
                self._update_by_class(scores, _in_full(logits[rows]), marks)
        if self._ks:
            baseline = self._baseline(batch)
            ranked = baseline.new_zeros(len(target), min(max(self._ks), logits.outputs))
            ranked[is_labelled] = logits.top(max(self._ks))[1]
            scores.add("recall", set_hits(ranked, batch), set_hits(baseline, batch))

    def _ages(self, batch: Batch) -> Tensor:
        """In a forecast, 1 for a sample's last target, 2 for the one before, and so on. Else 1."""
        target, offsets = target_of(batch), batch.offsets[0]
        if not self._schema.target.shift:
            return torch.ones(len(target), dtype=torch.int64)
        ages = offsets[1:].repeat_interleave(offsets.diff()) - 1 - torch.arange(len(target))
        return ages.clamp(min=1)

    def _thinned(self, is_labelled: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """Which targets a step scores, and how many each of those stands for.

        The targets of one long history are much alike, and each has very many repeats.
        """
        if self._schema.outputs <= _FEW_CLASSES:
            return is_labelled, torch.ones_like(ages[is_labelled])
        chances = is_labelled * (_RECENT_TARGETS / ages).clamp(max=1)
        chances *= _TARGETS_A_STEP / chances.sum().clamp(min=_TARGETS_A_STEP)
        is_kept = torch.rand_like(chances) < chances
        return is_kept, 1 / chances[is_kept]

    def _emphasis(self, sets: Tensor, ages: Tensor) -> Tensor:
        """How much each target counts in learning to rank.

        A member of a small set is a greater share of its recall. And a sample's latest groups are
        the most like the one that is yet to come.
        """
        sizes = (sets >= 0).sum(1)
        smallness = (sizes > 0) * (self._usual_size / sizes.clamp(min=1)) ** _SIZE_POWER
        return smallness * (1 / ages + _LEAST_RECENCY)

    def _drawn(self, draws: int, phase: float) -> tuple[Tensor, Tensor]:
        """Some distinct classes in rising order, and how many each stands for.

        The draws are evenly spaced along the classes' shares, which makes them vary little.
        """
        classes = len(self._shares)
        if classes <= draws:
            return torch.arange(classes), torch.ones(classes)
        spacing = self._cumulative[-1].double() / draws
        points = (torch.arange(draws, dtype=torch.float64) + phase) * spacing
        found = torch.searchsorted(self._cumulative, points.long(), right=True).unique()
        return found, (spacing / self._shares[found]).clamp(min=1).float()

    def _baseline(self, batch: Batch) -> Tensor:
        """The sample's own favourites, where a tie goes to the more popular."""
        pairs = labelled_pairs(batch)
        pairs = pairs[pairs[:, 1] < len(self.popularity)]
        pairs = pairs[self.popularity[pairs[:, 1]].argsort(descending=True, stable=True)]
        return by_own_counts(pairs, len(target_of(batch)), self.popular, len(self.popular))


def _in_full(scores: SetScores) -> Tensor:
    """The logits of a small catalogue, which is a single block."""
    logits = scores.queries.new_empty(len(scores), scores.outputs)
    for rows, first, block in scores.blocks():
        logits[rows, first : first + block.shape[1]] = block
    return logits


def _marks(sets: Tensor, classes: int) -> Tensor:
    marks = torch.zeros(len(sets), classes, dtype=torch.bool, device=sets.device)
    marks[(sets >= 0).nonzero()[:, 0], sets[sets >= 0]] = True
    return marks
