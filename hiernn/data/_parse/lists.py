"""Lists that are written into one cell of text: in brackets, or divided by a mark such as a bar.

The brackets are those of JSON, Python and pandas (`['a', 'b']`), NumPy (`['a' 'b']`), Postgres
(`{a,b}`) and Spark (`[a, b]`).
"""

import ast
import json
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import chain
from statistics import mode
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import UNTYPED, Column, is_text, nest, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._limits import MOST_LEVELS
from hiernn.data._parse.format import AMONG_NUMBERS, USUAL, Format, without_missing

SEPARATORS = {"bar": "|", "semicolon": ";", "comma": ",", "space": " ", "brackets": None}

_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BARE = r"""[^][{}(),'"\s][^][{}(),"]*+"""
# Python writes a NumPy value as np.str_('a'), and an array in a list as array([1], dtype=int8).
_TOKEN = re.compile(
    rf"""\s*+(?:np\.\w+\((?P<wrapped>{_QUOTED}|[^()]*+)\)|(?P<unseen>array\(|,\s*dtype=[^)]*+)"""
    rf"""|(?P<mark>[][{{}}(),])|(?P<value>u?(?:{_QUOTED})|{_BARE}))""",
    re.DOTALL,
)
_NUMPY_WORD = re.compile(r"[-+]?([0-9.]+(e[-+]?[0-9]+)?|inf)|nan|True|False|None")
_NULLS = {"None", "null", "NULL", "nan", "NaN", "<NA>"}
_LONGEST_MEMBER = 3  # A piece with more words than this, on average, is a part of a sentence.


class _Quoted(str):
    """A member that its list declares to be a string."""

    __slots__ = ()


_Node: TypeAlias = "list[_Node] | str | None"


class ListFormat(Format):
    """A cell in brackets is always a list.

    Attributes:
        separator: what divides any other cell. If it is None, any other cell is refused.
        is_closed: the separator also ends each cell, as in `a;b;`.
        depth: how many lists the cells themselves lie in. Deeper text is a list's members.
    """

    separator: str | None = None
    is_closed: bool = False
    depth: int = 0

    def fits(self, column: Column) -> bool:
        """Whether it has the cells, and not the members of lists that its file stores as lists."""
        return is_text(column.values) and column.depth == self.depth

    def parse(self, column: Column) -> Column:
        """The column with a list in place of each cell. A missing cell is a null list."""
        usual = USUAL if self.separator else AMONG_NUMBERS
        cells = without_missing(column.values, (*usual, *self.missing)).dictionary_encode()
        nodes = [self._members(cell) for cell in cells.dictionary.to_pylist()]
        is_broken = pa.array([node is None for node in nodes], pa.bool_())
        reason = "is {} where a list is expected"
        if self.separator:
            reason += f". If these are not lists, set data.lists={column.name}:none"
        column.refuse(is_broken.take(cells.indices), reason)
        if (lists := _as_arrow(nodes)) is None:
            depths = np.array(list(map(_depth, nodes)))
            is_odd = pa.array(depths != mode(depths)).take(cells.indices).fill_null(False)
            at = int(np.argmax(to_numpy(is_odd if is_odd.true_count else cells.is_valid())))
            column.fail(at, "mixes lists and single values at one depth")
        return column.holding(lists.take(cells.indices))

    def describe(self) -> str:
        return f"lists divided by '{self.separator}'" if self.separator else "lists in brackets"

    def _members(self, cell: str) -> list[_Node] | None:
        """None if the cell is no list, or only the start of one."""
        cell = cell.strip()
        if self.separator is None:
            return bracketed(cell)
        if cell.startswith(("[", "{")):
            closer, members = _CLOSERS[cell[0]], bracketed(cell)
            is_broken = closer not in cell or (cell.endswith(closer) and self.separator not in cell)
            if members is not None or is_broken:
                return members
        cell = cell.strip(self.separator) if self.is_closed else cell
        pieces = cell.split(None if self.separator == " " else self.separator)
        return [re.sub(r"""^(['"])(.*)\1$""", r"\2", piece.strip()) or None for piece in pieces]


def cells_with_keys(
    cells: Mapping[str, ListFormat], settings: ReadingSettings
) -> dict[str, ListFormat]:
    """Training's formats hold, unless `data.lists` names another separator."""
    given = {name: own.with_keys(settings) for name, own in cells.items()}
    for name, style in settings.list_styles.items():
        if style in SEPARATORS:
            own = given.get(name) or ListFormat().with_keys(settings)
            given[name] = own.updated(separator=SEPARATORS[style])
    return given


def bracketed(cell: str) -> list[_Node] | None:
    """The list that a cell holds, or None if it is not one whole list."""
    if cell == "set()":
        return []
    stack: list[tuple[str, list[_Node]]] = [("", [])]  # Each open list, with its closing bracket.
    at, is_postgres = 0, cell.startswith("{")
    while at < len(cell):
        if (token := _TOKEN.match(cell, at)) is None or len(stack) > 2 * MOST_LEVELS:
            return None
        at, (closer, members) = token.end(), stack[-1]
        if (mark := token["mark"]) in _CLOSERS:
            stack.append((_CLOSERS[mark], []))
        elif token["unseen"] == "array(":
            stack.append(("array", []))
        elif mark == closer or (mark, closer) == (")", "array"):
            stack.pop()
            stack[-1][1].extend(members if closer == "array" else [members])
        elif (mark not in (None, ",")) or not closer:
            return None
        elif text := token["wrapped"] or token["value"]:
            is_alone = not members and cell[at : at + 1] == closer
            if (values := _values(text.rstrip(), is_alone, is_postgres)) is None:
                return None
            members += values
    whole = stack[0][1]
    is_one_list = len(stack) == len(whole) == 1 and isinstance(whole[0], list)
    return whole[0] if is_one_list else None  # type: ignore[return-value]


def _values(text: str, is_alone: bool, is_postgres: bool) -> list[_Node] | None:
    """What one token stands for. NumPy divides numbers by spaces, and cuts a long array with dots."""
    if re.fullmatch(f"u?({_QUOTED})", text, re.DOTALL):
        value = _unquoted(text.removeprefix("u"))
        return None if value is None else [_Quoted(value)]
    words = text.split()
    if "..." in words or (is_postgres and text.startswith(":")):
        return None
    if not (is_alone and all(map(_NUMPY_WORD.fullmatch, words))):
        words = [text]
    return [None if word in _NULLS else re.sub(r"^(-?[0-9]+)\.$", r"\1.0", word) for word in words]


def _unquoted(text: str) -> str | None:
    if "\\" not in text:
        return text[1:-1]
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return read(text).encode().decode()
    return None


def _depth(node: _Node) -> int:
    return 1 + max(map(_depth, node), default=0) if isinstance(node, list) else 0


def _as_arrow(cells: list[list[_Node] | None]) -> pa.Array | None:
    """None if some depth has both lists and values."""
    nodes: list[_Node] = list(cells)
    lengths: list[np.ndarray] = []
    while not lengths or any(isinstance(node, list) for node in nodes):
        if any(isinstance(node, str) for node in nodes):
            return None
        lengths.append(np.array([-1 if node is None else len(node) for node in nodes], np.int64))
        nodes = list(chain.from_iterable(filter(None, nodes)))
    are_strings = all(isinstance(node, _Quoted | None) for node in nodes)
    return nest(pa.array(nodes, pa.string() if are_strings else UNTYPED), lengths)


def guess_lists(cells: Collection[str], separators: str = "|;") -> ListFormat | None:
    """From some distinct cells: brackets, or the first of `separators` that clearly divides them."""
    lists = [found for cell in cells if (found := bracketed(cell.strip())) is not None]
    # One word in brackets, such as [CLS], does not show a list.
    has_a_sign = any(len(found) != 1 or type(found[0]) is not str for found in lists)
    if has_a_sign and len(lists) == len(cells):
        return ListFormat()
    if has_a_sign and 2 * len(lists) > len(cells) and any(cell[0] != "(" for cell in cells):
        return ListFormat(separator="|")  # A format with a separator takes the single values too.
    return next((divided_by(mark, cells) for mark in separators if divides(mark, cells)), None)


def any_lists(cells: Collection[str]) -> ListFormat | None:
    """For cells that are known to be lists. A member may well hold a comma, so that comes last."""
    marks = (mark for mark in "|;," if any(mark in cell for cell in cells))
    return guess_lists(cells, "") or next((divided_by(mark, cells) for mark in marks), None)


def divided_by(separator: str, cells: Collection[str]) -> ListFormat:
    is_closed = bool(cells) and all(cell.endswith(separator) for cell in cells)
    return ListFormat(separator=separator, is_closed=is_closed)


def divides(separator: str, cells: Collection[str]) -> bool | None:
    """Whether some distinct cells are lists, whose members are single words or short and recurring.

    It is None if each member keeps to one place, as the parts of a code such as LAB|50912|mg do.
    """
    split = ([piece.strip() for piece in cell.strip(separator).split(separator)] for cell in cells)
    lists = [pieces for pieces in split if len(pieces) > 1]
    members = list(chain(*lists))
    cuts_brackets = any(member.count("(") != member.count(")") for member in members)
    if not lists or 20 * len(lists) < len(cells) or cuts_brackets:
        return False
    words = sum(len(member.split()) for member in members) / len(members)
    recurs = 2 * len(set(members)) <= len(members) or not set(members).isdisjoint(cells)
    if words > (_LONGEST_MEMBER if recurs else 1):
        return False
    places = {(place, member) for pieces in lists for place, member in enumerate(pieces)}
    is_fixed = len(lists) == len(cells) and len(set(map(len, lists))) == 1
    return None if is_fixed and len(places) == len(set(members)) else True
