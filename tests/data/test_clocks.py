"""Events and cutoffs that write their times in different ways."""

import math

import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from tests.conftest import TINY
from tests.data.helpers import decoded, load, write_text

# In Paris the clocks go forward on the morning of this day.
NOON = pd.Timestamp("2024-03-31 12:00")
TIMES = pd.Series(NOON + pd.to_timedelta([-30, -3, -0.5, 0, 0.5, 3], "h"))
SECONDS = (TIMES - pd.Timestamp(0)) // pd.Timedelta("1s")
EPOCH_NOON = int(NOON.timestamp())
DATE_AND_CLOCK = {"date": TIMES.dt.strftime("%F"), "clock": TIMES.dt.strftime("%H:%M")}

# The columns that order the events, the cutoff, and any other keys.
CLOCKS = {
    "milliseconds": ({"time": SECONDS * 1000}, EPOCH_NOON, {}),
    "one name": ({"as_of": SECONDS * 1000}, EPOCH_NOON, {}),
    "seconds and text": ({"time": SECONDS}, NOON, {}),
    "counter and seconds": ({"n": range(6), "time": SECONDS}, EPOCH_NOON, {}),
    "counter and dates": ({"n": range(6), "time": TIMES}, NOON, {}),
    "cutoff on the counter": ({"time": TIMES, "n": range(6)}, 3, {}),
    "date and clock": (DATE_AND_CLOCK, NOON, {}),
    "date and clock in a zone": (DATE_AND_CLOCK, NOON, {"timezone": "Europe/Paris"}),
    "counter, date and clock": ({"n": range(6)} | DATE_AND_CLOCK, NOON, {}),
    "time and length": ({"time": TIMES, "length": ["9:00"] * 6}, NOON, {}),
    "events in a zone": ({"time": TIMES.astype(str) + "+09:00"}, NOON, {}),
    "cutoff in a zone": ({"time": TIMES}, f"{NOON}-05:00", {}),
    "both in zones": ({"time": TIMES.astype(str) + "+09:00"}, "2024-03-31 03:00Z", {}),
}


def write(columns, cutoff):
    one = pd.DataFrame(columns).assign(page=list("abcdef"))
    events = pd.concat(one.assign(id=n) for n in range(4))
    events[::-1].to_csv("events.csv", index=False)
    write_text("y.csv", "id,as_of,y\n" + "".join(f"{n},{cutoff},{n % 2}\n" for n in range(4)))
    keys = {"levels": "id", "inputs": "page", "labels": "y.csv", "cutoff": "as_of", "target": "y"}
    return one, keys | {"order_by": list(columns)}


def seen(keys):
    """The vocabulary comes from the events that some cutoff sees."""
    return "".join(sorted(load("events.csv", **keys).schema.fields[0].vocabulary))


@pytest.mark.parametrize("form", CLOCKS)
def test_a_cutoff_sees_exactly_the_events_before_it(form):
    columns, cutoff, more = CLOCKS[form]
    _, keys = write(columns, cutoff)
    assert seen(keys | more) == "abc"
    assert seen(keys | more | {"cutoff_inclusive": True}) == "abcd"


@pytest.mark.parametrize(
    ("columns", "cutoff", "message"),
    [
        ({"n": range(6)}, EPOCH_NOON, "'n' holds plain numbers and 'as_of' holds dates"),
        ({"time": TIMES}, 45382, "'time' holds dates and 'as_of' holds plain numbers"),
        ({"clock": DATE_AND_CLOCK["clock"]}, NOON, "'clock' holds durations"),
        ({"n": [0, 1, 2, 4, 3, 5], "time": TIMES}, NOON, "put 'time' first in data.order_by"),
    ],
)
def test_times_that_cannot_be_compared_are_refused(columns, cutoff, message):
    with pytest.raises(HiernnError, match=message):
        seen(write(columns, cutoff)[1])


def test_a_cutoff_within_a_day_of_events_with_only_dates_is_refused():
    days = {"date": DATE_AND_CLOCK["date"]}
    assert seen(write(days, NOON.ceil("D"))[1]) == "abcdef"
    with pytest.raises(HiernnError, match="holds whole days"):
        seen(write(days, NOON)[1])


@pytest.mark.parametrize("form", ["counter, date and clock", "events in a zone"])
def test_predictions_and_streams_keep_the_clock_of_training(form):
    columns, cutoff, _ = CLOCKS[form]
    one, keys = write(columns, cutoff)
    given = [f"data.{key}={value}" for key, value in keys.items() if key != "order_by"]
    given += ["data.train=events.csv", f"data.order_by={','.join(columns)}", "model.causal=true"]
    model = hiernn.load(hiernn.train([*given, *TINY, "trainer.max_epochs=1", "report=false"]))
    (morning,) = model.predict(one[:3].assign(id=0), labels="y.csv")[:1]
    (whole_day,) = model.predict(one.assign(id=0), labels="y.csv")[:1]
    assert whole_day["probabilities"] == pytest.approx(morning["probabilities"])

    stream = model.stream({"as_of": str(cutoff)})
    answers = [stream.update(one[row : row + 1]) for row in range(3)]
    assert answers[-1]["probabilities"] == pytest.approx(morning["probabilities"], abs=1e-5)
    with pytest.raises(HiernnError, match="not before the cutoff"):
        stream.update(one[3:4])


@pytest.mark.parametrize("offset", ["+25:00", "-2430"])
def test_an_offset_that_no_zone_has_is_refused(offset):
    with pytest.raises(HiernnError, match="which is not a time"):
        seen(write({"time": TIMES.astype(str) + offset}, f"{NOON}Z")[1])


@pytest.mark.parametrize("column", ["time", "sent"])
@pytest.mark.parametrize("form", ["events in a zone", "cutoff in a zone"])
def test_the_time_until_the_cutoff_is_on_the_cutoffs_clock(form, column):
    columns, cutoff, _ = CLOCKS[form]
    _, keys = write(columns | {"sent": TIMES}, cutoff)
    data = load("events.csv", **keys | {"order_by": "time", "inputs": ["page", column]})
    hours = [math.expm1(until) / 3600 for _, until in decoded(data).popitem()[1][column]]
    assert hours == pytest.approx([30, 3, 0.5], rel=0.01)


@pytest.mark.parametrize(
    ("bucket", "sizes"),
    [
        ("30min", [2] * 10),
        ("1h", [4] * 5),
        ("70min", [2, 4, 5, 9]),  # Counted from 1970, these start at 00:20, 01:30 and 02:40.
        ("2h", [8, 12]),
        ("1d", [20]),
    ],
)
def test_buckets_do_not_mix_the_two_passes_of_the_hour_that_repeats(bucket, sizes):
    # In Paris this is midnight to 04:00, with 02:00 to 03:00 twice.
    times = pd.date_range("2024-10-26 22:00Z", periods=20, freq="15min")
    rows = pd.DataFrame({"id": 0, "time": times, "n": range(20)})
    data = load(
        rows, levels=["id", f"time:{bucket}"], inputs="n", numeric="n", timezone="Europe/Paris"
    )
    groups = decoded(data)["0"]["n"]
    assert [n for group in groups for n in group] == list(range(20))
    assert list(map(len, groups)) == sizes
