"""Preparing raw files with nothing cached, beside the least that any program must do with them."""

import tempfile
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import torch

from benchmarks.generated import write_table
from benchmarks.steps import data_sets
from benchmarks.timing import medians, print_row
from hiernn.data import DataModule
from hiernn.workflows._config.compose import config_from
from hiernn.workflows._console import console


def against_duckdb(options: Namespace) -> None:
    """With --root, PhysioNet's small files too."""
    print_row(["data", "hiernn seconds", "DuckDB", "ratio"], is_header=True)
    with tempfile.TemporaryDirectory() as home, console(is_silent=True):
        table = Path(home, "events.csv")
        settings = dict(config_from(write_table(table, 5_000_000)).config.data)
        query = f"FROM read_csv('{table}') ORDER BY customer, time"
        _race("a shuffled CSV of 5 million rows", settings, query, options)
        if options.root:
            settings = data_sets(options.root)["PhysioNet"]
            files = f"'{settings['train']}/*.txt', filename = true, all_varchar = true"
            query = f"FROM read_csv({files}) ORDER BY filename, Time"
            _race("PhysioNet's set A, of 4,000 files", settings, query, options)


def _race(name: str, settings: Mapping[str, Any], query: str, options: Namespace) -> None:
    jobs = {"hiernn": partial(_prepare, settings), "DuckDB": partial(_sort_to_parquet, query)}
    own, rival = medians(jobs, options.rounds, torch.device("cpu")).values()
    print_row([name, f"{own:.1f}", f"{rival:.1f}", f"{own / rival:.1f}"])


def _prepare(settings: Mapping[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        DataModule(summaries=False, **{**settings, "cache_dir": cache}).train_dataloader()


def _sort_to_parquet(query: str) -> None:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"COPY ({query}) TO '{folder}/sorted.parquet'")
