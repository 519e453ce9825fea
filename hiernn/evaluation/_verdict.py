"""What a run ends with: why it stopped, its metrics with their intervals, and a verdict in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from hiernn.evaluation._bootstrap import Estimate, Part, Scored, estimates
from hiernn.evaluation._calibration import FEW_OF_A_CLASS
from hiernn.tasks import Predictions, Task, is_minimized

FEW_LABELS = 100  # With fewer validation labels, a run warns, and by default does not calibrate.
_FEW_KEYS = 10  # An interval from fewer is too rough to decide by.
_OUTLIERS = 5
_NO_TEST = (
    "With no test data there is no verdict, since the validation data also tuned the model. Give "
    "data.test, or set data.folds."
)

Outcome = Literal["better", "worse", "too close"]

_SPLIT_NAMES = {"val": "validation", "test": "test"}
_HEADLINES: dict[Outcome, str] = {
    "better": "The model is better than the simple rival.",
    "worse": "The model is worse than the simple rival.",
    "too close": "The model and the simple rival are too close to tell apart.",
}


@dataclass(frozen=True)
class Ending:
    """Epochs count as in curves.csv, so the end of the first is 1.

    Attributes:
        cause: why training stopped, in words that follow "because".
        monitor: the metric that chose the kept weights, or None if nothing was validated.
        has_run_its_course: it reached its limit of patience, epochs or steps.
    """

    cause: str
    kept_epoch: float
    last_epoch: float
    monitor: str | None
    has_run_its_course: bool

    @property
    def reason(self) -> str:
        return f"Training stopped at epoch {_spelled(self.last_epoch)}, because {self.cause}."

    def in_words(self) -> str:
        if self.monitor is None:
            return f"{self.reason} With no validation, the last weights were kept."
        kept = f"The weights of epoch {_spelled(self.kept_epoch)} were kept"
        if self.kept_epoch < self.last_epoch:
            return f"{self.reason} {kept}, as they had the best {self.monitor}."
        return f"{self.reason} {kept}. They had the best {self.monitor}, so more training may help."


def _spelled(epoch: float) -> str:
    return f"{round(epoch, 2):g}"


@dataclass(frozen=True)
class RivalNote:
    """Which rival a score has.

    Attributes:
        remark: a sentence or two, if it was skipped, replaced, or fitted on a part of the data.
        others: by name, the weaker rivals' predictions for the test data.
    """

    name: str
    remark: str = ""
    is_skipped: bool = False
    others: Mapping[str, Predictions] = field(default_factory=dict)

    @classmethod
    def skipped(cls, reason: str) -> Self:
        return cls("", f"The simple rival was skipped, because {reason}.", is_skipped=True)


@dataclass(frozen=True)
class Verdict:
    """`caveat` is a sentence on what weakens the comparison, if anything does."""

    split: str
    metric: str
    outcome: Outcome
    model: Estimate
    rival: Estimate
    difference: Estimate
    rival_name: str
    caveat: str = ""

    @property
    def headline(self) -> str:
        return _HEADLINES[self.outcome]

    def in_words(self) -> str:
        figures = (
            f"Its {_SPLIT_NAMES[self.split]} {self.metric} is {self.model.in_words()}, against "
            f"{self.rival.in_words()} for {self.rival_name}. The difference is "
            f"{self.difference.in_words(is_signed=True)}."
        )
        brackets = "" if self.difference.low is None else "Brackets give 95% intervals."
        return " ".join(filter(None, [self.headline, figures, brackets, self.caveat]))


@dataclass(frozen=True)
class Judgement:
    """Of one target.

    Attributes:
        parts: those of "val" and "test" that have labelled targets.
        metric: the one that sums up the task, and that the verdict rests on.
        rival: None if no rival was asked for.
    """

    parts: dict[str, Part]
    metric: str
    rival: RivalNote | None = None
    verdict: Verdict | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def main(self) -> Part | None:
        return self.parts.get("test") or self.parts.get("val")


@dataclass(frozen=True)
class Results:
    """Of a run, or of one evaluation.

    Attributes:
        scores: the model's own, by names such as `test/auroc`.
        judgements: by target.
    """

    scores: Mapping[str, float]
    judgements: Mapping[str, Judgement]
    ending: Ending | None = None

    @cached_property
    def metrics(self) -> dict[str, float]:
        """What metrics.json holds: the scores, the rival's, their differences, and all intervals."""
        found = dict(self.scores)
        parts = (pair for judgement in self.judgements.values() for pair in judgement.parts.items())
        for split, part in parts:
            sides = {"": part.model, "baseline/": part.rival, "difference/": part.difference}
            for side, own in sides.items():
                for name, (value, low, high) in own.items():
                    found[key := f"{side}{split}/{part.scored.task.prefix}{name}"] = value
                    if low is not None and high is not None:
                        found |= {f"{key}_low": low, f"{key}_high": high}
        return found

    @property
    def headline(self) -> str:
        """The verdict in a sentence, or in a line for each target. It is empty if there is none."""
        named = self._named().items()
        return "\n".join(name + own.verdict.headline for name, own in named if own.verdict)

    @property
    def warnings(self) -> list[str]:
        return [name + text for name, own in self._named().items() for text in own.warnings]

    def in_words(self) -> list[str]:
        """The paragraphs that a run ends with, but for the `warnings`. The verdict is the last."""
        paragraphs = [self.ending.in_words()] if self.ending else []
        for name, own in self._named().items():
            texts = own.rival and own.rival.remark, own.verdict and own.verdict.in_words()
            paragraphs += [name + text for text in texts if text]
        return paragraphs

    def _named(self) -> dict[str, Judgement]:
        """By what a sentence about the target begins with."""
        are_several = len(self.judgements) > 1
        return {f"{name}: " if are_several else "": own for name, own in self.judgements.items()}


def judge(
    task: Task,
    splits: Mapping[str, Scored],
    scores: Mapping[str, float],
    rival: RivalNote | None = None,
) -> Judgement:
    """`scores` are the model's own on the whole splits, by names such as `test/auroc`."""
    parts = {}
    for split, scored in splits.items():
        own = {key.removeprefix(f"{split}/{task.prefix}"): value for key, value in scores.items()}
        parts[split] = estimates(scored, own, own)
    split = "test" if "test" in parts else "val"
    choices = task.verdict_metrics
    at_hand = (parts[split].difference or parts[split].model) if parts else {}
    metric = next((name for name in choices if name in at_hand), choices[0])
    verdict = None
    if rival and parts and metric in parts[split].difference:
        if split == "test":
            verdict = _verdict(parts[split], metric, rival)
        else:
            rival = replace(rival, remark=f"{rival.remark} {_NO_TEST}".strip())
    warnings = _of_few_labels(splits["val"]) if "val" in splits else []
    warnings += _of_outliers(split, splits[split]) if "rmse" in at_hand else []
    return Judgement(parts, metric, rival, verdict, warnings)


def _verdict(part: Part, metric: str, rival: RivalNote) -> Verdict:
    scored, difference, caveats = part.scored, part.difference[metric], []
    outcome = _outcome(metric, difference)
    if (keys := len(np.unique(scored.places.keys))) < _FEW_KEYS:
        outcome = "too close"
        caveats.append(f"It takes {_FEW_KEYS} outermost keys to tell, and this split has {keys}.")
    # Random guesses have a higher F1 than a constant, so there the ranking must be better too.
    test = "auroc" if metric.startswith("f1") and "auroc" in part.model else metric
    for name, other in rival.others.items() if outcome == "better" else ():
        lead = estimates(replace(scored, rival=other), [test]).difference.get(test)
        if lead and _outcome(test, lead) != "better":
            outcome = "too close"
            caveats.append(f"Its {test} is not clearly better than that of {name}.")
    if scored.share < 1:
        caveats.append(f"They are compared on {len(scored):,} of the targets, drawn at random.")
    figures = part.model[metric], part.rival[metric], difference
    return Verdict("test", metric, outcome, *figures, rival.name, " ".join(caveats))


def _outcome(metric: str, difference: Estimate) -> Outcome:
    _, low, high = difference
    if low is None or high is None or low <= 0 <= high:
        return "too close"
    return "better" if (high < 0) == is_minimized(metric) else "worse"


def _of_outliers(split: str, scored: Scored) -> list[str]:
    """No resample can show how large the errors are that are too rare to be in the split."""
    keys = np.unique(scored.places.keys, return_inverse=True)[1]
    squares = np.bincount(keys, np.nansum((scored.model.values - scored.truth) ** 2, 1))
    share = np.sort(squares)[-_OUTLIERS:].sum() / max(squares.sum(), np.finfo(float).tiny)
    if len(squares) < FEW_LABELS or share < 0.5:
        return []
    return [
        f"{_OUTLIERS} keys have {share:.0%} of the squared error in the {_SPLIT_NAMES[split]} data, "
        "so the intervals of rmse and r2 may be too narrow. Judge by mae, or score more keys."
    ]


def _of_few_labels(val: Scored) -> list[str]:
    count, advice = len(val), "Its scores, and the choice of the epoch, may be luck."
    if val.share < 1:
        return []
    if count < FEW_LABELS:
        labels = "1 label" if count == 1 else f"{count} labels"
        return [f"The validation data has only {labels}. {advice}"]
    if val.task.is_binary:
        counts = np.bincount(val.truth, minlength=2)[:2]
        if counts.min() < FEW_OF_A_CLASS:
            rare = val.model.classes[int(counts.argmin())]
            return [f"The validation data has only {counts.min()} labels of {rare!r}. {advice}"]
    return []
