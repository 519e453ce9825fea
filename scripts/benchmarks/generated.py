"""Large generated files. Each writer returns the keys that read its file."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

# An average sample has 10 groups of 20 items.
_ITEMS_PER_SAMPLE = 200


def write_nested(path: Path, items: int) -> list[str]:
    """Token ids. Groups come from a pool, only so that writing is quick."""
    generator = np.random.default_rng(0)
    pool = [
        json.dumps((generator.zipf(1.2, size) % 30_000).tolist())
        for size in np.tile(np.arange(1, 40), 2_000)
    ]
    with path.open("w") as file:
        for sample in range(items // _ITEMS_PER_SAMPLE):
            groups = ",".join(
                pool[index] for index in generator.integers(len(pool), size=sample % 19 + 1)
            )
            file.write(f'{{"tokens":[{groups}],"label":{sample % 2}}}\n')
    return [f"data.train={path}", "data.inputs=tokens", "data.target=label"]


def write_table(path: Path, rows: int) -> list[str]:
    """Events in random order, which is the worst case for the sort."""
    generator, chunk = np.random.default_rng(0), 1_000_000
    with path.open("wb") as file:
        for start in range(0, rows, chunk):
            customers = generator.integers(rows // 100, size=chunk)
            days = generator.integers(10, size=chunk)
            columns = {
                "customer": customers,
                "session": days,
                "time": np.datetime64("2024-01-01", "s")
                + 86_400 * days
                + generator.integers(3_600, size=chunk),
                "page": pa.array([f"page{index}" for index in range(500)]).take(
                    generator.integers(500, size=chunk)
                ),
                "amount": generator.lognormal(3, 1, chunk).round(2),
                "churned": customers % 2,
            }
            csv.write_csv(
                pa.table(columns),
                file,
                csv.WriteOptions(include_header=not start, quoting_style="none"),
            )
    return [
        f"data.train={path}",
        "data.levels=customer,session",
        "data.order_by=time",
        "data.inputs=page,amount,time",
        "data.target=churned",
    ]
