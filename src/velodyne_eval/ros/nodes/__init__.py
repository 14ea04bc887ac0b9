"""One module per node, and what they share."""
