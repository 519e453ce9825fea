import json
from functools import partial

import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from tests.conftest import TINY
from tests.data.helpers import write_text
from tests.inference.cases import CASES, numbers, patients, trained


@pytest.mark.parametrize("case", CASES)
def test_each_update_equals_the_batch_result_on_that_prefix_across_saves(case):
    model = hiernn.load(trained(case, "model.causal=true"))
    patient = patients(9, 1, most=8)[-1]
    prefixes = model.predict(
        [patient | {"visits": patient["visits"][:count]} for count in range(1, 9)]
    )
    stream, sizes = model.stream({name: patient[name] for name in ("age", "history")}), []
    for visit, expected in zip(patient["visits"], prefixes, strict=True):
        del expected["id"]
        if model.network.target_depth:
            expected = {name: values[-1] for name, values in expected.items()}
        found = stream.update(visit)
        assert numbers(found) == pytest.approx(numbers(expected), abs=1e-5)
        assert found["prediction"] == pytest.approx(expected["prediction"], abs=1e-5)
        state = json.loads(json.dumps(stream.state_dict()))
        stream = model.stream(state=state)
        sizes.append(len(numbers(state["carried"])))
    # Summaries and a next set keep a row for each category, so they grow until all have come.
    assert len(set(sizes[5:])) == 1


def test_a_long_tables_rows_with_a_cutoff():
    rows = [
        {
            "who": who,
            "visit": time // 4,
            "t": f"2024-01-{10 + time} 08:00",
            "page": f"p{time % 3}",
            "sum": time - 1.0,
            "shop": f"s{time // 4}",
            "age": 20 + who,
        }
        for who in range(4)
        for time in range(12)
    ]
    labels = [{"who": who, "as_of": f"2024-02-0{1 + who}", "left": who % 2} for who in range(4)]
    pd.DataFrame(rows).to_csv("events.csv", index=False)
    keys = "data.levels=who,visit data.order_by=t data.inputs=page,sum,t,shop,age "
    keys += "data.missing=-1 data.cutoff=as_of data.target=left"
    model = hiernn.load(
        hiernn.train(
            [
                *TINY,
                *keys.split(),
                "data.train=events.csv",
                "model.causal=true",
                "trainer.max_epochs=1",
            ],
            labels=labels,
        )
    )
    stream = model.stream({"as_of": labels[0]["as_of"]})
    for end in (4, 8, 12):
        found = stream.update(pd.DataFrame(rows[end - 4 : end][::-1]))
        (expected,) = model.predict(rows[:end], labels=labels[:1])
        assert numbers(found) == pytest.approx(numbers(expected), abs=1e-5)
    with pytest.raises(HiernnError, match="before the last group's"):
        stream.update(rows[:4])


@pytest.mark.parametrize(
    ("setting", "groups", "whole"),
    [
        ("data.tokenize=sentences,words", ["So it is.", "Is it?"], "So it is. Is it?"),
        ("data.group_size=2", ["so it", "is"], "so it is"),
    ],
)
def test_groups_that_hiernn_cuts_itself(setting, groups, whole):
    write_text("t.csv", "text,y\nSo it is. Is it?,a\nIt is not so. So?,b\n")
    keys = [
        "data.train=t.csv",
        "data.inputs=text",
        "data.target=y",
        "data.val_fraction=0",
        "trainer.max_epochs=1",
    ]
    model = hiernn.load(hiernn.train([*TINY, *keys, setting, "model.causal=true"]))
    stream = model.stream()
    found = [stream.update(group) for group in groups][-1]
    assert numbers(found) == pytest.approx(numbers(model.predict([{"text": whole}])), abs=1e-5)


def test_refusals_name_their_cause_and_leave_the_stream_as_it_was():
    with pytest.raises(HiernnError, match=r"model\.causal=true"):
        hiernn.load(trained("one level")).stream()
    model, other = (
        hiernn.load(trained("every field", "model.causal=true", f"seed={seed}")) for seed in (0, 1)
    )
    visit = patients(5, 0)[-1]["visits"][0] | {"codes": ["a"], "values": [1]}
    with pytest.raises(HiernnError, match="needs the sample's 'age'"):
        model.stream().update(visit)
    stream = model.stream({"age": 3, "history": ""})
    stream.update(visit)
    state = stream.state_dict()
    for group, message in [
        ({"codes": ["a"]}, "no field 'visits.values'"),
        (
            visit | {"values": [1, 2]},
            "has a list of 2 where 'visits.\\w+' has 1|has a list of 1 where",
        ),
        (visit | {"values": ["high"]}, "field 'visits.values'"),
        (visit | {"values": [float("inf")]}, "field 'visits.values'"),
        (visit | {"date": "2025-01-01", "place": [1]}, "has a list of 1 where each vector has 2"),
        (visit | {"codes": "a"}, "where a list is expected"),
    ]:
        with pytest.raises(HiernnError, match=message):
            stream.update(group)
    for call in (
        model.stream,
        partial(stream.update, visit),
        partial(stream.predict, "2025-01-01"),
    ):
        with pytest.raises(HiernnError, match="explain is not available for a stream"):
            call(explain=3)
    assert stream.state_dict() == state
    for owner, given_state, message in [
        (other, state, "another model"),
        (model, state | {"format_version": 99}, "Upgrade"),
        (model, {"format_version": 1}, "not the whole state"),
    ]:
        with pytest.raises(HiernnError, match=message):
            owner.stream(state=given_state)


def test_a_models_streams_count_unknown_values_and_take_no_known_fields(caplog):
    records = [{"words": [["a", "b"], ["b"]], "y": n % 2} for n in range(4)]
    keys = "data.inputs=words data.target=y data.val_fraction=0 model.causal=true"
    run = hiernn.train([*TINY, *keys.split(), "trainer.max_epochs=1"], data=records)
    model = hiernn.load(run)
    caplog.clear()
    model.stream().update(["a", "b"])
    for _ in range(12):
        model.stream().update(["a", "new"])
    assert [message.partition(", such as 'new'")[0] for message in caplog.messages] == [
        "streamed input has 1 unknown values of 'words' (25.0% of 4)",
        "streamed input has 10 unknown values of 'words' (45.5% of 22)",
    ]
    with pytest.raises(HiernnError, match=r"trained with data\.known"):
        model.stream().update(["a"], known={"words": "b"})
    with pytest.raises(HiernnError, match=r"trained with data\.known"):
        model.stream().ask({"words": "b"})


def visits():
    """Rows that are not in the order of their times, with a group's rows apart."""
    return pd.DataFrame(
        {
            "who": who,
            "visit": day,
            "tab": line % 2,
            "t": f"2024-01-{10 + day} {11 - line:02}:00",
            "page": f"p{(who + day * line) % 3}",
            "plan": "ab"[(who + (line == 0)) % 2],
            "y": who % 2,
        }
        for who in range(6)
        for day in range(3)
        for line in range(3)
    )


def table_model(keys):
    usual = "data.order_by=t data.inputs=page data.target=y model.causal=true trainer.max_epochs=1"
    return hiernn.load(hiernn.train([*TINY, *usual.split(), *keys.split()], data=visits()))


@pytest.mark.parametrize(
    "keys",
    [
        "data.levels=who",
        "data.levels=who,visit",
        "data.levels=who,t:1d data.inputs=page,t",
        "data.levels=who,visit,tab",
        "data.levels=who,visit data.order_by=visit,t",
    ],
)
def test_a_tables_group_may_lack_what_only_names_or_orders_its_rows(keys):
    model, rows = table_model(keys), visits().query("who == 1")
    expected = pytest.approx(numbers(model.predict(rows)), abs=1e-5)
    needed = [name for name in ("page", "tab") if name == "page" or name in keys]
    needed += ["t"] if "page,t" in keys else []
    for form in (
        lambda group: group,
        lambda group: group.rename(columns={"who": "other"}).to_dict("list"),
        lambda group: group.sort_values("t")[needed].to_dict("records"),
    ):
        stream = model.stream()
        answers = [stream.update(form(group)) for _, group in rows.groupby("visit")]
        assert numbers(answers[-1]) == expected
        assert numbers(stream.update(rows[:0])) == expected


def test_a_tables_group_is_refused_as_a_file_is_and_by_its_row():
    stream, rows = table_model("data.levels=who,t:1d").stream(), visits().query("who == 1")
    stream.update(rows[:2])
    for group, message in [
        (rows[2:3], "the group that the stream had last"),
        (rows[3:], "by 't' these rows are 2"),
        (rows[3:5].assign(t=["2024-01-11", "soon"]), "The group, row 2: field 't' is 'soon'"),
        (rows[3:5].drop(columns="page"), "The group has no field 'page'. It has: who, visit"),
        ({"page": ["p1"], "t": ["2024-01-11"] * 2}, "different lengths: 1, 2"),
    ]:
        with pytest.raises(HiernnError, match=message):
            stream.update(group)


def test_a_pinned_field_keeps_the_value_of_a_streams_earliest_row():
    keys = "data.levels=who,visit data.inputs=page,plan data.depths=plan:0 data.target=null"
    model = table_model(f"{keys} future.target=count future.horizon=6h future.every=6h")
    stream, rows = model.stream(), visits().query("who == 1")
    answers = [stream.update(group, at="2024-02-01") for _, group in rows.groupby("visit")]
    (expected,) = model.predict(rows, at="2024-02-01")
    assert answers[-1]["prediction"] == pytest.approx(expected["prediction"], abs=1e-5)
