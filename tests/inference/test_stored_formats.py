"""A value means to a model what it meant in training, in a file of any size, a stream or an export."""

from pathlib import Path

import pytest

import hiernn
from hiernn.cli import main
from tests.conftest import TINY
from tests.data.helpers import write_text
from tests.inference.cases import numbers

KEYS = "data.levels=who data.order_by=day data.target=y data.val_fraction=0 model.causal=true"


def trained(rows, *keys):
    lines = [f"{who};{row};{who % 2}" for who in range(4) for row in rows]
    write_text("train.csv", "who;day;x;y\n" + "\n".join(lines))
    return hiernn.train(
        [*TINY, *KEYS.split(), "data.train=train.csv", "trainer.max_epochs=1", *keys]
    )


def table(*rows):
    return write_text("new.csv", "who;day;x\n" + "".join(f"0;{row}\n" for row in rows))


@pytest.mark.parametrize(
    ("rows", "doubtful", "clear"),
    [
        (
            ["13.01.2024;1,5", "14.01.2024;2.500,0"],
            ["01.02.2024;1,250", "03.02.2024;1.250"],
            ["2024-02-01;1,25", "2024-02-03;1250"],
        ),
        (
            ["01/13/2024;1.5", "01/14/2024;2,500.0"],
            ["01/02/2024;1,250", "03/02/2024;1.250"],
            ["2024-01-02;1250", "2024-03-02;1.25"],
        ),
        (
            ["1700000000000;1.5", "1700000009000;2.5"],
            ["1000;1", "61000;2"],
            ["1970-01-01 00:00:01;1", "1970-01-01 00:01:01;2"],
        ),
        (
            ["2024-01-13 09:00+09:00;1.5", "2024-01-14 09:00+09:00;3.5"],
            ["2024-01-02 09:00;1", "2024-01-03 00:00Z;2"],
            ["2024-01-02 00:00Z;1", "2024-01-03 00:00Z;2"],
        ),
    ],
    ids=["comma and day first", "point and month first", "milliseconds", "zone"],
)
def test_the_format_of_training_settles_a_doubt(rows, doubtful, clear):
    run = trained(rows, "data.inputs=day,x", "data.time=day")
    model = hiernn.load(run)
    expected = pytest.approx(numbers(model.predict(table(*clear))), abs=1e-5)
    assert numbers(model.predict(table(*doubtful))) == expected
    stream = model.stream()
    updates = [
        stream.update(dict(zip(["day", "x"], row.split(";"), strict=True))) for row in doubtful
    ]
    assert numbers(updates[-1]) == expected
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    assert numbers(hiernn.load_onnx("model.onnx").predict(table(*doubtful))) == expected


def test_a_file_that_is_clearly_written_another_way_is_read_so_with_a_warning(caplog):
    model = hiernn.load(trained(["13.01.2024;1,5", "14.01.2024;2,5"], "data.inputs=day,x"))
    expected = numbers(model.predict(table("2024-01-13;1,25", "2024-02-01;3")))
    assert "read with" not in caplog.text
    assert numbers(model.predict(table("01/13/2024;1.25", "02/01/2024;3"))) == pytest.approx(
        expected
    )
    assert "read with data.decimal=point" in caplog.text
    assert "read with data.date_order=mdy" in caplog.text


def test_a_time_with_no_zone_is_in_the_given_one():
    model = hiernn.load(
        trained(
            ["2024-01-13;1.5", "2024-01-15;2.5"], "data.inputs=day,x", "data.timezone=Europe/Paris"
        )
    )
    over_the_change = model.predict(table("2024-03-31 01:00;1", "2024-03-31 04:00;2"))
    two_hours = model.predict(table("2024-03-31 00:00Z;1", "2024-03-31 02:00Z;2"))
    assert numbers(over_the_change) == pytest.approx(numbers(two_hours))


def test_a_model_keeps_its_lookup_table_until_it_is_given_another():
    write_text("products.csv", "x,aisle,unused\na,tea,secret\nb,fruit,secret\n")
    run = trained(
        ["1;a", "2;b"], "data.join=products.csv", "data.inputs=aisle", "data.test=train.csv"
    )
    model, new = hiernn.load(run), table("1;a", "2;a")
    expected = numbers(model.predict(new))
    assert model._schema.table.lookups[0].names == ("aisle",)
    Path("products.csv").unlink()
    assert numbers(hiernn.load(run).predict(new)) == expected
    stream = model.stream()
    assert numbers([stream.update({"x": "a"}) for _ in range(2)][-1]) == pytest.approx(expected)
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    assert numbers(hiernn.load_onnx("model.onnx").predict(new)) == pytest.approx(expected, abs=1e-5)
    loss = hiernn.evaluate(checkpoint=run)["test/loss"]
    assert loss == pytest.approx(run.metrics["test/loss"])
    write_text("other.csv", "x,aisle\na,fruit\nb,fruit\n")
    assert hiernn.evaluate(["data.join=other.csv"], checkpoint=run)["test/loss"] != pytest.approx(
        loss
    )
    assert hiernn.train([f"resume={run.path}", "trainer.max_epochs=2"]).metrics["test/loss"] != loss


def test_a_stream_does_not_misread_times_in_silence():
    model = hiernn.load(trained(["2024-01-13;1.5", "2024-01-15;2.5"], "data.inputs=day,x"))
    with pytest.raises(hiernn.HiernnError, match="in training it held dates"):
        model.stream().update({"day": 45352, "x": 1})
    with pytest.raises(hiernn.HiernnError, match=r"Set data\.timezone"):
        model.stream().update({"day": "2024-03-01T09:00+09:00", "x": 1})
