"""Running programs, comparing their results and printing tables. The checks in tests/ use it too."""
