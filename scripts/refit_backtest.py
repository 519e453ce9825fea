"""Online Retail cut off early: the refitted model beside the backtest's, on the month after the cut.

python scripts/refit_backtest.py ROOT WORK
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
from sklearn import metrics

import hiernn
from hiernn.inference import Predictor, TrainedModel
from hiernn.training import read_checkpoint

CUTS, HORIZON = ("2011-07-15", "2011-10-14", "2011-11-11"), pd.Timedelta(days=28)
RECIPES = ("online_retail", "online_retail_spend")


def main(root: Path, work: Path) -> None:
    events = pd.read_csv(root / "online_retail_spend/online_retail.csv.gz", dtype=str)
    for cut in CUTS:
        compare(events, pd.Timestamp(cut), work / cut)


def compare(events: pd.DataFrame, cut: pd.Timestamp, work: Path) -> None:
    times = pd.to_datetime(events.InvoiceDate)
    work.mkdir(parents=True, exist_ok=True)
    events[times < cut].to_csv(past := work.absolute() / "past.csv", index=False)
    month = events[times.between(cut, cut + HORIZON, inclusive="left")].dropna(subset="CustomerID")
    spend = month.Amount.astype(float).groupby(month.CustomerID.astype(float)).sum()

    for recipe in RECIPES:
        if not (work / recipe / "metrics.json").exists():
            keys = [f"experiment={recipe}", f"data.train={past}", "future.val=[]", "future.test=[]"]
            keys += ["task.monitor=val/loss", "baseline=false", "importance=false", "report=false"]
            hiernn.train([*keys, f"hydra.run.dir={work / recipe}"])
        best = read_checkpoint(work / recipe)
        for name, checkpoint in (("backtest", replace(best, refit=None)), ("refit", best.refit)):
            assert checkpoint
            model = Predictor(TrainedModel(checkpoint, trust_code=False))
            answers = model.predict(past, at=cut, as_frame=True)
            truth = spend.reindex(answers.iloc[:, 0].astype(float))
            print(cut.date(), recipe, name, scores(answers, truth))


def deviance(truth: pd.Series, predicted: pd.Series) -> float:
    """The Tweedie deviance that the model is trained on. A refund counts as no spend."""
    return metrics.mean_tweedie_deviance(truth.clip(lower=0), predicted, power=1.2)


def scores(answers: pd.DataFrame, spend: pd.Series) -> dict[str, float]:
    """`spend` is NaN for a customer who bought nothing."""
    if answers.prediction.dtype.kind == "f":
        truth, predicted = spend.fillna(0), answers.prediction
        own = {
            "loss": deviance,
            "mae": metrics.mean_absolute_error,
            "rmse": metrics.root_mean_squared_error,
        }
    else:
        truth, predicted = spend.isna(), answers.iloc[:, -1]
        own = {"loss": metrics.log_loss, "auroc": metrics.roc_auc_score}
    found = {name: metric(truth, predicted) for name, metric in own.items()}
    found |= {"mean": predicted.mean(), "true mean": truth.mean()}
    return {name: round(float(value), 4) for name, value in found.items()}


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
