"""docs/python.md is run as written, and its table is measured again."""

import re
import shutil

import gymnasium
import pytest
from support import ROOT, read_run

from velodyne_eval.policy.loader import DEMO_PATH

PAGE = (ROOT / "docs" / "python.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("error::UserWarning:page")
def test_the_code_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO_PATH.parent, "pytorch_models")
    names = {"__name__": "page"}
    exec("\n".join(block for block in BLOCKS if "stable_baselines3" not in block), names)
    assert names["mean_return"] == pytest.approx(names["results"]["mean_return_r1"])
    del gymnasium.registry["MyNav-v0"]
    assert "goal" in capsys.readouterr().out
    pytest.importorskip("stable_baselines3", reason="The rest of the page needs Stable-Baselines3")
    exec("\n".join(block for block in BLOCKS if "stable_baselines3" in block), names)
    assert names["model"].num_timesteps == 1024


@pytest.mark.parametrize("policy", ["demo", "dwa", "reactive", "random", "untrained"])
def test_the_scores_are_what_the_command_gives(policy, cli, tmp_path):
    cli("run", "--episodes=1000", "--no-report", "--output=run", *[f"--policy={policy}"] * (policy != "demo"))
    summary = read_run(tmp_path / "run")[0]["summary"]
    row = re.search(rf"^\| `?{policy}`? \|(.*)", (ROOT / "docs/policies.md").read_text(), re.MULTILINE)[1].split("|")[
        :5
    ]
    measured = [summary[key] for key in ("goal", "collision", "time_limit", "mean_return", "mean_length")]
    # Another processor rounds differently, which draws `random` anew.
    slack = [25, 25, 5, 5, 5] if policy == "random" else [6, 6, 6, 3, 3]
    assert [float(cell) for cell in row] == [pytest.approx(value, abs=most) for value, most in zip(measured, slack)]
