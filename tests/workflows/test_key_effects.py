"""Every config key has an effect of its own. Each is shown here, or by the test that is named here."""

import csv
import io
import logging
import math
import re
from collections.abc import Callable
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import hiernn
from hiernn.cli import main
from hiernn.training import read_checkpoint
from hiernn.workflows._config.compose import TRAIN_TYPES
from tests.conftest import TINY, make_records
from tests.data.helpers import decoded, load, write_jsonl, write_text
from tests.workflows import spies

SIZES = {"train": 30, "val": 9, "test": 11}
# An epoch has 6 steps.
JOB = [
    *(f"data.{split}={split}.jsonl" for split in SIZES),
    *("data.inputs=x", "data.target=y", "data.batch_size=5", "trainer.max_epochs=1"),
    *("trainer.accelerator=cpu", *TINY),
]
HEAD = "model.head.module=tests.workflows.spies:Head"
CELL = "model.inner.cell=tests.workflows.spies:Cell model.dropout=0"
ENCODER = "model.encoders=x:tests.workflows.spies:Encoder"
THREE_LEVELS = "data.group_size=2"
TEXT = "task=next_token data.train=a.txt data.val=null data.test=null data.inputs=null data.target=null"
# No gain is large enough to count as progress, so every validation after the first is stale.
STALLED = "early_stopping.min_delta=9 trainer.max_epochs=4 trainer.limit_train_batches=1"


@dataclass
class Outcome:
    """What a user can see of a run."""

    run: hiernn.workflows.Run
    printed: str
    calls: list[dict]

    def checkpoint(self, name="last"):
        return torch.load(self.run.path / f"checkpoints/{name}.ckpt", weights_only=True)

    def curve(self, name):
        with (self.run.path / "curves.csv").open() as file:
            return [float(row[name]) for row in csv.DictReader(file) if row.get(name)]

    def seen(self, part, fact, *, training=True):
        return [c[fact] for c in self.calls if (c["part"], c["training"]) == (part, training)]

    @property
    def network(self):
        return hiernn.load(self.run, trust_code=True).network


def steps(outcome):
    return outcome.checkpoint()["global_step"]


def metric(name):
    return lambda outcome: outcome.run.metrics[name]


def prints(pattern):
    return lambda outcome: re.search(pattern, outcome.printed) is not None


def has_file(pattern):
    return lambda outcome: any(outcome.run.path.glob(pattern))


def has_weight(pattern):
    return lambda outcome: any(re.search(pattern, name) for name in outcome.network.state_dict())


def mean_seen(part, fact):
    return lambda outcome: sum(found := outcome.seen(part, fact)) / len(found)


def rnn_of(level, read):
    index = ["outer", "middle", "inner"].index(level)
    return lambda outcome: read(outcome.network.levels[index].rnn)


def first_gradient(outcome):
    """After one step, Adam's first moment is a tenth of the gradient that it was given."""
    states = outcome.checkpoint()["optimizer_states"][0]["state"].values()
    return 10 * torch.cat([state["exp_avg"].flatten() for state in states])


def trains_the_unknown_token(outcome):
    """Its vector is the first row of the first parameter, and the training data never has it."""
    return bool(outcome.checkpoint()["optimizer_states"][0]["state"][0]["exp_avg"][0].any())


def looks_ahead(outcome):
    model = hiernn.load(outcome.run)
    one, other = (model.predict([{"x": [[3, 4], last]}])[0] for last in ([5], [6, 7]))
    return one["probabilities"][0] != pytest.approx(other["probabilities"][0], abs=1e-7)


def uses_kernels(outcome):
    logits = outcome.network.requires_grad_()(hiernn.Ragged.from_lists([[[1, 2], [3]], [[4]]]))
    nodes = [logits.grad_fn]
    for node in nodes:
        nodes += {source for source, _ in node.next_functions if source} - set(nodes)
    return any("Fused" in node.name() for node in nodes)


def chances_of(label):
    def mean_chance(outcome):
        results = hiernn.load(outcome.run).predict(make_records(30, 30))
        return sum(result["probabilities"][label] for result in results) / len(results)

    return mean_chance


def keeps_the_epoch_with_the_best(name, best):
    def is_kept(outcome):
        values = outcome.curve(name)
        return outcome.checkpoint("best")["epoch"] == values.index(best(values))

    return is_kept


def near(value, within):
    return pytest.approx(value, abs=within)


class Effect(NamedTuple):
    """With `setting`, `observe` gives `expected`. Without it, it must give something else."""

    setting: str
    observe: Callable[[Outcome], object]
    expected: object
    given: str = ""


def level_effects(level):
    key = f"model.{level}"
    return [
        Effect(f"{key}.cell=lstm", rnn_of(level, lambda rnn: rnn.mode), "LSTM", THREE_LEVELS),
        Effect(f"{key}.hidden_size=5", rnn_of(level, lambda rnn: rnn.hidden_size), 5, THREE_LEVELS),
        Effect(f"{key}.residual=true", has_weight("norms"), True, THREE_LEVELS),
        Effect(f"{key}.num_layers=2", rnn_of(level, lambda rnn: rnn.num_layers), 2, THREE_LEVELS),
        Effect(
            f"{key}.bidirectional=false",
            rnn_of(level, lambda rnn: rnn.bidirectional),
            False,
            THREE_LEVELS,
        ),
    ]


EFFECTS = [
    Effect("report=true", has_file("report.html"), True),
    Effect(
        "title=Lapses",
        lambda o: "<h1>Lapses</h1>" in (o.run.path / "report.html").read_text(),
        True,
        "report=true",
    ),
    Effect("baseline=true", lambda o: "baseline/test/accuracy" in o.run.metrics, True),
    Effect("importance=true", has_file("importance.csv"), True),
    Effect("data.train=val.jsonl", steps, 2),
    Effect("data.val=test.jsonl", metric("val/count"), 11),
    Effect("data.test=val.jsonl", metric("test/count"), 9),
    Effect("data.root=halved", metric("test/count"), 5),
    Effect("data.inputs=x,id", prints("input 'id'"), True),
    Effect("data.target=long", lambda outcome: outcome.network.target_depth, 1),
    Effect("data.id=id", lambda o: hiernn.load(o.run).predict(make_records(1, 7))[0]["id"], "7-0"),
    Effect("data.val_fraction=0.4", metric("val/count"), 12, "data.val=null"),
    Effect("data.batch_size=10", lambda outcome: outcome.seen("head", "samples"), [10] * 3, HEAD),
    Effect("data.max_items=1", steps, 30),
    Effect("data.chunks=10", lambda outcome: max(outcome.seen("head", "samples")), 3, HEAD),
    Effect(
        "data.window=1",
        lambda outcome: max(outcome.seen("head", "samples")),
        5,
        f"{HEAD} data.target=long",
    ),
    Effect("data.cache_dir=stores", lambda outcome: Path("stores").is_dir(), True),
    Effect("data.sequence_length=20", steps, 4, f"{TEXT} data.sequence_length=10"),
    Effect("data.stride=5", steps, 16, f"{TEXT} data.sequence_length=10"),
    Effect(
        "data.segment=none",
        lambda outcome: "network.levels.1.rnn.weight_hh_l0" in outcome.checkpoint()["state_dict"],
        False,
        f"{TEXT} data.sequence_length=10",
    ),
    Effect("model.embedding_size=5", lambda outcome: outcome.network.levels[1].rnn.input_size, 5),
    Effect("model.dropout=0.7", mean_seen("head", "zeros"), near(0.7, 0.1), HEAD),
    Effect("model.token_dropout=0", trains_the_unknown_token, False),
    Effect("model.locked_dropout=0.5", mean_seen("cell", "inputs"), near(0.5, 0.15), CELL),
    Effect("model.weight_drop=0.5", mean_seen("cell", "recurrent"), near(0.5, 0.1), CELL),
    Effect(ENCODER, lambda outcome: len(outcome.seen("encoder", "tokens")), 6),
    Effect(HEAD, lambda outcome: outcome.seen("head", "samples"), [5] * 6),
    Effect("model.causal=true", looks_ahead, False, "data.target=long"),
    Effect("model.backend=torch", uses_kernels, False),
    *(effect for level in ("inner", "middle", "outer") for effect in level_effects(level)),
    Effect("model.bridge.pool=mean,max", lambda o: o.network.levels[0].rnn.input_size, 2 * 16),
    Effect("model.head.pool=mean,max,last", lambda o: o.network.head.in_features, 3 * 16),
    Effect("model.head.crf=true", has_weight("crf"), True, "data.target=long"),
    Effect("task.name=multilabel", lambda outcome: "test/f1_micro" in outcome.run.metrics, True),
    Effect(
        "task.monitor=accuracy",
        keeps_the_epoch_with_the_best("val/accuracy", max),
        True,
        "trainer.max_epochs=4 data.val=train.jsonl optimizer.lr=1e-5",
    ),
    Effect("task.calibrate=true", lambda o: bool(read_checkpoint(o.run).calibrations), True),
    Effect("task.class_weights=c:1000", chances_of("c"), near(1, 0.1), "optimizer.lr=0.1"),
    Effect(
        "task.label_smoothing=0.99",
        lambda o: min(o.curve("train/loss")) > 0.99 * math.log(3),
        True,
        "optimizer.lr=0.05 trainer.max_epochs=6",
    ),
    Effect(
        "task.recall_at=2",
        lambda o: [key for key in o.run.metrics if re.fullmatch(r"test/recall@\d+", key)],
        ["test/recall@2"],
        "task=multilabel data.target=x data.target_shift=1",
    ),
    Effect(
        "optimizer.name=rmsprop",
        lambda o: "square_avg" in o.checkpoint()["optimizer_states"][0]["state"][0],
        True,
    ),
    Effect("optimizer.lr=0.02", lambda outcome: outcome.curve("lr"), [0.02]),
    Effect(
        "optimizer.weight_decay=10",
        lambda outcome: float(outcome.network.head.idle),
        near((1 - 0.003 * 10) ** 6, 1e-5),
        HEAD,
    ),
    Effect(
        "optimizer.schedule=constant", lambda outcome: outcome.curve("lr"), [0.003] * 4, STALLED
    ),
    Effect(
        "optimizer.schedule=cosine",
        lambda outcome: outcome.curve("lr")[1:],
        near([0.0015 * (1 + math.cos(math.pi * n / 8)) for n in (3, 5, 7)], 1e-9),
        STALLED,
    ),
    Effect(
        "optimizer.averaging=false",
        lambda o: torch.equal(
            o.network.head.weight,
            o.checkpoint("best")["state_dict"]["network.head_0.output.weight"],
        ),
        True,
        "data.batch_size=2",
    ),
    Effect("early_stopping.patience=2", steps, 3, STALLED),
    Effect(
        "early_stopping.min_delta=9",
        steps,
        12,
        "trainer.max_epochs=4 early_stopping.patience=1 data.val=train.jsonl optimizer.lr=0.02",
    ),
    Effect("trainer.strategy=ddp", prints("trainer.strategy has no effect: one device"), True),
    Effect(
        "trainer.precision=64",
        lambda o: o.checkpoint()["state_dict"]["network.head_0.output.weight"].dtype,
        torch.float64,
    ),
    Effect("trainer.max_epochs=2", steps, 12),
    Effect("trainer.max_steps=4", steps, 4),
    Effect("trainer.min_epochs=3", steps, 3, f"{STALLED} early_stopping.patience=1"),
    Effect("trainer.min_steps=3", steps, 3, f"{STALLED} early_stopping.patience=1"),
    Effect(
        "trainer.max_time=1",
        lambda outcome: steps(outcome) <= 4,
        True,
        HEAD.replace("Head", "SlowHead"),
    ),
    Effect("trainer.limit_train_batches=0.5", steps, 3),
    Effect(
        "trainer.limit_val_batches=1", lambda outcome: outcome.run.metrics["val/count"] <= 5, True
    ),
    Effect(
        "trainer.limit_test_batches=1", lambda outcome: outcome.run.metrics["test/count"] <= 5, True
    ),
    Effect("trainer.val_check_interval=2", lambda outcome: outcome.curve("step"), [2, 4, 6]),
    Effect("trainer.check_val_every_n_epoch=2", lambda o: len(o.curve("val/loss")), 2, STALLED),
    Effect(
        "trainer.num_sanity_val_steps=1",
        lambda o: [c["training"] for c in o.calls[:2]],
        [False, True],
        HEAD,
    ),
    Effect("trainer.fast_dev_run=2", steps, 2),
    Effect("trainer.accumulate_grad_batches=3", steps, 2),
    Effect(
        "trainer.gradient_clip_val=0.001",
        lambda o: float(first_gradient(o).norm()),
        near(0.001, 1e-6),
        "trainer.max_steps=1",
    ),
    Effect(
        "trainer.gradient_clip_algorithm=value",
        lambda o: float(first_gradient(o).abs().max()),
        near(0.001, 1e-6),
        "trainer.max_steps=1 trainer.gradient_clip_val=0.001",
    ),
    Effect("trainer.logger=csv", has_file("csv/*/metrics.csv"), True),
    Effect(
        "trainer.log_every_n_steps=2",
        lambda o: "loss_step" in next(o.run.path.glob("csv/*/metrics.csv")).read_text(),
        True,
        "trainer.logger=csv",
    ),
    Effect(
        "task.metrics=most:tests.workflows.spies:most_likely",
        lambda o: 1 / 3 < o.run.metrics.get("test/most", 0) < 1,
        True,
    ),
    Effect("trainer.deterministic=true", mean_seen("head", "deterministic"), 1, HEAD),
    Effect("trainer.benchmark=true", mean_seen("head", "benchmark"), 1, HEAD),
    Effect("trainer.detect_anomaly=true", mean_seen("head", "anomaly"), 1, HEAD),
    Effect("trainer.profiler=simple", prints("run_training_batch"), True),
    Effect("trainer.enable_progress_bar=true", prints(r"epoch 1 +train/loss"), True),
    Effect("trainer.enable_model_summary=true", prints("Trainable params"), True),
]

# The keys whose effect another test shows: that test's file, and the start of its name.
SHOWN_ELSEWHERE = {
    **dict.fromkeys(
        [key for key in TRAIN_TYPES if key.startswith("future.")] + ["data.cutoff_inclusive"],
        "future/test_labels.py::test_labels_equal_those_of_the_table_cut",
    ),
    "future.per": "future/test_amounts.py::test_a_total_that_each_line_repeats_is_summed",
    **dict.fromkeys(
        ["future.start", "future.end"],
        "future/test_period.py::test_the_period_can_be_given_and_does_not_bind_newer_data",
    ),
    **dict.fromkeys(
        [
            f"trainer.{name}"
            for name in (
                "overfit_batches",
                "default_root_dir",
                "inference_mode",
                "plugins",
                "sync_batchnorm",
                "enable_autolog_hparams",
            )
        ],
        "workflows/test_own_parts.py::test_the_trainers_other_arguments",
    ),
    "callbacks": "workflows/test_own_parts.py::test_lightnings_own_callbacks",
    "data.calendar": "data/test_calendar.py::test_the_points_are_those_of_pandas",
    "init": "pretraining/test_init.py::test_a_new_target_keeps_the_rnns",
    "optimizer.freeze": "pretraining/test_init.py::test_each_part_moves_at_its_own_rate",
    "optimizer.rates": "pretraining/test_init.py::test_each_part_moves_at_its_own_rate",
    "search.trials": "search/test_search.py::test_stops_a_later_limit",
    "search.space": "search/test_search.py::test_from_python_a_small_space",
    "data.timezone": "workflows/test_key_effects.py::test_a_timezone",
    "seed": "workflows/test_train.py::test_the_seed_alone_decides_the",
    "checkpoint_minutes": "workflows/test_resume.py::test_the_timer_saves_within_an",
    "data.num_workers": "workflows/test_resume.py::test_a_killed_loader_worker_ends",
    "trainer.devices": "workflows/test_distributed.py::test_two_ranks_equal_one_process",
    "trainer.num_nodes": "workflows/test_distributed.py::test_two_nodes_equal_one_process",
    "trainer.accelerator": "workflows/test_key_effects.py::test_the_accelerator_is_the_one",
    "data.delimiter": "workflows/test_key_effects.py::test_a_reading_key_overrules_the",
    "data.quoting": "workflows/test_key_effects.py::test_a_reading_key_overrules_the",
    "data.encoding": "workflows/test_key_effects.py::test_a_reading_key_overrules_the",
    "data.time": "workflows/test_key_effects.py::test_a_reading_key_overrules_the",
    "model.pretrained": "workflows/test_pretrained.py::test_frozen_vectors_stay_serve_unseen",
    "model.freeze_pretrained": "workflows/test_pretrained.py::test_frozen_vectors_stay_serve_unseen",
    "model.pretrained_size": "workflows/test_pretrained.py::test_tuned_vectors_move_and_reduced",
    "data.target_shift": "workflows/test_tasks.py::test_a_forecast_beats_repetition",
    "data.hold_out": "next_item/test_runs.py::test_the_last_group_of_a_forecast",
    "data.event": "waits/test_runs.py::test_each_row_is_asked",
    "task.timed": "waits/test_runs.py::test_a_timed_item",
    "task.quantiles": "waits/test_quantiles.py::test_quantiles_follow",
    "task.ends": "next_item/test_runs.py::test_the_end_is_a_class",
    "model.head.attributes": "next_item/test_runs.py::test_a_product_that_training_lacks",
    "task.score": "next_set/test_runs.py::test_the_metrics_follow_from_the",
    "model.summaries": "summaries/test_runs.py::test_summaries_are_for_events_unless_the_key_says",
    "model.rnn_share": "summaries/test_runs.py::test_a_share_of_zero_leaves_the_rnn_out",
    "early_stopping.rnn": "summaries/test_idle_rnn.py::test_an_rnn_with_no_share_stops",
    "data.min_items": "summaries/test_idle_rnn.py::test_batches_of_short_samples_grow",
    "model.number_size": "summaries/test_numbers.py::test_a_number_reaches_the_rnn_with_its_size",
    "model.head.next_set": "next_set/test_runs.py::test_the_own_history_finds",
    "data.split_as": "data/test_splits.py::test_numbers_that_could_be_either",
    "data.spelling": "inference/test_tagging.py::test_the_key_chooses_what_is_spelled",
    "data.embed": "data/test_embedded.py::test_texts_are_embedded_once",
    "data.known": "inference/test_known.py::test_a_forecast_sees_the_next_groups",
    "task.of": "several_targets/test_training.py::test_a_key_serves_the_targets",
    "task.weights": "several_targets/test_training.py::test_a_weight_scales",
    "task.loss": "training/test_number_losses.py::test_a_loss_holds_in_every_use",
    "data.split_by": "data/test_splits.py::test_samples_that_share_a_value",
    "data.allow_leakage": "workflows/test_trained_on.py::test_a_run_remembers_its_samples",
    "data.join_key": "data/test_joins.py::test_a_joins_key_can_be_named",
    "data.time_format": "data/test_times.py::test_a_key_gives_any_other_spelling",
    "refit": "workflows/test_refit.py::test_a_random_split_is_refitted_only_on_request",
    "data.folds": "data/test_splits.py::test_folds_test_each_sample_once",
    "data.fold": "data/test_splits.py::test_folds_test_each_sample_once",
    "data.min_count": "data/test_splits.py::test_rare_tokens_can_be_made",
    "data.max_vocabulary": "data/test_splits.py::test_rare_tokens_can_be_made",
    "data.reader": "data/test_nested.py::test_a_reader_of_ones_own",
    "data.text": "data/test_nested.py::test_types_are_inferred_and_can",
    "data.categorical": "data/test_nested.py::test_types_are_inferred_and_can",
    "data.numeric": "data/test_nested.py::test_types_are_inferred_and_can",
    "data.lists": "data/test_lists.py::test_a_key_declares_lists_or",
    "data.sets": "data/test_lists.py::test_lists_that_are_only_often",
    "data.sequences": "data/test_lists.py::test_lists_that_are_only_often",
    "data.vectors": "data/test_nested.py::test_types_are_inferred_and_can",
    "data.tokenize": "data/test_nested.py::test_ways_to_split_text",
    "data.group_size": "data/test_nested.py::test_a_flat_sequence_folds_into",
    "data.decimal": "data/test_saved_tables.py::test_ambiguous_dates_and_numbers_need",
    "data.date_order": "data/test_saved_tables.py::test_ambiguous_dates_and_numbers_need",
    "data.axes": "data/test_arrays.py::test_padding_is_dropped_in_any_order",
    "data.lengths": "data/test_arrays.py::test_padding_is_dropped_in_any_order",
    "data.columns": "data/test_tables.py::test_a_file_per_sample_with",
    "data.name_value": "data/test_tables.py::test_name_and_value_rows_are",
    "data.missing": "data/test_tables.py::test_name_and_value_rows_are",
    "data.labels": "data/test_tables.py::test_name_and_value_rows_are",
    "data.labels_key": "data/test_tables.py::test_name_and_value_rows_are",
    "data.events": "data/test_events.py::test_event_tables_are_read_as_their_merged",
    "data.meds": "data/test_meds.py::test_static_rows_have_no_time",
    "data.join": "data/test_tables.py::test_lookups_chain_and_may_supply",
    "data.levels": "data/test_tables.py::test_lookups_chain_and_may_supply",
    "data.missing_keys": "data/test_empty_keys.py::test_rows_with_an_empty_key_are_left_out",
    "data.order_by": "data/test_tables.py::test_lookups_chain_and_may_supply",
    "data.cutoff": "data/test_tables.py::test_no_sample_sees_an_event",
    "data.depths": "data/test_tables.py::test_one_sample_with_two_labels",
    "data.truncate": "data/test_batching.py::test_truncation_keeps_the_latest_groups",
    "data.chunk_megabytes": "data/test_batching.py::test_the_default_number_of_chunks",
    "data.pin_memory": "data/test_batching.py::test_the_loader_pins_what_goes",
}


def test_every_key_has_a_test_of_its_effect():
    shown_here = {effect.setting.partition("=")[0] for effect in EFFECTS}
    assert shown_here | set(SHOWN_ELSEWHERE) == set(TRAIN_TYPES)


@pytest.mark.parametrize("key", SHOWN_ELSEWHERE)
def test_a_named_test_exists_and_sets_its_key(key):
    file, name = SHOWN_ELSEWHERE[key].split("::")
    # Blank lines part one top-level definition, with its decorators, from the next.
    definitions = (Path(__file__).parents[1] / file).read_text().split("\n\n\n")
    setting = rf"""\b{key.rpartition(".")[2]}(=|":)"""
    assert any(f"def {name}" in text and re.search(setting, text) for text in definitions)


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    """Trains once for each set of overrides, in a folder that the module's tests share."""
    with chdir(folder := tmp_path_factory.mktemp("effects")):
        for split, size in SIZES.items():
            write_jsonl(f"{split}.jsonl", make_records(size, size))
            write_jsonl(f"halved/{split}.jsonl", make_records(size // 2, size))
        write_text("a.txt", "to be, or not to be\n" * 22)

    @cache
    def train(overrides):
        spies.CALLS.clear()
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed), logged(printed):
            run = hiernn.train([*JOB, *overrides.split()])
        return Outcome(run, printed.getvalue(), list(spies.CALLS))

    return folder, train


@contextmanager
def logged(stream):
    handler, logs = logging.StreamHandler(stream), ("hiernn", "lightning.pytorch")
    for log in map(logging.getLogger, logs):
        log.addHandler(handler)
    yield
    for log in map(logging.getLogger, logs):
        log.removeHandler(handler)


@pytest.mark.parametrize("effect", EFFECTS, ids=lambda effect: effect.setting)
def test_a_key_has_its_effect(effect, outcome_of, monkeypatch):
    folder, train = outcome_of
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    assert effect.observe(train(effect.given)) != effect.expected
    assert effect.observe(train(f"{effect.given} {effect.setting}")) == effect.expected


@pytest.mark.parametrize(
    ("content", "setting", "expected"),
    [
        (
            b"id|x\n1|a\n1|b\n",
            {"delimiter": ",", "levels": "file", "inputs": "id|x"},
            "input 'id|x'",
        ),
        (b'id,x\n1,"a"\n1,b\n', {"quoting": False}, '"a"'),
        (b"id,x\n1,caf\xe9\n1,b\n", {"encoding": "cp1251"}, "cafй"),
        (b"id,x\n1,5\n1,9\n", {"time": "x"}, "input 'x': time"),
    ],
)
def test_a_reading_key_overrules_the_guess(content, setting, expected, capsys):
    Path("a.csv").write_bytes(content)
    given = {"train": "a.csv", "levels": "id", "inputs": "x", "val_fraction": 0}
    for keys, is_overruled in ((given, False), (given | setting, True)):
        assert main(["inspect", *(f"data.{key}={value}" for key, value in keys.items())]) == 0
        assert (expected in capsys.readouterr().out) == is_overruled


def test_a_timezone_knows_when_its_clocks_go_forward():
    records = [{"t": ["2024-03-31 01:00", "2024-03-31 04:00"]}]
    for zone, hours in ((None, 3), ("Europe/Paris", 2)):
        gaps = decoded(load(records, inputs="t", timezone=zone))["0"]["t"]
        assert gaps[1] == near(math.log1p(hours * 3_600), 1e-3)


def test_the_accelerator_is_the_one_asked_for(job, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(hiernn.HiernnError, match="torch finds no GPU"):
        hiernn.train([*job, "trainer.accelerator=cuda"])
