"""Its code is in _optimizer.py."""

_MOST_AVERAGED_ROWS = 20_000
