"""Numbers and decisions: rates, intervals, tests, verdicts and winners. Nothing here writes a file."""
