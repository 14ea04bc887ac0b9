"""The one episode loop, its bounds, its records and its workers."""
