"""Which cutoffs train, validate and test a question about the future."""

import bisect
import logging
import math
from collections.abc import Mapping

import numpy as np

from hiernn.data._cutoffs.future_settings import SPANS, FutureSettings
from hiernn.data._cutoffs.schedule import Schedule
from hiernn.data._data_settings import DataSettings
from hiernn.data._parse.clock import MONTHS, Clock, Coverage, Duration
from hiernn.data._parse.dates import DAY
from hiernn.data._store.files import Store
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
    stores: Mapping[str, Store],
    future: FutureSettings,
    trained: Schedule | None,
    *,
    is_inclusive: bool,
) -> Schedule:
    """A trained model keeps its cutoffs. Given only test data, it also gets those that are new there.

    `stores` has the events of each split that is wanted.
    """
    first = next(iter(stores.values()))
    layout = first.manifest.inferred.cutoffs
    if layout is None or not layout.outcomes:
        raise HiernnError("This model was not trained with future.target, so leave that out.")
    for outcome in layout.outcomes:
        if not first.samples.spans[outcome.extent].counts.any():
            needs = [f"a value in '{outcome.column}'"] if outcome.column else []
            needs += [f"a '{name}' that future.where matches" for name in outcome.where]
            raise HiernnError(
                f"No event counts for future.target: none has {' and '.join(needs or ['a time'])}."
            )
    clock = layout.clock
    coverages = {name: found for name, one in stores.items() if (found := one.manifest.coverage)}
    if trained is None:
        return _plan(future, coverages, clock, is_inclusive=is_inclusive)
    if "train" in stores:
        return trained
    schedule = _for_newer_data(trained, future, coverages["test"], clock)
    trained_until = schedule.windows(np.array(schedule.cutoffs["train"]), clock)[1].max()
    if schedule.cutoffs["test"][0] < trained_until:
        _log.warning(
            f"The model trained on events up to {clock.spell(trained_until)}, which is after a "
            "cutoff of future.test. Its scores may be too high."
        )
    return schedule


def _for_newer_data(
    trained: Schedule, settings: FutureSettings, coverage: Coverage, clock: Clock
) -> Schedule:
    """The test cutoffs that a source covers, and one for each whole window that is new in it."""
    if settings.test != trained.given_test:
        if settings.rules_out("test"):
            raise HiernnError("future.test=none leaves nothing to score. Give it cutoffs.")
        test = _given("test", settings, trained, coverage, clock)
        return trained.updated(cutoffs=trained.cutoffs | {"test": test.tolist()})
    own = np.array(trained.cutoffs.get("test", []))
    test = np.append(own, _later_cutoffs(trained, coverage, clock))
    test = test[trained.can_score(test, coverage, clock)]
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
    return trained.updated(cutoffs=trained.cutoffs | {"test": test.tolist()})


def _later_cutoffs(trained: Schedule, coverage: Coverage, clock: Clock) -> np.ndarray:
    """They are a horizon apart, and their windows end after the data that the run had."""
    last = np.array([max(max(times) for times in trained.cutoffs.values())])
    start = last if "test" in trained.cutoffs else clock.moved(last, trained.gap)
    count = min(_MOST_CUTOFFS, math.ceil((coverage.last - last[0]) / trained.horizon.seconds))
    later = clock.moved(start, trained.horizon, np.arange(1, count + 2))
    return later[trained.windows(later, clock)[1] > trained.data_end]


def _plan(
    settings: FutureSettings, coverages: Mapping[str, Coverage], clock: Clock, *, is_inclusive: bool
) -> Schedule:
    """`coverages` has an entry for each split that is wanted."""
    spans = {key: span for key in SPANS if (span := settings.duration(key)) and span.count}
    for key, span in spans.items():
        clock.check_span(span, f"future.{key}")
    gap = spans.get("gap", Duration())
    horizon, active = spans["horizon"], spans.get("active")
    blank = Schedule(horizon=horizon, gap=gap, active=active, is_inclusive=is_inclusive)
    coverage = coverages["train"]
    if not len(_training({}, horizon, blank, coverage, clock)):
        raise HiernnError(_too_long(settings, blank, coverages, clock))
    held_out = _held_out(settings, blank, coverages, clock)
    train = _training(held_out, _every(settings, horizon), blank, coverage, clock)
    if not len(train):
        raise HiernnError(_too_long(settings, blank, coverages, clock))
    _warn_of_flaws(held_out, settings, blank, clock)
    cutoffs = {name: times.tolist() for name, times in {"train": train, **held_out}.items()}
    data_end = max(map(clock.end_of, coverages.values()))
    return blank.updated(cutoffs=cutoffs, data_end=data_end, given_test=settings.test)


def _held_out(
    settings: FutureSettings, blank: Schedule, coverages: Mapping[str, Coverage], clock: Clock
) -> dict[str, np.ndarray]:
    names = [name for name in ("val", "test") if getattr(settings, name) and name in coverages]
    given = {name: _given(name, settings, blank, coverages[name], clock) for name in names}
    val, test = given.get("val"), given.get("test")
    if test is None:
        test = _last_whole(coverages["test"].last, blank, coverages["test"], clock)
        if val is not None and len(val) and blank.windows(val, clock)[1].max() > test[0]:
            test = test[:0]
    if val is None and "val" in coverages:
        val = _last_whole(test[0] if len(test) else math.inf, blank, coverages["val"], clock)
    if val is not None and len(val) and len(test) and val[-1] >= test[0]:
        raise HiernnError("Every cutoff of future.val must come before those of future.test.")
    parts = {"val": val, "test": test}
    return {name: times for name, times in parts.items() if times is not None and len(times)}


def _warn_of_flaws(
    held_out: Mapping[str, np.ndarray], settings: FutureSettings, blank: Schedule, clock: Clock
) -> None:
    if "val" not in held_out:
        return
    val_end = blank.windows(held_out["val"], clock)[1].max()
    if "test" not in held_out and not settings.test:
        _log.warning(
            f"There is no test: no whole window follows that of future.val, which ends at "
            f"{clock.spell(val_end)}. Choose an earlier future.val, or set future.test=none."
        )
    elif "test" in held_out and val_end > held_out["test"][0]:
        _log.warning(
            f"A window of future.val ends at {clock.spell(val_end)}, after the first test cutoff. "
            "The model is then chosen on events that it is tested on. Choose an earlier future.val."
        )


def _given(
    name: str, settings: FutureSettings, schedule: Schedule, coverage: Coverage, clock: Clock
) -> np.ndarray:
    if settings.rules_out(name):
        return np.zeros(0)
    times = np.unique(clock.parse(getattr(settings, name), f"future.{name}"))
    if len(refused := times[~schedule.can_score(times, coverage, clock)]):
        latest = _last_whole(coverage.last, schedule, coverage, clock)[0]
        raise HiernnError(
            f"future.{name} has the cutoff {clock.spell(refused[0])}, but the events run "
            f"{clock.spell_range(coverage)}. A cutoff needs events before it and a whole window "
            f"after it, so the latest is {clock.spell(latest)}."
        )
    return times


def _last_whole(end: float, schedule: Schedule, coverage: Coverage, clock: Clock) -> np.ndarray:
    """The cutoff whose window ends at `end`, or at the last round time of the data before that."""
    if end >= coverage.last:
        end = clock.rounded_down(coverage.last, schedule.horizon)
    return clock.moved(clock.moved(np.array([end]), schedule.horizon, -1), schedule.gap, -1)


def _every(settings: FutureSettings, horizon: Duration) -> Duration:
    if horizon.unit in MONTHS:
        quarter = Duration(count=round(horizon.seconds / 4 / DAY), unit="d")
    else:
        quarter = horizon.updated(count=horizon.count / 4)
    return settings.duration("every") or quarter


def _training(
    held_out: Mapping[str, np.ndarray],
    every: Duration,
    blank: Schedule,
    coverage: Coverage,
    clock: Clock,
) -> np.ndarray:
    """They go back from the one whose window ends at the first cutoff that is held out."""
    end = min((times[0] for times in held_out.values()), default=math.inf)
    last = _last_whole(end, blank, coverage, clock)
    count = max(0, math.floor((last[0] - coverage.first) / every.seconds) + 2)
    if count > _MOST_CUTOFFS:
        raise HiernnError(
            f"A cutoff every {every} gives {count:,} of them, past the limit of {_MOST_CUTOFFS:,}. "
            "Set future.every to a longer span."
        )
    times = np.unique(clock.moved(last, every, -np.arange(count)))
    return times[blank.limits(times) > coverage.first]


def _too_long(
    settings: FutureSettings, blank: Schedule, coverages: Mapping[str, Coverage], clock: Clock
) -> str:
    coverage, horizon = coverages["train"], blank.horizon
    is_in_days = horizon.unit and horizon.seconds >= DAY
    step = Duration(count=1, unit="d" if is_in_days else horizon.unit)

    def is_too_long(steps: int) -> bool:
        shorter = blank.updated(horizon=step.updated(count=steps))
        try:
            held_out = _held_out(settings, shorter, coverages, clock)
        except HiernnError:  # A cutoff that was given has no whole window of this length.
            return True
        return not len(_training(held_out, shorter.horizon, shorter, coverage, clock))

    lengths = range(1, math.floor(horizon.seconds / step.seconds) + 1)
    if longest := bisect.bisect(lengths, False, key=is_too_long):
        advice = f"The longest that fits is {step.updated(count=longest)}."
    else:
        advice = "Choose a much shorter one, or a shorter future.gap."
    if settings.val or settings.test:
        advice += " Other cutoffs in future.val and future.test may leave room for more."
    return (
        f"future.horizon={horizon} is too long for events that run {clock.spell_range(coverage)}: "
        f"no training window fits before those that are held out. {advice}"
    )
