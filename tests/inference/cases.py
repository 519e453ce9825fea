"""Models with every kind of field, level, pool and task, and raw records for them."""

import random

import hiernn
from tests.conftest import TINY

WORDS = ["Good", "isn't", "café,", "(so)", "bad!", "rare", "x-1"]


def patients(count, seed, most=4):
    draw = random.Random(seed)

    def text(longest=5):
        return " ".join(draw.choices(WORDS, k=draw.randint(0, longest)))

    def visit(day):
        size = draw.randint(0, most)
        return {
            "codes": draw.choices("abcd" + "z" * (seed > 0), k=size),
            "values": [draw.choice([None, 1.5, -20, 300]) for _ in range(size)],
            "flags": [draw.random() < 0.5 for _ in range(size)],
            "drugs": draw.choices(range(5), k=draw.randint(0, 9)),
            "note": text() + ". " + text(),
            "date": f"2024-0{1 + day}-{draw.randint(10, 28)}",
            "place": [draw.random(), draw.random()],
            "kind": draw.choice("xyz"),
        }

    return [
        {
            "visits": [visit(day) for day in range(index % (most + 1))],
            "age": draw.choice([None, 30, 71]),
            "history": text(9),
            "sick": index % 3,
            "tags": draw.sample("pqr", draw.randint(0, 2)),
            "cost": draw.uniform(0, 9),
        }
        for index in range(count)
    ]


CODES = "data.inputs=visits.codes,visits.values,visits.drugs,visits.date,visits.place,age,history"
CASES = {
    "every field": f"{CODES} data.target=sick model.head.pool=last,first,mean,max,attention",
    "measurements": "data.inputs=visits.codes,visits.values data.name_value=visits.codes,visits.values "
    "task=regression data.target=cost model.inner.cell=none model.bridge.pool=attention,mean "
    "model.outer.cell=gru",
    "text": "data.inputs=visits.note,age data.target=visits.kind model.inner.cell=gru "
    "model.inner.num_layers=2 "
    "model.bridge.pool=last,first",
    "three levels": "data.inputs=visits.note data.tokenize=sentences,words task=multilabel data.target=tags "
    "model.middle.hidden_size=5 model.middle.cell=rnn",
    "item labels": "data.inputs=visits.codes,age data.target=visits.flags",
    "one level": "data.inputs=visits.kind,visits.date data.target=sick model.outer.num_layers=2",
    "forecast": "data.inputs=visits.codes task=multilabel data.target=visits.codes data.target_shift=1",
}


def trained(case, *more):
    settings = [
        *TINY,
        "trainer.max_epochs=1",
        "optimizer.lr=0.05",
        "data.val_fraction=0.3",
        *CASES[case].split(),
    ]
    return hiernn.train([*settings, *more], data=patients(30, 0))


def numbers(node):
    """The floats in a prediction, in order."""
    if isinstance(node, dict):
        return numbers(node.get("probabilities", node.get("prediction", list(node.values()))))
    return (
        [value for child in node for value in numbers(child)] if isinstance(node, list) else [node]
    )
