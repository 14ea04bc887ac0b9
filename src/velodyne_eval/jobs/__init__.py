"""Whole jobs, one module each. A job specifies runs, has the executor play them, and reads their results."""
