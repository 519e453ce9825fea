import json
import re
from pathlib import Path

import pytest
import yaml
from upath import UPath

import hiernn.conf
from hiernn import HiernnError
from hiernn._secrets import without_secrets
from hiernn._validation import flattened
from hiernn.cli import main
from hiernn.data import ReadLog
from hiernn.data._read import file_fields
from hiernn.workflows._config.compose import TRAIN_TYPES, ConfigFiles, config_from
from hiernn.workflows._config.train_config import TrainConfig
from tests.data.helpers import write_text

CONF = Path(hiernn.conf.__file__).parent


def config(*arguments):
    return config_from(arguments).config


def test_the_command_and_python_have_the_same_defaults():
    assert config() == TrainConfig()
    assert (config().model.outer.cell, config().model.number_size) == ("gru", 8)


def test_a_users_file_may_build_on_a_choice_and_refer_to_a_default():
    text = "defaults: [small]\ndropout: ${optimizer.weight_decay}\nbridge: {pool: last}\n"
    write_text("conf/model/mine.yaml", text)
    write_text("conf/task/mine.yaml", "defaults: [multiclass]\nclass_weights: {a: 2}\n")
    found = config_from(["model=mine", "task=mine"], ConfigFiles("conf")).config
    assert (found.model.embedding_size, found.model.dropout) == (64, 0.01)
    assert (found.model.bridge.pool, found.task.class_weights) == (["last"], ["a:2"])


@pytest.mark.parametrize(
    "path", sorted(CONF.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}={path.stem}"
)
def test_every_choice_of_every_group_sets_what_its_file_says(path):
    group, written = path.parent.name, yaml.safe_load(path.read_text()) or {}
    written.pop("defaults", None)
    is_global = "@package _global_" in path.read_text()
    expected = dict(flattened(written if is_global else {group: written}))
    typed = [f"{key}={json.dumps(value)}" for key, value in expected.items()]
    chosen = [f"{group}={path.stem}", "data.root=/sets"]
    if path.stem == "meds":  # It has no default task.
        chosen.append("data.labels=tasks/mortality")
    if path.stem == "frozen":  # It embeds the input.
        chosen.append("data.inputs=sentences")
    assert config(*chosen) == config(chosen[0], *typed, *chosen[1:])
    if "data.train" in expected and group == "experiment":
        assert config(*chosen).data.train[0].startswith("/sets")


def test_every_key_is_documented():
    documented = set(
        re.findall(r"`([\w.]+)`", (Path(__file__).parents[2] / "docs/configuration.md").read_text())
    )
    assert {
        re.sub(r"\.(inner|middle|outer)\.", ".LEVEL.", key) for key in TRAIN_TYPES
    } <= documented


@pytest.mark.parametrize(
    "name",
    [
        "a=b.jsonl",
        "my data (1).jsonl",
        "données, 2024.jsonl",
        "it's [x].jsonl",
        "${x}.jsonl",
        "007",
        "a\\b",
    ],
)
def test_paths_work_as_typed(name):
    assert config(f"data.train={write_text(name, '')}").data.train == [str(Path(name).absolute())]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("data.train=~/x.csv", [str(Path.home() / "x.csv")]),
        ("data.inputs=a b,prix (€),007", ["a b", "prix (€)", "007"]),
        ("data.inputs=[a, b]", ["a", "b"]),
        ("data.inputs='a,b'", ["a,b"]),
        ("+data.target=true", "true"),
        ("data.target=a,b", ["a", "b"]),
        ("data.levels=file,Time:1h", ["file", "Time:1h"]),
        ("data.missing=-1", ["-1"]),
        ("data.delimiter=,", ","),
        ("data.delimiter=|", "|"),
        ("data.pin_memory=false", False),
        ("trainer.limit_val_batches=1", 1),
        ("trainer.limit_val_batches=1.0", 1.0),
        ("trainer.devices=0,1", [0, 1]),
        ("trainer.max_time=10:00", "00:00:10:00"),
        ("optimizer.lr=1e-3", 0.001),
    ],
)
def test_values_work_as_typed(argument, expected):
    group, name = argument.lstrip("+").partition("=")[0].split(".")
    found = getattr(getattr(config(argument), group), name)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train model.iner.cell=gru", "Did you mean 'model.inner.cell'"),
        ("train lr=0.1", "Did you mean 'optimizer.lr'"),
        ("train +trainer.max_epoch=1", "Did you mean 'trainer.max_epochs'"),
        ("train model.inner.cell=gur", "Did you mean 'gru'"),
        ("train model.bridge.pool=max,maen", "Did you mean 'mean'"),
        ("train model=smal", "Did you mean 'small'"),
        ("train model.dropout=1.5", "model.dropout cannot be 1.5: it should be less than 1"),
        ("train model.inner.hidden_size=0", "greater than 0"),
        ("train optimizer.lr=fast", "optimizer.lr cannot be 'fast'"),
        ("train optimizer.lr=nan", "optimizer.lr cannot be"),
        ("train optimizer.lr=0.1,0.2", "add -m"),
        ("train data.pin_memory=maybe", "data.pin_memory cannot be 'maybe'"),
        ("train model.causal=true model.outer.bidirectional=true", "later groups"),
        ("train trainer.num_nodes=2", "torchrun"),
        ("train trainer.devices=0", "trainer.devices cannot be 0"),
        ("train trainer.accelerator=cpu trainer.devices=0,1", "trainer.devices"),
        ("train data.val=v.jsonl", "data.train is not"),
        ("train data.train=t.jsonl data.inputs=x data.target=y", "no file or folder"),
        ("train experiment=star", "data.root"),
        ("train trainer.max_time=0", "trainer.max_time cannot be 0"),
        ("train small", "not KEY=VALUE"),
        ("train -m model.inner.cell=lstm,gur", "Did you mean 'gru'"),
        ("train resume=nowhere", "no checkpoint at nowhere"),
        ("evaluate", "Set checkpoint"),
        ("evaluate chekpoint=x", "Did you mean 'checkpoint'"),
        ("evaluate checkpoint=x optimizer.lr=1", "no key 'optimizer.lr'"),
        ("trian", "Did you mean 'train'"),
    ],
)
def test_a_mistake_gets_a_short_message_and_no_work_is_done(arguments, message, capsys):
    assert main(arguments.split()) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert printed.count("\n") == 1
    assert not list(Path().glob("outputs/*"))


def test_a_misspelt_key_in_a_users_file_is_refused():
    write_text("conf/experiment/mine.yaml", "# @package _global_\nmodel: {droput: 0.1}\n")
    with pytest.raises(HiernnError, match=r"Did you mean 'model\.dropout'"):
        config_from(["experiment=mine"], ConfigFiles("conf"))


def test_missing_inputs_are_answered_with_the_datas_fields(job, capsys):
    assert main(["inspect", "data.train=train.jsonl"]) == 1
    assert "The data has: id, x, y, long, file, folder." in capsys.readouterr().err


@pytest.mark.parametrize(
    "url",
    [
        "sftp://ann:hunter2@host/a.csv",
        "ftp://ann:a@hunter2@host/a.csv",
        "https://hunter2@host/a.csv",
        "simplecache::https://host/a.csv?v=1&access_token=hunter2",
        "https://host/a.csv?X-Amz-Signature=hunter2&v=1",
    ],
)
def test_a_password_is_used_but_not_stored(url, monkeypatch):
    found = config(f"data.train={url}")
    assert found.data.train == [url]
    assert "hunter2" not in json.dumps(found.stored())
    with pytest.raises(HiernnError, match="stored without its password"):
        TrainConfig(**found.stored()).anchored()
    with pytest.raises(HiernnError, match=r"data\.train has a password.*oc\.env"):
        config(f"data.train={url}", "search.trials=2")
    monkeypatch.setenv("SOURCE", url)
    assert config("data.train=${oc.env:SOURCE}", "search.trials=2").data.train == [url]


@pytest.mark.parametrize("url", ["abfs://box@account/a.csv", "http://host:80/a@b?.csv?v=1"])
def test_a_url_with_no_password_is_stored_as_it_is(url):
    assert config(f"data.train={url}").stored()["data"]["train"] == [url]


@pytest.mark.parametrize(
    "url",
    [
        "https://SECRET:x-oauth-basic@host/a.csv",
        "https://ann@example.com:SECRET@host/a.csv",
        "postgresql://ann:a/SECRET@host/shop/sales",
        "postgresql://ann:a,SECRET@host/shop/sales",
        "postgresql://ann:12/SECRET@host/shop/sales",
        "postgresql://host/shop/sales?password=a:b,SECRET",
        "https://host/a.csv#access_token=SECRET",
        "https://host/a.csv?jwt=SECRET",
        "https://host/a.csv?format=csv&x=SECRET0123456789abcdefghij",
    ],
)
def test_no_form_of_a_secret_in_a_url_is_kept(url):
    assert "SECRET" not in without_secrets(url)
    assert without_secrets(plain := "https://host:8080/a@b.csv?format=csv:time") == plain
    (entry,) = without_secrets({"events": [f"{url}:time"]})["events"]
    assert entry == f"{without_secrets(url)}:time"


def test_no_name_of_a_file_has_its_urls_secrets():
    url, log = "https://ann:SECRET@host/shop/a.csv?sig=SECRET/SECRET.x", ReadLog()
    assert log.describe(log.open(url) + 2) == "https://***@host/shop/a.csv?sig=***, line 2"
    assert log.files_to_store == (("a.csv", "line"),)
    assert file_fields(UPath(url)) == {"file": "a", "folder": "shop"}
