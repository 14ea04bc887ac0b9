"""The estimate of the time that remains."""

from types import SimpleNamespace

from velodyne_eval.report import progress
from velodyne_eval.task.contract import Outcome


def test_a_slow_start_is_in_no_estimate(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    shown = progress.Progress(total=10, done=0, goals=0, hidden=False, as_lines=True)
    for now_s in (600, 602):
        clock.monotonic = lambda now_s=now_s: now_s
        shown.add([SimpleNamespace(outcome=Outcome.GOAL)])
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith("1/10 episodes, 1 goals") and second.endswith("2 goals, 0:00:16 remaining")
