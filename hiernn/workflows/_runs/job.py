"""One training job in its folder: fit, score the best checkpoint, and write the results."""

import logging
import signal
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from shlex import quote

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LambdaCallback

from hiernn import nn
from hiernn._files import is_url
from hiernn.data import DataModule
from hiernn.errors import HiernnError, Interrupted, abridge
from hiernn.inference import TrainedModel, load_network, profile_of, write_importance
from hiernn.training import (
    BEST,
    LAST,
    AtomicCheckpointIO,
    BestAndEarlyStop,
    Checkpoint,
    History,
    Row,
    Saver,
    StopIdleRNN,
    TrainingModule,
    check_resumable,
    describe_network,
    read_checkpoint,
    save_results,
    transfer,
)
from hiernn.workflows._config.checks import warn_of_idle_keys
from hiernn.workflows._config.stored import MACHINE_KEYS
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.background import Background
from hiernn.workflows._runs.cluster import global_rank, launched_ranks
from hiernn.workflows._runs.data import prepared_data
from hiernn.workflows._runs.folder import (
    IMPORTANCE,
    JOB,
    METRICS,
    UNCALIBRATED,
    Run,
    check_nothing_is_lost,
    claimed,
    has_results,
    read_config,
    write_config,
    write_metrics,
)
from hiernn.workflows._runs.loggers import log_results, open_loggers
from hiernn.workflows._runs.pages import discard_importance, run_importance, write_run_report
from hiernn.workflows._runs.ranks import on_ranks
from hiernn.workflows._runs.refit import refit, wants_refit
from hiernn.workflows._runs.scoring import Scoring, build_module
from hiernn.workflows._runs.trainer import (
    accelerator_of,
    build_trainer,
    lightning_errors,
    users_callbacks,
)

_log = logging.getLogger(__name__)

# Says from a run's curves whether to give it up. It has to pickle, because each rank gets a copy.
IsHopeless = Callable[[Sequence[Row]], bool]
_Findings = tuple[Run, list[str], list[str]]  # with its warnings, and the paragraphs that end it


def run_job(
    config: TrainConfig,
    folder: Path,
    *,
    resumes: bool = False,
    given: Sequence[str] = (),
    config_files: Sequence[str] = (),
    is_hopeless: IsHopeless | None = None,
) -> Run:
    """Start a run, or resume the one in `folder`.

    Args:
        given: the keys that the user set, so that any with no effect can be pointed out.
        config_files: the user's files that `config` came from, which the run must not replace.
        is_hopeless: a search's rule for giving the run up early.
    """
    is_first_rank = global_rank() == 0
    with claimed(folder) if is_first_rank else nullcontext():
        if has_results(folder) and not resumes:
            raise HiernnError(
                f"{folder} already holds a run. Continue it with resume={folder}, or choose "
                "another hydra.run.dir."
            )
        if is_first_rank:
            check_nothing_is_lost(folder, config, resumes=resumes, config_files=config_files)
        job = partial(_fit_and_score, config, folder, resumes, given, is_hopeless)
        try:
            run = on_ranks(job, config.trainer)
        except Interrupted as stop:
            resume = quote(f"resume={folder}")
            advice = f"To go on: hiernn train {resume}" if (folder / LAST).exists() else ""
            raise Interrupted(stop.signal_number, str(folder), advice) from None
    if is_first_rank and is_url(folder) and not (folder / METRICS).exists():
        raise HiernnError(f"The ranks do not share {folder}. Choose another hydra.run.dir.")
    return replace(run, path=folder)


def check_is_the_same_job(config: TrainConfig, folder: Path) -> None:
    """Refuse to take over results that came from other settings or other data."""
    if not has_results(folder):
        return
    for key, value in config.differences(read_config(folder)).items():
        if key not in MACHINE_KEYS:
            raise HiernnError(
                f"{folder} holds another job, whose {key} is {value}. Use a new folder."
            )
    if not any((folder / name).exists() for name in (BEST, LAST)):
        _log.warning("%s has no checkpoint, so a change in its data cannot be noticed.", folder)
        return
    checkpoint = read_checkpoint(folder)
    data = prepared_data(config, checkpoint.schema, stored=checkpoint.data_state)
    for split in checkpoint.data_state.changed(data.splits):
        raise HiernnError(
            f"The {split} data has changed since the job in {folder} ran. Restore the data, or use "
            "a new folder."
        )


def finish_job(
    config: TrainConfig, folder: Path, given: Sequence[str], is_hopeless: IsHopeless | None = None
) -> Run:
    """Do what is left of the job in `folder`, which may be all of it or nothing."""
    if (folder / METRICS).exists():
        _log.info("%s is already finished.", folder)
        return Run._read(folder)
    resumes = (folder / LAST).exists()
    return run_job(config, folder, resumes=resumes, given=given, is_hopeless=is_hopeless)


def _fit_and_score(
    config: TrainConfig,
    folder: Path,
    resumes: bool,
    given: Sequence[str],
    is_hopeless: IsHopeless | None,
) -> Run:
    is_first_rank = global_rank() == 0
    if is_first_rank and _uses_cpu_kernels(config):
        nn.compile_ahead()
    data = _data(config, folder, resumes)
    with (
        # The calling program's random numbers stay as they were.
        torch.random.fork_rng(devices=[]),
        open_loggers(config, folder) as loggers,
        Background(data.datasets["train"], _busy_cores(config)) as background,
    ):
        torch.manual_seed(config.seed)
        module = build_module(config, data)
        network = describe_network(module.network, config.model, data.schema)
        _log.info("%s\n%s", data.describe(), network)
        warn_of_idle_keys(given, config, data)
        if config.init and not resumes:
            _start_from_init(config, module, data)

        stopping, history = config.early_stopping, History(folder, loggers)
        early_stop = BestAndEarlyStop(
            config.task.monitor, stopping.patience, stopping.min_delta, folder / BEST
        )
        begin = LambdaCallback(on_train_start=lambda *_: _begin(config, folder))
        callbacks: list[Callback] = [begin, history, early_stop]
        if stopping.rnn:  # The summaries' small steps gain little from threads.
            often = _has_usual_checks(config)
            callbacks.append(StopIdleRNN(data, checks_often=often, then=background.halve_threads))
        if is_hopeless:
            callbacks.append(_pruning(history, is_hopeless))
        users = users_callbacks(config, folder)
        trainer = build_trainer(
            config.trainer,
            [*callbacks, Saver(folder / LAST, 60 * config.checkpoint_minutes), *users],
            [AtomicCheckpointIO(config.stored(), data.schema)],
            folder,
            loggers if users else (),
        )
        scoring = Scoring(config, trainer, module, data, users)
        scoring.check_can_calibrate()
        refits = wants_refit(config, data)
        if resumes:
            check_resumable(folder / LAST, module, trainer)
        if is_first_rank and config.baseline:
            scoring.fit_rivals_in(background)
        with lightning_errors():
            trainer.fit(module, datamodule=data, ckpt_path=str(folder / LAST) if resumes else None)
            best = _score_best(scoring, early_stop, folder)
        if best:
            model = TrainedModel(best, trust_code=True)
            report: Callable[[], _Findings] = partial(_report, scoring, model, history.rows, folder)
            # A fork cannot use the RNN's parallel kernels, or the connection to a remote folder.
            if refits and not (module.network.needs_rnn or is_url(folder)):
                report = background.later(report)
        if refits:
            best = refit(config, module, data, best, trainer.global_step)
        run = Run(folder, scoring.scores)
        if best:
            used = TrainedModel(best.refit, trust_code=True) if best.refit else model
            save_results(replace(best, profile=profile_of(used, data)))
            run, warnings, paragraphs = report()
            log_results(loggers, run, trainer.global_step)
    if best:
        write_metrics(folder / METRICS, run.metrics)  # It comes last, as it marks the run finished.
        for warning in warnings:
            _log.warning("%s", warning)
        for paragraph in paragraphs:
            _log.info("%s", paragraph)
    if scoring.received_sigterm:
        raise Interrupted(signal.SIGTERM)
    return run


def _report(scoring: Scoring, model: TrainedModel, curves: list[Row], folder: Path) -> _Findings:
    """Judge the scores, and write importance.csv and the pages. None of that needs the refit."""
    config, data = scoring.config, scoring.data
    results = scoring.results(curves, has_rival=config.baseline)
    if config.importance and not data.schema.is_pretraining:
        write_importance(folder / IMPORTANCE, run_importance(config, model, data))
    if config.report:
        write_run_report(folder, config, model, data, results, curves)
    return Run(folder, results.metrics, results.headline), results.warnings, results.in_words()


def _pruning(history: History, is_hopeless: IsHopeless) -> Callback:
    """It needs no state: the curves are in last.ckpt, so a pruned run resumes as pruned."""

    def check(trainer: Trainer, _: object) -> None:
        trainer.should_stop |= is_hopeless(history.rows)

    return LambdaCallback(on_train_start=check, on_validation_end=check)


def _data(config: TrainConfig, folder: Path, resumes: bool) -> DataModule:
    """A resumed run keeps its schema and its split."""
    home = folder if global_rank() == 0 and not is_url(folder) else None
    if not resumes:
        return prepared_data(config, None, home)
    last = read_checkpoint(folder / LAST)
    return prepared_data(config, last.schema, home, stored=last.data_state)


def _uses_cpu_kernels(config: TrainConfig) -> bool:
    model, trainer = config.model, config.trainer
    has_rnn = bool({model.inner.cell, model.outer.cell} & {"auto", "lstm", "gru", "rnn"})
    is_covered = accelerator_of(trainer) == "cpu" and trainer.precision == "32-true"
    return has_rnn and is_covered and model.backend in ("auto", "fused")


def _busy_cores(config: TrainConfig) -> int:
    threads = torch.get_num_threads() if accelerator_of(config.trainer) == "cpu" else 1
    return (threads + config.data.num_workers) * launched_ranks() // config.trainer.num_nodes


def _has_usual_checks(config: TrainConfig) -> bool:
    trainer = config.trainer
    given = trainer.val_check_interval, trainer.limit_train_batches, trainer.fast_dev_run
    return not any(given) and trainer.check_val_every_n_epoch == 1


def _begin(config: TrainConfig, folder: Path) -> None:
    """Mark the folder as that of an unfinished run. By now nothing can refuse the run."""
    if global_rank() == 0:
        write_config(folder, config.stored())
        (folder / METRICS).unlink(missing_ok=True)
        discard_importance(folder)


def _score_best(scoring: Scoring, early_stop: BestAndEarlyStop, folder: Path) -> Checkpoint | None:
    """The first rank gets the best checkpoint."""
    trainer, module = scoring.trainer, scoring.module
    if not scoring.has("val"):
        trainer.save_checkpoint(str(folder / BEST), weights_only=True)
    elif early_stop.judged_step != trainer.global_step:
        trainer.validate(module, datamodule=scoring.data, verbose=False)
    scoring.received_sigterm = trainer.received_sigterm
    # A finished run that is resumed may have a refit, which is made again or left out.
    best = replace(read_checkpoint(folder / BEST), refit=None) if trainer.is_global_zero else None
    # Other jobs of its sweep may have too little validation data to be calibrated.
    return scoring.score_best(best, folder / UNCALIBRATED if (folder / JOB).exists() else None)


def _start_from_init(config: TrainConfig, module: TrainingModule, data: DataModule) -> None:
    assert config.init
    earlier = read_checkpoint(config.init)
    if untrusted := {*earlier.model_settings(trust_code=True).plugins} - {*config.model.plugins}:
        raise HiernnError(
            f"The model of init needs to run {abridge(sorted(untrusted))}. If you trust that code, "
            "name it in this run's model keys too."
        )
    network = load_network(earlier, trust_code=True)
    kept = transfer(network, earlier.schema, module.network, data.schema)
    if module.average is not None:
        module.average.load_state_dict(module.network.state_dict())
    heads = "a new head"
    if kept:
        heads = "its head" if len(module.tasks) == 1 else f"the heads of {abridge(kept)}"
    _log.info("Starting from %s, with %s.", earlier.path, heads)
