"""One module per command. Only that of the command in use is imported."""
