"""Kinds of input. Each is one class, with all that is particular to it from its values to a batch."""

from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.embedded import Embedded
from hiernn.data._fields.field import Field
from hiernn.data._fields.number import Number
from hiernn.data._fields.spelling import Spelling
from hiernn.data._fields.time import Calendar, Elapsed, Time, Weekday
from hiernn.data._fields.tokens import Category, CategorySet, Measurement, Text

FIELDS: tuple[type[Field], ...] = (
    Time,
    Text,
    Number,
    Category,
    CategorySet,
    Measurement,
    Embedded,
    Calendar,
    Spelling,
    Elapsed,
    Weekday,
)


def input_columns(settings: ReadingSettings) -> list[str]:
    """Every column that some field reads."""
    return list(dict.fromkeys([*settings.inputs, *settings.calendar]))
