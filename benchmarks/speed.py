"""Measure the evaluator's speed. Every comparison is a ratio of figures from this one run. For Linux.

The evaluator's figure is the whole of `velodyne-eval run --no-report`: scenarios, simulator, actor, episodes and
trajectories. It is given twice. "Stepping" runs from the loaded actor to the last episode on disk. "With start-up"
is the whole process, so it adds the imports and the loading of the checkpoint. Except in the section `cold`, the
kernels are compiled before any timing. Reading them from the cache counts as stepping, so a run of few episodes looks
slow.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
import tempfile
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean, median
from typing import Callable, Iterable, NamedTuple, Sequence, TypeVar

from courses import barn_study, listed_study, make_clone, time_study
from large_maps import office
from large_worlds import cube, scanned_room, warehouse
from speed_runs import (
    STUDY_METHODS,
    ForwardTiming,
    IrSimTiming,
    NotMeasured,
    Timing,
    TorchTiming,
    time_fast_path,
    time_first_run_s,
    time_import_s,
    time_long_runs_s,
    time_nodes,
    time_rival,
    time_skills_s,
    time_study_s,
)

from velodyne_eval.data import DEMO_DIR

Result = TypeVar("Result")
OtherResult = TypeVar("OtherResult")


class Architecture(NamedTuple):
    hidden_widths: tuple[int, ...]
    activation: str


SECTIONS = (
    "torch",
    "networks",
    "worlds",
    "lidar",
    "answer",
    "cold",
    "dwa",
    "skills",
    "study",
    "courses",
    "irsim",
    "ros",
    "workers",
    "size",
)
TORCH_BATCH = 1024
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
NETWORKS = (
    Architecture((800, 600), "tanh"),
    Architecture((400, 300), "relu"),
    Architecture((256, 256, 256), "silu"),
    Architecture((64, 64), "tanh"),
    Architecture((384,), "elu"),
)


def figure(value: float) -> str:
    """Write a number with two decimals, or with none from 100 on."""
    return f"{value:,.2f}" if value < 100 else f"{value:,.0f}"


def spread(samples: Iterable[float]) -> str:
    """Write the median of the samples, and their range."""
    ordered = sorted(samples)
    style = ",.2f" if ordered[0] < 100 else ",.0f"
    return f"{median(ordered):{style}} ({ordered[0]:{style}} to {ordered[-1]:{style}})"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def label(actor: Path) -> str:
    return f"{actor.parent.name}/{actor.name}"


def geometric_means(ratios_by_actor: Sequence[Sequence[float]]) -> list[float]:
    """Return the geometric mean over the actors for each repeat."""
    return [geometric_mean(ratios) for ratios in zip(*ratios_by_actor)]


class Benchmark:
    """Each public method measures and prints one section, and its docstring is the section's title."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._actor: Path = options.actors[0]
        self._time_actor = partial(time_fast_path, self._actor, options.episodes)

    def torch(self) -> None:
        """Beside torch's dense forward pass alone, at batch 1,024, on one core"""
        rows = []
        stepping_ratios = []
        process_ratios = []
        for actor in self._options.actors:
            pairs = self._in_pairs(
                partial(time_fast_path, actor, self._options.episodes),
                partial(time_rival, TorchTiming, "time_torch", actor, TORCH_BATCH, self._options.seconds),
            )
            stepping_ratios.append([ours.rate / theirs.rate for ours, theirs in pairs])
            process_ratios.append([ours.rate_with_start_up / theirs.rate for ours, theirs in pairs])
            _, first_rival = pairs[0]
            active = " and ".join(f"{share:.1%}" for share in first_rival.active_shares)
            rates = spread(ours.rate for ours, _ in pairs)
            rows.append([label(actor), active, rates, spread(stepping_ratios[-1]), spread(process_ratios[-1])])
        mean_stepping = spread(geometric_means(stepping_ratios))
        mean_process = spread(geometric_means(process_ratios))
        rows.append(["geometric mean", "", "", mean_stepping, mean_process])
        print_table(["actor", "hidden units active", "steps/s", "times torch", "with start-up"], rows)

    def networks(self) -> None:
        """The forward pass alone of other networks, beside torch's, at batch 1,024, on one core"""
        rows = []
        for widths, activation in NETWORKS:
            timing = time_rival(ForwardTiming, "time_forward", widths, activation, TORCH_BATCH, self._options.repeats)
            rows.append([str(widths), activation, spread(timing.ratios)])
        print_table(["hidden widths", "activation", "times torch"], rows)

    def worlds(self) -> None:
        """Large worlds beside small ones, on one core"""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            large_warehouse = warehouse(folder, 200)
            large_map = office(folder, 4000)
            small_map = office(folder, 2000)
            rows = [
                self._world_row(cube(folder, 7), cube(folder, 0)),
                self._world_row(large_warehouse, warehouse(folder, 50)),
                self._world_row(large_map, small_map),
            ]
            rows += [self._world_row(world, Path("reference-v1")) for world in self._options.worlds]
            rows.append(self._movers_row(folder))
            print_table(["world", "beside", "steps/s", "ratio"], rows)
            self._print_distant_goals(folder, large_warehouse)
            self._print_start_up(large_map, small_map)

    def _world_row(self, large: Path, small: Path) -> list[str]:
        play = partial(time_fast_path, self._actor, self._options.episodes // 5)
        rates = self._rate_and_ratio(partial(play, f"--world={large}"), partial(play, f"--world={small}"))
        return [large.stem, small.stem, *rates]

    def _movers_row(self, folder: Path) -> list[str]:
        profile = folder / "movers.yaml"
        profile.write_text("movers: 5")
        rates = self._rate_and_ratio(partial(self._time_actor, f"--profile={profile}"), self._time_actor)
        return ["five movers", "none", *rates]

    def _rate_and_ratio(self, measure: Callable[[], Timing], measure_beside: Callable[[], Timing]) -> list[str]:
        pairs = self._in_pairs(measure, measure_beside)
        rates = spread(timing.rate for timing, _ in pairs)
        ratios = spread(timing.rate / beside.rate for timing, beside in pairs)
        return [rates, ratios]

    def _print_start_up(self, large: Path, small: Path) -> None:
        start_up = partial(time_fast_path, self._actor, 256, "--max-steps=1")
        pairs = self._in_pairs(partial(start_up, f"--world={large}"), partial(start_up, f"--world={small}"))
        seconds = spread(timing.process_s for timing, _ in pairs)
        ratio = spread(timing.process_s / beside.process_s for timing, beside in pairs)
        first, _ = pairs[0]
        print(f"\nStarting in {large.stem}: {seconds} s, {ratio} times {small.stem}, in {first.peak_mb:.0f} MB.")

    def _print_distant_goals(self, folder: Path, world: Path) -> None:
        profile = folder / "far.yaml"
        profile.write_text("goal_offset_m: 200")
        start_up = partial(time_fast_path, self._actor, 256, "--max-steps=1")
        pairs = self._in_pairs(partial(start_up, f"--world={world}", f"--profile={profile}"), start_up)
        ratio = spread(far.process_s / usual.process_s for far, usual in pairs)
        first_far, _ = pairs[0]
        print(f"\n256 goals anywhere in {world.stem}: {ratio} times the usual start-up, in {first_far.peak_mb:.0f} MB.")

    def lidar(self) -> None:
        """The lidar's two hardest cases, beside the reference's world and profile, on one core"""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            profile = folder / "high.yaml"
            profile.write_text("min_height_m: 0.05")  # So low that every rising ring can count.
            rates = self._rate_and_ratio(partial(self._time_actor, f"--profile={profile}"), self._time_actor)
            rows = [["min_height_m: 0.05", "-0.2", *rates], self._world_row(scanned_room(folder), Path("reference-v1"))]
            print_table(["case", "beside", "steps/s", "ratio"], rows)

    def answer(self) -> None:
        """1,000 episodes with their report, beside `import torch`, on one core"""
        pairs = self._in_pairs(partial(time_fast_path, self._actor, 1000, report=True), time_import_s)
        seconds = spread(ours.process_s for ours, _ in pairs)
        ratios = spread(ours.process_s / import_s for ours, import_s in pairs)
        print_table(["actor", "s", "times the import"], [[label(self._actor), seconds, ratios]])

    def dwa(self) -> None:
        """DWA beside the actor, on one core"""
        time_dwa = partial(time_fast_path, "dwa", self._options.episodes // 5)
        time_dwa()  # Compiles it.
        rates = self._rate_and_ratio(time_dwa, partial(time_fast_path, self._actor, self._options.episodes // 5))
        print_table(["beside", "steps/s", "ratio"], [[label(self._actor), *rates]])

    def cold(self) -> None:
        """The first 1,000 episodes after an install, with their report, on all cores, beside `import torch`"""
        pairs = self._in_pairs(partial(time_first_run_s, self._actor, 1000), time_import_s)
        seconds = spread(first_run_s for first_run_s, _ in pairs)
        ratios = spread(first_run_s / import_s for first_run_s, import_s in pairs)
        print_table(["actor", "s", "times the import"], [[label(self._actor), seconds, ratios]])

    def skills(self) -> None:
        """All ten skills with their page, on all cores, beside `import torch`"""
        time_skills_s(self._actor)  # Compiles DWA.
        pairs = self._in_pairs(partial(time_skills_s, self._actor), time_import_s)
        seconds = spread(skills_s for skills_s, _ in pairs)
        ratios = spread(skills_s / import_s for skills_s, import_s in pairs)
        print_table(["actor", "s", "times the import"], [[label(self._actor), seconds, ratios]])

    def study(self) -> None:
        """A study of 108 runs of 500 episodes, beside the same steps in long runs, each on one core"""
        actors = (self._options.actors * STUDY_METHODS)[:STUDY_METHODS]
        pairs = self._in_pairs(partial(time_study_s, actors), partial(time_long_runs_s, actors))
        seconds = spread(study_s for study_s, _ in pairs)
        ratios = spread(study_s / long_runs_s for study_s, long_runs_s in pairs)
        print_table(["s", "times the long runs"], [[seconds, ratios]])

    def courses(self) -> None:
        """Studies of many courses with one episode each, on all cores, beside `import torch`"""
        count = self._options.courses
        fewer = max(count // 10, 1)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            clone = self._options.barn or make_clone(folder / "clone", count)
            pooled = barn_study(clone, folder / "many", count)
            small = barn_study(clone, folder / "few", fewer)
            listed = listed_study(pooled, self._actor)
            time_study(small)  # Compiles the planners and the footprint's contact.
            rows = []
            for title, path in (("two planners, in one column", pooled), ("one actor, with a page for each", listed)):
                pairs = self._in_pairs(partial(time_study, path), time_import_s)
                seconds = spread(study.process_s for study, _ in pairs)
                ratios = spread(study.process_s / import_s for study, import_s in pairs)
                rows.append([f"{count} courses: {title}", seconds, ratios])
            print_table(["BARN" if self._options.barn else "like BARN", "s", "times the import"], rows)
            sizes = self._in_pairs(partial(time_study, pooled), partial(time_study, small))
        times = spread(many.process_s / few.process_s for many, few in sizes)
        memory = spread(many.peak_mb / few.peak_mb for many, few in sizes)
        peak_mb = max(many.peak_mb for many, _ in sizes)
        print()
        row = [f"{count} beside {fewer}", times, memory, figure(peak_mb)]
        print_table(["courses", "times as long", "times the memory", "peak MB"], [row])

    def irsim(self) -> None:
        """Beside IR-SIM's step alone, in the same world with as many beams, on one core"""
        time_irsim = partial(time_rival, IrSimTiming, "time_irsim", self._actor, self._options.seconds)
        pairs = self._in_pairs(self._time_actor, time_irsim)
        ratios = spread(ours.rate / theirs.rate for ours, theirs in pairs)
        _, rival = pairs[0]
        print_table(["actor", f"times IR-SIM {rival.version}"], [[label(self._actor), ratios]])
        print(f"\nIR-SIM's bins are {rival.bin_error_m * 1000:.0f} mm from ours at the same poses (median).")

    def ros(self) -> None:
        """Through the ROS nodes, with the built-in simulator, on all cores"""
        time_nodes(self._actor, 1)  # The first launch may have to build the workspace.
        timings = [time_nodes(self._actor, self._options.ros_episodes) for _ in range(self._options.repeats)]
        print_table(["actor", "steps/s"], [[label(self._actor), spread(timing.rate for timing in timings)]])

    def workers(self) -> None:
        """Scaling with workers, on all cores"""
        counts = sorted({1, *self._options.workers})
        series = self._in_turns([partial(self._time_actor, f"--workers={count}", one_core=False) for count in counts])
        with_one_worker = series[0]
        rows = []
        for count, timings in zip(counts, series):
            ratios = spread(timing.rate / alone.rate for timing, alone in zip(timings, with_one_worker))
            rows.append([str(count), ratios])
        print_table(["workers", "times one"], rows)

    def size(self) -> None:
        """Time and memory by number of episodes, on one core"""
        sizes = self._options.sizes
        series = self._in_turns([partial(time_fast_path, self._actor, episodes) for episodes in sizes])
        rows = []
        for episodes, timings in zip(sizes, series):
            seconds = spread(timing.process_s for timing in timings)
            peak_mb = max(timing.peak_mb for timing in timings)
            rows.append([f"{episodes:,}", seconds, figure(peak_mb)])
        print_table(["episodes", "s, with start-up", "peak MB"], rows)

    def _in_pairs(
        self, first: Callable[[], Result], second: Callable[[], OtherResult]
    ) -> list[tuple[Result, OtherResult]]:
        """Repeat two measurements. They alternate, so that a machine whose speed drifts moves both alike."""
        return [(first(), second()) for _ in range(self._options.repeats)]

    def _in_turns(self, measurements: Sequence[Callable[[], Result]]) -> list[list[Result]]:
        """Repeat any number of measurements in turns, and return the series of results of each."""
        series: list[list[Result]] = [[] for _ in measurements]
        for _ in range(self._options.repeats):
            for measure, results in zip(measurements, series):
                results.append(measure())
        return series


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    worker_counts = sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})
    add = parser.add_argument
    add("actors", nargs="*", type=Path, help="Actor files; else the demo. Sections after torch use the first")
    add("--worlds", nargs="+", type=Path, default=[], help="More for worlds, each beside the reference world")
    add("--sections", nargs="+", choices=SECTIONS, default=SECTIONS, help="What to measure; else all")
    add("--episodes", type=positive, default=30_000, help="For most sections: %(default)s")
    add("--ros-episodes", type=positive, default=50, help="For ros: %(default)s")
    add("--sizes", nargs="+", type=positive, default=[10_000, 100_000], help="Episodes for size: %(default)s")
    add("--courses", type=int, choices=range(1, 301), metavar="N", default=50, help="For courses: %(default)s")
    add("--barn", type=Path, help="A clone of the-barn-challenge for courses; else it makes courses like those")
    add("--workers", nargs="+", type=positive, default=worker_counts, help="Counts for workers: %(default)s")
    add("--seconds", type=positive, default=3, help="How long to time torch and IR-SIM: %(default)s")
    add("--repeats", type=positive, default=5, help="Each figure is the median, with the range, of: %(default)s")
    add("--avx2", action="store_true", help="Hold our kernels and torch to AVX2, on a processor that has more")
    options = parser.parse_args(argv)
    options.actors = [actor.absolute() for actor in options.actors or DEMO_DIR.glob("*_actor.pth")]
    return options


def describe_machine() -> str:
    model_line = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_line[1] if model_line else platform.machine()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "numba", "numpy"))
    return (
        f"{processor}, {len(os.sched_getaffinity(0))} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start; Python {platform.python_version()}, {versions}"
    )


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    if options.avx2:
        os.environ.update(AVX2_ONLY)  # Everything that is timed runs in a process of its own, which inherits this.
    print(f"{describe_machine()}{', held to AVX2' if options.avx2 else ''}.")
    print(f"Built-in simulator, {options.episodes:,} episodes unless stated, median of {options.repeats}.")
    try:
        for actor in options.actors:
            time_fast_path(actor, 1)  # Compiles the kernels, and finds a bad file before any long wait.
    except NotMeasured as error:
        print(f"NOT MEASURED. {error}")
        return 1
    benchmark = Benchmark(options)
    missing = False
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
