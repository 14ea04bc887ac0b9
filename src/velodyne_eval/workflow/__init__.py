"""Whole jobs, wired from the parts below, for the command line and the nodes alike."""
