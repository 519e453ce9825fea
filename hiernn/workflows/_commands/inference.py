"""The commands that use a trained model: predict, drift, serve, generate and export."""

import ipaddress
import json
import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiernn import inference
from hiernn._files import as_path, is_on_server, is_url, replacing
from hiernn._plugins import import_extra
from hiernn._validation import Settings, Several, as_list
from hiernn.data import DATABASE_SUFFIXES, Choices, Move, event_sources
from hiernn.errors import HiernnError, suggest
from hiernn.inference import DEPTHS, Predictor, Query, load, read_members, write_predictions
from hiernn.workflows._config.overrides import command_keys
from hiernn.workflows._config.stored import SOURCE_KEYS
from hiernn.workflows._config.train_config import TRAIN_TYPES, Seed
from hiernn.workflows._console import console
from hiernn.workflows._outputs import (
    check_replaceable,
    is_continuations,
    is_exported_model,
    is_predictions,
    output_path,
)

if TYPE_CHECKING:
    from hiernn.training import Checkpoint

_log = logging.getLogger(__name__)

_Keys = TypeVar("_Keys", bound=Settings)

_GRACE = 5  # seconds that open requests have to finish, once the server is told to stop


class _ModelKeys(Settings):
    checkpoint: Several[str] = []
    trust_code: bool = False


class _InputKeys(_ModelKeys):
    input: Several[str] = []
    at: Several[str] = []
    device: str = "cpu"


class _PredictKeys(_InputKeys, Choices):
    output: str | None = None
    embeddings: str | None = None
    exclude: str | None = None
    candidates: Several[str] = []
    check_drift: bool = True


class _ServeKeys(_ModelKeys):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 8000
    hosts: Several[str] = []
    max_megabytes: PositiveFloat = 16
    device: str = "cpu"
    check_drift: bool = True


class _GenerateKeys(_ModelKeys):
    prompt: str = ""
    input: Several[str] = []
    output: str | None = None
    draws: PositiveInt = 1
    groups: NonNegativeInt | None = None
    length: NonNegativeInt = 200
    temperature: NonNegativeFloat = 1.0
    top_k: PositiveInt | None = None
    seed: Seed = 0


class _ExportKeys(Settings):
    checkpoint: Several[str] = []
    output: str | None = None


def _with_reading(
    kind: type[_Keys], overrides: Sequence[str], needs: str
) -> tuple[_Keys, dict[str, object]]:
    """A command's own keys, and the `data.*` keys by which it reads its input."""
    types = {key: TRAIN_TYPES[key] for key in SOURCE_KEYS}
    keys, reading = command_keys(kind, overrides, types, needs)
    return keys, {key.removeprefix("data."): value for key, value in reading.items()}


def drift(overrides: Sequence[str]) -> list[Move]:
    """Compare an input and its predictions with training's."""
    keys, reading = _with_reading(_InputKeys, overrides, "checkpoint=RUN input=new.jsonl")
    with console():
        model = load(keys.checkpoint, trust_code=keys.trust_code, device=keys.device)._model
        query = Query(keys.input, reading, keys.at or None)
        return inference.drift_of(model.trained("drift").members, query)


def predict(overrides: Sequence[str]) -> Path | str:
    """Write the predictions, and return where."""
    example = "checkpoint=RUN input=new.jsonl output=predictions.csv"
    keys, reading = _with_reading(_PredictKeys, overrides, example)
    if keys.embeddings not in (None, *DEPTHS):
        hint = suggest(str(keys.embeddings), DEPTHS)
        raise HiernnError(f"embeddings cannot be '{keys.embeddings}'. {hint}")
    events = as_list(reading.get("events")) or None
    tables = [*as_list(reading.get("labels")), *as_list(reading.get("join"))]
    inputs = [*keys.input, *keys.candidates[:1], *tables]
    inputs += [table.source[0] for table in event_sources(events)]
    with console(), _writing(output := str(keys.output), inputs) as path:
        predictor = _predictor(keys)
        shortlist = predictor._model.shortlist(keys.exclude, typed_candidates(keys.candidates))
        query = Query(keys.input, reading, keys.at or None, shortlist=shortlist)
        write_predictions(predictor, query, keys, keys.embeddings, path)
    return output if _is_a_table(output) else path


def _predictor(keys: _PredictKeys | _ServeKeys) -> Predictor:
    options = keys.model_dump(include={"trust_code", "device", "check_drift"})
    return load(keys.checkpoint, **options)


def _writing(output: str, inputs: Sequence[object]) -> AbstractContextManager[Path]:
    """The file to write the predictions to."""
    if _is_a_table(output):
        from hiernn.workflows._table_output import replacing_table  # noqa: PLC0415

        return replacing_table(output, inputs)
    if (path := as_path(output)).suffix.lower() in DATABASE_SUFFIXES:
        raise HiernnError(f"Name a table after the database, as in output={output}/predictions.")
    check_replaceable(path, is_predictions, inputs=map(str, inputs))
    return nullcontext(path)


def _is_a_table(output: str) -> bool:
    """A folder may be named like a database, as Hive's are."""
    path = Path(output).expanduser()
    has_suffix = path.parent.suffix.lower() in DATABASE_SUFFIXES and not is_url(output)
    is_file = path.suffix.lower() in (".jsonl", ".csv", ".parquet") and not path.parent.is_file()
    return is_on_server(output) or (has_suffix and not (is_file or path.parent.is_dir()))


def typed_candidates(entries: list[str]) -> object:
    """One entry that is a path, with a dot or a slash, is a table of them. Any others are labels."""
    is_path = len(entries) == 1 and {*entries[0]} & {*"./"} and as_path(entries[0]).exists()
    return entries[0] if is_path else entries or None


def serve(overrides: Sequence[str]) -> None:
    """Answer requests until a signal comes."""
    keys, _ = command_keys(_ServeKeys, overrides, needs="checkpoint=RUN")
    uvicorn, _ = (import_extra(name, "serve") for name in ("uvicorn", "fastapi"))
    with console():
        predictor = _predictor(keys)
        with _listening(keys.host, keys.port) as listener:
            hosts = [host.lower() for host in keys.hosts]
            if ipaddress.ip_address(address := listener.getsockname()[0]).is_loopback:
                hosts += [keys.host.lower(), address, "localhost", "127.0.0.1", "::1"]
            app = inference.build_app(predictor, int(keys.max_megabytes * 2**20), hosts)
            host = f"[{keys.host}]" if listener.family == socket.AF_INET6 else keys.host
            _log.info("Serving at http://%s:%s/predict", host, listener.getsockname()[1])
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE)
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise HiernnError(f"Cannot listen at host={host} port={port}: {error.strerror}.") from None
    # Without this, the body of a short answer waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def generate(overrides: Sequence[str]) -> Iterator[str]:
    """The prompt, and then each token as it is drawn; or for samples, each line of JSON."""
    # A prompt is taken exactly as typed, quotes and all, so it bypasses Hydra's grammar.
    prompts = [override for override in overrides if override.startswith("prompt=")]
    others = [one for one in overrides if one not in prompts]
    keys, reading = _with_reading(_GenerateKeys, others, "checkpoint=RUN")
    keys = keys.model_copy(update=dict(prompt.split("=", 1) for prompt in prompts))
    members = read_members(keys.checkpoint)
    with console():
        if keys.input:
            yield from _continuations(keys, reading, inference.refits_of(members)[0])
            return
        for_samples = keys.model_fields_set & {"output", "draws", "groups"}
        for_samples |= {f"data.{key}" for key in reading}
        if for_samples:
            raise HiernnError(f"{min(for_samples)} is for continuing samples, so give input too.")
        drawing = keys.model_dump(include={"prompt", "length", "temperature", "top_k", "seed"})
        yield from inference.continue_text(members, trust_code=keys.trust_code, **drawing)


def _continuations(
    keys: _GenerateKeys, reading: dict[str, object], members: Sequence["Checkpoint"]
) -> Iterator[str]:
    if keys.prompt:
        raise HiernnError("prompt is for plain text, and input for samples. Leave out one of them.")
    drawing = inference.Drawing(**keys.model_dump(include=set(inference.Drawing.model_fields)))
    model = inference.torch_model(members, keys.trust_code)
    records = inference.continuations(model, Query(keys.input, reading), drawing)
    lines = (json.dumps(record, ensure_ascii=False) for record in records)
    if not keys.output:
        yield from ("\n" * bool(place) + line for place, line in enumerate(lines))
        return
    output = output_path(keys.output, ".jsonl", is_continuations, keys.input)
    with replacing(output) as file:
        file.writelines(f"{line}\n".encode() for line in lines)
    yield f"The continuations are in {output}."


def export(overrides: Sequence[str]) -> Path:
    """Write the model as ONNX, and return where."""
    keys, _ = command_keys(_ExportKeys, overrides, needs="checkpoint=RUN output=model.onnx")
    output = output_path(str(keys.output), ".onnx", is_exported_model)
    inference.export_onnx(read_members(keys.checkpoint), output)
    return output
