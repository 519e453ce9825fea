"""XES, the standard for process logs, as a long table with a row for each event."""

from collections.abc import Callable, Iterator
from pathlib import Path
from xml.parsers import expat

from hiernn.data._limits import refuse_if_long
from hiernn.data._read.files import open_bytes
from hiernn.data._read.records import RecordReader
from hiernn.data._read.request import Reader, Request
from hiernn.errors import HiernnError

_CASE = "case:"  # As in pm4py, the names of a trace's attributes begin so.
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_TYPES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(["string", "id", "date"], str),
    "int": int,
    "float": float,
    "boolean": lambda text: _TRUTHS[text.strip().lower()],
}
_PIECE = 1 << 20

_Event = tuple[int, dict[str, object]]  # its line, and its attributes


def open_xes(path: Path, request: Request) -> Reader:
    """Any event may bring a new attribute, so a first pass finds the columns."""
    columns = {name: None for _, event in _Log(path).events() for name in event}
    if not columns:
        raise HiernnError(f"{path} has no events.")

    def rows() -> Iterator[_Event]:
        return ((line, columns | event) for line, event in _Log(path).events())

    return RecordReader(path, "line", rows, request.log)


class _Log:
    """One pass over a file. It holds one trace, whose own attributes may follow its events."""

    def __init__(self, path: Path) -> None:
        self._path, self._parser = path, expat.ParserCreate()
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._open, self._close
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype
        # For each open element, where its attributes go. Those of the log and of attributes go nowhere.
        self._holders: list[dict[str, object] | None] = []
        self._trace: list[_Event] = []
        self._finished: list[_Event] = []
        self._held_from = 0

    def events(self) -> Iterator[_Event]:
        with open_bytes(self._path) as content:
            size, piece = 0, None
            while piece != b"":
                piece = content.read(_PIECE)
                try:
                    self._parser.Parse(piece, not piece)
                except HiernnError:
                    raise
                except (expat.ExpatError, ValueError, LookupError) as error:
                    raise HiernnError(f"{self._path} is not valid XML: {error}.") from None
                refuse_if_long((size := size + len(piece)) - self._held_from, self._where, "bytes")
                yield from self._finished
                self._finished.clear()

    @property
    def _where(self) -> str:
        return f"{self._path}, line {self._parser.CurrentLineNumber}"

    def _open(self, name: str, given: dict[str, str]) -> None:
        kind, holders = name.rpartition(":")[2], self._holders
        own: dict[str, object] | None = None
        if not holders and kind != "log":
            raise HiernnError(f"{self._where} begins a '{name}', where XES has a 'log'.")
        if kind in ("trace", "event"):
            own = {}
            if kind == "event":
                self._trace.append((self._parser.CurrentLineNumber, own))
        elif kind in _TYPES and (holder := holders[-1]) is not None:
            try:
                holder[given["key"]] = _TYPES[kind](given["value"])
            except (ValueError, KeyError):
                raise HiernnError(
                    f"{self._where} has {given}, which is not a valid {kind}."
                ) from None
        holders.append(own)

    def _close(self, name: str) -> None:
        own = self._holders.pop()
        if len(self._holders) == 1:
            of_trace = own if own and name.endswith("trace") else {}
            case = {_CASE + key: value for key, value in of_trace.items()}
            self._finished += ((line, event | case) for line, event in self._trace)
            self._trace, self._held_from = [], self._parser.CurrentByteIndex

    def _refuse_doctype(self, *_: object) -> None:
        raise HiernnError(f"{self._where} has a DOCTYPE, whose entities are not read. Remove it.")
