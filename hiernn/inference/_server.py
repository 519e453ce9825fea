"""A predictor behind HTTP."""

import asyncio
import json
import re
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from hiernn._validation import validated
from hiernn.data import Choices, LevelKey, Schema
from hiernn.errors import HiernnError
from hiernn.inference._model import Model, Query
from hiernn.inference._predictor import Predictor
from hiernn.inference._records import check_has_labels, in_parts, records_of

# Elsewhere a source may be a path. Here it is only ever rows, so no request can name a file.
_Rows = Annotated[list[dict[str, Any]], Field(min_length=1)]
_Time = str | int | float
_Labels = list[str | int | float]

_MOST_TIMES, _MOST_REASONS = 1_000, 20
# An explained answer costs as much as a hundred plain ones.
_MOST_ANSWERS, _MOST_EXPLAINED, _MOST_ANSWER_BYTES = 100_000, 1_000, 2**27
_MOST_WAITING = 64


class Question(BaseModel):
    """The arguments of hiernn's `Predictor.predict`."""

    model_config = ConfigDict(extra="forbid")

    records: _Rows = Field(description="Nested records, or the rows of a long table.")
    labels: _Rows | None = Field(None, description="The label table, if it has inputs or cutoffs.")
    events: dict[str, list[dict[str, Any]]] | None = Field(
        None, description="More tables, by NAME:TIME_COLUMN."
    )
    at: _Time | Annotated[list[_Time], Field(max_length=_MOST_TIMES)] | None = None
    top: int | None = None
    top_k: int | None = None
    threshold: float | None = None
    groups: Literal["all", "last"] = "all"
    explain: Annotated[int, Field(le=_MOST_REASONS)] | None = None
    exclude: Literal["seen"] | None = None
    candidates: _Labels | dict[str, _Labels] | None = None
    surprise: bool = False
    attention: bool = False
    within: _Time | Annotated[list[_Time], Field(max_length=_MOST_TIMES)] = []


class Answer(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="A record for each sample, in order.")


class Refusal(BaseModel):
    detail: str = Field(description="What is wrong, and in which field.")


def build_app(predictor: Predictor, most_bytes: int, hosts: Collection[str] = ()) -> FastAPI:
    """If `hosts` are given, a request must be addressed to one of them."""
    check_has_labels(model := predictor._model)

    async def check_host(request: Request) -> None:
        # Otherwise a web page could reach this machine's port, by a name of its own that it points here.
        host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]").lower()
        if hosts and host not in hosts:
            raise HTTPException(
                400, f"This server is not '{host}'. To let it be, set hosts={host}."
            )

    # The pages of interactive docs are left out, because they load scripts from another host.
    app = FastAPI(
        title="hiernn",
        description=_about(model.schema),
        openapi_url=None,
        dependencies=[Depends(check_host)],
    )
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=most_bytes)
    # Requests take turns on one thread, since the model already spreads its work over the cores.
    worker, places = ThreadPoolExecutor(1), asyncio.Semaphore(_MOST_WAITING)

    @app.post("/predict", response_model=Answer, responses={422: {"model": Refusal}})
    async def predict(question: Question, request: Request) -> Response:
        _check_question(question, model.schema)
        if places.locked():
            return _refusal(f"{_MOST_WAITING} requests are waiting already.", 503)
        async with places:
            is_dropped = threading.Event()
            work = asyncio.wrap_future(worker.submit(_answer, model, question, is_dropped))
            # After the body, the only message is that the client has gone.
            gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
                body = work.result() if work.done() else ""
                return Response(body, media_type="application/json")
            finally:
                is_dropped.set()
                work.cancel()
                gone.cancel()

    @app.get("/openapi.json", include_in_schema=False)
    async def describe() -> dict[str, Any]:
        return app.openapi()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(HiernnError)
    async def refuse_record(_: Request, error: HiernnError) -> Response:
        return _refusal(str(error), 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_request(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 422)

    return app


def _check_question(question: Question, schema: Schema) -> None:
    if schema.cutoffs and not (question.labels or question.at not in (None, [])):
        raise HiernnError('A request cannot tell what time it is, so give at: a time, or "now".')
    samples = len(question.labels or question.records)
    if schema.table.levels and not question.labels:
        key = LevelKey.parse(schema.table.levels[0]).column
        samples = len({str(row.get(key, place)) for place, row in enumerate(question.records)})
    answers = samples * (len(question.at) if isinstance(question.at, list) else 1)
    most = _MOST_EXPLAINED if question.explain or question.attention else _MOST_ANSWERS
    if answers > most:
        raise HiernnError(
            f"records and at ask for {answers:,} answers, and this request may have {most:,}. "
            "Send several, or use hiernn predict."
        )


def _answer(model: Model, question: Question, is_dropped: threading.Event) -> str:
    """The response's body. The work stops after any batch, once nobody waits for it."""
    choices = validated(Choices, question.model_dump(include=set(Choices.model_fields)))
    sources = {"labels": question.labels, "events": question.events}
    parts, size = [], 0
    shortlist = model.shortlist(question.exclude, question.candidates)
    query = Query(question.records, sources, question.at, choices.attention, shortlist=shortlist)
    batches = takewhile(lambda _: not is_dropped.is_set(), model.batches(query))
    for records in in_parts(records_of, model, batches, choices):
        parts.append(json.dumps(records, default=str)[1:-1])
        if (size := size + len(parts[-1])) > _MOST_ANSWER_BYTES:
            raise HiernnError(
                f"The answer passes {_MOST_ANSWER_BYTES >> 20} MB. Set top_k, or send fewer records."
            )
    return '{"predictions": [' + ", ".join(filter(None, parts)) + "]}"


def _refusal(detail: str, status: int) -> Response:
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _about(schema: Schema) -> str:
    inputs = [f"- `{field.name}`: {field.describe()}" for field in schema.fields if field.columns]
    keys = ", ".join(f"`{level}`" for level in schema.table.levels)
    rows = f" Each record is one row of a table, with the keys {keys}." if keys else ""
    targets = ", ".join(f"`{target.name}`" for target in schema.targets.values())
    return "\n".join([f"Predicts {targets}.{rows} The inputs are:", "", *inputs])
