"""How large the page of a long run is, and how long it takes beside the run itself."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Sequence


def _cpu_seconds(*words: object) -> float:
    """Run a command and return its processor time, which other work disturbs less than it does the clock."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "velodyne_eval", *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `velodyne-eval run`.")
    parser.add_argument("--episodes", type=int, default=100_000)
    arguments, run_flags = parser.parse_known_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        run_s = _cpu_seconds("run", "--episodes", arguments.episodes, "--no-report", "--output", run, *run_flags)
        page_s = _cpu_seconds("report", run, "--format=html")
        all_s = _cpu_seconds("report", run)
        page_mb = (run / "report.html").stat().st_size / 1e6
    print("| Episodes | Run (CPU s) | Page (CPU s) | With every export (CPU s) | Page (MB) |")
    print("|---|---|---|---|---|")
    print(f"| {arguments.episodes:,} | {run_s:.0f} | {page_s:.0f} | {all_s:.0f} | {page_mb:.2f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
