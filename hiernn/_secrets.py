"""Passwords and tokens in URLs, which hiernn uses but never writes."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"

_NAMES = "token|sig|key|secret|pass|pwd|credential|auth|jwt|code|session|ticket"
_VALUE = r"[^\s&:'\",\]]"  # A colon may end a URL, as in `data.events`.
_SECRETS = (
    r"(\bhttps?://)[^\s/]+(?=@)",  # https://TOKEN@host, where either half may be the token
    r"(://[^\s/:]*:)(?!\d+/)[^\s,]+(?=@)",  # scheme://user:PASSWORD@host
    rf"((?:\?|&)[\w.-]*(?:{_NAMES})[\w.-]*=){_VALUE}+(?::{_VALUE}{{24,}})?",  # ?access_token=TOKEN
    rf"((?:\?|&)[\w.-]+=){_VALUE}{{24,}}",  # A value as long as a token, under any name.
)
# A user's own keys, or the arguments of a logger, may have these names.
_SECRET_KEYS = ("api_key", "api_token", "access_token", "password", "secret")


def without_secrets(value: Any) -> Any:
    """Text, or plain data, with `HIDDEN` in place of each password or token of a URL."""
    if isinstance(value, Mapping):
        return {
            without_secrets(key): HIDDEN if one and key in _SECRET_KEYS else without_secrets(one)
            for key, one in value.items()
        }
    if isinstance(value, list):
        return list(map(without_secrets, value))
    if isinstance(value, str) and "://" in value:
        for pattern in _SECRETS:
            value = re.sub(pattern, rf"\g<1>{HIDDEN}", value, flags=re.IGNORECASE)
    return value
