"""The page of a run or an evaluation, with a chapter for each target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import yaml

from hiernn.data import DataModule, LevelKey, Target
from hiernn.evaluation import Judgement, Results, Scored, Verdict
from hiernn.inference import Importance, TorchModel
from hiernn.report._figures import TEMPLATES, Banner, Cell, Figure, IntervalPlot, Section, Table
from hiernn.report._kinds import view_for
from hiernn.report._learning import CurveRows, learning_curve, over_epochs, throughput
from hiernn.report._mistakes import Mistake, worst_mistakes
from hiernn.report._scores import banded, headline_plot, importance_bars, score_tables
from hiernn.report._wording import SPLIT_NAMES, counted, listed, quoted, term_for, visible
from hiernn.tasks import own_metrics

_MOST_INPUTS = 7  # on the first screen
_MOST_CUTOFFS, _MOST_LENGTHS = 8, 5  # bands
_HEADLINES = {
    "better": "Better than the simple rival",
    "worse": "Worse than the simple rival",
    "too close": "Too close to tell apart from the simple rival",
}


@dataclass(frozen=True)
class ReportInputs:
    """
    Attributes:
        name: what the page is about, such as `Run retail`.
        data: None if it could not be read. The results are then only the run's stored scores.
        curves: are empty for an evaluation.
        title: the user's own heading, above the question.
        members: the same data as each member reads it, if the model is an ensemble.
    """

    name: str
    config: Mapping[str, Any]
    model: TorchModel
    data: DataModule | None
    results: Results
    importance: Sequence[Importance]
    curves: CurveRows = ()
    title: str | None = None
    members: Sequence[DataModule] = ()


def run_pages(inputs: ReportInputs, mistakes_name: str) -> tuple[str, str]:
    """The report, which names no sample and may be passed on; and the page of the worst mistakes."""
    chapters = [_Chapter(inputs, target) for target in inputs.model.schema.targets.values()]
    report = TEMPLATES.get_template("run.html").render(
        title=inputs.name,
        heading=inputs.title,
        chapters=chapters,
        mistakes=mistakes_name if inputs.data else None,
        throughput=throughput({"": inputs.curves}),
        config=yaml.safe_dump(
            dict(inputs.config), sort_keys=False, allow_unicode=True, default_flow_style=None
        ),
    )
    mistakes = TEMPLATES.get_template("mistakes.html").render(title=inputs.name, chapters=chapters)
    return report, mistakes


class _Chapter:
    """All that the page says of one target. The template calls the public methods."""

    def __init__(self, inputs: ReportInputs, target: Target) -> None:
        self._inputs, self._schema, self._target = inputs, inputs.model.schema, target
        self._view, self._prefix = view_for(target), self._schema.prefix(target.name)
        self._metrics = own_metrics(inputs.results.metrics, self._prefix)
        monitor = "loss" if self._prefix else inputs.config["task"]["monitor"].removeprefix("val/")
        self._judgement = inputs.results.judgements.get(target.name) or Judgement({}, monitor)
        self._metric = self._judgement.metric
        keys = (f"{split}/{self._metric}" for split in ("test", "val"))
        self._headline = next((key for key in keys if key in self._metrics), None)
        self._importance = [
            row
            for row in inputs.importance
            if row.metric.partition("/")[2].startswith(self._prefix)
        ]

    def question(self) -> str:
        schema, target = self._schema, self._target
        if schema.schedule and (outcome := schema.outcome_of(target)):
            schedule, asked = schema.schedule, self._noun(0)
            if schedule.active:
                asked += f" with an event in the last {schedule.active.in_words()}"
            return f"For each {asked}, {outcome.in_words(schedule.window_in_words())}?"
        return (self._view.forecast if target.shift else self._view.question).format(
            target=quoted(target.name),
            place=self._noun(target.model_depth),
            text="the text" if schema.is_plain_text else quoted(schema.fields[0].name),
        )

    def about(self) -> str:
        """The sources and their dates, and what the model reads of them."""
        schema, keys, data = self._schema, self._inputs.config["data"], self._inputs.data
        paths = [path for split in SPLIT_NAMES for path in keys.get(split) or ()]
        names = dict.fromkeys(visible(PurePath(path).name) for path in paths)
        text = f"Data: {listed(list(names), most=3) or 'the demo, which is synthetic'}"
        spans = [split.store.manifest.coverage for split in data.splits.values()] if data else []
        times = [time for span in spans if span for time in (span.first, span.last)]
        if schema.cutoffs and times:
            ends = map(schema.cutoffs.clock.spell, (min(times), max(times)))
            first, last = (str(end).partition("T")[0] for end in ends)
            text += f", with events from {first} to {last}"
        members = self._inputs.model.members
        if not schema.is_plain_text:
            # The demo's config names no inputs.
            inputs = dict.fromkeys(
                name
                for member in members
                for name in member.config["data"].get("inputs")
                or [field.name for field in member.schema.fields]
            )
            reader = f"The ensemble of {len(members)} models" if len(members) > 1 else "The model"
            text += f". {reader} reads {listed(list(map(visible, inputs)))}"
        return text + (", up to each cutoff." if schema.cutoffs else ".")

    def banner(self) -> Banner:
        judgement, warnings = self._judgement, list(self._judgement.warnings)
        verdict, rival, main = judgement.verdict, judgement.rival, judgement.main
        if not self._inputs.data:
            warnings.append("The data cannot be read, so this page has only what the run stored.")
        is_kept = self._inputs.config["data"].get("allow_leakage")
        fate = "Its scores may be too high." if is_kept else "They are left out of its scores."
        for split in ("test", "val"):
            if seen := int(self._inputs.results.metrics.get(f"{split}/trained_on", 0)):
                shared = f"The {SPLIT_NAMES[split]} data shares {counted(seen, 'sample')}"
                warnings.append(f"{shared} with training. {fate}")
        if main and main.scored.share < 1:
            cases = len(main.scored)
            warnings.append(f"The charts rest on {cases:,} of the cases, drawn at random.")
        if self._schema.is_pretraining:
            return Banner("Pretrained", "Judge it by a run that starts from it (init).", warnings)
        if verdict and rival:
            about = f"The rival is {rival.name}, fitted on the same data."
            text = " ".join(filter(None, [_compared(verdict), about, rival.remark, verdict.caveat]))
            return Banner(_HEADLINES[verdict.outcome], text, warnings, verdict.outcome)
        if not self._headline:
            return Banner("Not scored", "There is no held-out score to judge it by.", warnings)
        if f"baseline/{self._headline}" in self._metrics:
            return Banner("No verdict", "It takes the data to compare the two fairly.", warnings)
        text = "A score alone does not say whether a simpler model would do as well."
        if rival:
            text += f" The rival would be {rival.name}. {rival.remark}"
        return Banner("Not compared with a simple rival", text, warnings)

    def overview(self) -> list[Figure]:
        rows = self._importance
        if any(row.name for row in rows):
            # The measurements by name say more than their two columns do as a whole.
            columns = self._inputs.config["data"].get("name_value") or ()
            rows = [row for row in rows if row.name or row.input not in columns]
        result = headline_plot(self._metrics, self._headline) if self._headline else None
        figures = [result, importance_bars(rows[:_MOST_INPUTS]), self._data_table()]
        return [figure for figure in figures if figure]

    def sections(self) -> Iterator[Section]:
        if main := self._judgement.main:
            yield from self._view.sections(main.scored)
            yield self._breakdowns(main.scored)
        tables = score_tables(self._metrics, self._meaningful(), explains=True)
        yield Section("All the scores", "The range under a score is its 95% interval.", tables)
        if ending := self._inputs.results.ending:
            yield Section("How training went", ending.in_words(), self._learning(ending.kept_epoch))

    def every_input(self) -> Figure | None:
        """If the first screen has no room for them all."""
        return importance_bars(self._importance) if len(self._importance) > _MOST_INPUTS else None

    def mistakes(self) -> tuple[str, list[Mistake]]:
        """Studying the test data's mistakes is a way of tuning on it, so validation's come first."""
        model, data, parts = self._inputs.model, self._inputs.data, self._judgement.parts
        if not (data and parts):
            return "", []
        split = "val" if "val" in parts else "test"
        datasets = [own.datasets[split] for own in self._inputs.members or [data]]
        found = worst_mistakes(model, datasets, parts[split].scored, self._noun(0))
        return SPLIT_NAMES[split], list(found)

    def _noun(self, depth: int) -> str:
        """What the user calls a sample, a group or an item: its key column, if it has one."""
        keys = [LevelKey.parse(entry) for entry in self._schema.table.levels]
        if depth < len(keys) and not keys[depth].count:
            return visible(keys[depth].column)
        return self._schema.node_name(depth)

    def _data_table(self) -> Table:
        counts = {split: int(self._metrics.get(f"{split}/count", 0)) for split in SPLIT_NAMES}
        rows: list[list[str | Cell]] = [
            [Cell(SPLIT_NAMES[split].title(), self._origin(split)), f"{count:,}"]
            for split, count in (counts | {"train": self._target.labelled}).items()
            if count
        ]
        is_token = self._target.kind == "next_token"
        case = "token" if is_token else self._noun(self._target.model_depth)
        if self._schema.cutoffs:
            case += " at one cutoff: a time at which the question is asked"
        return Table("The data", f"A case is one {case}.", ["Part", "Cases"], rows)

    def _origin(self, split: str) -> str:
        """A few words on which cases a split has."""
        layout, data = self._schema.cutoffs, self._inputs.data
        is_read = data is not None and split in data.datasets
        if layout and data and is_read:
            return layout.clock.spell_all(data.datasets[split].cutoffs.tolist())
        if layout and layout.schedule and split in layout.schedule.cutoffs:
            return layout.clock.spell_all(layout.schedule.cutoffs[split])
        if split == "train" and self._target.shift:
            return "with each history's first, which is read but not predicted"
        # The terminal gives the whole of it, and the first clause is enough here.
        return re.split("[,:] ", data.splits[split].origin)[0] if data and is_read else ""

    def _breakdowns(self, scored: Scored) -> Section:
        """The headline metric on parts of the cases, so that drift and weak spots show."""
        metric, places, plots = self._metric, scored.places, []
        term = term_for(metric)
        if (layout := self._schema.cutoffs) and not np.isnan(places.cutoffs).any():
            rows = banded(scored, metric, places.cutoffs, _MOST_CUTOFFS, layout.clock.spell)
            note = "A trend suggests that the data is drifting."
            plots.append(IntervalPlot("By cutoff", note, term, rows))
        rows = banded(scored, metric, places.lengths, _MOST_LENGTHS, "{:,}".format)
        extent = "up to the case's own" if self._target.model_depth else "that the model read"
        note = f"The length counts each {self._noun(1)} {extent}."
        plots.append(IntervalPlot("By length of history", note, term, rows))
        lead = "on parts of the same cases. The band around a dot is the model's 95% interval."
        plots = [plot for plot in plots if len(plot.rows) > 1]
        return Section("Where it does well, and where less so", f"{term.name}, {lead}", plots)

    def _meaningful(self) -> list[str]:
        """The names of the headline and of the kind's own metrics. Only recall is shown at every K."""
        names = dict.fromkeys(key.rpartition("/")[2] for key in self._metrics)
        ks = [name.removeprefix("recall@") for name in names if re.fullmatch(r"recall@\d+", name)]
        own = []
        for family in self._view.metrics:
            usual = [self._metric.partition("@")[2] if family.endswith("@") else ""]
            own += [family + k for k in (ks if family == "recall@" else usual)]
        return own if self._metric in own else [self._metric, *own]

    def _learning(self, kept: float) -> Sequence[Figure]:
        """The loss, and the headline metric. One of them is the monitored one."""
        rows = [own_metrics(row, self._prefix) for row in self._inputs.curves]
        validation = learning_curve(rows, "val/loss", "validation", "model")
        training = learning_curve(rows, "train/loss", "training", "faint")
        note = "If it falls in training but rises in validation, the model is learning by heart."
        charts = over_epochs("loss", note, [validation, training], kept)
        key = "val/accuracy" if self._metric == "loss" else f"val/{self._metric}"
        scores = learning_curve(rows, key, "", "model")
        return charts + over_epochs(key, "On the validation data.", [scores], kept)


def _compared(verdict: Verdict) -> str:
    term, (_, low, high) = term_for(verdict.metric), verdict.difference
    text = (
        f"On the {SPLIT_NAMES[verdict.split]} data, the model's {term.in_sentence} is "
        f"{term.spell(verdict.model.value)} and the rival's is {term.spell(verdict.rival.value)}."
    )
    if low is None or high is None:
        return text
    ends = " to ".join(term.spell_change(end, max(-low, high)) for end in (low, high))
    text += f" On the same cases, the difference has a 95% interval of {ends}"
    if term.is_share:
        text += " points"
    if verdict.outcome != "too close":
        return f"{text}, so it is unlikely to be luck."
    return f"{text}, so either could be the better." if low <= 0 <= high else f"{text}."
