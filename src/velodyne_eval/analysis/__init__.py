"""What the numbers are: rates, intervals, tests and comparisons."""
