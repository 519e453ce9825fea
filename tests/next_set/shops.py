"""Shoppers who come back to their own favourites, and what a loop makes of their histories."""

import math
import random
from collections import Counter

from tests.conftest import TINY

TABLE = [*TINY, "data.levels=who,basket", "data.order_by=day", "data.inputs=item"]
NEXT_BASKET = [*TABLE, "task=multilabel", "data.target=item", "data.target_shift=1"]
NEXT_DAYS = [*TABLE, "future.target=set:item", "future.horizon=3"]


def shoppers(count, seed, items=60):
    """Each has a list of baskets. A basket may have an item twice."""
    draw, found = random.Random(seed), []
    for index in range(count):
        own = draw.sample(range(items), 4)
        baskets = [
            [*draw.choices(own, k=draw.randint(1, 3)), draw.randrange(items)]
            for _ in range(1 + index % 7)
        ]
        found.append([[f"p{item}" for item in basket] for basket in baskets])
    return found


def rows_of(histories, prefix="c"):
    """A basket takes two days, so that a cutoff can fall within it."""
    return [
        {"who": f"{prefix}{who:03}", "basket": step, "day": 2 * step + (place > 1), "item": item}
        for who, baskets in enumerate(histories)
        for step, basket in enumerate(baskets)
        for place, item in enumerate(basket)
    ]


def favourites(baskets, popular, k):
    counts = Counter(item for basket in baskets for item in dict.fromkeys(basket))
    return list(dict.fromkeys([*(item for item, _ in counts.most_common()), *popular]))[:k]


def ranking_oracle(ranked, wanted, past, k):
    """The metrics that are defined for one target."""
    top, wanted, seen = ranked[:k], set(wanted), {item for basket in past for item in basket}
    parts = {"recall": wanted, "repeat_recall": wanted & seen, "new_recall": wanted - seen}
    found = {name: len(part & set(top)) / len(part) for name, part in parts.items() if part}
    if wanted:
        gains = [1 / math.log2(rank + 2) for rank in range(k)]
        gained = sum(gain for gain, item in zip(gains, top, strict=False) if item in wanted)
        found["mrr"] = max(((item in wanted) / rank for rank, item in enumerate(top, 1)), default=0)
        found["ndcg"] = gained / sum(gains[: len(wanted)])
    return {f"{name}@{k}": value for name, value in found.items()}


def means(scores):
    names = {name for each in scores for name in each}
    values = {name: [each[name] for each in scores if name in each] for name in names}
    return {name: sum(found) / len(found) for name, found in values.items()}
