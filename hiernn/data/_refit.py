"""The data of a refit: all that a backtest's training source holds, with nothing held out."""

import numpy as np
from lightning.pytorch import LightningDataModule

from hiernn.data._cutoffs.backtest import plan_backtest
from hiernn.data._cutoffs.schedule import Cutoffs, Schedule
from hiernn.data._datamodule import DataModule
from hiernn.data._dataset import Dataset
from hiernn.data._inheritance import earlier_summaries
from hiernn.data._preparation import Prepared
from hiernn.data._samples import CONTENT, CUTOFFS
from hiernn.data._schema import Schema
from hiernn.data._splits.splits import Split


class RefitDataModule(DataModule):
    """It reads nothing again. Its schema keeps the backtest's scaling, and adds new tokens and classes.

    Attributes:
        latest: the samples of the latest period. They are in training too.
        until: if there are cutoffs, the time up to which their labels tell what happened.
    """

    def __init__(self, backtest: DataModule) -> None:
        LightningDataModule.__init__(self)
        earlier, store = backtest.schema, backtest.splits["train"].store
        self.settings = backtest.settings
        self._future = backtest._future
        self._seed = backtest._seed
        self._purpose, self._is_resuming = backtest._purpose.updated(earlier=earlier), False
        self.until: float | None = None
        if earlier.outcomes:
            split, schema = Split(store, store.samples), self._with_later_cutoffs(backtest)
            latest = self._dataset("val", split, schema)
        else:
            own = held_out_of_training(backtest)
            parts = (backtest.splits[name].samples.spans["0"].starts for name in ("train", *own))
            samples = store.samples.select(np.unique(np.concatenate(list(parts))))
            # As in any training, the order then does not depend on that of the file.
            split = Split(store, samples.select(np.argsort(samples.column(CONTENT), kind="stable")))
            schema, latest = earlier, backtest.datasets[own[-1]]
            if CUTOFFS in samples.columns:
                self.until = float(np.nextafter(samples.column(CUTOFFS).max(), np.inf))

        train = self._dataset("train", split, schema)
        schema = self._fit(train)
        if earlier.summaries:
            # Summaries that cannot follow a larger vocabulary keep the one that they had.
            summaries = earlier_summaries(schema, earlier)
            fields = schema.fields if summaries else earlier.fields
            schema = schema.updated(fields=fields, summaries=summaries or earlier.summaries)
        self.latest: Dataset = latest.with_schema(schema)
        datasets = {"train": train.with_schema(schema)}
        self._prepared = Prepared(schema, {}, {"train": split}, datasets, backtest.leakage)

    def _with_later_cutoffs(self, backtest: DataModule) -> Schema:
        """Training goes on to the last whole window, and "val" is that window's cutoff."""
        layout, schedule = _scheduled(schema := backtest.schema)
        planned, _ = plan_backtest(
            schema.updated(cutoffs=layout.updated(schedule=None)),
            {"train": backtest.splits["train"].store},
            self.settings,
            self._future.model_copy(update={"val": ["none"], "test": ["none"]}),
        )
        times = schedule.cutoffs["train"]
        _, whole = _scheduled(planned)
        times = times + [at for at in whole.cutoffs["train"] if at > times[-1]]
        ends = schedule.updated(censored_at=None).windows(np.array(times), layout.clock)[1]
        end = ends[-1] if whole.censored_at is None else whole.censored_at
        self.until, last_whole = float(end), times[np.flatnonzero(ends <= end)[-1]]
        cutoffs = {"train": times, "val": [last_whole]}
        schedule = schedule.updated(cutoffs=cutoffs, censored_at=whole.censored_at)
        return schema.updated(cutoffs=layout.updated(schedule=schedule))


def _scheduled(schema: Schema) -> tuple[Cutoffs, Schedule]:
    assert schema.cutoffs
    assert schema.cutoffs.schedule
    return schema.cutoffs, schema.cutoffs.schedule


def held_out_of_training(data: DataModule) -> list[str]:
    """The splits that a refit learns from too. Those with a source of their own are not among them."""
    names = (name for name in ("val", "test") if name in data.splits)
    return [name for name in names if getattr(data.settings, name) is None]
