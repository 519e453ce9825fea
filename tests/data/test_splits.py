import random
from collections import Counter

import pandas as pd
import pytest

from hiernn import HiernnError
from tests.data.helpers import decoded, load

RECORDS = [
    {
        "id": i,
        "x": [f"w{i}", "the"],
        "y": i % 2,
        "site": f"s{i % 10}",
        "day": f"2024-01-{i % 25 + 1:02}",
    }
    for i in range(100)
]
KEYS = {"inputs": "x", "target": "y"}


def members(data, split):
    return {int(name) for batch in getattr(data, f"{split}_dataloader")() for name in batch.ids}


def test_a_holdout_follows_the_seed_and_not_the_row_order():
    data = load(RECORDS, id="id", val_fraction=0.2, **KEYS)
    assert len(members(data, "val")) == 20
    assert members(data, "train") == set(range(100)) - members(data, "val")
    assert members(load(RECORDS[::-1], id="id", val_fraction=0.2, **KEYS), "val") == members(
        data, "val"
    )
    assert members(load(RECORDS, id="id", val_fraction=0.2, seed=1, **KEYS), "val") != members(
        data, "val"
    )


def test_without_ids_content_decides_and_copies_stay_together():
    records = RECORDS + RECORDS[:30]
    vocabularies = []
    for order in (records, random.Random(0).sample(records, 130)):
        data = load(order, val_fraction=0.3, **KEYS)
        assert {sample["x"][0] for sample in decoded(data, data.val_dataloader()).values()} == {
            "<unknown>"
        }
        vocabularies.append(data.schema.fields[0].vocabulary)
    assert vocabularies[0] == vocabularies[1]


def test_data_that_is_all_repeats_still_splits_evenly():
    data = load(
        [{"x": ["a", "b"][i % 2 :], "y": i % 2} for i in range(100)], val_fraction=0.2, **KEYS
    )
    assert len(members(data, "val")) == 20


def test_scaling_is_fitted_on_training_samples_and_resists_outliers(caplog):
    train = [{"x": [float(value) for value in range(101)] + [1e9]}]
    data = load(train, val=[{"x": [1e6, None]}], inputs="x")
    assert data.schema.fields[0].centers == [50.5]
    assert 30 < data.schema.fields[0].scales[0] < 33
    assert "val has 1 missing values of 'x', but training had none" in caplog.text


def test_rare_tokens_can_be_made_unknown():
    assert load(RECORDS, min_count=2, **KEYS).schema.fields[0].vocabulary == ["the"]
    assert load(RECORDS, max_vocabulary=2, **KEYS).schema.fields[0].vocabulary == ["the", "w0"]


def test_samples_that_share_a_value_stay_together():
    held_out = members(load(RECORDS, split_by="site", val_fraction=0.2, **KEYS), "val")
    assert len(held_out) == 20
    assert len({index % 10 for index in held_out}) == 2


def test_a_split_by_time_holds_out_the_latest():
    assert members(load(RECORDS, split_by="day", val_fraction=0.2, **KEYS), "val") == {
        i for i in range(100) if i % 25 >= 20
    }


def test_folds_test_each_sample_once():
    tested = []
    for fold in range(3):
        data = load(RECORDS, folds=3, fold=fold, val_fraction=0.1, **KEYS)
        parts = [members(data, split) for split in ("train", "val", "test")]
        assert sorted(index for part in parts for index in part) == list(range(100))
        tested += parts[2]
    assert sorted(tested) == list(range(100))


def labelled(labels, **columns):
    return [
        {"id": i, "x": [f"w{i}", "the"], "y": label} | {name: columns[name][i] for name in columns}
        for i, label in enumerate(labels)
    ]


def held_out(records, split="val", **settings):
    return members(load(records, **{"id": "id", "val_fraction": 0.1, **KEYS, **settings}), split)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a": 100, "b": 70, "c": 30}, {"a": 10, "b": 7, "c": 3}),
        ({"fine": 198, "fraud": 2}, {"fine": 19, "fraud": 1}),
        ({"yes": 10, "no": 10, None: 180}, {"yes": 1, "no": 1}),
    ],
)
def test_each_class_has_its_share_of_the_labelled_samples(sizes, expected, seed):
    labels = list(Counter(sizes).elements())
    assert Counter(labels[i] for i in held_out(labelled(labels), seed=seed)) == expected


def test_folds_are_stratified_and_leave_the_unlabelled_to_training():
    labels = ["a"] * 40 + ["b"] * 8 + [None] * 9
    for fold in range(4):
        tested = held_out(labelled(labels), "test", folds=4, fold=fold)
        assert Counter(labels[i] for i in tested) == {"a": 10, "b": 2}


@pytest.mark.parametrize("seed", range(4))
def test_every_kind_of_target_is_stratified(seed):
    sets = [["a", "rare"]] * 10 + [["a"]] * 70 + [[]] * 20 + [None] * 50
    found = Counter(str(sets[i]) for i in held_out(labelled(sets), target_kind="set", seed=seed))
    assert found == {"['a', 'rare']": 1, "['a']": 7, "[]": 2}

    tags = [["o", "name"]] * 10 + [["o", None]] * 90 + [[None, None]] * 50
    found = Counter(tags[i][1] for i in held_out(labelled(tags), seed=seed))
    assert found == {"name": 1, None: 9}

    numbers = labelled([1.2**i for i in range(100)] + [None] * 50)
    deciles = [i // 10 for i in sorted(held_out(numbers, target_kind="number", seed=seed))]
    assert deciles == list(range(10))


def test_a_forecast_does_not_count_samples_of_one_group():
    records = [{"id": i, "x": [["a"], ["b", "c"]][: 1 + (i < 20)]} for i in range(100)]
    found = held_out(records, target="x", target_shift=1, target_kind="set")
    assert len(found) == 2
    assert max(found) < 20


def test_many_rare_classes_do_not_crowd_out_the_common_one(caplog):
    caplog.set_level("INFO", "hiernn")
    labels = ["common"] * 200 + [f"rare{i // 2}" for i in range(200)]
    found = Counter(labels[i] == "common" for i in held_out(labelled(labels)))
    assert found.total() == 40
    assert 15 <= found[True] <= 25
    assert f"val has no sample of {100 - found[False]} of the classes" in caplog.text


def test_a_class_of_one_sample_trains_and_is_pointed_out(caplog):
    caplog.set_level("INFO", "hiernn")
    labels = ["lone"] + ["a", "b"] * 5
    for seed in range(8):
        assert 0 not in held_out(labelled(labels), val_fraction=0.4, seed=seed)
    assert "val has no sample of 1 of the classes ('lone')" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"folds": 3}, {"split_by": "site", "val_fraction": 0.3}])
def test_a_stratified_split_is_the_same_in_any_order_and_format(settings):
    draw = random.Random(0)
    frame = pd.DataFrame(
        labelled(
            draw.choices("abcdefg", k=90), site=[f"s{n}" for n in draw.choices(range(30), k=90)]
        )
    )
    frame.explode("x").sample(frac=1, random_state=0).to_csv("rows.csv", index=False)
    expected = held_out(frame, **settings)
    assert held_out(frame[::-1], **settings) == expected
    assert held_out("rows.csv", levels="id", **settings) == expected


def test_an_id_at_two_sites_keeps_those_sites_together():
    records = [record | {"id": record["id"] // 2} for record in RECORDS]
    for seed in range(4):
        data = load(records, id="id", split_by="site", val_fraction=0.3, seed=seed, **KEYS)
        assert not members(data, "train") & members(data, "val")


@pytest.mark.parametrize(
    "time",
    [
        lambda i: 1_700_000_000 + 17 * i,
        lambda i: 1_700_000_000_000 + 86_400_000 * (i // 5),
        lambda i: 20240101 + i // 5,
        lambda i: i + 1,
        lambda i: str(i / 7),
    ],
)
def test_numbers_that_show_themselves_to_be_times(time, caplog):
    records = labelled("ab" * 50, wann=[time(i) for i in range(100)])
    data = load(records[::-1], id="id", split_by="wann", val_fraction=0.1, **KEYS)
    assert members(data, "val") == set(range(90, 100))
    assert "val is the latest samples by 'wann' (data.split_by)" in data.describe()
    assert "data.split_as" not in caplog.text


def test_numbers_that_could_be_either_are_settled_by_a_key(caplog):
    records = labelled("ab" * 50, n=[i // 5 for i in range(100)])
    assert held_out(records, split_by="n", split_as="time") == set(range(90, 100))
    groups = held_out(records, split_by="n", split_as="groups")
    assert groups != set(range(90, 100))
    assert len({i // 5 for i in groups}) == 2
    assert "data.split_as" not in caplog.text
    with pytest.raises(HiernnError, match=r"could name groups.* Set data\.split_as"):
        held_out(records, split_by="n")


def test_a_split_by_time_counts_labels_and_never_trains_on_later_samples(caplog):
    days = [None] * 3 + [f"{1900 + i}-01-01" for i in range(97)]
    records = labelled([*"ab" * 30, *[None] * 40], day=days)
    data = load(records, id="id", split_by="day", val_fraction=0.1, **KEYS)
    assert members(data, "train") == set(range(3, 54))
    assert members(data, "val") == set(range(54, 100))
    assert "3 labelled samples have no 'day', so they are left out" in caplog.text


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("TRAIN", " Dev", "Test"), ("train", "tuning", "held_out")]
)
@pytest.mark.parametrize("in_a_label_table", [False, True])
def test_a_column_names_the_parts(names, in_a_label_table):
    frame = pd.DataFrame(labelled("ab" * 15, part=[names[i // 10] for i in range(30)]))
    tables = {"train": frame}
    if in_a_label_table:
        tables = {"train": frame[["id", "x"]], "labels": frame[["id", "y", "part"]]}
    data = load(**tables, id="id", split_by="part", **KEYS)
    for place, split in enumerate(("train", "val", "test")):
        assert members(data, split) == set(range(10 * place, 10 * place + 10))


def test_without_a_val_part_validation_comes_from_the_train_part():
    records = labelled("ab" * 30, part=["train"] * 40 + ["test"] * 20)
    found = held_out(records, split_by="part")
    assert len(found) == 4
    assert max(found) < 40


def test_one_name_of_a_part_among_others_is_a_group():
    records = labelled("ab" * 20, by=[*["train", "bus", "car", "boat", "bike"] * 8])
    assert len({i % 5 for i in held_out(records, split_by="by", val_fraction=0.2)}) == 1


@pytest.mark.parametrize(
    ("parts", "settings", "message"),
    [
        (["train", "val", "tset"], {}, "is 'tset', where data.split_by expects train, val or test"),
        (["train", "train", "later"], {}, "is 'later', where"),
        (["train", "val", None], {}, "4 labelled samples have no value in 'part'"),
        (["test", "val", "val"], {}, "none is in train"),
        (["train", "val", "test"], {"folds": 2}, "leave out data.folds"),
        (["train", "val", "test"], {"test": RECORDS}, "data.test is given too"),
    ],
)
def test_parts_that_cannot_work_are_refused(parts, settings, message):
    with pytest.raises(HiernnError, match=message):
        held_out(labelled("ab" * 6, part=parts * 4), split_by="part", **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inputs": ["x", "y"]}, "both data.target and one of data.inputs"),
        ({"inputs": ["x", " Y"]}, "both data.target and one of data.inputs"),
        ({"folds": 3, "fold": 3}, "must be below data.folds"),
        ({"folds": 11, "split_by": "site"}, "only 10"),
        ({"folds": 2, "split_by": "day"}, "train on the future"),
        ({"split_by": "site"}, "nothing to split"),
        ({"split_as": "time"}, "data.split_by holds, which is not set"),
        ({"chunks": 101}, "only 100 training samples"),
        ({"window": 5}, "needs a label per group"),
        ({"levels": "site", "id": "id"}, "leave out data.id"),
        ({"order_by": "day"}, "needs data.levels"),
        ({"numeric": "day"}, "not among data.inputs"),
        ({"batchsize": 3}, "Did you mean 'data.batch_size'"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(HiernnError, match=message):
        load(RECORDS, **(KEYS | settings))


def test_labels_with_their_own_cutoffs_are_split_by_time():
    events = [{"id": i, "time": day, "x": "ab"[i % 2]} for i in range(10) for day in range(30)]
    labels = [{"id": i, "as_of": day, "y": i % 2} for i in range(10) for day in range(5, 30, 5)]
    keys = {"labels": labels, "levels": "id", "order_by": "time", "cutoff": "as_of", **KEYS}
    data = load(events, val_fraction=0.2, **keys)
    assert data.splits["val"].is_by_time
    assert data.datasets["val"].cutoffs.tolist() == [25]
    assert data.datasets["train"].cutoffs.tolist() == [5, 10, 15, 20]
    assert not load(events, val_fraction=0.2, split_by="id", **keys).splits["val"].is_by_time
    with pytest.raises(HiernnError, match=r"train on the future.*data\.split_by"):
        load(events, folds=2, **keys)


@pytest.mark.parametrize(
    ("value", "ways"),
    [
        ("Film {} is good. So it is.", ["words", "characters", "sentences,words", 3]),
        (["Film {} is good.", "So"], ["words", "characters", "words,characters"]),
        (["w{}", "the", "end"], ["", "characters", 2]),
    ],
)
def test_tokenising_or_folding_does_not_change_a_split(value, ways):
    def filled(number):
        return (
            value.format(number)
            if isinstance(value, str)
            else [one.format(number) for one in value]
        )

    records, found = [{"x": filled(i), "y": i % 2} for i in range(60)], []
    for way in ways:
        keys = (
            {"group_size": way}
            if isinstance(way, int)
            else {"tokenize": way.split(",") if way else []}
        )
        data = load(records, folds=3, val_fraction=0.2, **KEYS, **keys)
        found.append([members(data, "val"), members(data, "test")])
    assert [len(own) for own in found[0]] == [8, 20]
    assert all(own == found[0] for own in found)
