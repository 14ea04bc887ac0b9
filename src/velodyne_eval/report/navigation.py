"""The links at the top of a page: back to the page that leads to it, and on to its exports."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence
from urllib.parse import quote

from velodyne_eval.report.document import Link

_EXPORT_NAMES = {".csv": "CSV", ".json": "JSON", ".md": "Markdown", ".tex": "LaTeX"}


class _Home(NamedTuple):
    """Where a kind of job keeps runs within its output folder."""

    job: str  # Also the stem of its files.
    runs: str  # A pattern of their folders.


_HOMES = (
    _Home("study", "runs/*"),
    _Home("ranking", "validation/*"),
    _Home("ranking", "test"),
    _Home("skills", "runs/*"),
    _Home("confirmation", "gazebo*"),
)


class Navigation(NamedTuple):
    """Where a page leads, apart from the links in its tables."""

    back: Link | None = None
    exports: Sequence[Link] = ()
    figures: Sequence[Link] = ()


def link_back(job: str, levels_up: int = 0) -> Link:
    """Link to a job's page, which is in the same folder or so many levels above it."""
    return Link(f"Back to the {job}", f"./{'../' * levels_up}{quote(job)}.html")


def link_to_job(run_folder: Path) -> Link | None:
    """Link from a run's folder to the page of the job that keeps the run, if there is one."""
    run_folder = run_folder.absolute()
    for job, runs in _HOMES:
        levels_up = len(Path(runs).parts)
        if run_folder.match(runs) and run_folder.joinpath(*[".."] * levels_up, f"{job}.json").is_file():
            return link_back(job, levels_up)
    return None


def navigation_to(files: Sequence[Path], back: Link | None) -> Navigation:
    """Link to the files that were written with a page. Their paths start from its folder."""
    exports = []
    figures = []
    for file in files:
        address = f"./{quote(file.as_posix())}"
        if file.suffix in _EXPORT_NAMES:
            exports.append(Link(_EXPORT_NAMES[file.suffix], address))
        else:
            figures.append(Link(file.name, address))
    return Navigation(back, exports, sorted(figures))
