"""Importance for a loaded model: on its run's own samples, or on new ones that are read as those were."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hiernn._plugins import check_reader
from hiernn._validation import as_list
from hiernn.data import DEMO_FIELDS, IN_MEMORY, DataModule, Source, is_paths, write_demo
from hiernn.errors import HiernnError
from hiernn.inference._explain.importance import Importance, importance_of
from hiernn.inference._members import asked_alike, last_training_cutoff, odd_ones_in
from hiernn.inference._trained import TorchModel, TrainedModel

_NO_SPLITTING = {
    "fold": 0,
    **dict.fromkeys(("train", "val", "folds", "split_by", "split_as", "hold_out")),
}
_SOURCES = ("train", "val", "test", "labels", "events")


def held_out(data: DataModule) -> str:
    """The split to measure on: validation; failing that the test split, or else the training one."""
    return next(name for name in ("val", "test", "train") if name in data.datasets)


def importance_on(
    model: TorchModel,
    records: Source,
    sources: Mapping[str, Source],
    metric: str | None,
    samples: int | None,
) -> list[Importance]:
    """`sources` are `data.labels` and `data.events`. None there, or for `records`, is the run's own."""
    if samples is not None and (not isinstance(samples, int) or samples < 1):
        raise HiernnError(f"samples is a whole number above zero, not {samples!r}.")
    members = model.members
    each = [_labelled(member, members, records, sources) for member in members]
    split = held_out(each[0])
    files = {str([member.config["data"].get(key) for key in _SOURCES]) for member in members}
    if (records is None and len(files) > 1) or odd_ones_in(each, split):
        raise HiernnError(
            "The members did not hold out the same samples. Give records that none has learned from."
        )
    for member, data in zip(members, each, strict=True) if split != "train" else ():
        data.leakage.recall(member.data_state, [split])
    wanted = re.sub("^(train|val|test)/", "", metric or members[0].config["task"]["monitor"])
    datasets = [data.datasets[split] for data in each]
    rows = importance_of(model, datasets, wanted, split, most_samples=samples, insists=bool(metric))
    if not rows:
        raise HiernnError("Importance needs labelled samples, and these have no labels.")
    return rows


def _labelled(
    model: TrainedModel,
    members: Sequence[TrainedModel],
    records: Source,
    sources: Mapping[str, Source],
) -> DataModule:
    settings: dict[str, Any] = dict(model.config["data"])
    is_demo = settings.get("train") is None
    if not Path(settings.get("cache_dir") or "").is_dir():  # It was on another machine.
        settings["cache_dir"] = None
    if model.schema.table.holds_lookups:  # The model has its own copy of them.
        settings["join"] = []
    if records is not None:
        settings |= (DEMO_FIELDS if is_demo else {}) | _NO_SPLITTING
        settings |= {"test": records, "events": None}
    elif len(members) > 1 and settings.get("test"):  # Few samples are in every seed's validation.
        settings |= _NO_SPLITTING
    settings |= {key: source for key, source in sources.items() if source is not None}
    for key, source in settings.items():
        if isinstance(source, list) and source == [IN_MEMORY]:
            wanted = key if key in sources else "records"
            raise HiernnError(f"This run's data.{key} was given in memory, so give {wanted}.")
    if records is None or is_paths(as_list(records)):
        check_reader(model.name, settings.get("reader"), model.trust_code)
    kinds: Any = {name: target.stored_kind for name, target in model.schema.targets.items()}
    latest = max(members, key=lambda member: last_training_cutoff(member.schema))
    with tempfile.TemporaryDirectory() as scratch:
        if records is None and is_demo:
            settings |= write_demo(Path(scratch))
        data = DataModule(
            seed=model.config.get("seed", 0),
            schema=asked_alike(model.schema, [member.schema for member in members]),
            stored=model.data_state.after(*(member.data_state for member in members)),
            has_own_labels=sources["labels"] is not None,
            target_kind=kinds if len(kinds) > 1 else model.schema.target.stored_kind,
            future=latest.config.get("future"),
            **settings,
        )
        data.setup()
    return data
