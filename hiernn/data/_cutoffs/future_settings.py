"""The `future.*` keys. docs/future.md says what each one means."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BeforeValidator

from hiernn._validation import Settings, Several, as_list
from hiernn.data._cutoffs.outcome import Outcome
from hiernn.data._data_settings import OneOrSeveral
from hiernn.data._parse.clock import UNITS, Duration, as_texts, span_as_text
from hiernn.data._samples import target_owner

SPANS = ("horizon", "gap", "active", "every")


_Span = Annotated[str | None, BeforeValidator(span_as_text)]
_Time = Annotated[str | None, BeforeValidator(lambda time: time if time is None else str(time))]
_Times = Annotated[list[str], BeforeValidator(as_texts)]


class FutureSettings(Settings):
    target: OneOrSeveral = None
    horizon: _Span = None
    gap: _Span = None
    where: Several[str] = []
    per: Several[str] = []
    active: _Span = None
    every: _Span = None
    start: _Time = None
    end: _Time = None
    val: _Times = []
    test: _Times = []

    @property
    def outcomes(self) -> list[Outcome]:
        return [
            Outcome.parse(target, self.where, self.per).updated(owner=target_owner(index))
            for index, target in enumerate(as_list(self.target or None))
        ]

    def rules_out(self, split: str) -> bool:
        """Whether `future.val` or `future.test` is `none`."""
        return [text.lower() for text in getattr(self, split)] == ["none"]

    def duration(self, key: str) -> Duration | None:
        if (text := getattr(self, key)) is None:
            return None
        span = Duration.parse(text)
        if span is None or not (span.count or key == "gap"):
            raise ValueError(
                f"future.{key} cannot be '{text}'. It is a size above zero with one of the units "
                f"{UNITS}, such as 28d; or a plain number, if the times are plain numbers."
            )
        return span

    def _faults(self) -> Iterator[str]:
        given = [key for key, value in self if value not in (None, [])]
        if len({outcome.name for outcome in self.outcomes}) < len(self.outcomes):
            yield "future.target asks one question twice."
        if given and not self.target:
            yield f"future.{given[0]} is set, but future.target is not."
        if given and not self.horizon:
            yield "Set future.horizon to how far ahead the question looks, such as 28d."
        for entry in {*self.per} - {f"{it.column}:{it.per}" for it in self.outcomes if it.per}:
            yield (
                f"future.per cannot be '{entry}'. It is AMOUNT:COLUMN or AMOUNT:row, once for each "
                "AMOUNT whose sum or mean future.target asks for."
            )
        if self.gap and any(outcome.may_be_censored for outcome in self.outcomes):
            yield "A wait counts from the cutoff itself, so leave out future.gap."
        for key in SPANS:
            self.duration(key)
