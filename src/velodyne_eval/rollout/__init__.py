"""How episodes are played: the engine, its bounds, its records and its workers."""
