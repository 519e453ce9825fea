"""The table that a practitioner makes of purchases: recency, frequency and money."""

import pandas as pd

_DAY = pd.Timedelta(days=1)
_RECENT_DAYS = (7, 14, 28, 56, 112)
_STATISTICS = {
    "age": ["min", "max", "size"],
    "gap": ["mean", "std", "max", "last"],
    "amount": ["sum", "mean", "max", "min", "last"],
    "lines": ["mean", "last"],
}


def summaries(events: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    """A row for each customer so far. Events have a `customer`, a `basket`, a `time` and an `amount`."""
    by_basket = events[events.time < cutoff].groupby(["customer", "basket"])
    baskets = by_basket.agg(time=("time", "min"), amount=("amount", "sum"), lines=("time", "size"))
    baskets = baskets.reset_index().sort_values("time")
    baskets["age"] = (cutoff - baskets.time) / _DAY
    baskets["gap"] = -baskets.groupby("customer").age.diff()
    table = baskets.groupby("customer").agg(_STATISTICS)
    table.columns = table.columns.map("_".join)
    for days in _RECENT_DAYS:
        recent = baskets[baskets.age <= days].groupby("customer").amount.agg(["size", "sum"])
        table[[f"count_{days}", f"spend_{days}"]] = recent.reindex(table.index, fill_value=0)
    table["lateness"] = table.age_min / table.gap_mean.clip(lower=0.1)
    table["rate"] = table.age_size / table.age_max.clip(lower=1)
    return table
