"""The profile that a run stores of its inputs and predictions, and a later input beside it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from hiernn.data import (
    FEWEST_COMPARED,
    FEWEST_PROFILED,
    Arrays,
    Choices,
    Dataset,
    Move,
    Profile,
    Profiler,
    Series,
)
from hiernn.errors import HiernnError
from hiernn.inference._model import Query
from hiernn.inference._trained import TrainedModel

if TYPE_CHECKING:
    from hiernn.data import DataModule

_MOST_SAMPLES, _MOST_ITEMS = 5_000, 300_000
_MOST_PREDICTED, _MOST_PREDICTED_ITEMS = 2_000, 50_000
_FEW_TOKENS = 50  # Of a larger vocabulary, any new samples have tokens that training lacks.


def profile_of(model: TrainedModel, data: "DataModule") -> Profile:
    """Held-out samples are profiled if there are enough, since they are as new as a later input."""
    schedule = data.schema.schedule
    names = ["test", "val", "train"] if schedule else ["val", "test", "train"]
    if data.settings.test is not None:  # It may be from elsewhere, and differ on purpose.
        names.remove("test")
    name = next((one for one in names if len(data.datasets.get(one, ())) >= FEWEST_PROFILED), None)
    if name is None or data.schema.is_plain_text:
        return {}
    dataset = _some(data.datasets[name], _MOST_SAMPLES, _MOST_ITEMS)
    profiler = Profiler(since=schedule.cutoffs["train"][-1] if schedule else None)
    profiler.add(dataset)
    predicted = _some(dataset, _MOST_PREDICTED, _MOST_PREDICTED_ITEMS).with_schema(model.schema)
    _add_predictions(profiler, model, predicted.batches())
    profile = profiler.profile()
    for field, fitted in zip(data.schema.fields, data.schema.fitted, strict=True):
        if name == "train" and len(fitted.vocabulary) > _FEW_TOKENS:
            profile.pop(f"unknown values of '{field.name}'", None)
    return profile


def _some(dataset: Dataset, samples: int, items: int) -> Dataset:
    """However long the samples are, it has enough of them."""
    asked = max(1, int(dataset.sizes(0).mean()))
    enough = 4 * FEWEST_PROFILED
    samples, items = max(samples, enough * asked), max(items, enough * int(dataset.costs.mean()))
    return dataset.sample(samples, items)


def _add_predictions(profiler: Profiler, model: TrainedModel, batches: Iterable[Arrays]) -> None:
    for arrays in batches if model.schema.has_labels else ():
        assert arrays.places
        for name, outputs in model.outputs([model.run(arrays)], top_k=1).items():
            what, values = model.schema.targets[name].heights(outputs, Choices())
            profiler.keep(Series(what, values, len(set(arrays.places.keys.tolist()))))


def drift_of(models: Iterable[TrainedModel], query: Query) -> list[Move]:
    """The farthest first. Of an ensemble, each statistic has its farthest move from any member's."""
    farthest: dict[str, Move] = {}
    moves = (move for model in models for move in _moves(model, query))
    for move in sorted(moves, key=lambda move: -move.distance):
        farthest.setdefault(move.what, move)
    return list(farthest.values())


def _moves(model: TrainedModel, query: Query) -> list[Move]:
    if not model.profile:
        raise HiernnError(
            f"{model.name} has no statistics to compare with. It reads plain text, or was loaded "
            f"with check_drift=false, or trained on fewer than {FEWEST_PROFILED} samples or by an "
            "earlier release."
        )
    profiler = Profiler()
    for batch in model.batches(query._replace(is_quiet=True)):
        profiler.add(batch.dataset())
        _add_predictions(profiler, model, [batch.arrays])
    if not (moves := profiler.moves(model.profile)):
        raise HiernnError(f"An input of fewer than {FEWEST_COMPARED} samples cannot show drift.")
    return moves
