"""A practitioner's own script for the tutorial's question: summaries in pandas, and LightGBM on them.

cd scripts; python -m benchmarks.pandas_rival FILE CUSTOMER,BASKET,TIME AMOUNT[,FACTOR] VAL TEST[,TEST]

It prints the test AUROC of who buys nothing in 28 days, and the MAE of what each spends.
"""

import sys

import lightgbm
import pandas as pd
from sklearn import metrics

from benchmarks.pandas_summaries import summaries

_HORIZON = pd.Timedelta(days=28)
_TREES = {"learning_rate": 0.03, "num_leaves": 8, "min_data_in_leaf": 40, "feature_fraction": 0.2}


def read_events(path: str, keys: list[str], factors: list[str]) -> pd.DataFrame:
    customer, basket, time = keys
    rows = pd.read_csv(path, usecols=list({*keys, *factors})).dropna(subset=customer)
    columns = {"customer": rows[customer], "basket": rows[basket], "time": rows[time]}
    events = pd.DataFrame(columns).assign(amount=rows[factors].prod(axis=1))
    return events.assign(time=pd.to_datetime(events.time))


def table_at(events: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    """A row for each customer so far: the summaries, and then the two labels."""
    table = summaries(events, cutoff)
    window = events[events.time.between(cutoff, cutoff + _HORIZON, inclusive="left")]
    spend = window.groupby("customer").amount.sum().reindex(table.index)
    return table.assign(none=spend.isna(), spend=spend.fillna(0))


def predicted(objective: str, label: str, tables: list[pd.DataFrame]) -> pd.Series:
    """For the last of the training, validation and test tables."""
    inputs = [table.drop(columns=["none", "spend"]) for table in tables]
    train, val = (
        lightgbm.Dataset(own, table[label].astype(float).clip(lower=0))
        for own, table in zip(inputs[:2], tables, strict=False)
    )
    settings = _TREES | {"objective": objective, "verbose": -1}
    stopping = lightgbm.early_stopping(100, verbose=False)
    return lightgbm.train(settings, train, 3_000, [val], callbacks=[stopping]).predict(inputs[2])


def main(path: str, keys: str, factors: str, val: str, test: str) -> None:
    events, held_out = read_events(path, keys.split(","), factors.split(",")), pd.Timestamp(val)
    weeks = (held_out - _HORIZON - events.time.min()).days // 7
    weekly = pd.date_range(end=held_out - _HORIZON, periods=weeks, freq="7D")
    splits = weekly, [held_out], pd.to_datetime(test.split(","))
    tables = [pd.concat([table_at(events, cutoff) for cutoff in cutoffs]) for cutoffs in splits]
    auroc = metrics.roc_auc_score(tables[2].none, predicted("binary", "none", tables))
    error = metrics.mean_absolute_error(tables[2].spend, predicted("tweedie", "spend", tables))
    print(auroc, error)


if __name__ == "__main__":
    main(*sys.argv[1:])
