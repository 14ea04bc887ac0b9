"""A published policy, by profile alone, against its authors' own Gazebo run."""

import gzip
import json

from support import ROOT, read_run


def test_the_ddpg_baseline_of_tang_and_others_scores_near_the_published_result(cli, material):
    folder = material / "published" / "spiking_ddpg"
    files = {"load-path": "ddpg.pt", "world": "evaluation_world.world", "scenarios": "scenarios.json"}
    flags = [f"--{flag}={folder / name}" for flag, name in files.items()]
    result = cli("run", *flags, "--profile", ROOT / "examples" / "spiking_ddpg.yaml", "--no-report", "--output=run")
    assert result.code == 0, result.err
    ours = [episode["outcome"] for episode in read_run("run")[1]]
    lines = gzip.decompress((folder / "gazebo_episodes.jsonl.gz").read_bytes()).splitlines()
    theirs = [json.loads(line)["outcome"] for line in lines]
    assert len(ours) == 200 and ours.count("goal") >= 165
    assert sum(one == other for one, other in zip(ours, theirs)) >= 165
