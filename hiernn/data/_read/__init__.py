"""Readers turn a file or a table into blocks of records.

A new format is one file here, and a line in source.py.
"""

from hiernn.data._read.files import TextFile, open_bytes
from hiernn.data._read.finding import file_fields, list_files, locate
from hiernn.data._read.request import Request, find, require
from hiernn.data._read.source import Records, identify, identify_file, is_table_file
