"""Times as programs write them, and times that a model must not misread."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from hiernn import HiernnError
from hiernn.data._blocks import UNTYPED, Column, ReadLog
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._parse.clock import Clock, Coverage, spelled_times
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._parse.times import TimeFormat
from tests.data.helpers import decoded, load

# They fall in winter and summer, at midnight and noon, and on a leap day.
TIMES = [
    datetime(2024, 2, 29, 0, 5, 9, 250_000),
    datetime(2024, 7, 14, 12, 0, 0),
    datetime(2024, 12, 30, 23, 59, 59),
    datetime(2023, 9, 3, 7, 30, 1, 1_000),
]
FORMAT_1 = TimeFormat(units=("digits",), orders=("dmy", "mdy"))


def read(values, trained=None, **keys):
    """The seconds, the format and the warnings."""
    if not isinstance(values, pa.Array):
        values = pa.array(values, UNTYPED if isinstance(values[0], str) else None)
    log, settings = ReadLog([("times", "")]), ReadingSettings(**keys)
    if trained:
        found = trained.with_keys(settings)
    else:
        stats = ColumnStats("time", settings, log)
        stats.update(values)
        found = stats.time_format()
    column = Column("time", values, pa.array([0] * len(values)), log)
    return found.parse(column).tolist(), found, " ".join(log.notes)


def seconds(*texts):
    return [pd.Timestamp(text).timestamp() for text in texts]


@pytest.mark.parametrize(
    ("pattern", "zone"),
    [
        ("%d/%b/%Y:%H:%M:%S %z", "Asia/Kolkata"),
        ("%a %b %d %H:%M:%S %Y", "UTC"),
        ("%a %b %d %H:%M:%S %z %Y", "America/St_Johns"),
        ("%a %b %d %H:%M:%S %Z %Y", "America/New_York"),
        ("%a, %d %b %Y %H:%M:%S %z (%Z)", "Europe/Paris"),
        ("%a, %d %b %Y %H:%M:%S GMT", "UTC"),
        ("%A, %d-%b-%y %H:%M:%S GMT", "UTC"),
        ("%a %b %d %Y %H:%M:%S GMT%z (Heure d’été d’Europe centrale)", "Europe/Paris"),
        ("%Y-%m-%d %H:%M:%S.%f %z %Z", "America/Chicago"),
        ("%Y-%m-%d %H:%M:%S.%f+09", "Asia/Tokyo"),
        ("%Y-%m-%dT%H:%M:%S.%f%z[Europe/Paris]", "Europe/Paris"),
        ("%Y-%m-%dT%H:%M:%SZ[UTC]", "UTC"),
        ("%Y-%m-%d %H:%M:%S America/Sao_Paulo", "America/Sao_Paulo"),
        ("%Y-%m-%d %H:%M:%S %Z", "Australia/Sydney"),
        ("%Y-%m-%d %H:%M:%S,%f", "UTC"),
        ("%Y-%m-%d %H:%M:%S.%f000", "UTC"),
        ("%Y%m%dT%H%M%SZ", "UTC"),
        ("%Y%m%d_%H%M%S", "UTC"),
        ("%Y%m%d %H:%M:%S", "UTC"),
        ("%Y%m%d%H%M%S", "UTC"),
        ("%Y%m%d%H%M", "UTC"),
        ("%d-%b-%y:%H:%M:%S", "UTC"),
        ("%d%b%Y:%H:%M:%S", "UTC"),
        ("%b %d, %Y, %I:%M\u202f%p", "UTC"),
        ("%A, %B %d, %Y at %I:%M:%S%p GMT+9", "Asia/Tokyo"),
        ("%Y年%m月%d日 %H:%M", "UTC"),
        ("%G-W%V-%u", "UTC"),
        ("%Y-%m", "UTC"),
        ("%Y%m", "UTC"),
        ("%m/%Y", "UTC"),
        ("%B %Y", "UTC"),
    ],
)
def test_times_as_programs_write_them(pattern, zone):
    lost = {"microsecond": "%f", "second": "%S", "minute": "%M", "hour": "%M"}
    start = {name: 0 for name, code in lost.items() if code not in pattern}
    start |= {} if "%d" in pattern or "%u" in pattern else {"day": 1}
    times = [time.replace(**start, tzinfo=ZoneInfo(zone)) for time in TIMES]
    found, _, warnings = read([time.strftime(pattern) for time in times])
    assert found == [time.timestamp() for time in times]
    assert not warnings


def test_weeks_and_quarters_stand_for_their_first_day():
    found = read(["2020-W53", "2025W01", "2024Q2", "2024-Q4", "Q1 2023", "2024M03"])[0]
    assert found == seconds("2020-12-28", "2024-12-30", "2024-04", "2024-10", "2023-01", "2024-03")


@pytest.mark.parametrize(
    "spell", [str, pd.Timedelta.isoformat, lambda span: str(span.to_pytimedelta())]
)
def test_durations(spell):
    spans = [pd.Timedelta(seconds=count) for count in (0, 59.5, 86_400, 200_000, -3_600)]
    assert read(list(map(spell, spans)))[0] == [span.total_seconds() for span in spans]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
@pytest.mark.parametrize("spell", [int, str])
def test_counts_since_1970(per_second, spell):
    whole = [1_700_000_000, 1_700_000_001, 1_710_000_000]
    whole += [253_402_214_400] * (per_second < 10**9)  # This is in the year 9999.
    assert read([spell(count * per_second) for count in whole])[0] == whole


@pytest.mark.parametrize(
    "bad",
    [
        "2023-02-29 10:00 +01:00",
        "2024-03-01 24:30",
        "2024-03-01 13:00 PM",
        "2024-03-01 10:00 XYZ",
        "2024-03-01 10:00 Mars/Olympus",
        "2024-03-01 10:00 +0175",
        "2023-W53",
        "2024-13",
        "2024Q5",
        "Mar 24",
        "Mar 1 15:05:00",
        "PT",
    ],
)
def test_what_is_no_time_is_refused(bad):
    with pytest.raises(HiernnError, match="which is not a time"):
        read(["2024-01-01", "2024-01-02", bad])


def test_codes_of_which_some_look_like_months_are_categories():
    seasons = ["2009-10", "2010-11", "2011-12", "2012-13"]
    assert load([{"x": seasons}], inputs="x").schema.fields[0].kind == "category"
    assert load([{"x": seasons[:3]}], inputs="x").schema.fields[0].kind == "time"


def test_an_abbreviation_of_several_zones_needs_the_zone():
    twice = ["2024-11-03 01:30 CDT", "2024-11-03 01:30 CST"]
    with pytest.raises(HiernnError, match=r"several zones.*data\.timezone"):
        read(twice)
    assert read(twice, timezone="America/Chicago")[0] == seconds(
        "2024-11-03 06:30", "2024-11-03 07:30"
    )
    assert read(twice[1:], timezone="Asia/Shanghai")[0] == seconds("2024-11-02 17:30")


@pytest.mark.parametrize(("pattern", "order"), [("%y-%m-%d", "ymd"), ("%d/%m/%y", "dmy")])
def test_years_of_two_digits_are_told_from_a_months_days(pattern, order):
    days = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(9 * step) for step in range(9)]
    cells, expected = [day.strftime(pattern) for day in days], [day.timestamp() for day in days]
    found, trained, warnings = read(cells)
    assert found == expected
    assert (trained.order, warnings) == (order, "")
    assert read(cells, date_order=order)[::2] == (expected, "")
    assert read(cells[:1], trained)[::2] == (expected[:1], "")


def test_dates_that_can_be_read_in_every_order_are_refused():
    with pytest.raises(HiernnError, match="date_order to dmy, mdy or ymd"):
        read(["01-02-03", "04-05-06"])
    assert read(["99-02-03", "00-05-06"])[::2] == (seconds("1999-02-03", "2000-05-06"), "")


DATES, DURATIONS, NUMBERS = ["2024-03-01"], ["47:30"], [45352]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (DATES, NUMBERS),
        (DATES, ["45352.5"]),
        (DATES, DURATIONS),
        ([TIMES[0]], NUMBERS),
        (NUMBERS, DATES),
        (NUMBERS, [TIMES[0]]),
        (DURATIONS, NUMBERS),
        ([timedelta(1)], DATES),
    ],
)
def test_times_on_another_scale_than_in_training_are_refused(first, later):
    with pytest.raises(HiernnError, match="but in training it held"):
        read(later, read(first)[1])


@pytest.mark.parametrize(
    "later",
    [
        ["2024-03-01T09:00+09:00"],
        ["1 Mar 2024 09:00 JST"],
        [datetime(2024, 3, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))],
    ],
)
def test_a_zone_that_training_did_not_have_needs_the_key(later):
    trained = read(DATES)[1]
    with pytest.raises(HiernnError, match=r"Set data\.timezone"):
        read(later, trained)
    assert read(later, trained, timezone="Asia/Tokyo")[0] == seconds(*DATES)
    assert not read(["2024-03-01T00:00Z"], trained)[2]
    assert not read(later, read([1_700_000_000])[1])[2]


@pytest.mark.parametrize(
    ("zone", "days"), [("UTC", [["a"], ["b", "c"]]), (None, [["a", "b"], ["c"]])]
)
def test_buckets_are_in_the_zone_of_the_times_unless_another_is_given(zone, days):
    times = ["2024-03-01 08:00+09:00", "2024-03-01 23:00+09:00", "2024-03-02 01:00+09:00"]
    rows = [{"who": 0, "time": time, "x": x} for time, x in zip(times, "abc", strict=True)]
    data = load(rows, levels=["who", "time:1d"], inputs="x", timezone=zone)
    assert decoded(data)["0"]["x"] == days


def test_a_model_of_format_1_reads_what_it_read():
    assert read(["24-03-01", "24-03-29"], FORMAT_1)[::2] == (
        seconds("2001-03-24", "2029-03-24"),
        "",
    )
    assert read(["Sunnuntaipäivä, 24.3.2024"], FORMAT_1)[0] == seconds("2024-03-24")
    for number in (202403, 20240301150500, 1_700_000_000_000, 45352):
        assert read([number], FORMAT_1)[0] == [number]
    assert np.array_equal(read([20240301], FORMAT_1)[0], seconds(*DATES))


@pytest.mark.parametrize("trained", [[1_700_000_000], [1_700_000_000_000], DATES])
def test_a_row_in_another_unit_moves_no_other_row(trained):
    later = [1_700_000_001, 1_700_000_002_000, 1_700_000_003]
    expected = [1_700_000_001, 1_700_000_002, 1_700_000_003]
    assert read(later, read(trained)[1])[0] == read(later)[0] == expected


def test_among_dates_of_birth_a_small_number_is_a_day_in_1970():
    born = seconds("1970-02-01", "1981-05-06", "1999-01-01")
    found, trained, _ = read([int(1000 * time) for time in born])
    assert found == born
    assert read([int(1000 * born[0])], trained)[0] == born[:1]


def test_the_blocks_of_one_source_are_all_read_one_way():
    trained = read(["13/01/2024"])[1]

    def blocks(*cells):
        log = ReadLog([("times", "")])
        columns = (Column("time", pa.array([cell]), pa.array([0]), log) for cell in cells)
        return [trained.parse(column)[0] for column in columns]

    assert blocks("01/13/2024", "02/01/2024") == seconds("2024-01-13", "2024-02-01")
    assert blocks("2024-02-01", "01/13/2024") == seconds("2024-02-01", "2024-01-13")
    with pytest.raises(HiernnError, match=r"data\.date_order=mdy"):
        blocks("02/01/2024", "01/13/2024")


def test_an_order_that_a_key_gave_is_never_overruled():
    with pytest.raises(HiernnError, match="not a time in the order dmy"):
        read(["01/13/2024"], read(DATES)[1], date_order="dmy")


def test_monthly_dates_with_short_years_need_the_order():
    bills = [f"15/{month:02}/{year}" for year in (21, 22, 23) for month in range(1, 13)]
    with pytest.raises(HiernnError, match=r"data\.date_order"):
        read(bills)
    assert read(bills, date_order="dmy")[0][-1:] == seconds("2023-12-15")


def test_a_date_and_an_hour_in_ten_digits():
    expected = seconds("2024-04-16 23:00", "2024-12-01")
    assert read([2024041623, 2024120100])[0] == expected
    assert read([2024041623, 2024120100], read(DATES)[1])[0] == expected
    assert read([2024041623, 2024041699])[0] == [2024041623, 2024041699]


def test_a_twelve_hour_clock_alone():
    assert read(["02:31 PM", "12:05:09 am", "12:00 p.m."])[0] == [52_260, 309, 43_200]


@pytest.mark.parametrize(
    "pattern",
    ["%d-%m-%Y:%H.%M", "%Y%m%d-%H:%M:%S:%f", "%d%m%y", "%Y-%d-%m", "[%A %d.%B %Y, %I%p] %z"],
)
def test_a_key_gives_any_other_spelling(pattern):
    cells = [time.replace(tzinfo=UTC).strftime(pattern) for time in TIMES]
    expected = [datetime.strptime(cell, pattern).replace(tzinfo=UTC).timestamp() for cell in cells]
    found, trained, _ = read(cells, time_format=[f"time:{pattern}"])
    assert found == expected == read(cells, trained)[0]
    assert read([TIMES[1]], trained)[0] == seconds(str(TIMES[1]))


@pytest.mark.parametrize(
    "entries", [[], ["time"], ["time:%Q"], ["time:%d %d"], ["time:%d-%m:%H.%M"]]
)
def test_an_unknown_spelling_names_the_key(entries):
    with pytest.raises(HiernnError, match=r"data\.time_format"):
        read(["30-01:11.02"], time_format=entries)


def test_days_that_a_spreadsheet_swapped_are_refused():
    cells = ["2024-03-01", "2024-07-01", "2024-12-01", "13/01/2024", "25/01/2024"]
    with pytest.raises(HiernnError, match="swaps the day and the month"):
        read(cells)
    assert read([*cells, "2024-01-26"])[0][-2:] == seconds("2024-01-25", "2024-01-26")


def test_a_bucket_that_would_hold_all_plain_numbers_is_refused():
    rows = [{"who": 0, "day": day, "x": "a"} for day in range(1, 29)]
    with pytest.raises(HiernnError, match="as in day:7"):
        load(rows, levels=["who", "day:1w"], inputs="x")


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-01", "9999-12-31"],
        ["0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"],
        ["2024-01-01T00:00-05:00", "9999-12-31T23:59-05:00"],
        [timedelta(0), timedelta(2)],
    ],
)
def test_extreme_times_and_durations_are_read_and_spelled(times):
    found, trained, _ = read(times)
    clock = Clock.of(trained, coverage := Coverage().including(np.array(found), trained))
    assert clock.spell(clock.end_of(coverage) + 1)
    assert all(spelled_times(np.array(found), trained))
    rows = [{"who": 0, "time": time} for time in times]
    assert load(rows, levels=["who", "time:1d"], inputs="time").describe()


def test_a_spelling_is_for_a_column_that_is_read():
    rows = [{"who": 0, "Time": "30-01-2024:11.02"}]
    data = load(
        rows, levels="who", inputs="time", depths="time:1", time_format="Time:%d-%m-%Y:%H.%M"
    )
    assert data.schema.fields[0].kind == "time"
    with pytest.raises(HiernnError, match="no such column is read"):
        load(rows, levels="who", inputs="time", time_format="tmie:%Y")


@pytest.mark.parametrize("kind", [str, int])
@pytest.mark.parametrize("pattern", ["%d%m%Y", "%m%d%Y", "%y%m%d", "%y%m%d%H%M", "%y%m%d%H%M%S"])
def test_dates_in_other_digits_are_not_taken_for_seconds(pattern, kind):
    days = pd.date_range("2024-01-01", periods=12, freq="9D")
    cells = [kind(day.strftime(pattern)) for day in days]
    with pytest.raises(HiernnError, match=f"data.time_format=time:{pattern}"):
        read(cells)
    assert read(cells, time_format=[f"time:{pattern}"])[0] == seconds(*map(str, days))


@pytest.mark.parametrize(("first", "step"), [(101, 1), (100_101, 1), (1_701_011_200, 3_600)])
def test_counts_are_not_taken_for_dates_in_digits(first, step):
    counts = [first + step * number for number in range(40)]
    assert read(counts)[0] == counts
