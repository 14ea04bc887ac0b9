"""Choose among checkpoints on validation scenarios, then measure the winner on others."""

from __future__ import annotations

import json
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable

from velodyne_eval.analysis.ranking import NOT_EVALUATED, Candidate, order_candidates, summarise_ranking
from velodyne_eval.config.plan import Plan, make_plan, new_output_folder
from velodyne_eval.config.settings import parse_settings
from velodyne_eval.errors import CheckpointRejected, EvalError, ExitCode, InputError, Interrupted, error_for
from velodyne_eval.jobs.gazebo_pool import Instances
from velodyne_eval.jobs.run import continued, is_finished, run_builtin, run_with
from velodyne_eval.policy.loader import CRITIC_SUFFIX
from velodyne_eval.report.document import Document
from velodyne_eval.report.exports import FORMATS, export
from velodyne_eval.report.ranking_report import ranking_report
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status
from velodyne_eval.store.writer import require_unused
from velodyne_eval.text import natural_order, printable

DEFAULT_EPISODES = 500
STEM = "ranking"
SUFFIXES = ".pth", ".pt", ".zip", ".onnx"
_SHORT_LIVED = "workers", "scheduler", "verbose", "policy"  # Code runs only when the user names it.
_log = logging.getLogger(__name__)


class Ranking:
    """`given` holds the settings of the validation runs, and `for_test` those in which the test run differs."""

    def __init__(self, given: dict[str, Any], for_test: dict[str, Any], stop: Stop) -> None:
        self._stop, self.resuming = stop, bool(given.pop("resume", False))
        if self.resuming:
            given, for_test = _with_stored(given, for_test)
        self._validation = _plan(given, stop)
        settings = self._validation.settings
        if settings.policy and not settings.code:
            raise InputError(f"A ranking is of files, and {settings.policy} reads none. `compare` takes any runs.")
        inherited = {**settings.model_dump(exclude_defaults=True), "scenarios": None}
        inherited["seed"] = (settings.seed + 1) % 2**63
        inherited["episodes"] = None if for_test.get("scenarios") else self._validation.episodes
        self._test = _plan(
            {**inherited, **{name: value for name, value in for_test.items() if value is not None}}, stop
        )
        _require_separate(self._validation, self._test)
        if settings.output and not self.resuming:
            require_unused(Path(settings.output))
        self.folder = Path(settings.output or new_output_folder(Path.cwd()))
        self.candidates: list[Candidate] = []
        self._tested: Candidate | None = None
        self._error: EvalError | None = None
        self._instances = Instances()
        self.result = summarise_ranking([], None, None)
        # What a resumed ranking starts from. The runs themselves are held against it.
        kept = {"validation": settings, "test": self._test.settings}
        self._settings = {name: each.model_dump(exclude_defaults=True) for name, each in kept.items()}
        if not self.resuming:
            self.save(["json"])

    def admit(self, path: Path) -> None:
        """Raise `CheckpointRejected` unless the file passes the gate."""
        plan = self._validation
        plan.into(self.folder, load_path=str(path)).admit_checkpoint()

    def enter(self, name: str, path: Path) -> None:
        """Evaluate one file. Raises only for what is no fault of the file's, such as a lost simulator."""
        entry = self._evaluate(self._validation, name, path, f"validation/{len(self.candidates) + 1:04}")
        self.candidates.append(entry)
        score = entry.success
        _log.info(printable(f"{name}: {score.count:,} of {score.of:,} goals" if score else f"{name}: {entry.status}"))
        if entry.status in (Status.INCOMPLETE, Status.BLOCKED):
            raise _ended(entry)

    def finish(self, error: EvalError | None) -> Document:
        """Test the winner, unless `error` cut the validation short, and write every export."""
        try:
            if error:
                raise error
            self._test_winner()
        except EvalError as failure:
            if isinstance(failure, InputError) and self.resuming:
                raise  # A damaged or changed run, for which nothing that the ranking holds is touched.
            self._error = failure
        finally:
            self._instances.close()
        return self.save(FORMATS)

    def save(self, formats: Iterable[str]) -> Document:
        self.result = summarise_ranking(self.candidates, self._tested, self._error)
        document = ranking_report(self.result, self.folder, self._settings)
        export(document, self.folder, STEM, formats)
        return document

    def _test_winner(self) -> None:
        if not order_candidates(self.candidates):
            if self.candidates and all(entry.status == Status.REJECTED for entry in self.candidates):
                raise CheckpointRejected("No file passed the checkpoint gate.")
            raise Interrupted("No checkpoint has a complete run.")
        winner = order_candidates(self.candidates)[0]
        test = self._evaluate(self._test, winner.name, winner.path, "test")
        self._tested = test
        if test.status in (Status.INCOMPLETE, Status.BLOCKED, Status.INVALID):
            raise _ended(test)
        if test.sha256 != winner.sha256:
            raise Interrupted(f"{winner.path} changed before it was tested. While training runs, use `watch`.")

    def _evaluate(self, plan: Plan, name: str, path: Path, subfolder: str) -> Candidate:
        self._stop.check()
        folder = self.folder / subfolder
        plan = plan.into(folder, load_path=str(path))
        if self.resuming:
            plan = continued(plan)
        if plan.resumed and is_finished(plan):
            record = plan.resumed.record
        elif plan.settings.simulator != "builtin":
            record = run_with(self._instances.drive, plan, self._stop, live=True)[0]
        else:
            record = run_builtin(plan, self._stop, quiet=True)[0]
        self._stop.start_clock(math.inf)  # The deadline was that run's alone.
        run = Run(folder) if record.status is Status.COMPLETE else None
        return Candidate(name, path, record.status.value, record.reason.replace(f"{path}: ", ""), record, folder, run)


def rank(source: Path, files: list[Path], ranking: Ranking) -> Document:
    names = [str(path.relative_to(source)) for path in files]
    try:
        for name, path in zip(names, files):
            ranking.enter(name, path)
    except EvalError as error:
        done = len(ranking.candidates)
        ranking.candidates += [Candidate(name, path, NOT_EVALUATED) for name, path in zip(names[done:], files[done:])]
        return ranking.finish(error)
    return ranking.finish(None)


def checkpoint_files(folder: Path, recursive: bool = True) -> list[Path]:
    """Every file that may hold an actor, but no critic or hidden file, by name, with numbers in their order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the checkpoints.")
    found = [
        path
        for path in folder.glob("**/*" if recursive else "*")
        if path.suffix in SUFFIXES and not path.name.endswith(CRITIC_SUFFIX) and not path.is_dir()
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    return sorted(found, key=natural_order)


def _with_stored(given: dict[str, Any], for_test: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Whatever a resumed ranking is not given comes from its folder."""
    if not given.get("output"):
        raise InputError("--resume needs the folder of the ranking to continue.")
    path = Path(given["output"], f"{STEM}.json")
    try:
        stored = json.loads(path.read_bytes()).get("settings", {"validation": {}, "test": {}})
        kept = [{k: v for k, v in stored[name].items() if k not in _SHORT_LIVED} for name in ("validation", "test")]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot resume, because {path} is missing or damaged: {error}.") from error
    if stored["validation"].get("policy") and not given.get("policy"):
        code = stored["validation"]["policy"]
        raise InputError(f"This ranking used {code}. Code runs only when you name it: give it again as --policy.")
    kept[1] = {name: kept[1].get(name) for name in for_test}
    for values, typed in zip(kept, (given, for_test)):
        values.update({name: value for name, value in typed.items() if value is not None})
    return kept[0], kept[1]


def _ended(entry: Candidate) -> EvalError:
    code = entry.record.exit_code if entry.record else ExitCode.INCOMPLETE
    return error_for(code, f"The run of {entry.name} is {entry.status}. {entry.reason}")


def _plan(given: dict[str, Any], stop: Stop) -> Plan:
    simulator = given.get("simulator") or ("auto" if given.get("scenario_launch") else "builtin")
    plan = make_plan(parse_settings({**given, "simulator": simulator}), stop)
    return plan if plan.settings.episodes or plan.scenarios.listed else replace(plan, episodes=DEFAULT_EPISODES)


def _require_separate(validation: Plan, test: Plan) -> None:
    if not (validation.scenarios.listed or test.scenarios.listed):
        return  # They are sampled with different seeds.
    seen, fresh = (
        {each.identity for each in plan.scenarios.take(plan.task, range(plan.episodes))} for plan in (validation, test)
    )
    if seen & fresh:
        raise InputError(
            f"{len(seen & fresh)} test scenarios are also validation scenarios, expected none. "
            "Give other --test-scenarios, or another --seed."
        )
