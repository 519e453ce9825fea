"""The protocols of docs/results.md for waits and quantiles, where a recipe alone does not give the figure.

python scripts/measure_waits.py ROOT WORK pbc2|spans|simulated [KEY=VALUE ...]

Runs that are in WORK already are used again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from measure_next import Train, run_protocol
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedKFold
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import hiernn

_LANDMARKS, _WEEKS = (52, 156, 260), 120
_SKEWED = ["serBilir", "serChol", "alkaline", "SGOT", "prothrombin"]


def pbc2(root: Path, train: Train) -> None:
    """The C-index of death within 120 weeks of each landmark, beside a Cox model of the latest visit."""
    rows, scores = pd.read_csv(root / "pbc2/visits.csv"), []
    patients = rows.id.unique()
    folds = RepeatedKFold(n_splits=5, n_repeats=2, random_state=0).split(patients)
    for fold, (_, places) in enumerate(folds):
        is_test = rows.id.isin(patients[places])
        model = hiernn.load(
            train(f"pbc{fold}", "experiment=pbc2", "data.folds=null", data=rows[~is_test])
        )
        inputs = rows.drop(columns=["id", "tte", "label"]).groupby(rows.id).ffill()
        inputs = inputs.fillna(inputs[~is_test].median()).assign(
            **np.log(inputs[_SKEWED].fillna(inputs[_SKEWED][~is_test].median()))
        )
        inputs = (inputs - inputs[~is_test].mean()) / inputs[~is_test].std()
        deaths = Surv.from_arrays(rows.label == 1, rows.tte - rows.times)
        cox = CoxPHSurvivalAnalysis(alpha=10).fit(inputs[~is_test], deaths[~is_test])
        for week in _LANDMARKS:
            seen = rows[is_test & (rows.times <= week) & (rows.tte > week)]
            latest = seen.drop_duplicates("id", keep="last")
            records = model.predict(seen, groups="last", within=_WEEKS)
            own = [record["kinds"]["1"][str(_WEEKS)] for record in records]
            has_died = (latest.label == 1) & (latest.tte <= week + _WEEKS)
            for name, risks in (("hiernn", own), ("Cox", cox.predict(inputs.loc[latest.index]))):
                if has_died.any():
                    scores.append(
                        (week, name, concordance_index_censored(has_died, latest.tte, risks)[0])
                    )
    table = pd.DataFrame(scores, columns=["week", "model", "c_index"])
    print(table.pivot_table("c_index", "week", "model", margins=True).round(3))


def spans(root: Path, train: Train) -> None:
    """One model of the wait, beside a classifier for each span, at Online Retail's test cutoffs."""
    source, cutoffs = root / "online_retail/online_retail.csv.gz", ["2011-10-07", "2011-11-04"]
    rows = pd.read_csv(source, parse_dates=["InvoiceDate"]).dropna(subset="CustomerID")
    rows = rows.astype({"CustomerID": int})
    waits = hiernn.load(train("wait", "experiment=online_retail_wait", "refit=false"))
    found = waits.predict(rows, at=cutoffs, within="7d,14d,28d", as_frame=True)
    for days in (7, 14, 28):
        keys = (
            "experiment=online_retail",
            "future.target=any",
            f"future.horizon={days}d",
            "refit=false",
        )
        rival = hiernn.load(train(f"any{days}", *keys)).predict(rows, at=cutoffs, as_frame=True)
        came = np.zeros(len(found), bool)
        for cutoff in map(pd.Timestamp, cutoffs):
            is_within = rows.InvoiceDate.between(cutoff, cutoff + pd.Timedelta(days=days), "left")
            came |= (found.cutoff == cutoff) & found.CustomerID.isin(rows.CustomerID[is_within])
        for name, chances in (
            ("wait", found[f"probability_{days}d"]),
            ("classifier", rival.probability_true),
        ):
            area = roc_auc_score(came, chances)
            print(
                f"{days} days, {name}: AUROC {area:.4f}; mean {chances.mean():.3f}, truth {came.mean():.3f}"
            )


def simulated(root: Path, train: Train) -> None:
    """Two competing risks that follow a history's mean and its last value, with 60% censored."""
    draw = np.random.default_rng(0)
    values = draw.normal(size=(22_000, 4)) + draw.normal(size=(22_000, 1))
    rates = 0.05 * np.exp(0.5 * np.stack([values.mean(1), -values[:, -1]], 1))
    waits = np.column_stack([draw.exponential(5.6, len(rates)), draw.exponential(1 / rates)])
    records = [
        {"x": own.tolist(), "wait": times.min(), "how": int(times.argmin())}
        for own, times in zip(values, waits, strict=True)
    ]
    keys = "task=survival", "data.inputs=x", "data.target=wait", "data.event=how", "model=small"
    model = hiernn.load(train("simulated", *keys, data=records[2_000:]))
    times = np.array([1, 2, 4, 8, 12])
    found = model.predict(records[:2_000], within=times.tolist())
    curves = np.array(
        [[list(own.values()) for own in record["kinds"].values()] for record in found]
    )
    total = rates[:2_000].sum(1)[:, None, None]
    errors = np.abs(curves - rates[:2_000, :, None] / total * -np.expm1(-total * times))
    print(
        f"{np.mean(waits.argmin(1) == 0):.0%} censored. The curves' error is {errors.mean():.4f} on average,"
    )
    print(
        f"{errors.mean(0).max():.4f} at the worst span; {np.mean(errors < 0.03):.1%} are under 0.03."
    )


if __name__ == "__main__":
    run_protocol([pbc2, spans, simulated], __doc__)
