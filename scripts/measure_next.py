"""The protocols of docs/results.md for what comes next, where a recipe alone does not give the figure.

python scripts/measure_next.py ROOT WORK sepsis|suffixes|remaining|past|new|baskets|peer [KEY=VALUE ...]

Runs that are in WORK already are used again.
"""

import argparse
import gzip
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import hiernn

Train = Callable[..., Path]

_CASE, _ACTIVITY, _TIME = "case:concept:name", "concept:name", "time:timestamp"
_PEERS_EPOCHS = 14
_OWN_SPLIT = ["data.folds=null"]


def _sepsis_folds(root: Path) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """The training and the test events of each published fold."""
    kinds: dict[str, Callable[[str], object]] = {"float": float, "int": int, "date": pd.Timestamp}

    def attributes(node: ElementTree.Element) -> dict[str, object]:
        own = (child for child in node if "key" in child.attrib)
        return {it.attrib["key"]: kinds.get(it.tag, str)(it.attrib["value"]) for it in own}

    log = ElementTree.fromstring(gzip.decompress((root / "sepsis/sepsis.xes.gz").read_bytes()))
    events = pd.DataFrame(
        attributes(event) | {_CASE: attributes(trace)[_ACTIVITY]}
        for trace in log.iter("trace")
        for event in trace.iter("event")
    )
    events[_TIME] = pd.to_datetime(events[_TIME], utc=True)
    folds = (
        pd.read_csv(root / "sepsis/folds.csv", keep_default_na=False).set_index("case").test_fold
    )
    of_events = events[_CASE].map(folds)
    return [
        (events[of_events.notna() & (of_events != fold)], events[of_events == fold])
        for fold in range(5)
    ]


def sepsis(root: Path, train: Train) -> None:
    """The accuracy of the next activity."""
    found = []
    for fold, (rows, test) in enumerate(_sepsis_folds(root)):
        run = train(f"sepsis{fold}", "experiment=sepsis", *_OWN_SPLIT, data=rows)
        found.append(hiernn.evaluate(checkpoint=run, test=test)["test/accuracy"])
    print(f"accuracy {np.mean(found):.4f}; by fold {np.round(found, 3)}")


def suffixes(root: Path, train: Train) -> None:
    """The greedy rest of a case after every prefix, on the first fold, by a model of the activities alone."""
    rows, test = _sepsis_folds(root)[0]
    keys = ["experiment=sepsis", *_OWN_SPLIT, f"data.inputs={_ACTIVITY}", "data.calendar=null"]
    model = hiernn.load(train("suffixes", *keys, data=rows))
    cases = list(test.groupby(_CASE, sort=False)[_ACTIVITY].agg(list))
    pairs = [(case[:end], case[end:]) for case in cases for end in range(1, len(case) + 1)]
    prefixes = [
        {_CASE: f"{name:05}", _ACTIVITY: one, _TIME: pd.Timestamp(step, unit="D", tz="UTC")}
        for name, (prefix, _) in enumerate(pairs)
        for step, one in enumerate(prefix)
    ]
    drawn = model.generate(pd.DataFrame(prefixes), temperature=0, length=30)
    scores = [
        _similarity([*record["continuation"], "(end)"], [*rest, "(end)"])
        for record, (_, rest) in zip(drawn, pairs, strict=True)
    ]
    print(f"Damerau-Levenshtein similarity {np.mean(scores):.3f}, over {len(scores):,} prefixes")


def _similarity(left: Sequence[str], right: Sequence[str]) -> float:
    costs = np.add.outer(np.arange(len(left) + 1), np.arange(len(right) + 1))
    for i, one in enumerate(left, 1):
        for j, other in enumerate(right, 1):
            costs[i, j] = min(
                costs[i - 1, j] + 1, costs[i, j - 1] + 1, costs[i - 1, j - 1] + (one != other)
            )
            if i > 1 and j > 1 and one == right[j - 2] and other == left[i - 2]:
                costs[i, j] = min(costs[i, j], costs[i - 2, j - 2] + 1)
    return float(1 - costs[-1, -1] / max(len(left), len(right)))


def remaining(root: Path, train: Train) -> None:
    """The days that are left of a case after each event."""
    keys = [
        "experiment=sepsis",
        *_OWN_SPLIT,
        "task=regression",
        "task.ends=false",
        "task.loss=absolute",
    ]
    keys += [
        "model.causal=true",
        "data.target=left",
        f"data.inputs={_ACTIVITY},{_TIME},org:group,Age,CRP",
    ]
    found = []
    for fold, parts in enumerate(_sepsis_folds(root)):
        rows, test = (
            own.assign(
                left=(own.groupby(_CASE)[_TIME].transform("max") - own[_TIME])
                / pd.Timedelta(days=1)
            )
            for own in parts
        )
        found.append(
            hiernn.evaluate(checkpoint=train(f"left{fold}", *keys, data=rows), test=test)[
                "test/mae"
            ]
        )
    print(f"MAE {np.mean(found):.2f} days; by fold {np.round(found, 1)}")


def past(root: Path, train: Train) -> None:
    """Each test session of delicious, with only its user's training sessions as the past."""
    rows = pd.read_csv(root / "delicious/tags.csv.gz", dtype={"tag": str})
    test = rows[rows.part == "test"].assign(
        name=lambda own: own.user.astype(str) + "-" + own.session.astype(str)
    )
    before = test[["user", "name"]].drop_duplicates().merge(rows[rows.part == "train"])
    table = pd.concat([before, test]).assign(user=lambda own: own.name)
    model = hiernn.load(train("delicious", "experiment=delicious"))
    # The sample is cut after each tag of the session in turn, so only its last ranking is needed.
    place, ranks = table.groupby(["user", "part"]).cumcount().where(table.part == "test", -1), []
    for step in range(1, place.max() + 1):
        wanted = table[place == step].set_index("user").tag
        asked = table[table.user.isin(wanted.index) & (place < step)]
        for record in model.predict(asked[["user", "session", "tag"]], groups="last", top_k=10):
            tag = wanted[record["id"]]
            ranks.append([*record["probabilities"], tag].index(tag))
    found = np.array(ranks)
    print(f"recall@10 {np.mean(found < 10):.4f}, MRR@10 {np.mean((found < 10) / (found + 1)):.4f}")


def new(root: Path, train: Train) -> None:
    """A tenth of beauty's items are kept out of training, and ranked among themselves and among all."""
    rows = pd.read_csv(root / "beauty/reviews.csv.gz", dtype={"item": str})
    unseen = np.random.default_rng(0).permutation([*rows.item.unique()])[
        : rows.item.nunique() // 10
    ]
    is_last, is_new = ~rows.duplicated("user", keep="last"), rows.item.isin(unseen)
    run = train("new", "experiment=beauty_attributes", data=rows[~is_new])
    wanted = rows[is_last & is_new].set_index("user").item
    asked = rows[rows.user.isin(wanted.index) & ~is_last & ~is_new]
    for candidates, count in ((unseen.tolist(), len(unseen)), (None, rows.item.nunique())):
        records = hiernn.load(run).predict(asked, groups="last", top_k=10, candidates=candidates)
        hits = [wanted[int(record["id"])] in record["probabilities"] for record in records]
        print(f"among {count:,}: recall@10 {np.mean(hits):.4f}, and by chance {10 / count:.4f}")


def baskets(root: Path, train: Train) -> None:
    """A tenth of Ta-Feng's customers are new to the model. Half of their last baskets are replaced."""
    rows, draw = pd.read_csv(root / "tafeng/baskets.csv.gz"), np.random.default_rng(0)
    is_test = rows.user_id % 10 == 0
    model = hiernn.load(train("tafeng", "experiment=tafeng", *_OWN_SPLIT, data=rows[~is_test]))
    test = rows[is_test]
    is_last = test.order_number == test.groupby("user_id").order_number.transform("max")
    is_planted = is_last & (test.user_id % 20 == 0)
    for name, source in (("any products", model.labels), ("others' purchases", rows.product_id)):
        table = test.assign(
            product_id=np.where(is_planted, draw.choice(source, len(test)), test.product_id)
        )
        records = model.predict(table, groups="last", top_k=1, surprise=True)
        odd = [int(record["id"]) % 20 == 0 for record in records]
        print(
            f"baskets of {name}: AUROC {roc_auc_score(odd, [one['surprise'] for one in records]):.3f}"
        )


def peer(root: Path, train: Train) -> None:
    """RecTools' SASRec on beauty: its validation recall@10 and its seconds of training, by epoch."""
    from rectools.dataset import Dataset  # noqa: PLC0415
    from rectools.models import SASRecModel  # noqa: PLC0415

    rows = pd.read_csv(
        root / "beauty/reviews.csv.gz", header=0, names=["user_id", "step", "item_id"]
    )
    rows = rows.assign(weight=1.0, datetime=pd.to_datetime(rows.step, unit="D"))
    later = rows.groupby("user_id").cumcount(ascending=False)
    data, wanted = Dataset.construct(rows[later > 1]), rows[later == 1][::4]
    # Its cost follows the padded length, and nine in ten users have no more items than this.
    sizes = {"n_factors": 64, "n_heads": 2, "session_max_len": 12}
    model, seconds = SASRecModel(**sizes, dropout_rate=0.3, lr=0.005), 0.0
    for _ in range(_PEERS_EPOCHS):
        start = time.process_time()
        model.fit_partial(data, min_epochs=1, max_epochs=1)
        seconds += time.process_time() - start
        found = model.recommend(wanted.user_id, data, k=10, filter_viewed=False)
        recall = len(found.merge(wanted, on=["user_id", "item_id"])) / len(wanted)
        print(f"after {seconds:.0f} CPU seconds: recall@10 {recall:.4f}", flush=True)


def run_protocol(protocols: Sequence[Callable[[Path, Train], None]], about: str | None) -> None:
    by_name = {protocol.__name__: protocol for protocol in protocols}
    parser = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("root", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("protocol", choices=by_name)
    parser.add_argument("keys", nargs="*")
    options = parser.parse_args()

    def train(name: str, *keys: str, **sources: Any) -> Path:
        if not ((folder := options.work / name) / "metrics.json").exists():
            lean = [
                "baseline=false",
                "importance=false",
                "report=false",
                "trainer.enable_progress_bar=false",
            ]
            places = [f"data.root={options.root}", f"hydra.run.dir={folder}"]
            hiernn.train([*keys, *lean, *places, *options.keys], **sources)
        return Path(folder)

    by_name[options.protocol](options.root, train)


if __name__ == "__main__":
    run_protocol([sepsis, suffixes, remaining, past, new, baskets, peer], __doc__)
