"""A predictor behind HTTP."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from hiernn.errors import HiernnError
from hiernn.inference._predictor import Predictor
from hiernn.inference._records import check_has_labels

# Elsewhere a source may be a path. Here it is only ever rows, so no request can name a file.
_Rows = Annotated[list[dict[str, Any]], Field(min_length=1)]
_Time = str | int | float

_MOST_TIMES, _MOST_REASONS = 1_000, 20


class Question(BaseModel):
    """The arguments of hiernn's `Predictor.predict`."""

    model_config = ConfigDict(extra="forbid")

    records: _Rows = Field(description="Nested records, or the rows of a long table.")
    labels: _Rows | None = Field(None, description="The label table, if it has inputs or cutoffs.")
    events: dict[str, _Rows] | None = Field(None, description="More tables, by NAME:TIME_COLUMN.")
    at: _Time | Annotated[list[_Time], Field(max_length=_MOST_TIMES)] | None = None
    top_k: int | None = None
    threshold: float | None = None
    groups: Literal["all", "last"] = "all"
    explain: Annotated[int, Field(le=_MOST_REASONS)] | None = None


class Answer(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="A record for each sample, in order.")


class Refusal(BaseModel):
    detail: str = Field(description="What is wrong, and in which field.")


def build_app(predictor: Predictor, most_bytes: int) -> FastAPI:
    check_has_labels(predictor._model)
    # The pages of interactive docs are left out, because they load scripts from another host.
    app = FastAPI(title="hiernn", description=_about(predictor), docs_url=None, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=most_bytes)
    # Requests take turns on one thread, since the model already spreads its work over the cores.
    worker = ThreadPoolExecutor(1)

    @app.post("/predict", response_model=Answer, responses={422: {"model": Refusal}})
    async def predict(question: Question) -> Response:
        work = partial(predictor.predict, **dict(question))
        return _json({"predictions": await asyncio.wrap_future(worker.submit(work))})

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(HiernnError)
    async def refuse_record(_: Request, error: HiernnError) -> Response:
        return _json({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def refuse_request(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _json({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 422)

    return app


def _json(content: object, status: int = 200) -> Response:
    """Values are spelled as in a .jsonl file of predictions."""
    return Response(json.dumps(content, default=str), status, media_type="application/json")


def _about(predictor: Predictor) -> str:
    schema = predictor._model.schema
    inputs = [f"- `{field.name}`: {field.describe()}" for field in schema.fields if field.columns]
    keys = ", ".join(f"`{level}`" for level in schema.table.levels)
    rows = f" Each record is one row of a table, with the keys {keys}." if keys else ""
    targets = ", ".join(f"`{target.name}`" for target in schema.targets.values())
    return "\n".join([f"Predicts {targets}.{rows} The inputs are:", "", *inputs])
