"""Whole jobs, one module each."""
