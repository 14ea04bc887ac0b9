"""The files of a run folder."""

RECORD, EPISODES, TRACES, WORLD, REPORT = "run.json", "episodes.jsonl", "trajectories.f32", "world.json", "report.html"
