"""Choose among checkpoints on validation scenarios, then measure the winner on others."""

from __future__ import annotations

import logging
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from velodyne_eval.analysis.ranking import NOT_EVALUATED, Candidate, order_candidates, summarise_ranking
from velodyne_eval.config.merge import Layer
from velodyne_eval.config.ranking_plans import CandidateFile, RankingPlan, Stage, plan_ranking
from velodyne_eval.errors import CheckpointRejected, EvalError, InputError, Interrupted, error_for
from velodyne_eval.execution.executor import Executor
from velodyne_eval.execution.start import new_output_folder
from velodyne_eval.jobs.folder import JobResult, claim_folder
from velodyne_eval.policy.checkpoint import policy_changes
from velodyne_eval.policy.loader import CHECKPOINT_SUFFIXES, CRITIC_SUFFIX
from velodyne_eval.report.exports import FORMATS, export
from velodyne_eval.report.ranking_report import ranking_report
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status
from velodyne_eval.text import natural_order, printable

STEM = "ranking"


def rank(source: Path, flags: Layer, test_flags: Layer, stop: Stop) -> JobResult:
    """Rank every checkpoint in and below a folder, and test the best."""
    files = [CandidateFile(str(path.relative_to(source)), path) for path in checkpoint_files(source)]
    if not files:
        raise InputError(f"{source} holds no actor, expected {', '.join(CHECKPOINT_SUFFIXES)}. Critics do not count.")
    with open_ranking(source, flags, test_flags, stop) as ranking:
        try:
            for file in files:
                ranking.enter(file)
        except EvalError as error:
            ranking.leave_out(files[len(ranking.candidates) :])
            return ranking.finish(error)
        return ranking.finish(None)


def checkpoint_files(folder: Path, recursive: bool = True) -> list[Path]:
    """List every file that may hold an actor, but no critic or hidden file, with numbered names in their order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the checkpoints.")
    files = []
    for path in folder.glob("**/*" if recursive else "*"):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix in CHECKPOINT_SUFFIXES and not (hidden or path.name.endswith(CRITIC_SUFFIX) or path.is_dir()):
            files.append(path)
    return sorted(files, key=natural_order)


@contextmanager
def open_ranking(source: Path, flags: Layer, test_flags: Layer, stop: Stop) -> Iterator[Ranking]:
    """Plan a ranking of the files in `source`, and hold its folder and its executor for a block."""
    plan = plan_ranking(source, flags, test_flags, f"{STEM}.json", stop)
    folder = Path(plan.validation.settings.output or new_output_folder(Path.cwd()))
    own_file = f"{STEM}.json" if plan.resuming else None
    with claim_folder(folder, own_file), closing(Executor(stop, quiet=True)) as executor:
        ranking = Ranking(plan, folder, executor, stop)
        if not plan.resuming:
            ranking.save(["json"])
        yield ranking


class Ranking:
    """A ranking in progress. Files are entered one at a time, and `finish` tests the best."""

    def __init__(self, plan: RankingPlan, folder: Path, executor: Executor, stop: Stop) -> None:
        self.plan = plan
        self.folder = folder
        self.candidates: list[Candidate] = []
        self._executor = executor
        self._stop = stop
        self._files: dict[Path, CandidateFile] = {}
        self._code_digests: dict[str, str] = {}
        self._test: Candidate | None = None
        self._error: EvalError | None = None

    @property
    def leader(self) -> CandidateFile | None:
        """The best file so far, if any has a score."""
        ordered = order_candidates(self.candidates)
        return self._files[ordered[0].path] if ordered else None

    def enter(self, file: CandidateFile) -> None:
        """Evaluate one file. One that is rejected or has invalid episodes is only listed; a run cut short raises."""
        self._files[file.path] = file
        candidate = self._evaluate(self.plan.validation, file, f"validation/{len(self.candidates) + 1:04}")
        self._require_same_code(candidate)
        self.candidates.append(candidate)
        success = candidate.success
        news = f"{success.count:,} of {success.of:,} goals" if success else candidate.status
        logging.getLogger(__name__).info(printable(f"{file.name}: {news}"))
        if candidate.status in (Status.INCOMPLETE, Status.BLOCKED):
            raise _error_of(candidate)

    def leave_out(self, files: Sequence[CandidateFile]) -> None:
        """List files that the ranking did not get to."""
        self.candidates += [Candidate(file.name, file.path, NOT_EVALUATED) for file in files]

    def finish(self, error: EvalError | None) -> JobResult:
        """Test the leader, unless `error` has cut the validation short, and write every export."""
        self._error = error
        if error is None:
            try:
                self._test_leader()
            except EvalError as failure:
                self._error = failure
        if isinstance(self._error, InputError) and self.plan.resuming:
            raise self._error  # A damaged or changed run, for which nothing that the ranking holds is touched.
        return self.save(FORMATS)

    def save(self, formats: Iterable[str]) -> JobResult:
        """Write the ranking as it stands."""
        result = summarise_ranking(self.candidates, self._test, self._error)
        document = ranking_report(result, self.folder, self.plan.stored_settings().model_dump())
        export(document, self.folder, STEM, formats)
        return JobResult(result.exit_code, document, self.folder)

    def _require_same_code(self, candidate: Candidate) -> None:
        """Raise `Interrupted` if the user's code has been edited since an earlier file was scored with it."""
        checkpoint = candidate.record.checkpoint if candidate.record else None
        if not (checkpoint and self.plan.validation.settings.code):
            return
        for name, digest in {**checkpoint.companions, **(checkpoint.own_files or {})}.items():
            if self._code_digests.setdefault(name, digest) != digest:
                raise Interrupted(f"Your code was edited while the ranking was going ({name}). Start a new ranking.")

    def _test_leader(self) -> None:
        ordered = order_candidates(self.candidates)
        if self.candidates and all(candidate.status == Status.REJECTED for candidate in self.candidates):
            raise CheckpointRejected("Every file was rejected.")
        if not ordered:
            raise Interrupted("No checkpoint has a complete run.")
        leader = ordered[0]
        self._test = self._evaluate(self.plan.test, self._files[leader.path], "test")
        if self._test.status in (Status.INCOMPLETE, Status.BLOCKED, Status.INVALID):
            raise _error_of(self._test)
        if not _is_same_policy(leader, self._test):
            raise Interrupted(f"{leader.path} changed before it was tested. While training runs, use `watch`.")

    def _evaluate(self, stage: Stage, file: CandidateFile, subfolder: str) -> Candidate:
        self._stop.check()
        record, folder = self._executor.execute(stage.spec(file, self.folder / subfolder))
        run = Run(folder) if record.status is Status.COMPLETE else None
        reason = record.reason.replace(f"{file.path}: ", "")
        return Candidate(file.name, file.path, record.status.value, reason, record, folder, run)


def _is_same_policy(validated: Candidate, tested: Candidate) -> bool:
    if not (validated.record and validated.record.checkpoint and tested.record and tested.record.checkpoint):
        return False
    return not policy_changes(validated.record.checkpoint, tested.record.checkpoint)


def _error_of(candidate: Candidate) -> EvalError:
    assert candidate.record
    message = f"The run of {candidate.name} is {candidate.status}. {candidate.reason}"
    return error_for(candidate.record.exit_code, message)
