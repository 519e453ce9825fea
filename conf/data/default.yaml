# Every key has its default.
