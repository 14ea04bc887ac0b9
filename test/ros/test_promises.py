"""Every job keeps the same promises: deadline, Ctrl-C, a kill and a resume, a rejected policy and one that raises."""

import signal
import sys
from dataclasses import dataclass

import pytest
from conftest import LAUNCHER, until
from support import read_run

COMMAND = sys.executable, "-m", "velodyne_eval"
# It drives its first batch of episodes well. Then, if it is told so, it hangs or raises.
POLICY = """
import os, time
import numpy as np

TROUBLE = os.environ.get("TROUBLE")
if TROUBLE == "rejected":
    raise ValueError("a fault in loading")

class Policy:
    def __init__(self, load_path=None):
        self.batches = 0

    def predict(self, observation, state, episode_start, deterministic):
        self.batches += state is None
        if TROUBLE and self.batches == 2 and len(observation) == int(os.environ["ROWS"]):
            open(os.environ["FOLDER"] + "/in_trouble", "w").close()  # A node runs in another folder.
            if TROUBLE == "raises":
                raise ValueError("a fault in driving")
            time.sleep(1000)
        return np.column_stack([np.ones(len(observation)), np.clip(-2 * observation[:, 21], -1, 1)]), "going"
"""
IN_PYTHON = """
import argparse, sys
from velodyne_eval import evaluate
from velodyne_eval.errors import EvalError

flags = argparse.ArgumentParser()
flags.add_argument("--deadline")
flags.add_argument("--resume", action="store_true")
given = vars(flags.parse_args())
try:
    evaluate(policy="mine.py:Policy", episodes=300, max_steps=3, output="out", no_report=True, **given)
except EvalError as error:
    sys.exit(error.exit_code)
except KeyboardInterrupt:
    sys.exit(5)
"""
FAST = "--policy=mine.py:Policy", "--episodes=300", "--max-steps=3", "--output=out"
FILES = "files", *FAST, "--test-episodes=1"


@dataclass(frozen=True)
class Job:
    command: tuple
    run: str = "out"  # A pattern for the folder of the run that the trouble comes in.
    resume: str = "--resume"
    deadline: str = "--deadline=4"
    live: bool = False  # Its batches are of one episode, and it has 3. The others' first is of 256, and they have 300.
    presses: int = 1  # Of Ctrl-C, to stop at once.


JOBS = {
    "run": Job((*COMMAND, "run", *FAST, "--no-report")),
    "evaluate": Job((sys.executable, "-c", IN_PYTHON)),
    "rank": Job((*COMMAND, "rank", *FILES), "out/validation/0001"),
    "watch": Job((*COMMAND, "watch", *FILES, "--poll=0.02", "--idle-timeout=2"), "out/validation/0001", presses=2),
    "study": Job((*COMMAND, "study", "study.yaml", "--output=out", "--workers=1"), "out/runs/*"),
    "confirm": Job((*COMMAND, "confirm", "fast", *FAST[::3], "--episodes=3"), "out/gazebo", live=True),
    "launch": Job(
        (*LAUNCHER, "policy:=mine.py:Policy", "episodes:=3", "max_steps:=3", "output:=out", "no_report:=true"),
        resume="resume:=true",
        deadline="deadline:=4",
        live=True,
    ),
}


class Trial:
    """One job, in a folder with all that it needs."""

    def __init__(self, rig, name):
        self.rig, self.job = rig, JOBS[name]
        self.kept, self.planned = (1, 3) if self.job.live else (256, 300)
        (rig.folder / "mine.py").write_text(POLICY)
        (rig.folder / "files").mkdir()
        (rig.folder / "files" / "a.pth").write_text("Only the policy's own code reads this.")
        (rig.folder / "study.yaml").write_text(
            "{episodes: 300, max_steps: 3, methods: {A: {policy: 'mine.py:Policy'}}}"
        )
        if name == "confirm":
            rig.simulator("anonymous")
            assert rig.cli(FAST[0], "--episodes=3", "--max-steps=3", "--no-report", output="fast").wait() == 0

    def start(self, *words, trouble=""):
        rows = "1" if self.job.live else "64"
        return self.rig.run(*self.job.command, *words, TROUBLE=trouble, ROWS=rows, FOLDER=str(self.rig.folder))

    def start_and_hang(self):
        process = self.start(trouble="hangs")
        until(lambda: (self.rig.folder / "in_trouble").exists() or process.process.poll() is not None, "the policy")
        until(lambda: self.stored("episodes.jsonl").count(b"\n") == self.kept, "the first batch")
        return process

    def folder(self):
        (folder,) = self.rig.folder.glob(self.job.run)
        return folder

    def stored(self, name):
        return (self.folder() / name).read_bytes()

    def expect_cut_short(self, process, reason):
        """The run says why, keeps what had finished, and charges the episode in hand to no one."""
        assert process.wait() == 5, process.text
        header, _ = read_run(self.folder())
        assert (header["status"], header["exit_code"], header["summary"]["scored"]) == ("incomplete", 5, self.kept)
        assert reason in header["reason"]


def deadline(trial):
    trial.expect_cut_short(trial.start(trial.job.deadline, trouble="hangs"), "The deadline of 4 s passed.")


def ctrl_c(trial):
    process = trial.start_and_hang()
    process.send(signal.SIGINT)
    if trial.job.presses == 2:
        until(lambda: process.process.poll() is not None or process.send(signal.SIGINT), "a later press to count")
    trial.expect_cut_short(process, "Interrupted by")


def kill_and_resume(trial):
    trial.start_and_hang().kill()
    assert read_run(trial.folder())[0]["status"] == "incomplete"
    before = trial.stored("episodes.jsonl")
    resumed = trial.start(trial.job.resume)
    assert resumed.wait() == 0, resumed.text
    header, episodes = read_run(trial.folder())
    assert (header["status"], header["resumed"], header["summary"]["scored"]) == ("complete", 1, trial.planned)
    assert [episode["episode"] for episode in episodes] == list(range(trial.planned))
    assert trial.stored("episodes.jsonl").startswith(before)


def rejected_policy(trial):
    process = trial.start(trouble="rejected")
    assert process.wait() == 3, process.text
    for path in trial.rig.folder.glob("out/**/run.json"):  # Some jobs refuse before they make a folder.
        header, episodes = read_run(path.parent)
        assert (header["status"], header["summary"], episodes) == ("rejected", None, [])
    assert "a fault in loading" in process.text or "a fault in loading" in read_run(trial.folder())[0]["reason"]


def policy_raises(trial):
    trial.expect_cut_short(trial.start(trouble="raises"), "ValueError: a fault in driving")


@pytest.mark.parametrize("promise", [deadline, ctrl_c, kill_and_resume, rejected_policy, policy_raises])
@pytest.mark.parametrize("job", JOBS)
def test_every_job_keeps_the_promise(rig, job, promise):
    promise(Trial(rig, job))
