"""Compiled loops: arrays in, arrays out. Private; `hiernn.nn` is the way to use them."""
