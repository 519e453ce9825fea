"""How often the verdict is "better" on labels that nothing can predict. It should be at most 5%.

python scripts/verdict_on_noise.py [RUNS]

Each run has its own seeded table of events for 240 customers, a third of whom test.
"""

import logging
import sys
import tempfile
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

import hiernn

_CUSTOMERS = 240
_COMMON = (
    "model=small trainer.max_epochs=2 optimizer.lr=0.01 data.levels=customer,visit data.order_by=visit "
    "data.inputs=page,amount data.folds=3 report=false importance=false trainer.logger=false "
    "trainer.enable_progress_bar=false"
)
_TASKS = {
    "two classes": "data.target=yes",
    "five classes": "data.target=grade",
    "a set": "task=multilabel data.target=tags",
    "a number": "task=regression data.target=score",
    "a skewed amount": "task=regression data.target=spend",
    "the next set": "task=multilabel data.target=page data.target_shift=1",
    "the next item": "task=next_item data.target=page trainer.max_epochs=6",
    "a wait": "task=survival data.target=spend data.event=yes data.depths=spend:0",
}


def noise(seed: int) -> pd.DataFrame:
    random, pages = np.random.default_rng(seed), 1 / np.arange(1, 31)
    labels: dict[str, Any] = {
        "yes": random.random(_CUSTOMERS) < 0.3,
        "grade": random.choice(list("aaabbcde"), _CUSTOMERS),
        "tags": [
            "|".join(random.choice(list("pqrs"), 2, replace=False)) for _ in range(_CUSTOMERS)
        ],
        "score": random.normal(size=_CUSTOMERS),
        "spend": random.lognormal(3, 1.3, _CUSTOMERS),
    }
    owners = np.arange(_CUSTOMERS).repeat(random.integers(4, 12, _CUSTOMERS))
    events = {
        "customer": [f"c{owner}" for owner in owners],
        "visit": random.integers(3, size=len(owners)),
        "page": random.choice([f"p{n}" for n in range(30)], len(owners), p=pages / pages.sum()),
        "amount": random.gamma(2, 10, len(owners)).round(2),
    }
    return pd.DataFrame(events | {name: np.take(own, owners) for name, own in labels.items()})


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 20
    logging.disable(logging.WARNING)
    print("| target | better | too close | worse |\n|---|---|---|---|")
    for name, keys in _TASKS.items():
        outcomes: Counter[str] = Counter()
        for seed in range(runs):
            with tempfile.TemporaryDirectory() as folder:
                settings = [*_COMMON.split(), *keys.split(), f"seed={seed}"]
                verdict = hiernn.train(settings, data=noise(seed), folder=folder).verdict
            outcomes.update(word for word in ("better", "too close", "worse") if word in verdict)
        print(f"| {name} | {outcomes['better']} | {outcomes['too close']} | {outcomes['worse']} |")


if __name__ == "__main__":
    main()
