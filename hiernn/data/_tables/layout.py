"""What a schema keeps about a long table and the tables joined to it."""

from hiernn.data._parse.names import KEY_FORMAT, NameFormat
from hiernn.data._parse.times import TimeFormat
from hiernn.data._plain import Plain
from hiernn.data._tables.event_sources import EventTable
from hiernn.data._tables.event_time import EventTime
from hiernn.data._tables.lookup import Lookup


class TableLayout(Plain):
    """How rows became samples in training.

    Attributes:
        levels: `data.levels`, as given or implied.
        event_time: which of the columns that ordered rows were compared with cutoffs.
        events: with `data.events`, the source and then each of those tables.
        takes_own_keys: those tables gave rows only for the keys that the source had.
        times: the format of each column that ordered rows, put them in buckets or cut them off.
        other_times: the format of any other column that is later named for one of those jobs.
        lookups: the used columns of the `data.join` tables.
        keys: how the keys of label and lookup tables are matched.
    """

    levels: tuple[str, ...] = ()
    event_time: EventTime = EventTime()
    events: tuple[EventTable, ...] = ()
    takes_own_keys: bool = False
    times: dict[str, TimeFormat] = {}
    other_times: TimeFormat = TimeFormat()
    lookups: tuple[Lookup, ...] = ()
    keys: NameFormat = KEY_FORMAT

    def time_format(self, name: str) -> TimeFormat:
        return self.times.get(name, self.other_times)
