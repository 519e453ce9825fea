"""Passwords and tokens in URLs, which hiernn uses but never writes."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"

_NAMES = "token|sig|key|secret|pass|pwd|credential|auth|jwt|code|session|ticket"
_VALUE = r"[^\s&:'\",\]]"
_REST = rf"[^\s&]*{_VALUE}"  # Punctuation at its end belongs to the sentence around the URL.
_SECRETS = (
    r"(\bhttps?://)[^\s/]+(?=@)",  # https://TOKEN@host, where either half may be the token
    r"(://[^\s/:]*:)(?!\d+/)(?:(?!://)\S)+(?=@)",  # scheme://user:PASSWORD@host
    r"(\bpostgres\w*://[^\s/:]*:)(?:(?!://)[^\s?])+(?=@)",  # Here one such as 12/ab is no port.
    rf"([?&#;][\w.-]*(?:{_NAMES})[\w.-]*=){_REST}",  # ?access_token=TOKEN
    rf"([?&][\w.-]+=)(?={_VALUE}{{24}}){_REST}",  # A value as long as a token, under any name.
)
# A user's own keys, or the arguments of a logger, may have these names.
_SECRET_KEYS = ("api_key", "api_token", "access_token", "password", "secret")


def without_secrets(value: Any) -> Any:
    """Text, or plain data, with `HIDDEN` in place of each password or token of a URL."""
    if isinstance(value, Mapping):
        return {without_secrets(key): _under(key, one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(without_secrets, value))
    if isinstance(value, str) and "://" in value:
        for pattern in _SECRETS:
            value = re.sub(pattern, rf"\g<1>{HIDDEN}", value, flags=re.IGNORECASE)
    return value


def _under(key: object, value: Any) -> Any:
    if key == "events" and isinstance(value, list) and all(isinstance(it, str) for it in value):
        # The last colon of each ends its URL, and begins the name of its column of times.
        return ["".join(map(without_secrets, re.split(r"(:[^:/]*)$", it))) for it in value]
    return HIDDEN if value and key in _SECRET_KEYS else without_secrets(value)
