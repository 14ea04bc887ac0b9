"""The names of the files in a run folder."""

RECORD = "run.json"
EPISODES = "episodes.jsonl"
TRACES = "trajectories.f32"
WORLD = "world.json"
REPORT = "report.html"
