"""What a run folder holds: the typed record, and its one writer and reader."""
