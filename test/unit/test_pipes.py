"""A command whose reader leaves, as `head -1` does, ends quietly with its own exit code."""

import os
import subprocess
import sys

import pytest
from support import read_run

pytestmark = pytest.mark.slow
COMMAND = sys.executable, "-m", "velodyne_eval"
TALKER = """
import os, time

class Talker:
    def predict(self, states, *_):
        print("I am parked.", flush=True)
        while not os.path.exists("reader_has_left"):
            time.sleep(0.01)
        return [[-1, 0]] * len(states), None
"""


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("words", "code", "unbuffered"),
    [
        ("--help", 0, ""),
        ("contract validate-action 0,0", 0, ""),
        ("contract validate-action 0,0", 0, "1"),
        ("run --policy=random --episodes=2 --max-steps=3 --min-success=1 --no-report --json", 1, ""),
    ],
)
def test_nobody_reads_the_result(broken_pipe, tmp_path, words, code, unbuffered):
    environment = {**os.environ, "PYTHONUNBUFFERED": unbuffered}
    result = subprocess.run(
        [*COMMAND, *words.split()], stdout=broken_pipe, stderr=subprocess.PIPE, text=True, cwd=tmp_path, env=environment
    )
    assert result.returncode == code
    assert "Traceback" not in result.stderr and "BrokenPipe" not in result.stderr


def test_nobody_reads_the_error(broken_pipe):
    words = "contract", "validate-action", "7,7", "--json"
    assert subprocess.call([*COMMAND, *words], stdout=broken_pipe, stderr=broken_pipe) == 2


def test_a_run_whose_reader_leaves_halfway_is_complete(tmp_path):
    (tmp_path / "talker.py").write_text(TALKER)
    words = "run --policy=talker.py:Talker --episodes=6 --max-steps=4 --workers=2 --no-report --output=run"
    run = subprocess.Popen([*COMMAND, *words.split()], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=tmp_path)
    assert any(b"I am parked." in line for line in run.stdout)
    run.stdout.close()
    (tmp_path / "reader_has_left").touch()
    assert run.wait() == 0
    record, episodes = read_run(tmp_path / "run")
    assert record["status"] == "complete"
    assert [(episode["outcome"], episode["steps"]) for episode in episodes] == [("time_limit", 4)] * 6
