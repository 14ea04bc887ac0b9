"""Play every run of a study that its folder does not yet hold, and make its tables."""

from __future__ import annotations

import logging
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Iterator, Sequence

from velodyne_eval.analysis.study import StudyEntry, StudyResult, summarise_study
from velodyne_eval.config.merge import Layer
from velodyne_eval.config.spec import RunSpec
from velodyne_eval.config.study_inputs import StudyInputs
from velodyne_eval.config.study_specs import StudyRun, expand_study, profile_text
from velodyne_eval.errors import EvalError, ExitCode, InputError, Interrupted, error_for
from velodyne_eval.execution.executor import Executor, PendingRun, RunResult
from velodyne_eval.jobs.folder import JobResult, claim_folder
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.report.exports import TEXT_FORMATS, export, replacing
from velodyne_eval.report.run_report import run_report
from velodyne_eval.report.study_report import study_report, unfinished_study
from velodyne_eval.rollout.rehearsals import compile_ahead
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.files import REPORT
from velodyne_eval.store.reader import Run

STEM = "study"


def study(path: Path, folder: Path, flags: Layer, stop: Stop) -> JobResult:
    """Make or resume the study that a file describes. Bad input raises, and does so before anything is played."""
    inputs = StudyInputs(path, launch_given=bool(flags.get("scenario_launch")))
    compile_ahead()
    with closing(Executor(stop)) as executor:
        runs = expand_study(inputs, folder, flags, partial(_checkpoint, executor), stop)
        with claim_folder(folder, f"{STEM}.json"):
            unfinished = _unfinished_runs(runs, executor, stop)
            export(unfinished_study(), folder, STEM, TEXT_FORMATS)
            _write_profiles(runs)
            error = _play(executor.execute_all(unfinished), stop)
            entries = [StudyEntry(run.method, run.world, run.condition, run.training_seed, run.folder) for run in runs]
            result = summarise_study(entries, inputs.conditions, error)
            with suppress(InputError):  # A run's folder that cannot be written costs only its link.
                _write_missing_pages(result, stop)
            document = study_report(result, folder)
            export(document, folder, STEM)
    return JobResult(result.exit_code, document, folder)


def _checkpoint(executor: Executor, spec: RunSpec) -> Checkpoint | None:
    """Load a method's file. One that is rejected refuses the study; one that hangs costs only its own cells."""
    policy = executor.share_policy(spec)
    if isinstance(policy, Interrupted):
        return None
    if isinstance(policy, EvalError):
        raise policy
    return policy.checkpoint


def _unfinished_runs(runs: Sequence[StudyRun], executor: Executor, stop: Stop) -> list[PendingRun]:
    """Check every run against what the folder holds, and return those still to be played."""
    specs: dict[Path, RunSpec] = {}
    for run in runs:  # Two conditions may be the same, and then share their runs.
        if run.folder not in specs or not run.spec.settings.no_report:
            specs[run.folder] = run.spec
    unfinished = []
    for spec in specs.values():
        stop.check()
        checked = executor.check(spec)
        if isinstance(checked, PendingRun):
            unfinished.append(checked)
    logging.getLogger(__name__).info("%d of the study's %d runs are to be played.", len(unfinished), len(specs))
    return sorted(unfinished, key=lambda pending: pending.spec.over_ros)  # The quick ones first.


def _write_profiles(runs: Sequence[StudyRun]) -> None:
    """Write the profile files that the runs' own commands name."""
    profiles = {run.spec.settings.profile: run.spec.profile for run in runs}
    for name, profile in profiles.items():
        if isinstance(name, str):
            with replacing(Path(name)) as file:
                file.write(profile_text(profile).encode())


def _write_missing_pages(result: StudyResult, stop: Stop) -> None:
    """Give a brief page to each complete run that has none, so that the study's page can lead to them all."""
    for cell in result.cells.values():
        for entry in cell.entries[: len(cell.records)]:
            if not (stop.reason or (entry.folder / REPORT).is_file()):
                export(run_report(Run(entry.folder), hurried=True), entry.folder, Path(REPORT).stem, ["html"])


def _play(results: Iterator[RunResult], stop: Stop) -> EvalError | None:
    """Go through the runs, and return whatever ended them all. A policy that fails costs only its own cell."""
    try:
        for result in results:
            if result.record.exit_code in (ExitCode.BLOCKED, ExitCode.BAD_INPUT):
                return error_for(result.record.exit_code, result.record.reason)
        stop.check()
    except EvalError as error:
        return error
    return None
