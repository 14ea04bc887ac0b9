"""How a run begins and ends on disk: its record, its verdict and its hints."""
