"""The commands and examples in the README and docs/ run as they are written."""

import gzip
import re
import shlex
from datetime import date, datetime, timedelta
from importlib import import_module
from pathlib import Path

import pytest

from hiernn.cli import main
from hiernn.workflows._commands import inference
from hiernn.workflows._commands.evaluate import _KEYS, _EvaluateKeys
from hiernn.workflows._commands.train import _RESUME_KEYS
from hiernn.workflows._config.stored import SOURCE_KEYS
from tests.conftest import TINY
from tests.data.helpers import write_jsonl, write_text

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
FILE = re.compile(r'```\w+ title="(.*?)"\n(.*?)```', re.DOTALL)
COMMAND = re.compile(r"^hiernn .*", re.MULTILINE)
REFUSED = "# This is refused."  # A command that ends so shows an error, and the page quotes that.


def write_small_files():
    for name in ("train", "test"):
        write_jsonl(
            f"{name}.jsonl",
            [{"sentences": [f"{name} {i} is here", "so"], "label": i % 2} for i in range(20)],
        )
    write_text("input.txt", "Once upon a time\n" * 200)
    days = [date(2024, 1, 1) + timedelta(i * (1 + i % 20) % 59) for i in range(200)]
    rows = "".join(f"{i % 20},{i % 3},{day},p{i % 7},{i}.5\n" for i, day in enumerate(days))
    write_text("events.csv", "customer,session,time,page,amount\n" + rows)
    write_text("calls.csv", "customer,day,topic\n1,2024-01-05,bill\n2,2024-01-09,fault\n")
    write_text(
        "customers.csv",
        "customer,as_of,churned\n" + "".join(f"{i},2024-01-20,{i % 2}\n" for i in range(20)),
    )


def write_retail_stand_in():
    """It has Online Retail's columns and period, and some invoices with no customer."""
    lines = ["InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country"]
    for invoice in range(125):
        time = datetime(2010, 12, 1, 8, 26) + timedelta(days=3 * invoice)
        customer = 12340 + invoice % 13 if invoice % 10 else ""
        lines += [
            f"{536365 + invoice},{85120 + line}A,A MUG,{2**line},{time},{line}.55,{customer},Norway"
            for line in range(1 + invoice % 4)
        ]
    path = Path("data/online_retail/online_retail.csv.gz")
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress("\n".join(lines).encode()))


def write_delicious_stand_in():
    parts = ["train"] * 4 + ["val", "test"]
    lines = [
        f"{user},{10 * visit + user},{(user + visit * tag) % 9},{part}"
        for user in range(10)
        for visit, part in enumerate(parts)
        for tag in range(3)
    ]
    path = Path("data/delicious/tags.csv.gz")
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress("\n".join(["user,session,tag,part", *lines]).encode()))


def run(line):
    _, command, *arguments = shlex.split(line, comments=True)
    if command == "train" and "resume=" not in line:
        arguments += [*TINY, "trainer.max_epochs=1"]
    return main([command, *arguments])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_a_page_runs(page, capsys):
    write_small_files()
    write_retail_stand_in()
    write_delicious_stand_in()
    text, ran = page.read_text(), 0
    for name, content in FILE.findall(text):
        write_text(name, content)
    for language, block in EXAMPLE.findall(text):
        if language == "python":
            exec(block, {})
            ran += 1
        for line in COMMAND.findall(block.replace("\\\n", "")):
            status = run(line)
            errors = capsys.readouterr().err
            assert (status != 0) == line.endswith(REFUSED), f"{line}\n{errors}"
            if status:
                cause = errors.strip().rpartition(": ")[2]
                assert cause
                assert cause in text
            ran += 1
    assert ran


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_no_page_has_the_markers_of_a_merge():
    assert [page.name for page in PAGES if "\n<<<<<<< " in page.read_text()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}) |" not in readme] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text()
    layers = [
        "",
        *(f".{name}" for name in ["nn", "data", "inference", "ragged", "training", "workflows"]),
    ]
    names = {name for layer in layers for name in import_module(f"hiernn{layer}").__all__}
    assert [name for name in names if not re.search(rf"`(hiernn\.)?{name}\b", text)] == []


def test_one_table_has_each_commands_keys():
    section = (ROOT / "docs/configuration.md").read_text().split("\n## ")[1]
    rows = {
        name.strip("[`"): row
        for name, row in re.findall(r"^\| (\[?`\w+|the \w+)(.*)", section, re.M)
    }
    commands = {
        "train": [*_RESUME_KEYS, "trust_code"],
        "evaluate": [*_EvaluateKeys.model_fields, *_KEYS],
        "predict": [*inference._PredictKeys.model_fields, *SOURCE_KEYS],
        "drift": [*inference._InputKeys.model_fields, *SOURCE_KEYS],
        "serve": inference._ServeKeys.model_fields,
        "generate": [*inference._GenerateKeys.model_fields, *SOURCE_KEYS],
        "export": inference._ExportKeys.model_fields,
    }
    for command, keys in commands.items():
        row = rows[command].partition("|")[2]
        row += "".join(rows[name] for name in re.findall(r"(the \w+)'s keys", row))
        assert {*re.findall(r"`([\w.]+)`", row)} == {*keys}, command
