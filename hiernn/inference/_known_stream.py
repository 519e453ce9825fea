"""LEGACY"""

from hiernn.inference._stream import Stream

KnownStream = Stream
