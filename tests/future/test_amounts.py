"""Labels that add up amounts equal pandas', or are refused with the key that settles them."""

import numpy as np
import pandas as pd
import pytest

from hiernn import HiernnError
from hiernn.data import DataModule

START = pd.Timestamp("2024-01-01")


def shop(seed=0, days=84, orders=12, apart="0s"):
    """An order has one total and one status, and each of its lines an amount."""
    draw, rows = np.random.default_rng(seed), []
    for order in range(40 * orders):
        time = START + pd.Timedelta(seconds=int(draw.integers(days * 86_400)))
        whole = draw.uniform(10, 200), draw.choice(["paid", "void"])
        for line in range(draw.integers(1, 5)):
            own = time + line * pd.Timedelta(apart), draw.choice(list("abc")), draw.uniform(1, 50)
            rows.append((f"c{order % 40}", order, line, *own, *whole))
    names = ["who", "order", "line", "time", "item", "amount", "total", "status"]
    return pd.DataFrame(rows, columns=names).round({"amount": 2, "total": 2})


def backtest(table, target="sum:total", future=None, **keys):
    keys = {"levels": "who", "order_by": "time", "inputs": "item", "summaries": False} | keys
    future = {"target": target, "horizon": "14d"} | (future or {})
    return DataModule(train=table, future=future, target_kind="number", **keys)


def assert_labels(data, truth, column="total", how="sum"):
    test = data.datasets["test"]
    start, samples = pd.Timestamp(test.cutoffs[0], unit="s"), test.load()
    window = truth[truth.time.between(start, start + pd.Timedelta("14D"), "left")]
    expected = window.groupby("who")[column].agg(how).reindex(samples.ids()).fillna(0)
    found = np.nan_to_num(samples.parts("target")["numbers"][:, 0])
    assert found == pytest.approx(expected.to_numpy(), rel=1e-5)


@pytest.mark.parametrize("levels", [["who"], ["who", "order"], ["who", "time:1w"]])
@pytest.mark.parametrize("stamps", ["alike", "apart", "days"])
def test_a_total_that_each_line_repeats_is_summed_as_a_key_says(levels, stamps):
    lines = shop(apart="40s" if stamps == "apart" else "0s", orders=24)
    lines = lines.assign(time=lines.time.dt.floor("D")) if stamps == "days" else lines
    with pytest.raises(HiernnError, match=r"future\.per=total:COLUMN"):
        backtest(lines, levels=levels).describe()
    assert_labels(
        backtest(lines, future={"per": "total:order"}, levels=levels), lines[lines.line == 0]
    )
    assert_labels(backtest(lines, future={"per": "total:row"}, levels=levels), lines)
    assert_labels(backtest(lines, "sum:amount", levels=levels), lines, "amount")


def test_only_the_rows_that_count_can_repeat_a_total():
    lines = shop()
    firsts = lines[lines.line == 0]
    assert_labels(backtest(lines, future={"where": "line:0"}), firsts)
    assert_labels(backtest(lines.assign(total=lines.total * (lines.line == 0))), firsts)
    with pytest.raises(HiernnError, match="Training's did not"):
        backtest(firsts, test=lines).describe()


def test_a_key_that_does_not_name_the_orders_is_refused():
    with pytest.raises(HiernnError, match="rows differ in 'total'"):
        backtest(shop(), future={"per": "total:who"}).describe()
    with pytest.raises(HiernnError, match=r"future\.per cannot be 'price:order'"):
        backtest(shop(), future={"per": "price:order"})


def test_a_table_without_the_orders_column_counts_each_row():
    lines, till = shop(), shop(1).query("line == 0")
    till[["who", "time", "total"]].to_csv("till.csv", index=False)
    data = backtest(lines, future={"per": "total:order"}, events="till.csv:time")
    assert_labels(data, pd.concat([lines[lines.line == 0], till]))


def test_a_fee_that_is_looked_up_again_and_again_is_no_orders_total():
    payments = shop().query("line == 0").assign(plan=lambda own: own.who + own["item"])
    fees = payments.groupby(["plan", "who"]).total.first().reset_index()
    fees.to_csv("plans.csv", index=False)
    payments = payments.drop(columns="total")
    with pytest.raises(HiernnError, match="may be a price or a total"):
        backtest(payments, join="plans.csv").describe()
    truth = payments.merge(fees)
    assert_labels(backtest(payments, future={"per": "total:row"}, join="plans.csv"), truth)
    assert_labels(backtest(payments, "max:total", join="plans.csv"), truth, how="max")


@pytest.mark.parametrize("levels", [["who"], ["who", "order"], ["who", "time:1d"]])
@pytest.mark.parametrize("step", [1, -1])
def test_a_status_on_one_line_holds_for_its_order(levels, step):
    lines = shop()
    given = lines.assign(status=lines.status.where(lines.line == 0))[::step]
    data = backtest(given, "sum:amount", {"where": "status:paid"}, levels=levels)
    assert_labels(data, lines[lines.status == "paid"], "amount")
    with pytest.raises(HiernnError, match=r"one line's 'status'.*future\.per=total:COLUMN"):
        backtest(given, future={"where": "status:paid"}, levels=levels).describe()
    data = backtest(given, future={"where": "status:paid", "per": "total:order"}, levels=levels)
    assert_labels(data, lines.query("status == 'paid' and line == 0"))


def test_one_fee_on_every_line_may_be_the_orders():
    lines = shop().assign(total=4.95)
    with pytest.raises(HiernnError, match=r"future\.per=total:COLUMN"):
        backtest(lines).describe()
    assert_labels(backtest(lines, future={"per": "total:order"}), lines[lines.line == 0])
    assert_labels(backtest(lines[lines.line == 0]), lines[lines.line == 0])


@pytest.mark.parametrize("are_files", [False, True])
def test_a_table_that_stops_early_is_refused_but_not_one_that_another_follows(are_files):
    orders, web = (shop(seed, orders=40).query("line == 0") for seed in (0, 1))
    is_early = orders.time < START + pd.Timedelta("60D")
    parts = {"till": orders, "web": web[web.time < START + pd.Timedelta("78D")]}
    for name, part in (parts | {"early": orders[is_early], "late": orders[~is_early]}).items():
        part.to_csv(f"{name}.csv", index=False)
    keys = (
        {"table": ["till.csv", "web.csv"]}
        if are_files
        else {"table": "till.csv", "events": "web.csv:time"}
    )
    with pytest.raises(HiernnError, match=r"'web.*ends at 2024-03-18"):
        backtest(**keys).describe()
    assert_labels(backtest(["early.csv", "late.csv"]), orders)


def test_a_stray_row_soon_after_the_end_moves_no_cutoff():
    orders = shop(days=400, orders=60).query("line == 0")
    stray = orders[:1].assign(time=START + pd.Timedelta("420D"))
    found, clean = (
        backtest(table, future={"horizon": "90d"}).schema.cutoffs.schedule.cutoffs
        for table in (pd.concat([orders, stray]), orders)
    )
    assert found == clean


@pytest.mark.parametrize("fact", ["recency", "length", "orders", "spent"])
def test_a_fact_that_was_worked_out_afterwards_is_refused(fact):
    lines = shop(orders=8, days=200).query("order % 7 < 4 or order % 3 == 0")
    own = lines.groupby("who")
    facts = {
        "recency": (START + pd.Timedelta("230D") - own.time.max()).dt.days,
        "length": (own.time.max() - own.time.min()).dt.days,
        "orders": own.order.nunique(),
        "spent": own.amount.sum().round(),
    }
    with pytest.raises(HiernnError, match="'fact' was worked out afterwards"):
        backtest(
            lines.assign(fact=lines.who.map(facts[fact])), "sum:amount", inputs=["item", "fact"]
        ).describe()


def lifetime_facts():
    lines = shop(orders=8, days=200).assign(pieces=lambda it: 1 + it.order % 5)
    lines = lines.assign(
        fee=lines.amount[::-1].to_numpy(), product=(lines.amount * 7).astype(int) % 23
    )
    own = lines.groupby("who")
    facts = {
        "sum of 'fee'": own.fee.sum().round(),
        "mean of 'fee'": own.fee.mean().round(2),
        "sum of 'amount' times 'pieces'": (lines.amount * lines.pieces).groupby(lines.who).sum(),
        "different 'product'": own["product"].nunique(),
        "one value of 'status'": (lines.status == "void").groupby(lines.who).sum(),
    }
    return lines, facts


@pytest.mark.parametrize("words", lifetime_facts()[1])
def test_a_total_of_columns_that_are_no_inputs_is_refused(words):
    lines, facts = lifetime_facts()
    lines.to_csv("lines.csv", index=False, sep=";", decimal=",")
    facts[words].rename("fact").to_csv("people.csv", sep=";", decimal=",")
    with pytest.raises(HiernnError, match=f"'fact' was worked out afterwards.*{words}"):
        backtest("lines.csv", "count", inputs=["item", "fact"], join="people.csv").describe()


def test_a_total_of_another_event_table_is_refused_beside_a_column_that_cannot_be_read():
    lines, facts = lifetime_facts()
    others = [row | {"notes": [1] if row["line"] else "a"} for row in lines.to_dict("records")]
    facts["sum of 'fee'"].rename("fact").to_csv("people.csv")
    keys = {"inputs": ["item", "fact"], "join": "people.csv", "events": {"fees:time": others}}
    with pytest.raises(HiernnError, match=r"'fact' was worked out afterwards.*sum of 'fee'"):
        backtest(shop(1, 200)[["who", "time", "item"]], "count", **keys).describe()


def test_a_total_of_a_joined_table_of_orders_is_refused():
    lines = shop()
    orders = lines.query("line == 0")[["order", "who", "time", "total"]]
    orders.to_csv("orders.csv", index=False)
    orders.groupby("who").total.sum().rename("fact").to_csv("people.csv")
    keys = {"inputs": ["item", "fact"], "join": ["orders.csv", "people.csv"]}
    with pytest.raises(HiernnError, match=r"'fact' was worked out afterwards.*sum of 'total'"):
        backtest(lines[["order", "item"]], "count", **keys).describe()


@pytest.mark.parametrize("is_lifetime", [False, True])
@pytest.mark.parametrize("total", [("fee", "sum"), ("time", "max"), ("item", "count")])
def test_with_ones_own_labels_only_a_total_that_passes_the_cutoff_is_refused(is_lifetime, total):
    lines, _ = lifetime_facts()
    cutoff = START + pd.Timedelta("150D")
    counted = lines if is_lifetime else lines[lines.time < cutoff]
    labels = counted.groupby("who").agg(fact=total).reset_index()
    labels = labels.assign(cutoff=cutoff, label=labels.index % 2)
    keys = {"levels": "who", "order_by": "time", "inputs": ["item", "fact"], "cutoff": "cutoff"}
    data = DataModule(train=lines, labels=labels, target="label", **keys)
    if is_lifetime:
        with pytest.raises(HiernnError, match="'fact' was worked out afterwards"):
            data.describe()
    else:
        assert "'fact'" in data.describe()


def test_the_month_of_the_last_order_is_refused_in_short_histories_but_not_that_of_the_first():
    orders = shop(days=45, orders=6).query("line == 0")
    orders.time += pd.to_timedelta(orders.order % 40 * 5, "D")
    months = orders.time.dt.strftime("%Y-%m").groupby(orders.who)
    keys = {"target": "sum:amount", "inputs": ["item", "fact"]}
    assert (
        "'fact': time" in backtest(orders.assign(fact=months.transform("min")), **keys).describe()
    )
    with pytest.raises(HiernnError, match="'fact' was worked out afterwards"):
        backtest(orders.assign(fact=months.transform("max")), **keys).describe()


@pytest.mark.parametrize("unit", ["kg", "°C", "mg/dL"])
def test_a_unit_after_each_amount_is_dropped_but_another_is_refused(unit):
    orders = shop().query("line == 0")
    written = orders.assign(total=orders.total.map(f"{{}} {unit}".format))
    assert_labels(data := backtest(written, inputs=["item", "total"]), orders)
    assert "'total': number" in data.describe()
    with pytest.raises(HiernnError, match="'3 lb', which is not a number"):
        backtest(written, test=written.assign(total="3 lb")).describe()


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds():
    orders = shop().query("line == 0")
    days = (orders.time - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    with pytest.raises(HiernnError, match="spreadsheet's day numbers"):
        backtest(orders.assign(time=days)).describe()


def test_a_table_of_the_samples_owners_is_not_stored():
    orders = shop().query("line == 0").assign(email=lambda own: own.who + "@example.com")
    people = pd.DataFrame({"email": orders.email.unique(), "income": np.arange(40) * 997.5})
    people.to_csv("people.csv", index=False)
    (lookup,) = backtest(orders, join="people.csv", inputs=["item", "income"]).schema.table.lookups
    assert not lookup.content


@pytest.mark.parametrize(
    ("key", "cause"), [("None", "marks a gap"), ("nan", "marks a gap"), ("4.00012E+12", "rounded")]
)
def test_a_key_that_would_merge_people_is_refused(key, cause):
    orders = shop().query("line == 0").replace({"who": {"c1": key, "c2": key}})
    orders.to_csv("orders.csv", index=False)
    for source in ("orders.csv", orders)[: 1 + (cause != "rounded")]:
        with pytest.raises(HiernnError, match=cause):
            backtest(source).describe()


@pytest.mark.parametrize("form", ["{}%", "₹{}", "R$ {}", "{} USD", "EUR {}"])
def test_a_sign_beside_each_amount_is_dropped_but_two_are_refused(form):
    orders = shop().query("line == 0")
    written = orders.assign(total=orders.total.map(form.format))
    assert_labels(backtest(written), orders)
    written.loc[written.index[5], "total"] = "£3"
    with pytest.raises(HiernnError, match="Convert them to one unit"):
        backtest(written).describe()


def test_days_need_a_zone_if_the_offset_changes_in_summer():
    orders = shop().query("line == 0")
    times = orders.time.dt.tz_localize("UTC").dt.tz_convert("America/New_York").map(str)
    with pytest.raises(HiernnError, match=r"Set data\.timezone"):
        backtest(orders.assign(time=times), levels=["who", "time:1d"]).describe()


def test_a_cutoff_within_a_day_is_refused_beside_a_table_of_whole_days():
    orders = shop().query("line == 0")
    orders.assign(day=orders.time.dt.date)[["who", "day"]].to_csv("calls.csv", index=False)
    labels = pd.DataFrame({"who": ["c0", "c1"], "at": "2024-03-01 09:00", "y": [0, 1]})
    keys = {"levels": "who", "order_by": "time", "inputs": "item", "target": "y", "cutoff": "at"}
    with pytest.raises(HiernnError, match="one of the event tables holds whole days"):
        DataModule(train=orders, events="calls.csv:day", labels=labels, **keys).describe()


def test_a_row_of_totals_in_a_frame_is_refused():
    table = pd.DataFrame({"words": "a b", "y": [*range(1, 30), sum(range(30))]})
    with pytest.raises(HiernnError, match="the sum of all the others"):
        DataModule(train=table, inputs="words", target="y", target_kind="number").describe()


def test_whole_days_as_pandas_writes_them_are_durations_and_not_amounts_with_a_unit():
    orders = shop().query("line == 0")
    waited = orders.assign(waited=(orders.order % 90 + 2).map("{} days".format))
    assert "'waited': time" in backtest(waited, inputs=["item", "waited"]).describe()
