"""Which cutoffs train, validate and test a question about the future."""

import bisect
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hiernn.data._cutoffs.future_settings import SPANS, FutureSettings
from hiernn.data._cutoffs.period import check_tables, period_of
from hiernn.data._cutoffs.schedule import ONE_DAY, Schedule, moved_by
from hiernn.data._data_settings import SPLITS, DataSettings
from hiernn.data._parse.clock import MONTHS, Clock, Coverage, Duration, as_texts
from hiernn.data._parse.dates import DAY
from hiernn.data._schema import Schema
from hiernn.data._splits.splits import Split
from hiernn.data._store import Store
from hiernn.data._tables.layout import ordering_columns
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)

_MOST_CUTOFFS = 100_000
_INSTEAD = {
    "target": "future.target makes the labels from the events",
    "target_shift": "future.horizon says how far ahead to look",
    "labels": "future.target makes the labels from the events. For facts about each key, use data.join",
    "split_by": "future.val and future.test split the data by time",
    "folds": "a fold would train on the future of the others. Give future.test several cutoffs",
}


def check_for_future(settings: DataSettings, future: FutureSettings) -> None:
    for key, reason in _INSTEAD.items():
        if getattr(settings, key) is not DataSettings.model_fields[key].default:
            raise HiernnError(f"Leave out data.{key}: {reason}.")
    for name in ("val", "test"):
        is_given = settings.train is not None and getattr(settings, name) is not None
        if is_given and future.rules_out(name):
            raise HiernnError(
                f"future.{name}=none asks nothing of data.{name}. Leave out one of them."
            )
    if not ordering_columns(settings):
        raise HiernnError(
            "future.target needs to know whose each event is, and its time. Set data.levels and "
            "data.order_by, as in: data.levels=customer data.order_by=time"
        )


def plan_backtest(
    schema: Schema, stores: Mapping[str, Store], settings: DataSettings, future: FutureSettings
) -> tuple[Schema, dict[str, Split]]:
    """The schema with its schedule, and the splits. Each is all of some histories, at its own cutoffs.

    A trained model keeps its cutoffs. Given only test data, it also gets those that are new there.
    """
    layout, first = schema.cutoffs, next(iter(stores.values()))
    if layout is None or not layout.outcomes:
        raise HiernnError("This model was not trained with future.target, so leave that out.")
    for outcome in layout.outcomes:
        if not first.samples.spans[outcome.extent].counts.any():
            needs = [f"a value in '{outcome.column}'"] if outcome.column else []
            needs += [f"a '{name}' that future.where matches" for name in outcome.where]
            raise HiernnError(
                f"No event counts for future.target: none has {' and '.join(needs or ['a time'])}."
            )
    if "train" in stores:
        has_val = "val" in stores or future.val or settings.val_fraction
        names = SPLITS if has_val else ("train", "test")
        stores = {name: stores.get(name, first) for name in names}
    schedule = layout.schedule
    if schedule is None:
        own = period_of(first, layout, future)
        check_tables(own, layout, future)
        coverages = {
            name: own if store is first else period_of(store, layout, future)
            for name, store in stores.items()
        }
        spans = {key: span for key in SPANS if (span := future.duration(key)) and span.count}
        for key, span in spans.items():
            layout.clock.check_span(span, f"future.{key}")
        blank = Schedule(
            horizon=spans["horizon"],
            gap=spans.get("gap", Duration()),
            active=spans.get("active"),
            is_inclusive=settings.cutoff_inclusive,
            resolution=(first.manifest.coverage or own).resolution,
        )
        schedule = _Planner(blank, future, coverages, layout.clock).for_training(
            settings.allow_leakage,
            can_censor=all(outcome.may_be_censored for outcome in layout.outcomes),
        )
    elif "train" not in stores:
        if as_texts(future.end) == schedule.given_end:
            # The run's own end is not that of newer data.
            future = future.model_copy(update={"end": None})
        coverages = {"test": period_of(stores["test"], layout, future)}
        schedule = _Planner(schedule, future, coverages, layout.clock).for_newer_data()
    wanted = [name for name in stores if name in schedule.cutoffs]
    splits = {name: Split(stores[name], stores[name].samples) for name in wanted}
    return schema.updated(cutoffs=layout.updated(schedule=schedule)), splits


@dataclass(frozen=True)
class _Planner:
    """`schedule` gives the spans, and `coverages` the times of each wanted split's events."""

    schedule: Schedule
    future: FutureSettings
    coverages: Mapping[str, Coverage]
    clock: Clock

    def for_training(self, allows_leakage: bool, *, can_censor: bool) -> Schedule:
        horizon, future = self.schedule.horizon, self.future
        quarter = horizon.updated(count=horizon.count / 4)
        if horizon.unit in MONTHS:
            quarter = Duration(count=round(horizon.seconds / 4 / DAY), unit="d")
        # A wait differs by weekday, so the cutoffs must not all fall on one.
        if can_censor and self.clock.has_dates and not quarter.seconds % (7 * DAY):
            quarter = Duration(count=quarter.seconds / DAY - 1, unit="d")
        if not len(self._training({}, horizon)):
            raise self._too_long()
        held_out = self._held_out()
        if not len(train := self._training(held_out, every := future.duration("every") or quarter)):
            raise self._too_long()
        censored_at = float(self._ends(train[-1:])[0]) if can_censor else None
        if censored_at is not None:
            # The later cutoffs train too, on the first part of their windows.
            steps = np.arange(1, math.ceil(horizon.seconds / every.seconds))
            later = self.clock.moved(train[-1:], every, steps)
            train = np.append(train, later[later < censored_at])
        self._check(held_out, allows_leakage)
        cutoffs = {name: times.tolist() for name, times in {"train": train, **held_out}.items()}
        data_end = max(map(self.clock.end_of, self.coverages.values()))
        given = {"given_test": future.test, "given_end": as_texts(future.end)}
        return self.schedule.updated(
            cutoffs=cutoffs, data_end=data_end, censored_at=censored_at, **given
        )

    def for_newer_data(self) -> Schedule:
        cutoffs, is_given = self.schedule.cutoffs, self.future.test != self.schedule.given_test
        if is_given and self.future.rules_out("test"):
            raise HiernnError("future.test=none leaves nothing to score. Give it cutoffs.")
        test = self._given("test") if is_given else self._own_and_later_tests()
        return self.schedule.updated(cutoffs=cutoffs | {"test": test.tolist()})

    def _own_and_later_tests(self) -> np.ndarray:
        """The later ones are a horizon apart, and their windows end after the run's own data."""
        trained, coverage, clock = self.schedule, self.coverages["test"], self.clock
        own = np.array(trained.cutoffs.get("test", []))
        last = np.array([max(map(max, trained.cutoffs.values()))])
        start = last if len(own) else clock.moved(last, trained.gap)
        count = min(_MOST_CUTOFFS, math.ceil((coverage.last - last[0]) / trained.horizon.seconds))
        later = clock.moved(start, trained.horizon, np.arange(1, count + 2))
        test = np.append(own, later[self._ends(later) > trained.data_end])
        test = test[self._can_score("test", test)]
        if not len(test):
            raise HiernnError(
                f"The events run {clock.spell_range(coverage)}, so they cover no test cutoff of this "
                "run, and no later one. Give the whole history, or choose cutoffs with future.test."
            )
        if len(lost := np.setdiff1d(own, test)):
            _log.warning(
                f"The events run {clock.spell_range(coverage)}, so the run's test at "
                f"{clock.spell_all(lost)} is left out. The model needs each key's whole history."
            )
        return test

    def _held_out(self) -> dict[str, np.ndarray]:
        future, has_val = self.future, "val" in self.coverages
        val = self._given("val") if future.val and has_val else np.zeros(0)
        test = self._given("test") if future.test else self._last_whole("test")
        if not future.test and len(val) and self._ends(val).max() > test[0]:
            test = test[:0]
        if not future.val and has_val:
            val = self._last_whole("val", test.min(initial=math.inf))
        if len(val) and len(test) and val[-1] >= test[0]:
            raise HiernnError("Every cutoff of future.val must come before those of future.test.")
        return {name: times for name, times in (("val", val), ("test", test)) if len(times)}

    def _check(self, held_out: Mapping[str, np.ndarray], allows_leakage: bool) -> None:
        if "val" not in held_out:
            return
        spelled = self.clock.spell(end := self._ends(held_out["val"]).max())
        if "test" not in held_out and not self.future.test:
            _log.warning(
                f"There is no test: no whole window follows that of future.val, which ends at "
                f"{spelled}. Choose an earlier future.val, or set future.test=none."
            )
        elif "test" in held_out and end > held_out["test"][0] and not allows_leakage:
            raise HiernnError(
                f"A window of future.val ends at {spelled}, after the first test cutoff, so the model "
                "would be chosen on events that it is tested on. Choose an earlier future.val."
            )

    def _given(self, split: str) -> np.ndarray:
        if self.future.rules_out(split):
            return np.zeros(0)
        clock = self.clock
        times = np.unique(clock.parse(getattr(self.future, split), f"future.{split}"))
        if len(refused := times[~self._can_score(split, times)]):
            raise HiernnError(
                f"future.{split} has the cutoff {clock.spell(refused[0])}, but the events run "
                f"{clock.spell_range(self.coverages[split])}. A cutoff needs events before it and a "
                f"whole window after it, so the latest is {clock.spell(self._last_whole(split)[0])}."
            )
        return times

    def _training(self, held_out: Mapping[str, np.ndarray], every: Duration) -> np.ndarray:
        """They go back from the one whose window ends at the first cutoff that is held out."""
        end = min((times[0] for times in held_out.values()), default=math.inf)
        first, last = self.coverages["train"].first, self._last_whole("train", end)
        count = max(0, math.floor((last[0] - first) / every.seconds) + 2)
        if count > _MOST_CUTOFFS:
            raise HiernnError(
                f"A cutoff every {every} gives {count:,} of them, past the limit of {_MOST_CUTOFFS:,}. "
                "Set future.every to a longer span."
            )
        times = np.unique(self.clock.moved(last, every, -np.arange(count)))
        return times[self.schedule.limits(times) > first]

    def _last_whole(self, split: str, end: float = math.inf) -> np.ndarray:
        """The cutoff whose window ends at `end`, or at the last round time of the data before that."""
        schedule, clock, last = self.schedule, self.clock, self.coverages[split].last
        if end >= last:
            end = clock.rounded_down(last, schedule.horizon)
        start = moved_by(np.array([end]), schedule.horizon, clock, -1)
        cutoff = moved_by(start, schedule.gap, clock, -1)
        # A month before 30 December is 30 November, whose own month runs to the 31st.
        has_months = {schedule.horizon.unit, schedule.gap.unit} & {*MONTHS}
        while has_months and self._ends(cutoff)[0] > end:
            cutoff = clock.moved(cutoff, ONE_DAY, -1)
        return cutoff

    def _ends(self, cutoffs: np.ndarray) -> np.ndarray:
        return self.schedule.windows(cutoffs, self.clock)[1]

    def _can_score(self, split: str, cutoffs: np.ndarray) -> np.ndarray:
        """Whether the data has an event before each cutoff, and holds all of its window."""
        schedule, coverage = self.schedule, self.coverages[split]
        # A last event that is dated a day, with no time, vouches for all of that day.
        end = coverage.last if schedule.is_inclusive else self.clock.end_of(coverage)
        return (schedule.limits(cutoffs) > coverage.first) & (self._ends(cutoffs) <= end)

    def _too_long(self) -> HiernnError:
        horizon, events = self.schedule.horizon, self.clock.spell_range(self.coverages["train"])
        is_in_days = horizon.unit and horizon.seconds >= DAY
        step = Duration(count=1, unit="d" if is_in_days else horizon.unit)

        def is_too_long(steps: int) -> bool:
            span = step.updated(count=steps)
            shorter = replace(self, schedule=self.schedule.updated(horizon=span))
            try:
                held_out = shorter._held_out()
            except HiernnError:  # A cutoff that was given has no whole window of this length.
                return True
            return not len(shorter._training(held_out, span))

        lengths = range(1, math.floor(horizon.seconds / step.seconds) + 1)
        advice = "Choose a much shorter one, or a shorter future.gap."
        if longest := bisect.bisect(lengths, False, key=is_too_long):
            advice = f"The longest that fits is {step.updated(count=longest)}."
        advice += " If the events cover more than that, set future.start or future.end."
        if horizon.unit and self.clock.format.unit == "plain":
            advice = (
                "The times are plain numbers, which count as seconds. If they are a spreadsheet's "
                "day numbers, save them as dates. For any other unit, give spans as plain numbers."
            )
        elif self.future.val or self.future.test:
            advice += " Other cutoffs in future.val and future.test may leave room for more."
        return HiernnError(
            f"future.horizon={horizon} is too long for events that run {events}: no training "
            f"window fits before those that are held out. {advice}"
        )
