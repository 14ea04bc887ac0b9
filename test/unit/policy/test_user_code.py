"""The user's own policy, from a file and as an object."""

import hashlib
import json
import runpy
import shutil
from pathlib import Path

import pytest
from support import DATA, ROOT, read_run

from velodyne_eval import evaluate, evaluate_policy, load_demo
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.errors import EvalError
from velodyne_eval.policy.loader import DEMO_PATH

EXAMPLE = ROOT / "examples" / "smoothed_policy.py"
SHORT = ["--episodes=3", "--max-steps=5", "--no-report"]


def write_policy(predict, start="pass"):
    method = f"  def predict(self, o, state, starts, greedy):\n    {predict}\n"
    Path("mine.py").write_text(f"import sys\nimport numpy as np\n{start}\nclass P:\n{method}")
    return "--policy=mine.py:P"


@pytest.mark.slow
def test_each_episode_has_its_own_memory_on_any_number_of_workers(cli):
    words = "run", f"--policy={EXAMPLE}:Smoothed", "--episodes=140", "--no-report"
    assert cli(*words, "--output=one").code == cli(*words, "--output=two", "--workers=2").code == 0
    header, episodes = read_run("one")
    assert episodes == read_run("two")[1]
    assert header["checkpoint"]["sha256"] == hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()
    model = runpy.run_path(str(EXAMPLE))["Smoothed"]()
    alone, _ = evaluate_policy(model, NavigationEnv(seed=0), 80, return_episode_rewards=True)
    assert [each["return"] for each in episodes[:80]] == pytest.approx(alone)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("predict", "shown"),
    [
        ("return 1 / 0", 'mine.py", line 6, in predict'),
        ("sys.exit(0)", "SystemExit"),
        ("return np.zeros((len(o), 2))", "expected (actions, state)"),
        ("return np.zeros((len(o), 3)), None", "rows of 2 values"),
    ],
)
def test_an_exception_is_shown_and_is_never_a_score(cli, predict, shown, workers):
    result = cli("run", write_policy(predict), *SHORT, f"--workers={workers}", "--output=run", "--min-success=0")
    assert result.code == 5 and shown in result.out and "velodyne_eval/policy" not in result.out
    assert read_run("run")[0]["summary"]["scored"] == 0


def test_code_that_cannot_load_is_rejected(cli):
    result = cli("run", write_policy("pass", start="import absent_library"), *SHORT)
    assert result.code == 3 and 'mine.py", line 3' in result.out and "absent_library" in result.out
    assert "has no p. Known: P." in cli("run", write_policy("pass").lower(), *SHORT).out
    assert "FILE.py:NAME" in cli("run", "--policy=mine.py").err


def test_what_it_prints_leaves_the_json_whole_and_wild_actions_are_invalid(cli):
    result = cli("run", write_policy("print(1); return np.full((len(o), 2), 1.5), None", "print(2)"), *SHORT, "--json")
    assert json.loads(result.out)["summary"]["invalid"] == 3


@pytest.mark.slow
def test_a_stored_run_never_runs_code_and_changed_code_does_not_resume(cli):
    policy = write_policy("return np.zeros((len(o), 2)), None", start="open('ran', 'w').close()")
    assert cli("run", policy, *SHORT, "--output=run").code == 0
    Path("ran").unlink()
    shutil.copytree(DATA / "format_1" / "killed", "forged")
    header = read_run("forged")[0]
    Path("forged/run.json").write_text(json.dumps({**header, "settings": {"policy": "mine.py:P"}}))
    for folder in ("run", "forged"):
        result = cli("run", "--resume", folder)
        assert result.code == 2 and "only when you name it" in result.err
    assert cli("report", "run").code == cli("replay", "run", "--episode=0", "--output=a.gif").code == 0
    assert not Path("ran").exists()
    assert cli("run", "--resume=run", policy).code == 0
    assert "has changed" in cli("run", "--resume=run", write_policy("return np.ones((len(o), 2)), None")).err


def test_it_is_given_each_file_of_a_ranking(cli):
    Path("files").mkdir()
    shutil.copy(DEMO_PATH, "files/a.pth")
    words = "rank", "files", "--episodes=5", "--max-steps=10", "--output=ranking"
    assert cli(*words, f"--policy={EXAMPLE}:Smoothed").code == 0
    assert list(read_run("ranking/test")[0]["checkpoint"]["companions"]) == ["code of Smoothed"]
    assert "only when you name it" in cli(*words, "--resume").err


@pytest.mark.slow
def test_evaluate_takes_an_object_and_writes_a_run_folder(cli):
    class Wrapped:
        predict = load_demo().predict

    results = evaluate(episodes=70, policy=Wrapped(), output="run", label="Mine", no_report=True)
    assert results == evaluate(episodes=70, load_path=DEMO_PATH) == evaluate(episodes=70, policy=Wrapped(), workers=2)
    assert "Evaluation of Mine" in cli("report", "run", "--format=md").out
    assert "policy was object" in cli("run", "--resume=run").err
    with pytest.raises(EvalError, match="min_success MISSED"):
        evaluate(policy="random", episodes=5, output="gated", min_success=0.9, no_report=True)


RECURRENT = """
import numpy as np, torch
from torch.nn.functional import linear

class Recurrent:
    def __init__(self, path):
        self.saved, self.gru = torch.load(path, map_location="cpu"), torch.nn.GRU(256, 256, batch_first=True)
        self.gru.load_state_dict({key[7:]: value for key, value in self.saved.items() if key.startswith("LSTM")})

    def layer(self, name, values):
        return linear(values, self.saved[f"{name}.0.weight"], self.saved[f"{name}.0.bias"])

    @torch.no_grad()
    def predict(self, observation, state, episode_start, deterministic):
        first = np.repeat(observation[:, None], 10, axis=1)
        past = first if state is None else np.where(episode_start[:, None, None], first, state)
        recalled = self.layer("HFC2", self.gru(self.layer("HFC1", torch.tensor(past)).relu())[0]).relu().mean(1)
        both = torch.cat([recalled, self.layer("CFC", torch.tensor(observation)).relu()], 1)
        return self.layer("FinalFC", both).tanh().numpy(), np.concatenate([past[:, 1:], observation[:, None]], 1)
"""


@pytest.mark.slow
def test_a_public_recurrent_policy(cli, material):
    Path("recurrent.py").write_text(RECURRENT)
    folder = material / "checkpoints" / "other_policies" / "recurrent"
    words = "--model-dir", folder, "--episodes=64", "--max-steps=200", "--no-report", "--json"
    summary = json.loads(cli("run", "--policy=recurrent.py:Recurrent", *words).out)["summary"]
    assert summary["goal"] == pytest.approx(43, abs=3)
