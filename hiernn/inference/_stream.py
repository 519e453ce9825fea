"""Following one sample as its groups arrive."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hiernn._validation import validated
from hiernn.data import Choices, plain, spans_as_texts
from hiernn.errors import HiernnError
from hiernn.inference._follower import NOT_A_STATE, Follower
from hiernn.inference._records import joined_results
from hiernn.inference._trained import Pass, TorchModel

_EVERY_LABEL = Choices()


def _refuse_reasons(explain: int | None) -> None:
    if explain is not None:
        raise HiernnError(
            "explain is not available for a stream, which keeps none of its earlier groups. "
            "Give the whole sample to predict."
        )


class Stream:
    """What `Predictor.stream` returns. An update never reads the earlier groups again."""

    def __init__(
        self,
        model: TorchModel,
        sample: Mapping[str, object],
        state: Mapping[str, object] | None = None,
        explain: int | None = None,
    ) -> None:
        _refuse_reasons(explain)
        own = {name: plain(value) for name, value in sample.items()}
        self._model, self._followers = model, [Follower.of(one, own) for one in model.members]
        self.limit = np.inf  # The latest answer saw the events before this time.
        if state is not None:
            self.load_state_dict(state)

    @property
    def latest_time(self) -> float:
        """That of the latest event, if the model has cutoffs."""
        return self._followers[0].last.latest_time

    @torch.inference_mode()
    def update(
        self,
        group: object,
        *,
        at: object = None,
        known: object = None,
        within: object = (),
        explain: int | None = None,
    ) -> dict[str, Any]:
        """Take the next group. One that is refused leaves the stream as it was.

        Returns the `prediction` and its `probabilities`, as `predict` gives them for the sample so
        far. With labels per group or item, they are the new group's.

        Args:
            group: a dict of its fields; a long table's rows, as dicts or a DataFrame; or, if the
                model has one such field, just that value.
            at: the time to answer at, if the model has cutoffs. It may be "now". By default it
                is the sample's cutoff, or else the first that sees the group's last event.
            known: for a model with `data.known`, those fields of the group after this one.
            within: for a wait, the spans by which its `probabilities` are given.
            explain: it is refused, here and in the other methods.
        """
        _refuse_reasons(explain)
        group, times = self._followers[0].updates.named(group), self._model.times(at)
        passes, followers = zip(
            *(one.updated(group, times, known) for one in self._followers), strict=True
        )
        results = self._results(passes, within)
        for follower, before in zip(followers, self._followers, strict=True):
            follower.log_since(before)
        self._followers, self.limit = list(followers), followers[0].last.limit
        return results

    @torch.inference_mode()
    def predict(
        self, at: object, *, within: object = (), explain: int | None = None
    ) -> dict[str, Any]:
        """The answer at a later time, if no event comes before then. The stream stays as it is."""
        _refuse_reasons(explain)
        times = self._model.times(at)
        passes, (self.limit, *_) = zip(*(one.at(times) for one in self._followers), strict=True)
        return self._results(passes, within)

    @torch.inference_mode()
    def ask(self, known: object, *, explain: int | None = None) -> dict[str, Any]:
        """An answer that changes nothing.

        Args:
            known: with `data.known`, another next group, for which the latest forecast is given
                again. With the next item, all of a group so far, which is still going on.
        """
        _refuse_reasons(explain)
        known = (
            self._followers[0].updates.named(known) if self._model.schema.predicts_next else known
        )
        return self._results([follower.asked(known) for follower in self._followers])

    def _results(self, passes: Sequence[Pass], within: object = ()) -> dict[str, Any]:
        model, arrays, outputs = self._model, passes[0].arrays, self._model.outputs(passes)
        spans = spans_as_texts(within)
        choices = validated(Choices, {"within": spans}) if spans else _EVERY_LABEL
        results = {}
        for name, target in model.schema.targets.items():
            results[name] = target.results(outputs[name], choices)
            if (depth := target.model_depth) > 1:  # Those of the new group are nested within it.
                group = arrays._replace(offsets=arrays.offsets[1:])
                results[name] = {
                    key: group.nested(it, depth - 1) for key, it in results[name].items()
                }
            # A table with no rows has no group, and so nothing to predict within one.
            results[name] = {key: values or [[]] for key, values in results[name].items()}
        return {name: values[0] for name, values in joined_results(results).items()}

    def state_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes, and that `Predictor.stream(state=...)` goes on from."""
        states = [follower.state_dict() for follower in self._followers]
        return {"members": states} if len(states) > 1 else states[0]

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        states = state.get("members", [state]) if isinstance(state, Mapping) else None
        if not isinstance(states, list) or len(states) != len(self._followers):
            raise HiernnError(NOT_A_STATE)
        self._followers = list(map(Follower.restored, self._followers, states))
