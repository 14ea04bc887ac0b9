"""The run folder, and everything that is worked out from it."""
