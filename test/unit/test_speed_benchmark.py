"""The benchmark's arithmetic and its honesty. No test here depends on how long anything takes."""

import importlib
import itertools
import sys

import pytest
from support import ROOT

from velodyne_eval.policy.loader import DEMO_PATH

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmark is for Linux")


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(str(ROOT / "benchmarks"))
    return importlib.import_module("speed")


def test_ratios_and_their_geometric_mean(speed, monkeypatch, capsys):
    timing, drift = importlib.import_module("speed_runs").Timing, itertools.cycle([1000.0, 500.0, 2000.0])

    def time_fast_path(actor, episodes):
        return timing({"a.pth": 2000, "b.pth": 8000}[actor.name], 1.0, 4.0, 0.0)

    monkeypatch.setattr(speed, "time_fast_path", time_fast_path)
    monkeypatch.setattr(speed, "time_rival", lambda *_: {"rate": next(drift), "active": (0.25, 0.5)})
    assert speed.main(["x/a.pth", "x/b.pth", "--sections", "torch", "--repeats", "3"]) == 0
    *_, first, _, mean = capsys.readouterr().out.splitlines()
    assert first == "| x/a.pth | 25.0% and 50.0% | 2,000 (2,000 to 2,000) | 2.00 (1.00 to 4.00) | 0.50 (0.25 to 1.00) |"
    assert mean.startswith("| geometric mean |") and mean.endswith("| 4.00 (2.00 to 8.00) | 1.00 (0.50 to 2.00) |")


def test_a_real_run_is_measured(speed):
    timing = speed.time_fast_path(DEMO_PATH, 5)
    assert timing.steps >= 5 and 0 < timing.stepping_s < timing.process_s and timing.peak_mb > 50


def test_a_run_that_does_not_complete_gives_no_figure(speed, tmp_path, capsys):
    assert speed.main([str(tmp_path / "absent.pth"), "--sections", "size"]) == 1
    out = capsys.readouterr().out
    assert "NOT MEASURED" in out and "does not exist" in out and "|" not in out


def test_irsim_is_given_the_same_world(speed):
    pytest.importorskip("irsim", reason="IR-SIM is not installed")
    assert importlib.import_module("speed_rivals").time_irsim(DEMO_PATH, 1e-9).bin_error_m < 0.02
