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
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, Callable, Iterable, Sequence

from large_worlds import cube, warehouse
from speed_runs import (
    NotMeasured,
    keep_to_one_core,
    time_fast_path,
    time_import_s,
    time_long_runs_s,
    time_nodes,
    time_study_s,
)

from velodyne_eval.data import DEMO_DIR

TORCH_BATCH = 1024
NETWORKS = ((800, 600), "tanh"), ((400, 300), "relu"), ((256, 256, 256), "silu"), ((64, 64), "tanh"), ((384,), "elu")


def _call_rival(name: str, *arguments: Any) -> dict[str, Any]:
    import speed_rivals

    return dict(getattr(speed_rivals, name)(*arguments)._asdict())


def time_rival(name: str, *arguments: Any) -> dict[str, Any]:
    """In a process of its own. This one must stay small, because a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_to_one_core) as pool:
        return pool.submit(_call_rival, name, *arguments).result()


def spread(samples: Iterable[float]) -> str:
    """The median, and the range."""
    ordered = sorted(samples)
    style = ",.2f" if ordered[0] < 100 else ",.0f"
    return f"{median(ordered):{style}} ({ordered[0]:{style}} to {ordered[-1]:{style}})"


def show(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    def cell(value: Any) -> str:
        return value if isinstance(value, str) else f"{value:,.{2 if isinstance(value, float) and value < 100 else 0}f}"

    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def label(actor: Path) -> str:
    return f"{actor.parent.name}/{actor.name}"


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._first = options, options.actors[0]

    def torch(self) -> None:
        """Beside torch's dense forward pass alone, at batch 1,024, on one core"""
        options, rows, ratios = self._options, [], []
        for actor in options.actors:
            ours, dense = self._in_turns(
                partial(time_fast_path, actor, options.episodes),
                partial(time_rival, "time_torch", actor, TORCH_BATCH, options.seconds),
            )
            ratios.append([(a.rate / b["rate"], a.rate_with_start_up / b["rate"]) for a, b in zip(ours, dense)])
            active = " and ".join(f"{share:.1%}" for share in dense[0]["active"])
            rows.append([label(actor), active, spread(each.rate for each in ours), *map(spread, zip(*ratios[-1]))])
        means = [[geometric_mean(column) for column in zip(*turn)] for turn in zip(*ratios)]
        rows.append(["geometric mean", "", "", *map(spread, zip(*means))])
        show(["actor", "hidden units active", "steps/s", "times torch", "with start-up"], rows)

    def networks(self) -> None:
        """The forward pass alone of other networks, beside torch's, at batch 1,024, on one core"""
        timings = (time_rival("time_forward", *each, TORCH_BATCH, self._options.repeats) for each in NETWORKS)
        rows = [[str(widths), kind, spread(timing["ratios"])] for (widths, kind), timing in zip(NETWORKS, timings)]
        show(["hidden widths", "activation", "times torch"], rows)

    def worlds(self) -> None:
        """Large worlds beside small ones, on one core"""
        options, rows = self._options, []
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            pairs = [[cube(folder, 7), cube(folder, 0)], [warehouse(folder, 200), warehouse(folder, 50)]]
            for pair in [*pairs, *([world, Path("reference-v1")] for world in options.worlds)]:
                runs = (partial(time_fast_path, self._first, options.episodes // 5, f"--world={each}") for each in pair)
                large, small = self._in_turns(*runs)
                rates = spread(each.rate for each in large), spread(a.rate / b.rate for a, b in zip(large, small))
                rows.append([pair[0].stem, pair[1].stem, *rates])
            (folder / "movers.yaml").write_text("movers: 5")
            play = partial(time_fast_path, self._first, options.episodes)
            moving, still = self._in_turns(partial(play, f"--profile={folder / 'movers.yaml'}"), play)
            rates = spread(each.rate for each in moving), spread(a.rate / b.rate for a, b in zip(moving, still))
            show(["world", "beside", "steps/s", "ratio"], [*rows, ["five movers", "none", *rates]])
            (folder / "far.yaml").write_text("goal_offset_m: 200")
            flags = f"--world={pairs[1][0]}", f"--profile={folder / 'far.yaml'}"
            far, usual = self._in_turns(
                *(partial(time_fast_path, self._first, 256, "--max-steps=1", *f) for f in (flags, ()))
            )
        ratio = spread(a.process_s / b.process_s for a, b in zip(far, usual))
        print(f"\n256 goals anywhere in warehouse_200: {ratio} times the usual start-up, in {far[0].peak_mb:.0f} MB.")

    def answer(self) -> None:
        """1,000 episodes with their report, beside `import torch`, on one core"""
        ours, imports_s = self._in_turns(partial(time_fast_path, self._first, 1000, report=True), time_import_s)
        ratios = (each.process_s / import_s for each, import_s in zip(ours, imports_s))
        show(
            ["actor", "s", "times the import"],
            [[label(self._first), spread(e.process_s for e in ours), spread(ratios)]],
        )

    def study(self) -> None:
        """A study of 108 runs of 500 episodes, beside the same steps in long runs, each on one core"""
        actors = (self._options.actors * 3)[:3]
        studies, singles = self._in_turns(partial(time_study_s, actors), partial(time_long_runs_s, actors))
        show(["s", "times the long runs"], [[spread(studies), spread(a / b for a, b in zip(studies, singles))]])

    def irsim(self) -> None:
        """Beside IR-SIM's step alone, in the same world with as many beams, on one core"""
        ours, rival = self._in_turns(
            partial(time_fast_path, self._first, self._options.episodes),
            partial(time_rival, "time_irsim", self._first, self._options.seconds),
        )
        ratios = spread(a.rate / b["rate"] for a, b in zip(ours, rival))
        show(["actor", f"times IR-SIM {rival[0]['version']}"], [[label(self._first), ratios]])
        print(f"\nIR-SIM's bins are {rival[0]['bin_error_m'] * 1000:.0f} mm from ours at the same poses (median).")

    def ros(self) -> None:
        """Through the ROS nodes, with the built-in simulator, on all cores"""
        time_nodes(self._first, 1)  # The first launch may have to build the workspace.
        (timings,) = self._in_turns(partial(time_nodes, self._first, self._options.ros_episodes))
        show(["actor", "steps/s"], [[label(self._first), spread(each.rate for each in timings)]])

    def workers(self) -> None:
        """Scaling with workers, on all cores"""
        counts, play = sorted({1, *self._options.workers}), partial(time_fast_path, self._first, self._options.episodes)
        timings = self._in_turns(*(partial(play, f"--workers={count}", one_core=False) for count in counts))
        rows = [[n, spread(a.rate / b.rate for a, b in zip(each, timings[0]))] for n, each in zip(counts, timings)]
        show(["workers", "times one"], rows)

    def size(self) -> None:
        """Time and memory by number of episodes, on one core"""
        sizes = self._options.sizes
        timings = self._in_turns(*(partial(time_fast_path, self._first, episodes) for episodes in sizes))
        rows = [[n, spread(e.process_s for e in each), max(e.peak_mb for e in each)] for n, each in zip(sizes, timings)]
        show(["episodes", "s, with start-up", "peak MB"], rows)

    def _in_turns(self, *measurements: Callable[[], Any]) -> list[tuple[Any, ...]]:
        """The results of each. They alternate, so that a machine whose speed drifts moves them all alike."""
        return list(zip(*([measure() for measure in measurements] for _ in range(self._options.repeats))))


SECTIONS = ("torch", "networks", "worlds", "answer", "study", "irsim", "ros", "workers", "size")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("actors", nargs="*", type=Path, help="Actor files; else the demo. Sections after torch use the first")
    add("--worlds", nargs="+", type=Path, default=[], help="More for worlds, each beside the reference world")
    add("--sections", nargs="+", choices=SECTIONS, default=SECTIONS, help="What to measure; else all")
    add("--episodes", type=positive, default=30_000, help="For most sections: %(default)s")
    add("--ros-episodes", type=positive, default=50, help="For ros: %(default)s")
    add("--sizes", nargs="+", type=positive, default=[10_000, 100_000], help="Episodes for size: %(default)s")
    counts = sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})
    add("--workers", nargs="+", type=positive, default=counts, help="Counts for workers: %(default)s")
    add("--seconds", type=positive, default=3, help="How long to time torch and IR-SIM: %(default)s")
    add("--repeats", type=positive, default=5, help="Each figure is the median, with the range, of: %(default)s")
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
