"""Readers turn a file or a table into blocks of records.

A new format is one file here, and a line in source.py.
"""

from hiernn.data._read.files import TextFile, open_bytes
from hiernn.data._read.finding import file_fields, identify, identify_file, list_files, locate
from hiernn.data._read.request import Request, find, require
from hiernn.data._read.source import Records, is_table_file
