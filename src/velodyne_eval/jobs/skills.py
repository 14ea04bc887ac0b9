"""`skills`: give a policy a driving test, beside DWA and any stored results."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Sequence

from velodyne_eval.analysis.comparability import profile_differences
from velodyne_eval.analysis.skill_scores import Driver, is_of_skills
from velodyne_eval.analysis.skills_result import judge_skills
from velodyne_eval.analysis.unfinished import UnfinishedRun, open_run
from velodyne_eval.config.merge import Layer
from velodyne_eval.config.skills_specs import POLICY_RUN, SkillsSpecs, read_requirement, skills_specs
from velodyne_eval.errors import EvalError, ExitCode, InputError
from velodyne_eval.execution.executor import Executor, PendingRun
from velodyne_eval.execution.junit_file import claim_junit
from velodyne_eval.jobs.folder import JobResult, claim_folder, play_until_one_fails
from velodyne_eval.report.exports import FIGURES, FORMATS, TEXT_FORMATS, export
from velodyne_eval.report.junit import write_gates, write_unfinished
from velodyne_eval.report.skills_report import skills_gates, skills_report, unfinished_skills
from velodyne_eval.report.wording import policy_name
from velodyne_eval.rollout.rehearsals import compile_ahead
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.files import RECORD
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.skill_set import NAME

STEM = "skills"
_MOST_BESIDE = 4  # With the policy, a baseline and DWA, that is as many as a figure has colours.
_SET_BY_THE_SKILLS = "time_limit_s", "step_s", "max_steps"  # These follow from the policy's own speed and step.


@dataclass(frozen=True)
class SkillsRequest:
    """What `skills` was asked for."""

    flags: Layer  # The settings of the policy's run.
    folder: Path
    beside: Sequence[Path] = ()  # The output folders of earlier invocations, as is the baseline.
    baseline: Path | None = None
    requirements: Sequence[str] = ()
    junit: Path | None = None
    figures: bool = False
    episodes_to_show: Sequence[int] = ()


def skills(request: SkillsRequest, stop: Stop) -> JobResult:
    """Play the skills, or go on with them, and write the result. Bad input raises before anything is played."""
    folder = request.folder
    if request.junit:
        claim_junit(request.junit, folder)
    compile_ahead(with_dwa=True)
    specs = stop.await_work("Laying out the courses", partial(skills_specs, request.flags, folder))
    requirements = [read_requirement(text, specs.policy.profile) for text in request.requirements]
    for episode in request.episodes_to_show:
        if not 0 <= episode < specs.policy.plan.episodes:
            raise InputError(f"There is no episode {episode}. They run from 0 to {specs.policy.plan.episodes - 1}.")
    stored = _stored_runs(request, specs.policy.profile)

    with closing(Executor(stop)) as executor, claim_folder(folder, f"{STEM}.json"):
        pending = _pending_runs(specs, executor)
        for figure in (folder / FIGURES).glob("skill_*"):  # They are of the last result, which is being replaced.
            figure.unlink()
        export(unfinished_skills(None, None), folder, STEM, TEXT_FORMATS)
        error = play_until_one_fails(executor.execute_all(pending))
        runs = [open_run(spec.output) for spec in specs if spec and spec.output]
        for run in runs:
            if isinstance(run, UnfinishedRun):
                return _end_unfinished(request, run, error)

        played = [run for run in runs if isinstance(run, Run)]
        own, dwa, others = _drivers(specs.policy.settings.label or _name(played[0]), played, stored)
        baseline = others.pop() if request.baseline else None
        result = judge_skills(own, dwa, others, baseline, requirements)
        document = skills_report(result, folder, request.episodes_to_show)
        export(document, folder, STEM, FORMATS if request.figures else TEXT_FORMATS)
        if request.junit:
            write_gates(request.junit, own.run.record, skills_gates(result), "\n".join(document.headline))
    return JobResult(result.exit_code, document, folder)


def _stored_runs(request: SkillsRequest, profile: Profile) -> list[tuple[Path, Run]]:
    """Read the results that are to stand beside the policy's, and lastly the baseline."""
    if len(request.beside) > _MOST_BESIDE:
        raise InputError(f"At most {_MOST_BESIDE} stored results can stand beside a policy.")
    beside = [folder for folder in dict.fromkeys(request.beside) if folder != request.baseline]
    folders = [*beside, *([request.baseline] if request.baseline else [])]
    stored = [(folder, _stored_run(folder, request.folder)) for folder in folders]
    if request.baseline:
        _require_same_task(profile, *stored[-1])
    return stored


def _stored_run(folder: Path, output: Path) -> Run:
    if folder.resolve() == output.resolve():
        raise InputError(f"{folder} is also the output folder, which is about to be replaced. Give another --output.")
    if not (folder / POLICY_RUN / RECORD).is_file():
        raise InputError(f"{folder} is not the output folder of `velodyne-eval skills`: it has no {POLICY_RUN}.")
    run = Run(folder / POLICY_RUN)
    if run.record.status is not Status.COMPLETE:
        raise InputError(f"The skills in {folder} are {run.record.status.value}. Finish them with the same command.")
    if not is_of_skills(run):
        raise InputError(f"{folder} has the courses of {run.record.world.name}, not of {NAME}. Make it again.")
    return run


def _require_same_task(profile: Profile, folder: Path, baseline: Run) -> None:
    theirs = baseline.record.profile
    keys = [key for key in profile.differences(theirs, task_only=True) if key not in _SET_BY_THE_SKILLS]
    if keys:
        listed = "; ".join(difference.text for difference in profile_differences(profile, theirs, keys))
        raise InputError(f"The baseline {folder} had another robot or other rules: they differ in {listed}.")


def _pending_runs(specs: SkillsSpecs, executor: Executor) -> list[PendingRun]:
    """Return the runs that are still to be played. A policy that is rejected refuses the job."""
    checked = [executor.check(spec) for spec in specs if spec]
    pending = [run for run in checked if isinstance(run, PendingRun)]
    for run in pending:
        if run.rejection:
            raise run.rejection
    return pending


def _end_unfinished(request: SkillsRequest, run: UnfinishedRun, error: EvalError | None) -> JobResult:
    document = unfinished_skills(run, error)
    export(document, request.folder, STEM, TEXT_FORMATS)
    if request.junit:
        write_unfinished(request.junit, " ".join(document.headline))
    return JobResult(ExitCode.INCOMPLETE, document, request.folder)


def _drivers(own_name: str, played: list[Run], stored: list[tuple[Path, Run]]) -> tuple[Driver, Driver, list[Driver]]:
    """Return the policy, DWA and the stored results, each under a name of its own."""
    own = Driver(own_name, played[0])
    dwa = Driver("DWA", played[1]) if len(played) > 1 else own
    others: list[Driver] = []
    for folder, run in stored:
        taken = {driver.name for driver in (own, dwa, *others)}
        name = _name(run)
        while name in taken:
            name += f" in {folder.name}"
        others.append(Driver(name, run))
    return own, dwa, others


def _name(run: Run) -> str:
    record = run.record
    if record.label or record.policy in ("checkpoint", "code"):
        return policy_name(record)
    return {"dwa": "DWA", "demo": "the DEMO actor"}.get(record.policy, record.policy)
