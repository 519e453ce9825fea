"""Predicting from raw records, whatever runs the network.

What needs torch is imported where it is used, so that an ONNX export runs without it.
"""

# ruff: noqa: PLC0415

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hiernn._validation import validated
from hiernn.data import Choices, Source, spans_as_texts
from hiernn.errors import HiernnError, suggest
from hiernn.inference._model import Model, Query
from hiernn.inference._output import as_data_frame
from hiernn.inference._records import (
    DEPTHS,
    check_has_labels,
    embedding_table,
    in_parts,
    records_of,
    table_of,
)
from hiernn.inference._refit import RefittedModel
from hiernn.ragged import unwrapped

if TYPE_CHECKING:
    from hiernn.inference._members import Runs
    from hiernn.inference._stream import Stream
    from hiernn.inference._trained import TrainedModel
    from hiernn.nn import HierarchicalRNN

_USUAL = Choices()


def load(
    run: "Runs", *, trust_code: bool = False, device: str = "cpu", check_drift: bool = True
) -> "Predictor":
    """The model in a checkpoint, or a run's best one. Loading runs no code that it names.

    >>> import hiernn
    >>> notes = [{"lines": ["fine day", "all well"], "mood": "up"}, {"lines": ["rain"], "mood": "down"}]
    >>> settings = "data.inputs=lines data.target=mood data.val_fraction=0 model=small report=false"
    >>> model = hiernn.load(hiernn.train(settings, data=notes))
    >>> model.predict([{"lines": ["rain"]}])[0]["prediction"]
    'down'

    Args:
        run: a checkpoint or a run's folder. A list of them, or a sweep's folder, gives an `Ensemble`.
        trust_code: allow the checkpoint's `data.reader` and its own model classes, if it has any.
        device: where the network runs: "cpu", "cuda", "cuda:N" or "mps".
        check_drift: compare each input with the training data, and refuse one in other units.
    """
    from hiernn.inference._ensemble import torch_model
    from hiernn.inference._members import read_members, refits_of

    checkpoints = read_members(run)
    refits, until = refits_of(checkpoints)
    backtest = latest = torch_model(checkpoints, trust_code, device)
    model: Model = backtest
    members: Sequence[Model] = backtest.members
    if any(one.refit for one in checkpoints):
        latest = torch_model(refits, trust_code, device)
        untils = (one.refit_until for one in checkpoints)
        model = RefittedModel(latest, backtest, until)
        members = list(map(RefittedModel, latest.members, backtest.members, untils))
    for member in () if check_drift else (*backtest.members, *latest.members):
        member.profile = {}
    return Ensemble(model, members) if len(members) > 1 else Predictor(model)


class Predictor:
    """What `hiernn.load` returns.

    Attributes:
        labels: the classes as the training data spelled them, in the order of the logits. With
            several targets, it is a dict of such lists.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._schema = model, model.schema
        labels = {name: target.labels for name, target in model.schema.targets.items()}
        self.labels: Any = unwrapped(labels)

    @property
    def network(self) -> "HierarchicalRNN":
        """The trained network, on the `device` that it was loaded to, until you move it."""
        return self._only_member().network

    @network.setter
    def network(self, network: "HierarchicalRNN") -> None:
        self._only_member().network = network

    def _only_member(self) -> "TrainedModel":
        only, *others = self._model.trained("network").members
        if others:
            raise HiernnError("An ensemble has a network for each of its `members`.")
        return only

    def predict(
        self,
        records: Source,
        *,
        labels: Source = None,
        events: Source = None,
        join: Source = None,
        at: object = None,
        top: int | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        groups: Literal["all", "last"] = "all",
        explain: int | None = None,
        exclude: Literal["seen"] | None = None,
        candidates: object = None,
        surprise: bool = False,
        attention: bool = False,
        within: object = None,
        as_frame: bool = False,
    ) -> Any:
        """For each sample in order: its `id`, its `prediction`, and the `probabilities` by label.

        With labels per group or item, the last two are lists, nested as the target was. A
        question about the future has a record for each key and `cutoff`. With several targets,
        they are dicts by target.

        Args:
            records: as in training, but with no target needed: a list of dicts, a DataFrame, an
                Arrow table or a path.
            labels: `data.labels`, if the model takes inputs or cutoffs from it.
            events: `data.events`, if the model reads several tables: a list of `PATH:TIME_COLUMN`,
                or a dict such as `{"visits:time": frame}`.
            join: `data.join`, if the model has no copy of a table, or a newer one is to be used.
            at: a time to answer at, "now", or a list of times. By default it is the end of the input
                or of the training data, whichever is later. An input of only a few keys needs it.
            top: give only this many records, those with the highest predictions, in order.
            top_k: give only this many labels, the most probable first.
            threshold: the least probability for a label to be in a predicted set; of two classes,
                for the second to be predicted; of more, for the prediction not to be None.
            groups: with "last", a record has only what is predicted for the sample's last group,
                which in a forecast is what comes next. For the next item it is what follows the
                sample's last item. A sample with no group has None.
            explain: add so many `reasons` to each prediction, as `Predictor.explain` does.
            attention: add each attention pool's weights, as "groups" and "items", nested as the
                input is. If hiernn split a text, its words come too.
            exclude: with "seen", a ranking of the next item or set leaves out what the sample has had.
            candidates: it ranks only these: a list of labels, a dict of such lists by key, or a table
                with the target's column and perhaps the key's.
            surprise: add the `surprise` of each item, or of each set: how unlikely it was, given its past.
            within: for a wait, the spans by which its `probabilities` are given, such as "7d,28d".
            as_frame: give a DataFrame with a row per target instead. Its keys have the names and
                the types that they have in `records`, so that it merges back.
        """
        given = {
            "top": top,
            "top_k": top_k,
            "threshold": threshold,
            "groups": groups,
            "explain": explain,
            "surprise": surprise,
            "attention": attention,
            "within": [] if within is None else spans_as_texts(within),
        }
        shortlist = self._model.shortlist(exclude, candidates)
        query = Query(records, _sources(labels, events, join), at, attention, shortlist=shortlist)
        choices = _USUAL if given.items() <= vars(_USUAL).items() else validated(Choices, given)
        return self._predict(query, choices, as_frame=as_frame)

    def explain(
        self,
        records: Source,
        count: int = 5,
        *,
        label: object = None,
        labels: Source = None,
        events: Source = None,
        join: Source = None,
        at: object = None,
        top: int | None = None,
        top_k: int | None = None,
        groups: Literal["all", "last"] = "all",
    ) -> list[dict[str, Any]]:
        """The records of `predict`, each with `reasons`: the groups or items that moved it most.

        A reason's `effect` is the prediction, less the prediction without that group or item.
        The other arguments are those of `predict`.

        Args:
            count: the most reasons to give for one prediction.
            label: the class whose probability is explained, a wait's kind of event, or the place of a
                vector's number. By default it is the second of two classes, and of more the predicted one.
        """
        given = {"explain": count, "explain_label": None if label is None else str(label)}
        choices = validated(Choices, given | {"top": top, "top_k": top_k, "groups": groups})
        return self._predict(Query(records, _sources(labels, events, join), at), choices)

    def _predict(self, query: Query, choices: Choices, *, as_frame: bool = False) -> Any:
        check_has_labels(model := self._model)
        batches = model.batches(query)
        if as_frame:
            return as_data_frame(in_parts(table_of, model, batches, choices), model, query)
        return [record for part in in_parts(records_of, model, batches, choices) for record in part]

    def embed(
        self,
        records: Source,
        *,
        of: Literal["samples", "groups"] = "samples",
        labels: Source = None,
        events: Source = None,
        join: Source = None,
        at: object = None,
        as_frame: bool = False,
    ) -> Any:
        """A (samples, features) array; or for "groups", a (groups, features) array for each sample.

        `HierarchicalRNN.embed` says what the vectors are, and `predict` what the arguments are.
        """
        if of not in DEPTHS:
            raise HiernnError(f"There are no embeddings of '{of}'. {suggest(of, DEPTHS)}")
        model, depth = self._model, DEPTHS[of]
        query = Query(records, _sources(labels, events, join), at, of_groups=depth > 0)
        batches = model.batches(query)
        if as_frame:
            tables = (embedding_table(model, batch, depth) for batch in batches)
            return as_data_frame(tables, model, query)
        parts: list[np.ndarray] = []
        for batch in batches:
            vectors = model.embed(batch, depth)
            parts += np.split(vectors, batch.arrays.offsets[0][1:-1]) if depth else [vectors]
        return parts if depth else np.concatenate(parts)

    def importance(
        self,
        records: Source = None,
        *,
        labels: Source = None,
        events: Source = None,
        metric: str | None = None,
        samples: int | None = None,
    ) -> list[dict[str, Any]]:
        """How much worse a metric gets when each input is shuffled: the rows of importance.csv.

        Args:
            records: samples with their targets, as `hiernn evaluate` takes them. By default they
                are the run's own validation data, which must still be where it was.
            metric: such as "auroc". By default it is the one that training monitored. Of
                several targets it names one, as in "spend/mae".
            samples: about how many to draw. By default it is as many as a few seconds allow.
        """
        model = self._model.trained("importance")
        from hiernn.inference._explain.labelled import importance_on

        check_has_labels(model)
        rows = importance_on(model, records, {"labels": labels, "events": events}, metric, samples)
        return [row._asdict() for row in rows]

    def generate(
        self,
        records: Source,
        *,
        labels: Source = None,
        events: Source = None,
        join: Source = None,
        draws: int = 1,
        groups: int | None = None,
        length: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int = 0,
    ) -> list[dict[str, Any]]:
        """For each sample and `draw`: its `id`, and a `continuation` that the model has drawn.

        That is nested as the sample is. With the next item, its first group is the rest of the
        sample's last one, and may be empty.

        Args:
            groups: how many further groups to draw. By default it is one, or with `task.ends` as
                many as come before the end. A flat sequence goes on until its end or its `length`.
            length: the most items in one continuation.
            temperature: below 1, likely items become likelier. At 0 the likeliest is taken.
            top_k: draw only among so many of the likeliest classes.
        """
        from hiernn.inference._continuations import Drawing, continuations

        given = {"draws": draws, "groups": groups, "length": length, "temperature": temperature}
        drawing = validated(Drawing, given | {"top_k": top_k, "seed": seed})
        query = Query(records, _sources(labels, events, join))
        return list(continuations(self._model.trained("generate"), query, drawing))

    def drift(
        self,
        records: Source,
        *,
        labels: Source = None,
        events: Source = None,
        join: Source = None,
        at: object = None,
    ) -> list[dict[str, Any]]:
        """How far each statistic of the inputs and the predictions has moved, the farthest first.

        A row says `what` it is, whether it `moved` ("no", "some" or "far"), its `distance`, a `text`,
        and any `factor` between its units and training's. The arguments are those of `predict`.
        """
        networks = self._model.trained("drift").members
        from hiernn.inference._drift import drift_of

        query = Query(records, _sources(labels, events, join), at)
        return [move._asdict() for move in drift_of(networks, query)]

    def stream(
        self,
        sample: Mapping[str, object] | None = None,
        *,
        state: Mapping[str, object] | None = None,
        explain: int | None = None,
    ) -> "Stream":
        """Follow one sample as its groups arrive. Streams run on the CPU, on a copy of `network`.

        Args:
            sample: the fields that have one value per sample, and any cutoff.
            state: an earlier stream's `state_dict()`, to go on from.
            explain: it is refused, since a stream keeps none of the groups that reasons point to.
        """
        check_has_labels(self._model)
        return self._model.stream(sample or {}, state, explain)


def _sources(labels: Source, events: Source, join: Source) -> dict[str, object]:
    return {"labels": labels, "events": events} | ({} if join is None else {"join": join})


class Ensemble(Predictor):
    """What `hiernn.load` returns for several runs, or for a sweep's folder.

    It predicts the mean of its members' probabilities or numbers. An embedding is theirs, end to end.

    Attributes:
        members: a `Predictor` for each run.
        labels: the classes that any member has.
    """

    def __init__(self, model: Model, members: Iterable[Model]) -> None:
        super().__init__(model)
        self.members = [Predictor(member) for member in members]
