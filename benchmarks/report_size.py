"""How large the page of a long run is, and how long it takes beside the run itself."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Sequence


def _seconds(*words: object) -> float:
    """Processor time, which other work on the machine disturbs less than it does the clock."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "velodyne_eval", *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `velodyne-eval run`.")
    parser.add_argument("--episodes", type=int, default=100_000)
    arguments, others = parser.parse_known_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        run_s = _seconds("run", "--episodes", arguments.episodes, "--no-report", "--output", run, *others)
        page_s = _seconds("report", run, "--format=html")
        all_s = _seconds("report", run)
        page_mb = (run / "report.html").stat().st_size / 1e6
    print("| Episodes | Run (CPU s) | Page (CPU s) | With every export (CPU s) | Page (MB) |\n|---|---|---|---|---|")
    print(f"| {arguments.episodes:,} | {run_s:.0f} | {page_s:.0f} | {all_s:.0f} | {page_mb:.2f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
