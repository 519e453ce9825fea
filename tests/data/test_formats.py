"""One table reads to the same samples from every format, and a format's own traps are refused."""

import datetime as dt
import gzip
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from upath import UPath

from hiernn import HiernnError
from hiernn.data import ReadingSettings, ReadLog, Records, Request
from tests.data.helpers import decoded, load, write_text
from tests.data.reading import read_columns
from tests.data.test_saved_tables import EVENTS, EXPECTED, KEYS

FRAME = pd.read_csv(io.StringIO(EVENTS), dtype={"customer": str}, parse_dates=["time"])
TABLE = pa.table(FRAME)


def write_stream(name, table=TABLE):
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def write_database(name, **frames):
    with closing(sqlite3.connect(name)) as database:
        for table, frame in (frames or {"events": FRAME}).items():
            frame.to_sql(table, database, index=False)
    return name


def write_sheets(name, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(name)
    return name


WRITERS = {
    "events.xlsx": lambda name: FRAME.to_excel(name, index=False),
    "shifted.xlsx": lambda name: FRAME.to_excel(name, index=False, startrow=3, startcol=2),
    "merged.xlsx": lambda name: FRAME.set_index(["customer", "session", "time"]).to_excel(name),
    "text.xls": lambda name: FRAME.to_csv(name, index=False, sep="\t"),
    "events.feather": lambda name: feather.write_feather(TABLE, name, compression="zstd"),
    "events.arrow": write_stream,
    "stream.bin": write_stream,
    "events.sqlite": write_database,
    "a #1?.db": write_database,
    "events.parquet": lambda name: parquet.write_table(TABLE, name),
    "events.csv": lambda name: FRAME.to_csv(name, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_in_any_format_whether_compressed_or_behind_a_url(name, remote):
    WRITERS[name](name)
    content = Path(name).read_bytes()
    Path(f"{name}.gz").write_bytes(gzip.compress(content))
    (remote / name).write_bytes(content)
    for source in (name, f"{name}.gz", str(remote / name)):
        assert decoded(load(source, **KEYS)) == EXPECTED


@pytest.fixture
def remote(tmp_path):
    folder = UPath(f"memory://{tmp_path.name}")
    folder.mkdir()
    yield folder
    folder.fs.rm(folder.path, recursive=True)


@pytest.mark.parametrize("scheme", ["memory", "file"])
def test_folders_globs_labels_and_lookups_behind_urls(scheme, remote):
    folder = remote if scheme == "memory" else Path.cwd()
    url = str(remote) if scheme == "memory" else f"file://{folder}"
    (folder / "rows").mkdir()
    files = {
        "rows/2.csv": "who,page\na,home\n",
        "rows/10.csv": "who,page\na,cart\nb,home\n",
        "rows/.hidden.csv": "who,page\na,ghost\n",
        "labels.csv": "who,y\na,no\nb,yes\n",
        "pages.csv": "page,kind\nhome,p\ncart,q\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    keys = {"levels": "who", "inputs": "kind", "target": "y", "labels": f"{url}/labels.csv"}
    expected = {"a": {"kind": ["p", "q"], "target": "no"}, "b": {"kind": ["p"], "target": "yes"}}
    for rows in ("rows", "rows/*.csv"):
        assert decoded(load(f"{url}/{rows}", join=f"{url}/pages.csv", **keys)) == expected
    (folder / "rows/2.csv").write_text("who,page\na,cart\n")
    changed = decoded(load(f"{url}/rows", join=f"{url}/pages.csv", **keys))
    assert changed["a"]["kind"] == ["q", "q"]
    with pytest.raises(HiernnError, match="Did you mean 'rows'"):
        load(f"{url}/row", inputs="page")


def test_a_url_that_nothing_serves_is_refused():
    with pytest.raises(HiernnError, match=r"Cannot use nosuch://bucket/a\.csv"):
        load("nosuch://bucket/a.csv", inputs="x")


def test_a_sheet_keeps_its_types_and_its_row_numbers():
    day, noon = dt.date(2024, 2, 1), dt.datetime(2024, 2, 1, 12)
    header = ["id", "when", "x", "mixed"]
    rows = [["Export"], [], header, [7, day, 1.5, 1.125], [], header, [8, noon, 2, "2,5"]]
    columns = read_columns(write_sheets("a.xlsx", events=rows), header)
    assert columns == {
        "id": [7, 8],
        "when": [dt.datetime(2024, 2, 1), noon],
        "x": [1.5, 2],
        "mixed": ["1.1250", "2,5"],
    }
    assert read_columns("a.xlsx", ["mixed"], decimal="comma") == {"mixed": ["1,125", "2,5"]}
    with pytest.raises(HiernnError, match=r"b\.xlsx, row 8: field 'id' is empty"):
        load(write_sheets("b.xlsx", events=[*rows, [None, day, 3]]), levels="id", inputs="x")


@pytest.mark.parametrize("name", ["shop.xlsx", "shop.db"])
def test_one_of_several_tables_is_named_after_the_file(name):
    odd = 'x"; DROP TABLE labels; --'
    frames = {
        "events": pd.DataFrame({"who": ["a", "a", "b"], odd: ["p", "q", "p"]}),
        'new "rows"': pd.DataFrame({"who": ["a", "b", "b"], odd: ["r", "s", "t"]}),
        "labels": pd.DataFrame({"who": ["a", "b"], "y": ["no", "yes"]}),
    }
    if name.endswith("db"):
        write_database(name, **frames)
    else:
        write_sheets(name, **{key: [list(f), *f.values.tolist()] for key, f in frames.items()})
    before = Path(name).read_bytes()
    keys = {"levels": "who", "inputs": [odd], "target": "y", "labels": f"{name}/labels"}
    assert decoded(load(f"{name}/events", **keys))["a"] == {odd: ["p", "q"], "target": "no"}
    assert decoded(load(f'{name}/new "rows"', **keys))["a"] == {odd: ["r"], "target": "no"}
    both = decoded(load([f"{name}/events", f'{name}/new "rows"'], **keys))
    assert both["a"][odd] == ["p", "q", "r"]
    with pytest.raises(HiernnError, match=f"events, new.*, labels. Name one.*{name}/events"):
        load(name, **keys)
    with pytest.raises(HiernnError, match="Did you mean 'events'"):
        load(f"{name}/event", **keys)
    assert Path(name).read_bytes() == before


def test_a_database_is_read_in_its_own_order_with_its_latest_changes():
    with closing(sqlite3.connect("a.db", isolation_level=None)) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE events (who, page, photo);
            CREATE INDEX by_page ON events (page, who);
            INSERT INTO events VALUES ('a', 'z', NULL), ('a', 'b', x'00');
        """)
        assert decoded(load("a.db", levels="who", inputs="page"))["a"]["page"] == ["z", "b"]
        database.execute("INSERT INTO events VALUES ('a', 'c', NULL)")
        assert decoded(load("a.db", levels="who", inputs="page"))["a"]["page"] == ["z", "b", "c"]
        with pytest.raises(HiernnError, match="row 2: field 'photo' is a BLOB"):
            load("a.db", levels="who", inputs="photo")


def test_sparks_timestamps_keep_distant_dates():
    times = [dt.datetime(9999, 12, 31), dt.datetime(2024, 1, 3, 0, 0, 0, 5)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    parquet.write_table(pa.table({"as_of": times}), "a.parquet", **options)
    assert read_columns("a.parquet", ["as_of"]) == {"as_of": times}


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
@pytest.mark.parametrize("pattern", ["export", "export/*", "export/**/part-*"])
def test_a_partitioned_folder(suffix, pattern):
    write = {
        "csv": lambda rows, name: rows.to_csv(name, index=False),
        "json": lambda rows, name: rows.to_json(
            name, orient="records", lines=True, date_format="iso"
        ),
        "parquet": lambda rows, name: rows.to_parquet(name),
    }[suffix]
    for (device, customer), rows in FRAME.groupby(["device", "customer"]):
        for top in ("export", "export/_temporary/0"):
            (folder := Path(top, f"device={device}", f"customer={customer}")).mkdir(parents=True)
            write(rows.drop(columns=["device", "customer"]), folder / f"part-00001.{suffix}")
    for clutter in ("_SUCCESS", "_committed_12", f"device=app/customer=007/part-00000.{suffix}"):
        write_text(f"export/{clutter}", "")
    assert decoded(load(pattern, **KEYS)) == EXPECTED


def test_partition_values_are_unescaped_and_belong_to_the_cache_key():
    for value in ("10%3A30", "__HIVE_DEFAULT_PARTITION__"):
        write_text(f"export/at={value}/x=1/a.csv", "who,page\na,b\na,c\n")
    assert read_columns("export", ["at"]) == {"at": ["10:30", "10:30", None, None]}
    keys = {"levels": "at", "inputs": "page"}
    assert list(decoded(load("export/at=10%3A30", **keys))) == ["10:30"]
    Path("export/at=10%3A30").rename("export/at=noon")
    assert list(decoded(load("export/at=noon", **keys))) == ["noon"]


def test_a_folder_above_the_source_is_not_a_column_to_join_on():
    rows = write_text("fold=1/rows.csv", "who,page\na,home\na,cart\n")
    lookup = write_text("fold=1/pages.csv", "page,kind\nhome,p\ncart,q\n")
    assert decoded(load(rows, join=lookup, levels="who", inputs="kind")) == {
        "a": {"kind": ["p", "q"]}
    }


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_a_table_that_keeps_old_versions_is_refused(log, kind):
    write_text(f"lake/{log}", "{}")
    Path("lake/data").mkdir()
    parquet.write_table(TABLE, "lake/data/part-00000.parquet")
    for source in ("lake", "lake/*/*.parquet"):
        with pytest.raises(HiernnError, match=f"lake is a table in the {kind} format"):
            load(source, **KEYS)


def test_parts_of_a_table_need_levels_and_shards_of_several_splits_are_refused():
    for index in range(2):
        write_text(f"parts/part-0000{index}.csv", "who,page\na,home\na,cart\n")
    assert len(decoded(load("parts", levels="who", inputs="page"))) == 1
    assert len(decoded(load("parts", levels="file", inputs="page"))) == 2
    with pytest.raises(HiernnError, match=r"Set data\.levels"):
        load("parts", inputs="page")
    for split in ("train", "test"):
        write_text(f"hub/{split}-00000-of-00001.jsonl", '{"x": ["a"]}')
    with pytest.raises(HiernnError, match="holds the splits test, train"):
        load("hub", inputs="x")


CLASSES = {"names": ["neg", "pos"], "_type": "ClassLabel"}
FEATURES = {"y": CLASSES, "tags": {"feature": CLASSES, "_type": "List"}, "old": [{"k": CLASSES}]}
CODED = pa.table({"y": [1, -1], "tags": [[0, 1], []], "old": [[{"k": 1}], None]})
NAMED = {"y": ["pos", None], "tags": [["neg", "pos"], []], "old.k": [["pos"], None]}


def save_data_set(folder):
    write_text(f"{folder}/state.json", json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    write_text(f"{folder}/dataset_info.json", json.dumps({"features": FEATURES}))
    for name in ("data.arrow", "cache-of-a-later-map.arrow"):
        write_stream(f"{folder}/{name}", CODED)


def test_a_saved_data_set_has_its_class_names_and_its_splits_stay_apart():
    for split in ("train", "test"):
        save_data_set(f"saved/{split}")
    write_text("saved/dataset_dict.json", json.dumps({"splits": ["train", "test"]}))
    assert read_columns("saved/train", list(NAMED)) == NAMED
    with pytest.raises(HiernnError, match=r"splits train, test. Name one, as in saved.train"):
        load("saved", inputs="tags")


class DataSet:
    """The part of `datasets.Dataset` that is read. As after `select`, `data` keeps every row."""

    data = CODED.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    )
    features = type("Features", (), {"arrow_schema": data.schema})

    def with_format(self, kind):
        return self

    def iter(self, batch_size):
        yield self.data.take([1, 0])


def test_a_data_set_in_memory_is_read_as_it_iterates():
    assert read_columns(DataSet(), list(NAMED)) == {key: NAMED[key][::-1] for key in NAMED}
    splits = type("DatasetDict", (dict, DataSet), {})(train=DataSet(), test=DataSet())
    with pytest.raises(HiernnError, match=r"splits train, test. Pass one, as in data\['train'\]"):
        load(splits, inputs="tags")


def test_a_folder_of_texts_offers_the_field_text():
    write_text("reviews/good/1.txt", "Well, I liked it a great deal, and so did she.")
    records = Records(["reviews"], Request(ReadingSettings(), ReadLog(), []))
    assert records.fields == ["text", "file", "folder"]
    with pytest.raises(HiernnError, match=r"no field 'review'.*one field is 'text'"):
        load("reviews", inputs="review", target="folder")
    write_text("stays/1.txt", "Time,Parameter,Value\n00:00,Age,54\n")
    assert Records(["stays"], Request(ReadingSettings(), ReadLog(), [])).fields[0] == "Time"
