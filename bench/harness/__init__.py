"""Running programs, comparing results and printing tables, for bench/ and for tests/."""
