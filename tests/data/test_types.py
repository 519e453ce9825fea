"""A column's type comes from its values, and a doubtful guess is a warning that names its keys."""

import numpy as np
import pytest

from hiernn import HiernnError
from tests.data.helpers import decoded, load, write_text

SIZE, STEPS = 600, 6
WORDS = np.array(
    ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "log", "and", "then", "slowly"]
)
DIAGNOSES = ["401.9", "428.0", "250.1", "V10", "E11.9", "272.4"]


def popular(draw, count):
    """Ids whose frequency has nothing to do with their order."""
    weights = draw.permutation(1 / np.arange(1, count + 1))
    return draw.choice(count, SIZE, p=weights / weights.sum())


def within_samples(steps):
    return steps.reshape(-1, STEPS).cumsum(1).ravel()


def phrases(draw, words):
    return np.array([" ".join(draw.choice(WORDS, words)) for _ in range(SIZE)])


# Each has the kind that it is read as, and a key that its warning names if it is doubtful.
COLUMNS = {
    "readings": (lambda draw: draw.normal(80, 15, SIZE).round().astype(int), "number", None),
    "cents": (lambda draw: draw.integers(100, 90_000, SIZE), "number", None),
    "counts": (lambda draw: draw.geometric(0.3, SIZE), "number", None),
    "changes": (lambda draw: draw.integers(-5, 6, SIZE), "number", None),
    "fractions": (lambda draw: draw.random(SIZE).round(2), "number", None),
    "flags": (lambda draw: draw.integers(0, 2, SIZE), "category", None),
    "products": (lambda draw: popular(draw, 80), "category", None),
    "postcodes": (lambda draw: draw.integers(10_000, 99_999, 80)[popular(draw, 80)], "category", None),
    "stores or stars": (lambda draw: draw.integers(1, 9, SIZE), "category", "data.numeric"),
    "ages": (lambda draw: draw.integers(18, 90, SIZE), "number", "data.categorical"),
    "diagnoses": (lambda draw: draw.choice(DIAGNOSES, SIZE), "category", None),
    "numeric diagnoses": (lambda draw: draw.choice(["401.9", "250.00"], SIZE), "category", "data.numeric"),
    "epochs": (lambda draw: 1_700_000_000 + within_samples(draw.integers(1, 999, SIZE)), "time", None),
    "unordered epochs": (lambda draw: 1_700_000_000 + draw.integers(0, 10**6, SIZE), "time", None),
    "long ids": (lambda draw: 1_700_000_001 + 7 * popular(draw, 80), "category", "data.time"),
    "steps": (lambda draw: within_samples(np.ones(SIZE, int)), "number", "data.categorical"),
    "countries": (lambda draw: draw.choice(["United Kingdom", "Peru"], SIZE), "category", None),
    "sentences": (lambda draw: phrases(draw, 7), "text", None),
    "titles": (lambda draw: draw.choice(phrases(draw, 4)[:20], SIZE), "text", "data.categorical"),
}  # fmt: skip


@pytest.mark.parametrize("case", COLUMNS)
def test_a_column_has_one_type_under_any_name(case, caplog):
    make, kind, key = COLUMNS[case]
    for seed, name in enumerate(["price", "product_id", "time"]):
        cells = make(np.random.default_rng(seed))
        rows = "".join(f"{at // STEPS},p{at % 3},{cell}\n" for at, cell in enumerate(cells))
        write_text("a.csv", f"who,page,{name}\n{rows}")
        caplog.clear()
        assert load("a.csv", levels="who", inputs=[name, "page"]).schema.fields[0].kind == kind
        assert key in caplog.text if key else not caplog.text
    if key:
        caplog.clear()
        settled = load(
            "a.csv", levels="who", inputs=[name, "page"], **{key.removeprefix("data."): name}
        )
        assert settled.schema.fields[0].kind != kind
        assert not caplog.text


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda draw: 100 + 37 * popular(draw, 700), "category"),
        (lambda draw: draw.integers(3, 30, SIZE), "category"),
        (lambda draw: draw.normal(80, 15, SIZE).astype(int), "number"),
        (lambda draw: draw.integers(0, 9, SIZE).astype(float), "number"),
    ],
    ids=["subwords", "a small vocabulary", "readings", "floats"],
)
def test_lists_of_whole_numbers(make, kind, caplog):
    lists = np.split(make(np.random.default_rng(0)), np.arange(2, 33).cumsum())
    assert load([{"x": row.tolist()} for row in lists], inputs="x").schema.fields[0].kind == kind
    assert not caplog.text


def test_wide_digits_are_digits():
    wide = "".join(chr(ord(character) + 0xFEE0) for character in "-12.5")
    source = write_text("a.csv", f"who,x\n1,{wide}\n1,3.5\n")
    assert decoded(load(source, levels="who", inputs="x"))["1"]["x"] == [-12.5, 3.5]


def test_points_that_may_mark_thousands_need_the_key():
    def read(*cells, **keys):
        source = write_text("a.csv", "who,x\n" + "".join(f"1,{cell}\n" for cell in cells))
        return decoded(load(source, levels="who", inputs="x", **keys))["1"]["x"]

    with pytest.raises(HiernnError, match=r"line 3.*data\.decimal"):
        read("253", "1.085")
    assert read("253", "1.085", decimal="comma") == [253, 1085]
    assert read("253", "1.085", "2.5") == pytest.approx([253, 1.085, 2.5])
    assert read("2.530", "1.085") == pytest.approx([2.53, 1.085])


def test_rows_of_pixels_are_numbers(caplog):
    images = np.random.default_rng(0).normal(0, 200, (9, 6, 6)).clip(0, 255).astype(int).tolist()
    assert load([{"x": image} for image in images], inputs="x").schema.fields[0].width == 6
    assert not caplog.text


def test_a_columns_job_settles_its_type(caplog):
    rows = [{"who": 1, "a": step, "b": step * step} for step in range(3, 9)]

    def kinds(**keys):
        fields = load(rows, levels=keys.pop("levels", "who"), **keys).schema.fields
        return [field.kind for field in fields]

    assert kinds(inputs="a", order_by="a") == kinds(inputs="a", levels=["who", "a:2"]) == ["time"]
    assert kinds(inputs="b", predicts_next=True) == ["category"]
    assert kinds(inputs="a", target="a", target_shift=1, target_kind="number") == ["number"]
    assert not caplog.text


def test_single_words_are_text_if_the_model_needs_some(caplog):
    records = [{"a": "Good!", "b": 1.5}, {"a": "bad", "b": 2.5}]
    assert decoded(load(records, inputs=["a", "b"]))["0"]["a"] == ["good", "!"]
    assert "'a' is read as text" in caplog.text


def test_debits_and_credits_have_signs():
    def read(*cells):
        rows = [{"who": 1, "x": cell} for cell in cells]
        return decoded(load(rows, levels="who", inputs="x"))["1"]["x"]

    assert read("41.50 DR", "$1,200.25 Cr", "3.50DR", "0.00") == [-41.5, 1200.25, -3.5, 0]
    with pytest.raises(HiernnError, match="marked DR or CR"):
        read("41.50", "12.25 CR")


def test_quoted_prices_are_numbers(caplog):
    prices = [f"{price:.2f}" for price in np.random.default_rng(0).uniform(100, 999, 60)]
    assert load([{"x": prices}], inputs="x").schema.fields[0].kind == "number"
    assert not caplog.text


@pytest.mark.parametrize(
    ("mark", "amount", "other", "expected"),
    [
        (";", "207.100 €", "2,5", 207_100),
        (";", "207.100", "2,5", 207_100),
        (";", "207.100", "2.5", 207.1),
        (";", "207,100", "2,5", 207.1),
        (",", "207.100", "2", 207.1),
        (",", "207.100%", "2", 207.1),
        (";", "207.100", "2", None),
        (";", "207.100 €", "2.5", None),
        (",", "$207.100", "2", None),
        (",", "207.100 kr", "2.5", None),
        (",", "207.100", '"2,5"', None),
        (";", "2,07,100.00", "2", 207_100),
        (";", "207 100 kr", "2", 207_100),
        (";", "207 100 km", "2", 207_100),
    ],
)
def test_a_point_before_three_digits_is_settled_by_its_file_or_the_key(
    mark, amount, other, expected
):
    def read(**keys):
        source = write_text("a.csv", "who|x|y\n".replace("|", mark) + row * 2)
        data = load(source, levels="who", inputs=names, numeric=names, depths="x:1", **keys)
        return decoded(data)["1"]["x"][0]

    row, names = mark.join(["1", amount, other]) + "\n", ["x", "y"]
    if expected:
        assert read() == pytest.approx(expected)
    else:
        with pytest.raises(HiernnError, match=r"207\.100.*data\.decimal=comma"):
            read()
