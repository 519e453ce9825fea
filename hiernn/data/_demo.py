"""The built-in demo: synthetic diaries, whose label depends on order at both levels.

Every diary has one sentence that names the cat and the dog, one that mentions rain and one that
mentions sun. The label says which animal is named first, and which weather comes first. The words
alone say nothing about it, so a bag of words can only guess.
"""

import json
import random
from pathlib import Path
from typing import Any

from hiernn._files import write_text

DEMO_FIELDS = {"inputs": "sentences", "target": "label", "id": "id"}

_SIZES = {"train": 2_000, "val": 400, "test": 600}
_FILLERS = (
    "we they I saw heard met found left then later again today slowly quietly near behind under "
    "the a an old new small green garden river house road market bridge door window tree hill"
)


def write_demo(folder: Path) -> dict[str, Any]:
    """Write the same three files every time, and return the `data.*` settings that read them."""
    generator = random.Random(0)
    paths = {name: folder / f"synthetic-{name}.jsonl" for name in _SIZES}
    for name, size in _SIZES.items():
        records = ({"id": f"{name}-{number}", **_diary(generator)} for number in range(size))
        write_text(paths[name], "".join(json.dumps(record) + "\n" for record in records))
    return {**paths, **DEMO_FIELDS}


def _diary(generator: random.Random) -> dict[str, Any]:
    def ordered_places(count: int) -> list[int]:
        return sorted(generator.sample(range(count), 2))

    sentences = [
        generator.choices(_FILLERS.split(), k=generator.randint(2, 9))
        for _ in range(generator.randint(3, 7))
    ]
    animals, weathers = generator.sample(["cat", "dog"], 2), generator.sample(["rain", "sun"], 2)
    sentence = generator.choice(sentences)
    for place, animal in zip(ordered_places(len(sentence)), animals, strict=True):
        sentence[place] = animal
    for place, weather in zip(ordered_places(len(sentences)), weathers, strict=True):
        sentences[place].insert(generator.randint(0, len(sentences[place])), weather)
    return {
        "sentences": [" ".join(words) for words in sentences],
        "label": f"{animals[0]} first, {weathers[0]} first",
    }
