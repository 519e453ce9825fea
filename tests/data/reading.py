"""A source's columns as its reader gives them, before any value is parsed."""

from hiernn.data import ReadingSettings, ReadLog, Records, Request


def read_columns(source, names, **settings):
    request = Request(ReadingSettings(inputs=names, **settings), ReadLog(), names)
    blocks = list(Records([source] if isinstance(source, str) else source, request).read(names))
    return {name: [cell for block in blocks for cell in block[name].to_pylist()] for name in names}
