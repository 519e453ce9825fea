"""Users of a site. A page is mostly followed by the next in a ring, and a session opens on the user's own."""

import numpy as np
import pandas as pd

from tests.conftest import TINY

PAGES = 12
KEYS = [*TINY, "task=next_item", "data.order_by=time", "data.target=page", "data.train=clicks.csv"]
NESTED = [*KEYS, "data.levels=user,session", "data.inputs=page,time"]
FLAT = [*KEYS, "data.levels=user"]


def clicks(users, seed=0, sessions=5):
    draw, rows = np.random.default_rng(seed), []
    for user in range(users):
        home = draw.integers(PAGES)
        for session in range(draw.integers(2, sessions + 1)):
            start, page = (
                pd.Timestamp("2024-01-01") + pd.Timedelta(days=3 * session, hours=user),
                home,
            )
            for step in range(draw.integers(1, 6)):
                time = start + pd.Timedelta(minutes=step)
                rows.append(
                    {"user": f"u{user}", "session": session, "time": str(time), "page": f"p{page}"}
                )
                page = (page + 1) % PAGES if draw.random() < 0.9 else draw.integers(PAGES)
    return pd.DataFrame(rows)


def flat(nested):
    return (
        [leaf for node in nested for leaf in flat(node)] if isinstance(nested, list) else [nested]
    )


def chances(model, table, **options):
    """(rows, classes), for a table that is in order."""
    records = {record["id"]: record for record in model.predict(table, **options)}
    rows = flat([records[user]["probabilities"] for user in table.user.unique()])
    return pd.DataFrame(rows).reindex(columns=model.labels).to_numpy()
