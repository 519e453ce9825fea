"""Databases as sources and outputs. For PostgreSQL, set HIERNN_TEST_POSTGRESQL to a database's URL."""

import os
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from adbc_driver_postgresql import dbapi

import hiernn
from hiernn import HiernnError, workflows
from hiernn.cli import main
from hiernn.data import DataModule
from tests.conftest import TINY

SERVER = os.environ.get("HIERNN_TEST_POSTGRESQL")
ODD = """we"ird'; DROP TABLE sales; --"""
SALES = pd.DataFrame(
    {
        "customer": row % 12,
        "time": datetime(2024, 1, 1) + timedelta(days=row),
        "shop": "nsw"[row % 3],
        "amount": 1.125 + row,
        "kind": ["plain", ODD][row % 2],
    }
    for row in range(48)
)
READING = {
    "levels": "customer",
    "order_by": "time",
    "inputs": ["shop", "amount", "time"],
    "target": "kind",
    "val_fraction": 0,
}


@dataclass
class Database:
    """It is read and written without hiernn."""

    address: str

    def run(self, *statements):
        """The rows of the last."""
        if self.address.endswith(".duckdb"):
            connection = duckdb.connect(self.address)
        elif self.address.endswith(".db"):
            connection = sqlite3.connect(self.address, isolation_level=None)
        else:
            connection = dbapi.connect(self.address, autocommit=True)
        with closing(connection), closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall() if statements[-1].startswith("SELECT") else None

    def with_sales(self):
        rows = (
            f"({customer}, '{time}', '{shop}', {amount}, '{kind.replace(chr(39), 2 * chr(39))}')"
            for customer, time, shop, amount, kind in SALES.itertuples(index=False)
        )
        self.run(
            "CREATE TABLE sales (customer int, time timestamp, shop text, amount numeric(9, 3), kind text)",
            f"INSERT INTO sales VALUES {', '.join(rows)}",
        )
        return self


@pytest.fixture
def server():
    if not SERVER:
        pytest.skip("needs HIERNN_TEST_POSTGRESQL")
    name = f"hiernn_{uuid.uuid4().hex}"
    Database(SERVER).run(f"CREATE DATABASE {name}")
    yield Database(f"{SERVER.rpartition('/')[0]}/{name}").with_sales()
    Database(SERVER).run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["server", "shop.duckdb", "shop.db"])
def database(request):
    if request.param == "server":
        return request.getfixturevalue("server")
    return Database(request.param).with_sales()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("databases")
    keys = {f"data.{key}": value for key, value in READING.items()}
    settings = [*TINY, "trainer.max_steps=1", f"data.cache_dir={folder / 'cache'}"]
    return hiernn.train(settings, data=SALES, folder=folder / "run", **keys).path


def predict(run, database, table, *more):
    keys = [f"input={database.address}/sales", f"output={database.address}/{table}", *more]
    return workflows.predict([f"checkpoint={run}", *keys])


def test_a_table_is_read_as_its_data_frame_is_and_again_once_it_changes(database):
    source = f"{database.address}/sales"
    assert (
        DataModule(train=source, **READING).schema.fitted
        == DataModule(train=SALES, **READING).schema.fitted
    )
    database.run("UPDATE sales SET shop = 'east' WHERE customer = 3")
    assert "east" in DataModule(train=source, **READING).schema.fitted[0].vocabulary
    with pytest.raises(HiernnError, match=r"no table 'sale'. Did you mean 'sales'"):
        _ = DataModule(train=source[:-1], **READING).schema


def test_predictions_are_written_beside_their_input_and_replaced(run, database):
    expected = hiernn.load(run).predict(SALES)
    rows = [(one["id"], one["prediction"], *one["probabilities"].values()) for one in expected]
    for more in (["top_k=1", "explain=1"], [], []):
        predict(run, database, "scores", *more)
        found = database.run("SELECT * FROM scores")
        assert len(found) == len(rows)
        assert not more or found[0][-1].endswith("]")
    assert found == [pytest.approx(row) for row in rows]


def test_names_stay_names(run, database):
    name = ODD.replace("'", "")  # The quotes of a key's value are another matter.
    predict(run, database, name)
    quoted = [text.replace('"', '""') for text in (f"probability_{ODD}", name)]
    assert len(database.run('SELECT "{}" FROM "{}"'.format(*quoted))) == 12
    assert database.run("SELECT count(*) FROM sales") == [(48,)]


def test_only_a_table_that_hiernn_wrote_is_replaced(run, database):
    predict(run, database, "scores")
    database.run(
        "CREATE TABLE copied AS SELECT * FROM scores",
        "CREATE VIEW seen AS SELECT * FROM copied",
        "ALTER TABLE scores ADD COLUMN called boolean",
    )
    for table in ("copied", "seen", "scores", "sales"):
        with pytest.raises(HiernnError, match="output would replace"):
            predict(run, database, table)
    assert database.run("SELECT count(*), count(called) FROM scores") == [(12, 0)]


# It dies once the database has all of the new rows, in place of committing them.
KILLED = """
import os, signal, sys
import pyarrow as pa
from pyarrow import parquet
from adbc_driver_manager import dbapi
from hiernn.workflows._table_output import replacing_table

dbapi.Connection.commit = lambda _: os.kill(os.getpid(), signal.SIGKILL)
with replacing_table(sys.argv[1], []) as path:
    parquet.write_table(pa.table({"id": ["new"] * 200_000}), path)
"""


def test_a_kill_during_the_write_leaves_the_old_table_whole(run, database):
    predict(run, database, "scores")
    before = database.run("SELECT * FROM scores")
    command = [sys.executable, "-c", KILLED, f"{database.address}/scores"]
    killed = subprocess.run(command, env=os.environ | {"TMPDIR": str(Path.cwd())}, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert database.run("SELECT * FROM scores") == before
    predict(run, database, "scores")


def test_a_view_on_the_predictions_stays(run, server):
    server.run("CREATE SCHEMA crm")
    predict(run, server, "crm.scores")
    server.run("CREATE VIEW calls AS SELECT id FROM crm.scores")
    predict(run, server, "crm.scores")
    with pytest.raises(HiernnError, match=r"Cannot write .* depend on it"):
        predict(run, server, "crm.scores", "top_k=1")
    assert server.run("SELECT count(*) FROM calls") == [(12,)]


def test_a_servers_own_types_keep_their_values(server):
    server.run(
        "CREATE TYPE mood AS ENUM ('up', 'down')",
        """CREATE VIEW odd AS SELECT (1e20 + n)::numeric(30, 0) AS id, n::numeric / 8 AS share,
        (n + 0.5)::money AS paid, (ARRAY['up', 'down'])[1 + n % 2]::mood AS mood,
        ARRAY[['a', 'b'], ['c', 'd']] AS words FROM generate_series(1, 9) AS n""",
    )
    inputs = ["words", "share", "paid"]
    source = f"{server.address}/odd"
    data = DataModule(train=source, inputs=inputs, target="mood", id="id", val_fraction=0)
    assert [field.centers for field in data.schema.fitted] == [[], [0.625], [5.5]]
    assert (data.schema.levels, data.schema.labels) == (2, ["down", "up"])
    assert str(10**20 + 1) in data.datasets["train"].samples.ids()


def test_a_run_reads_several_tables_and_stores_no_password(server, capsys):
    server.run(
        "CREATE SCHEMA crm",
        "CREATE VIEW crm.calls AS SELECT customer, time AS day, 'bill' AS topic FROM sales",
        "CREATE VIEW shops AS SELECT DISTINCT shop, upper(shop) AS region FROM sales",
    )
    password = os.environ.get("PGPASSWORD", "unasked")
    address, options = server.address.replace("@", f":{password}@"), "?connect_timeout=9"
    keys = [f"data.train={address}/sales{options}", f"data.join={address}/shops"]
    keys += [f"data.events={address}/crm.calls{options}:day", "data.inputs=region,topic,table"]
    keys += [
        "data.levels=customer",
        "data.order_by=time",
        "future.target=none",
        "future.horizon=5d",
    ]
    assert main(["train", *keys, *TINY, "trainer.max_steps=1", "hydra.run.dir=run"]) == 0
    assert {"sales", "calls"} == {*hiernn.load("run")._schema.fitted[2].vocabulary}
    assert main(["inspect", f"data.train={address}_gone/sales"]) == 1
    written = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    errors = capsys.readouterr().err
    assert "does not exist" in errors
    assert password not in errors + written.decode(errors="ignore")


def test_a_duckdb_view_cannot_open_another_file():
    SALES.to_csv("other.csv")
    Database("shop.duckdb").run("CREATE VIEW sales AS SELECT * FROM 'other.csv'")
    with pytest.raises(HiernnError, match=r"Cannot access file .other.csv"):
        _ = DataModule(train="shop.duckdb/sales", **READING).schema


def test_an_output_must_name_a_table_and_a_folder_is_no_database(run):
    SALES.to_csv("sales.csv", index=False)
    keys = [f"checkpoint={run}", "input=sales.csv"]
    with pytest.raises(HiernnError, match=r"shop.db/predictions"):
        workflows.predict([*keys, "output=shop.db"])
    assert workflows.predict([*keys, "output=hive.db/scores.csv"]).is_file()
    workflows.predict([*keys, "output=new/shop.duckdb/scores"])
    assert Database("new/shop.duckdb").run("SELECT count(*) FROM scores") == [(12,)]
