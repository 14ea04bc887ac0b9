"""From the flags of `rank` and `watch` to the validation scenarios, the test scenarios and each file's runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Dict, NamedTuple

from pydantic import BaseModel, JsonValue, ValidationError

from velodyne_eval.config.merge import Layer, merge_settings, stored_layer
from velodyne_eval.config.plan import Plan, load_plan
from velodyne_eval.config.settings import Settings, names_code
from velodyne_eval.config.spec import Reuse, RunSpec, needs_ros, vec_normalize_for
from velodyne_eval.errors import InputError
from velodyne_eval.rollout.stop import Stop

DEFAULT_EPISODES = 500
_OF_THE_TEST = "episodes", "scenarios"  # The settings that the test runs have flags of their own for.


class CandidateFile(NamedTuple):
    """A file to be ranked, with its own VecNormalize statistics if the ranking's do not apply."""

    name: str
    path: Path
    vec_normalize: Path | None = None


class StoredSettings(BaseModel):
    """What `ranking.json` keeps of the settings, so that a ranking can be resumed without its flags."""

    validation: Dict[str, JsonValue] = {}
    test: Dict[str, JsonValue] = {}


class _StoredRanking(BaseModel):
    settings: StoredSettings = StoredSettings()  # Release 1 stored none.


@dataclass(frozen=True)
class Stage:
    """The validation or the test: the episodes that a file plays, and the settings of its run."""

    settings: Settings  # Their `load_path` is the folder of all the files.
    plan: Plan
    reuse: Reuse

    def spec(self, file: CandidateFile, output: Path) -> RunSpec:
        """Specify one file's run."""
        shared = self.settings.model_dump(exclude_unset=True, exclude={"vec_normalize"})
        vec_normalize = file.vec_normalize or vec_normalize_for(str(file.path), self.settings.vec_normalize)
        of_the_file = {
            "load_path": file.path,
            "vec_normalize": None if self.settings.code else vec_normalize,  # The user's code applies its own.
            "episodes": self.plan.episodes,
            "output": output,
        }
        settings = merge_settings(shared, of_the_file)
        return RunSpec(settings, self.plan, needs_ros(settings), reuse=self.reuse)


@dataclass(frozen=True)
class RankingPlan:
    """Everything about a ranking but its files."""

    validation: Stage
    test: Stage
    resuming: bool

    def stored_settings(self) -> StoredSettings:
        return StoredSettings(
            validation=self.validation.settings.model_dump(mode="json", exclude_defaults=True, exclude={"load_path"}),
            test=self.test.settings.model_dump(mode="json", exclude_defaults=True, exclude={"load_path"}),
        )


def plan_ranking(source: Path, flags: Layer, test_flags: Layer, stored_name: str, stop: Stop) -> RankingPlan:
    """Plan the ranking of the files in `source`. Raises `InputError`.

    `test_flags` are the settings in which the test differs. With `resume`, whatever is not given comes from the file
    `stored_name` in the output folder.
    """
    resuming = bool(flags.get("resume"))
    if flags.get("policy") and not names_code(flags["policy"]):
        raise InputError(f"A ranking is of files, and {flags['policy']} reads none. `compare` takes any runs.")
    stored = _read_stored(flags.get("output"), stored_name) if resuming else StoredSettings()
    earlier = stored_layer(stored.validation, flags, "This ranking")
    settings = merge_settings(earlier, {**flags, "resume": None}, {"load_path": source}, usual_simulator="builtin")
    validation = Stage(settings, load_plan(settings, stop, DEFAULT_EPISODES), Reuse.REFUSE_IF_CHANGED)

    inherited = settings.model_dump(exclude_unset=True, exclude={*_OF_THE_TEST})
    earlier_test = {name: stored.test.get(name) for name in _OF_THE_TEST}
    test_settings = merge_settings(inherited, {"seed": (settings.seed + 1) % 2**63}, earlier_test, test_flags)
    test_plan = load_plan(test_settings, stop, validation.plan.episodes)
    test = Stage(test_settings, test_plan, Reuse.REPLAY_IF_CHANGED)  # A resumed ranking may find a new leader.
    _require_separate(validation.plan, test.plan)
    return RankingPlan(validation, test, resuming)


def _read_stored(output: object, name: str) -> StoredSettings:
    if not output:
        raise InputError("--resume needs the folder of the ranking to continue.")
    path = Path(str(output), name)
    try:
        return _StoredRanking.model_validate_json(path.read_bytes()).settings
    except (OSError, ValidationError) as error:
        raise InputError(f"Cannot resume, because {path} is missing or damaged: {error}.") from error


def _require_separate(validation: Plan, test: Plan) -> None:
    if not (validation.scenarios.listed or test.scenarios.listed):
        return  # They are sampled with different seeds.
    in_both = _identities(validation) & _identities(test)
    if in_both:
        raise InputError(
            f"{len(in_both)} test scenarios are also validation scenarios, expected none. "
            "Give other --test-scenarios, or another --seed."
        )


def _identities(plan: Plan) -> set[object]:
    return {scenario.identity for scenario in plan.scenarios.take(plan.task, range(plan.episodes))}
