"""Text on its way to a terminal. Errors, the log and the commands' output all pass through here."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hiernn._secrets import without_secrets

# Every C0 and C1 control character but tab and newline.
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    r"""`text` with its control codes spelled out, so that a terminal does not obey them.

    Any password or token of a URL is hidden.

    >>> print(printable("\x1b[31mred"))
    \x1b[31mred
    """
    return _CONTROL_CODE.sub(lambda code: f"\\x{ord(code[0]):02x}", without_secrets(text))


@contextmanager
def printable_warnings() -> Iterator[None]:
    """Like `warnings.catch_warnings`, and a library's warning is made printable before it is shown."""
    show = warnings.showwarning

    def show_printable(message: Warning | str, *place: Any, **more: Any) -> None:
        text = printable(str(message))
        show(message if text == str(message) else text, *place, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_printable
        yield


class _LogHandler(logging.Handler):
    """Makes each message printable. It also prints it, unless the program has its own handlers."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            record.msg, record.args = printable(record.getMessage()), None
            if _log.handlers == [self] and not (_log.propagate and logging.root.handlers):
                prefix = "warning: " if record.levelno == logging.WARNING else ""
                sys.stderr.write(f"{prefix}{record.msg}\n")
                sys.stderr.flush()
        except Exception:
            self.handleError(record)


_log = logging.getLogger("hiernn")
_log.addHandler(_LogHandler())
