"""Measure the evaluator's speed. Every comparison is a ratio of figures from this one run. For Linux.

The evaluator's figure is the whole of `velodyne-eval run --no-report`: scenarios, simulator, actor, records and
trajectories. It is given twice. "Stepping" runs from the loaded actor to the last record on disk. "With start-up"
is the whole process, so it adds the imports and the checkpoint gate. The kernels are compiled before any timing,
but reading them from the cache counts as stepping, so a run of few episodes looks slow.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Callable, Sequence

from speed_runs import NotMeasured, Timing, keep_to_one_core, time_fast_path, time_nodes

from velodyne_eval.data import DEMO_DIR

TORCH_BATCH = 1024
RATES = "steps/s, stepping", "steps/s, with start-up"
RATIOS = "ratio, stepping", "ratio, with start-up"


def _call_rival(name: str, *arguments: Any) -> dict[str, Any]:
    import speed_rivals

    return dict(getattr(speed_rivals, name)(*arguments)._asdict())


def time_rival(name: str, *arguments: Any) -> dict[str, Any]:
    """In a process of its own. This one must stay small, because a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_to_one_core) as pool:
        return pool.submit(_call_rival, name, *arguments).result()


def middle(samples: Sequence[Any], key: Callable[[Any], float] = lambda timing: timing.rate) -> Any:
    """The sample with the median key; of two in the middle, the lower."""
    return sorted(samples, key=key)[(len(samples) - 1) // 2]


def show(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    def cell(value: Any) -> str:
        return value if isinstance(value, str) else f"{value:,.{2 if isinstance(value, float) and value < 100 else 0}f}"

    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def label(actor: Path) -> str:
    return f"{actor.parent.name}/{actor.name}"


def rates(timing: Timing, relative_to: float = 1.0) -> list[float]:
    return [timing.rate / relative_to, timing.rate_with_start_up / relative_to]


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._first = options, options.actors[0]
        self._on_one_core: dict[Path, Timing] = {}

    def torch(self) -> None:
        """Beside torch's dense forward pass alone, at batch 1,024, on one core"""
        options, rows = self._options, []
        for actor in options.actors:
            # Each pair is measured back to back, so that a machine whose speed drifts moves both alike.
            pairs = [
                (time_fast_path(actor, options.episodes), time_rival("time_torch", actor, TORCH_BATCH, options.seconds))
                for _ in range(options.repeats)
            ]
            ours, dense = middle(pairs, lambda pair: pair[0].rate / pair[1]["rate"])
            self._on_one_core[actor] = ours
            active = " and ".join(f"{share:.1%}" for share in dense["active"])
            rows.append([label(actor), active, *rates(ours), dense["rate"], *rates(ours, dense["rate"])])
        self._show_with_means(["actor", "hidden units active", *RATES, "torch, states/s", *RATIOS], rows)

    def irsim(self) -> None:
        """Beside IR-SIM's step alone, in the same world with as many beams, on one core"""
        rival = time_rival("time_irsim", self._first, self._options.seconds)
        rows = []
        for actor in self._options.actors:
            ours = self._on_one_core.get(actor) or self._repeated(actor, self._options.episodes)
            rows.append([label(actor), *rates(ours), rival["rate"], *rates(ours, rival["rate"])])
        self._show_with_means(["actor", *RATES, f"IR-SIM {rival['version']}, steps/s", *RATIOS], rows)
        print(f"\nIR-SIM's bins are {rival['bin_error_m'] * 1000:.0f} mm from ours at the same poses (median).")

    def ros(self) -> None:
        """Through the ROS nodes, with the built-in simulator, on all cores"""
        time_nodes(self._first, 1)  # The first launch may have to build the workspace.
        timing = middle([time_nodes(self._first, self._options.ros_episodes) for _ in range(self._options.repeats)])
        show(["actor", "episodes", *RATES], [[label(self._first), self._options.ros_episodes, *rates(timing)]])

    def workers(self) -> None:
        """Scaling with workers, on all cores"""
        options = self._options
        counts = sorted({1, *options.workers})
        rounds = [
            [time_fast_path(self._first, options.episodes, count, one_core=False) for count in counts]
            for _ in range(options.repeats)
        ]
        timings = [middle(samples) for samples in zip(*rounds)]
        rows = [
            [label(self._first), count, *rates(each), *(a / b for a, b in zip(rates(each), rates(timings[0])))]
            for count, each in zip(counts, timings)
        ]
        show(["actor", "workers", *RATES, *RATIOS], rows)

    def size(self) -> None:
        """Time and memory by number of episodes, on one core"""
        timings = [self._repeated(self._first, episodes) for episodes in self._options.sizes]
        rows = [
            [label(self._first), episodes, each.stepping_s, each.process_s, each.peak_mb]
            for episodes, each in zip(self._options.sizes, timings)
        ]
        for row, each in zip(rows, timings):
            row += [each.stepping_s / timings[0].stepping_s, each.process_s / timings[0].process_s]
        show(["actor", "episodes", "s, stepping", "s, with start-up", "peak MB", *RATIOS], rows)

    def _repeated(self, actor: Path, episodes: int) -> Timing:
        return middle([time_fast_path(actor, episodes) for _ in range(self._options.repeats)])

    @staticmethod
    def _show_with_means(headings: list[str], rows: list[list[Any]]) -> None:
        means = [geometric_mean(row[column] for row in rows) for column in (-2, -1)]
        show(headings, [*rows, ["geometric mean", *[""] * (len(headings) - 3), *means]])


SECTIONS = ("torch", "irsim", "ros", "workers", "size")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("actors", nargs="*", type=Path, help="Actor files; else the demo. Sections after irsim use the first")
    add("--sections", nargs="+", choices=SECTIONS, default=SECTIONS, help="What to measure; else all")
    add("--episodes", type=positive, default=30_000, help="For torch, irsim and workers: %(default)s")
    add("--ros-episodes", type=positive, default=50, help="For ros: %(default)s")
    add("--sizes", nargs="+", type=positive, default=[10_000, 100_000], help="Episodes for size: %(default)s")
    counts = sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})
    add("--workers", nargs="+", type=positive, default=counts, help="Counts for workers: %(default)s")
    add("--seconds", type=positive, default=3, help="How long to time torch and IR-SIM: %(default)s")
    add("--repeats", type=positive, default=3, help="Each evaluation's figure is the median of: %(default)s")
    options = parser.parse_args(argv)
    options.actors = [actor.absolute() for actor in options.actors or DEMO_DIR.glob("*_actor.pth")]
    return options


def machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "numba", "numpy"))
    return (
        f"{named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start; Python {platform.python_version()}, {versions}"
    )


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    print(
        f"{machine()}.\nBuilt-in simulator, {options.episodes:,} episodes unless stated, median of {options.repeats}."
    )
    try:
        for actor in options.actors:
            time_fast_path(actor, 1)  # Compiles the kernels, and finds a bad file before any long wait.
    except NotMeasured as error:
        print(f"NOT MEASURED. {error}")
        return 1
    benchmark, missing = Benchmark(options), False
    for name in options.sections:
        section = getattr(benchmark, name)
        print(f"\n## {section.__doc__}\n", flush=True)
        try:
            section()
        except NotMeasured as error:
            print(f"NOT MEASURED. {error}")
            missing = True
    return int(missing)


if __name__ == "__main__":
    sys.exit(main())
