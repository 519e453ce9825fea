"""The page of a sweep or a search, with its settings side by side; and its notebook cell."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from hiernn.evaluation import Estimate
from hiernn.report._figures import (
    TEMPLATES,
    Banner,
    Cell,
    IntervalPlot,
    Row,
    Section,
    Table,
    estimate_in,
)
from hiernn.report._learning import HUES, CurveRows, compared_runs, throughput
from hiernn.report._wording import SPLIT_NAMES, counted, listed, sentence, term_for, visible

# A loss means little to a reader, so the first of these that the jobs have is shown beside it.
_PLAINER = ("span_f1", "ndcg@10", "f1_micro", "auroc", "rmse", "accuracy")
_MOST_RANKED_TRIALS = 8

_Mean = Mapping[str, Any]  # a row of the leaderboard: the swept keys, and then mean scores


class Job(NamedTuple):
    """
    Attributes:
        folder: within the sweep's.
        settings: the value of each key that differs between the jobs.
        is_pruned: None unless it is a trial of a search.
    """

    folder: str
    settings: Mapping[str, str]
    metrics: Mapping[str, float]
    curves: CurveRows
    error: str | None
    is_pruned: bool | None

    @property
    def name(self) -> str:
        """A search's trials differ in too many keys to be named by them."""
        if self.is_pruned is not None:
            return f"trial {visible(self.folder)}"
        return _name_of(self.settings) or f"job {self.folder}"


def sweep_page(
    name: str, monitor: str, ranking: Sequence[tuple[_Mean, Job]], jobs: Sequence[Job]
) -> str:
    """`ranking` has the leaderboard's rows, best first, each with the best of its jobs."""
    sweep = _Sweep(monitor, ranking, jobs)
    return TEMPLATES.get_template("sweep.html").render(
        title=f"{'Search' if sweep.is_search else 'Sweep'} {name}",
        chapters=[sweep],
        jobs=sweep.job_table(),
        throughput=throughput(sweep.curves),
        failures=sweep.failures,
    )


class _Sweep:
    """The one chapter of the page. The template calls the public methods."""

    def __init__(
        self, monitor: str, ranking: Sequence[tuple[_Mean, Job]], jobs: Sequence[Job]
    ) -> None:
        self._monitor, self._ranking, self._jobs = monitor, ranking, jobs
        self._heading = f"Validation {term_for(monitor).in_sentence}"
        self._has_repeats = any(mean["runs"] > 1 for mean, _ in ranking)
        self.is_search = all(job.is_pruned is not None for job in jobs)
        self.failures = [job for job in jobs if job.error]
        # The curves of each setting's best job; or of every job, if all are repeats of one setting.
        drawn = jobs if len(ranking) == 1 else [job for _, job in ranking]
        self.curves = {job.name: job.curves for job in drawn if not job.error}

    def question(self) -> str:
        return f"Which {'trial' if self.is_search else 'setting'} scores best?"

    def about(self) -> str:
        jobs = self._jobs
        if self.is_search:
            text = f"A search of {counted(len(jobs), 'trial')}, chosen by validation data alone."
            if pruned := sum(bool(job.is_pruned) for job in jobs):
                text += f" It pruned {pruned:,}, which trailed most others early on."
            return text
        keys, text = listed(list(map(visible, jobs[0].settings))), counted(len(jobs), "job")
        text += f", which differ in {keys}." if keys else "."
        if self._has_repeats:
            text += " Jobs that differ only in seed or fold are repeats of one setting."
        return text

    def banner(self) -> Banner:
        key, term, failed = self._monitor, term_for(self._monitor), len(self.failures)
        warnings = [f"{counted(failed, 'job')} failed. See the end of the page."] if failed else []
        if not (scored := [(mean, job) for mean, job in self._ranking if key in mean]):
            return Banner("No ranking", "No job has a score on validation data.", warnings)
        value, low, high = _estimate(*scored[0], key)
        text = f"Its validation {term.in_sentence} is {term.spell(value)}."
        if len(scored) == 1:
            return Banner("There is only one setting", text, warnings)
        second = scored[1][0][key]
        text += f" Next is {self._name(*scored[1])}, with {term.spell(second)}."
        if low is not None and high is not None and low <= second <= high:
            text += " That is within the band of the best, so their order may be luck."
        if self.is_search:
            text = (
                f"It has {_name_of(scored[0][1].settings)}. {text} The best of many validation "
                "scores is too hopeful, so judge this trial by test data."
            )
        return Banner(f"Best: {self._name(*scored[0])}", text, warnings)

    def overview(self) -> list[IntervalPlot]:
        """By the monitored metric, and then on the test data if there is any."""
        monitored = self._monitor.removeprefix("val/")
        names = [*_PLAINER, monitored] if monitored == "loss" else [monitored]
        present = {key for mean, _ in self._ranking for key in mean}
        keys = (f"{split}/{name}" for split in ("test", "val") for name in names)
        second = next((key for key in keys if key in present), "")
        return [self._plot(key) for key in dict.fromkeys([self._monitor, second]) if key in present]

    def sections(self) -> list[Section]:
        return [self._trials(), self._learning()] if self.is_search else [self._learning()]

    def job_table(self) -> Table:
        rows = [[job.name, visible(job.folder), self._score(job)] for job in self._jobs]
        return Table("", "", ["Job", "Folder", self._heading], rows, 2, most_shown=len(rows))

    def _score(self, job: Job) -> str:
        score = job.metrics.get(self._monitor)
        return "failed" if job.error else term_for(self._monitor).spell(score)

    def _name(self, mean: _Mean, job: Job) -> str:
        return job.name if self.is_search else _name_of(_swept(mean)) or "All jobs"

    def _plot(self, key: str) -> IntervalPlot:
        term, rows = term_for(key), []
        for mean, job in ((mean, job) for mean, job in self._ranking if key in mean):
            detail = f"mean of {mean['runs']} jobs" if mean["runs"] > 1 else ""
            estimates = _estimate(mean, job, key), estimate_in(mean, f"baseline/{key}")
            rows.append(Row(self._name(mean, job), detail, *estimates))
        note = sentence(term.meaning)
        if self._has_repeats:
            note += " The band of a mean is one standard deviation each way."
        elif any(row.model and row.model.low is not None for row in rows):
            note += " A band is a 95% interval."
        title = f"{term.name} on the {SPLIT_NAMES[key.partition('/')[0]]} data"
        shown = rows[:_MOST_RANKED_TRIALS] if self.is_search else rows
        return IntervalPlot(title, note, term, shown)

    def _trials(self) -> Section:
        keys, rows = list(self._jobs[0].settings), []
        for job in [*(job for _, job in self._ranking), *self.failures]:
            outcome = "failed" if job.error else "pruned" if job.is_pruned else "complete"
            values = (visible(job.settings[key]) for key in keys)
            rows.append([job.name, outcome, self._score(job), *values])
        # The spaces let a long key break across lines.
        names = (re.sub(r"^model\.|[._]", " ", visible(key)).strip() for key in keys)
        table = Table("", "", ["Trial", "Outcome", self._heading, *names], rows, text_columns=2)
        return Section("What each trial tried", "The best is first.", [table])

    def _learning(self) -> Section:
        charts = compared_runs(self._monitor, "On the validation data.", self.curves)
        charts += compared_runs("train/loss", "On the training data.", self.curves)
        lead = ""
        if self._has_repeats and len(self._ranking) > 1:
            lead += "Each line is a setting's best job. "
        if len(self.curves) > HUES:
            lead += f"The first {HUES} are named, and the others are grey."
        return Section("How training went", lead, charts)


def _estimate(mean: _Mean, job: Job, key: str) -> Estimate:
    """Its band is a standard deviation each way over the repeats, or else the one job's interval."""
    if (spread := mean.get(f"{key}_std")) is None:
        return estimate_in(job.metrics, key) or Estimate(mean[key])
    return Estimate(mean[key], mean[key] - spread, mean[key] + spread)


def _swept(mean: _Mean) -> dict[str, str]:
    return {key: mean[key] for key in takewhile(lambda key: key != "runs", mean)}


def _name_of(settings: Mapping[str, str]) -> str:
    """
    >>> _name_of({"model": "small", "optimizer.lr": ""})
    'model=small, optimizer.lr not set'
    """
    names = (f"{key}={value}" if value else f"{key} not set" for key, value in settings.items())
    return ", ".join(map(visible, names))


def sweep_cell(folder: str, means: Sequence[_Mean], failures: int) -> str:
    """For a notebook. `means` are the leaderboard's rows, best first."""
    first, rows = means[0] if means else {}, []
    monitor = [key for key in first if key.startswith("val/")][:1]
    for mean in means:
        row: list[str | Cell] = [value and visible(value) for value in _swept(mean).values()]
        for key in monitor:
            term, spread = term_for(key), mean.get(f"{key}_std")
            detail = "" if spread is None else f"\N{PLUS-MINUS SIGN} {term.spell(spread)}"
            row.append(Cell(term.spell(mean.get(key)), detail))
        rows.append([*row, "pruned" if mean.get("pruned") else counted(mean["runs"], "run")])
    columns = [*_swept(first), *(f"Validation {term_for(key).in_sentence}" for key in monitor), ""]
    remark = f"{counted(failures, 'job')} failed: see its attribute failures." if failures else ""
    tables = [Table("", "", columns, rows)] if rows else []
    title = f"Sweep {folder}, with the best first"
    return TEMPLATES.get_template("cell.html").render(title=title, remark=remark, tables=tables)
