"""Which samples train, validate and test, and whether a score rests on training samples."""
