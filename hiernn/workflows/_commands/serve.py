"""`hiernn serve`."""

import logging
import socket
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, PositiveFloat

from hiernn._plugins import import_extra
from hiernn._validation import Settings, Several, types_of, validated
from hiernn.errors import HiernnError
from hiernn.inference import load
from hiernn.workflows._config.overrides import values_of
from hiernn.workflows._console import console

_log = logging.getLogger(__name__)


class ServerSettings(Settings):
    checkpoint: Several[str] = []
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 8000
    max_megabytes: PositiveFloat = 16
    device: str = "cpu"
    trust_code: bool = False


def serve(overrides: Sequence[str]) -> None:
    """Answer requests until a signal comes."""
    settings = validated(ServerSettings, values_of(overrides, types_of(ServerSettings)))
    if not settings.checkpoint:
        raise HiernnError("Set checkpoint, as in: checkpoint=RUN port=8000")
    uvicorn, _ = (import_extra(name, "serve") for name in ("uvicorn", "fastapi"))
    # This import needs the serve extra, which the other commands do without.
    from hiernn.inference import build_app  # noqa: PLC0415

    with console():
        predictor = load(
            settings.checkpoint, trust_code=settings.trust_code, device=settings.device
        )
        predictor._check_has_labels()
        app = build_app(predictor, int(settings.max_megabytes * 2**20))
        with _listening(settings.host, settings.port) as listener:
            host = f"[{settings.host}]" if listener.family == socket.AF_INET6 else settings.host
            _log.info("Serving at http://%s:%s/predict", host, listener.getsockname()[1])
            uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise HiernnError(f"Cannot listen at host={host} port={port}: {error.strerror}.") from None
    # Without this, the body of a short answer waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
