"""A program that reads a sheet of a workbook, and writes it to standard output as pickles.

calamine holds a sheet whole, with a copy of a shared text for every cell that uses it, and aborts
its process when memory runs out. So it runs here, in a process of its own whose memory is limited.

The arguments are the limit in bytes, the file, and the sheet or an empty string. The first pickle is the
names of the sheets that could be meant. If that is one sheet, its merged cells, its formulas with no
result and its rows follow.
"""

import pickle
import re
import sys
import zipfile
from contextlib import suppress
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

# A formula whose result is empty text has the type "str", and is calculated.
_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def write_sheet(path: Path, wanted: str) -> None:
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    names = [it.name for it in workbook.sheets_metadata if it.typ == SheetTypeEnum.WorkSheet]
    if wanted in names:
        names = [wanted]
    elif len(names) > 1:
        names = [name for name in names if workbook.get_sheet_by_name(name).height] or names[:1]
    pickle.dump(names, sys.stdout.buffer)
    if len(names) == 1:
        sheet = workbook.get_sheet_by_name(names[0])
        # Rows are given from the top of the sheet, but cells only from its first used column.
        _, left = sheet.start or (0, 0)
        pickle.dump([(a, z, at - left) for a, z, at in merged_cells(sheet)], sys.stdout.buffer)
        formulas = uncalculated(path, workbook.sheet_names.index(names[0]))
        pickle.dump([(row, at - left) for at, row in formulas.items()], sys.stdout.buffer)
        for row in sheet.iter_rows():
            pickle.dump(row, sys.stdout.buffer)


def merged_cells(sheet: CalamineSheet) -> list[tuple[int, int, int]]:
    with suppress(CalamineError):  # calamine cannot find those of an .ods file.
        return [(a[0] + 1, z[0] + 1, a[1]) for a, z in sheet.merged_cell_ranges or ()]
    return []


def uncalculated(path: Path, place: int) -> dict[int, int]:
    """By column, the first row whose formula has no result. calamine gives an empty cell for it."""
    found: dict[int, int] = {}
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as xlsx:
        sheet = ElementTree.fromstring(xlsx.read("xl/workbook.xml")).findall(".//{*}sheet")[place]
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        links = ElementTree.fromstring(xlsx.read("xl/_rels/workbook.xml.rels"))
        part = {link.get("Id"): link.attrib["Target"] for link in links}[key]
        content = xlsx.read(part[1:] if part.startswith("/") else f"xl/{part}")
        for cell in _UNCALCULATED.finditer(content):
            column = reduce(lambda total, letter: 26 * total + letter - ord("@"), cell[1], 0) - 1
            found.setdefault(column, int(cell[2]))
    return found


if __name__ == "__main__":
    limit, path, sheet_name = sys.argv[1:]
    if sys.platform == "linux":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
        if not 0 <= hard_limit < int(limit):
            resource.setrlimit(resource.RLIMIT_AS, (int(limit), hard_limit))
    write_sheet(Path(path), sheet_name)
