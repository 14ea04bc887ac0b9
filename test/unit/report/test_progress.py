"""The estimate of the time that remains."""

from types import SimpleNamespace

from velodyne_eval import compiling
from velodyne_eval.report.progress import Progress
from velodyne_eval.task.contract import Outcome


def test_a_wait_for_the_compiler_is_in_no_estimate(monkeypatch, capsys):
    clock = SimpleNamespace(now_s=1000, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(compiling, "time", clock)
    monkeypatch.setattr(compiling, "_waits", compiling._Waits())
    progress = Progress(total=10, done=0, goals=0, hidden=False, as_lines=True)
    progress.start()
    with compiling.compiling(can_keep=True):
        with compiling.compiling(can_keep=True):
            clock.now_s += 600
        assert compiling.is_compiling()
    clock.now_s += 2
    progress.add([SimpleNamespace(outcome=Outcome.GOAL)])
    assert capsys.readouterr().err.endswith("0:00:18 remaining\n")
