"""Scoring a checkpoint, with nothing restated."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from hiernn._files import as_path
from hiernn.errors import HiernnError
from hiernn.inference import Runs, TrainedModel, read_members
from hiernn.training import BEST, Checkpoint
from hiernn.workflows._config.overrides import as_arguments, values_of
from hiernn.workflows._config.stored import MACHINE_KEYS, SOURCE_KEYS, is_true, stored_config
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig
from hiernn.workflows._outputs import check_replaceable, is_report, is_scores
from hiernn.workflows._runs.cluster import global_rank
from hiernn.workflows._runs.data import data_to_score, sources_in_memory
from hiernn.workflows._runs.ensemble import Member, ensemble_scoring
from hiernn.workflows._runs.folder import METRICS, REPORT, write_metrics
from hiernn.workflows._runs.pages import write_evaluation_report
from hiernn.workflows._runs.ranks import on_ranks
from hiernn.workflows._runs.scoring import Scoring, restored

_log = logging.getLogger(__name__)

_KEYS = (
    *(
        key
        for key in MACHINE_KEYS
        if key not in ("report", "baseline", "importance", "trainer.logger")
    ),
    *SOURCE_KEYS,
    "data.test",
    "future.test",
    "task.score",
    "task.recall_at",
    "data.chunks",
    "data.chunk_megabytes",
    "trainer.precision",
    "trainer.limit_test_batches",
)
_TYPES = {"checkpoint": list[str], "output": str, "report": str, "trust_code": bool} | {
    key: TRAIN_TYPES[key] for key in _KEYS
}
_ONE_DEVICE = {"trainer.accelerator": "auto", "trainer.devices": 1, "trainer.num_nodes": 1}
_TEST_ALONE = {
    "data.train": None,
    "data.val": None,
    "data.folds": None,
    "data.fold": 0,
    "data.split_by": None,
    "data.split_as": None,
}


def evaluate(
    overrides: Sequence[str] | str = (),
    *,
    checkpoint: Runs | None = None,
    test: object = None,
    labels: object = None,
    events: object = None,
) -> dict[str, float]:
    """The `test/` metrics of a checkpoint, as `hiernn evaluate` gives them.

    Args:
        overrides: `KEY=VALUE` strings, as on the command line.
        checkpoint: a run or a checkpoint file, if `overrides` does not name one. A list of
            them, or a sweep's folder, is scored as an ensemble.
        test, labels, events: the `data.*` keys of those names, for when they are in memory.
    """
    changes = values_of(as_arguments(overrides), _TYPES)
    changes |= sources_in_memory(test=test, labels=labels, events=events)
    source, output_name = changes.pop("checkpoint", checkpoint), changes.pop("output", None)
    page_name = changes.pop("report", None)
    if not source:
        raise HiernnError("Set checkpoint to a run folder or a .ckpt file.")
    checkpoints, trust_code = read_members(source), is_true(changes.pop("trust_code", False))
    members = [Member(saved, _config(saved, changes, trust_code)) for saved in checkpoints]
    config = members[0].config
    if page_name and len(members) > 1:
        raise HiernnError("report is for one model, not an ensemble. Evaluate one of its runs.")
    output = _checked_output(output_name, config) if output_name else None
    page = _checked_page(page_name, config) if page_name else None
    metrics = on_ranks(partial(_score, members, page), config.trainer)
    if output and global_rank() == 0:
        write_metrics(output, metrics)
    return metrics


def _config(saved: Checkpoint, given: Mapping[str, object], trust_code: bool) -> TrainConfig:
    changes = dict(given)
    stored = saved.config["data"]
    if changes.get("data.test") is not None:
        changes.setdefault("data.events", None)  # Training's own may not reach as far as new data.
    elif saved.schema.outcomes:
        # The events may have grown since the run, and then have newer cutoffs to score.
        changes["data.test"] = stored["test"] or stored["train"]
    if changes.get("data.test") is not None or stored.get("test"):
        changes |= _TEST_ALONE
    elif (
        stored.get("train")
        and not stored.get("folds")
        and "test" not in saved.data_state.fingerprints
    ):
        raise HiernnError("This run had no test data, so give some: data.test=PATH.")
    return stored_config(saved, _ONE_DEVICE | changes, trust_code=trust_code)


def _checked_output(name: str, config: TrainConfig) -> Path:
    output = as_path(name)
    if output.suffix.lower() != ".json":
        raise HiernnError(f"output must be a .json file, not '{name}'.")
    if output.name == METRICS and (output.parent / BEST).exists():
        raise HiernnError(f"{output} is where a run keeps its own scores. Choose another output.")
    check_replaceable(output, is_scores, inputs=config.input_paths())
    return output


def _checked_page(name: object, config: TrainConfig) -> Path:
    page = as_path(str(name))
    if page.suffix.lower() != ".html":
        raise HiernnError(
            f"report must be an .html file, such as report=scores.html, not '{name}'."
        )
    if page.name == REPORT and (page.parent / BEST).exists():
        raise HiernnError(f"{page} is where a run keeps its own page. Choose another report.")
    check_replaceable(page, is_report, inputs=config.input_paths(), key="report")
    return page


def _scoring(members: Sequence[Member]) -> Scoring:
    if len(members) > 1:
        return ensemble_scoring(members)
    ((checkpoint, config),) = members
    data = data_to_score(config, checkpoint, checkpoint.schema)
    data.leakage.recall(checkpoint.data_state, ["test"])
    return restored(config, checkpoint, data)


def _score(members: Sequence[Member], page: Path | None) -> dict[str, float]:
    scoring, (checkpoint, config) = _scoring(members), members[0]
    data = scoring.data
    if config.future.target:
        _log.info(data.describe())
    if scoring.has("test"):
        scoring.score("test")
    if not scoring.scores.get("test/count"):
        targets = ",".join(checkpoint.schema.targets.keys())
        raise HiernnError(f"Nothing was scored: the test data has no labels in '{targets}'.")
    results = scoring.results(has_rival=False)
    if page and global_rank() == 0:
        write_evaluation_report(page, config, TrainedModel(checkpoint, True), data, results)
    return results.metrics
