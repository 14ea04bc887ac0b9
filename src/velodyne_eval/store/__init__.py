"""The run folder: what it holds, its one writer, and its one reader."""
