"""Passwords and tokens in URLs, which hiernn uses but never writes."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"

_SECRETS = (
    r"(://[^\s/:@]*:)[^\s/]+(?=@)",  # scheme://user:PASSWORD@host
    r"(\bhttps?://)[^\s/:@]+(?=@)",  # https://TOKEN@host
    r"((?:\?|&)[\w.-]*(?:token|sig|signature|key|secret|password|pwd|credential|auth)[\w.-]*=)"
    r"[^\s&:'\",\]]+",  # ?access_token=TOKEN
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
