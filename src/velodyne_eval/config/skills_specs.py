"""From the flags of `skills` to the policy's run, DWA's run, and the limits that a gate requires."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from velodyne_eval.analysis.skills_result import Requirement
from velodyne_eval.config.merge import Layer, merge_settings
from velodyne_eval.config.plan import Plan, profile_for
from velodyne_eval.config.settings import EXTERNAL, Settings
from velodyne_eval.config.spec import Reuse, RunSpec
from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.skill_set import LEVELS, skills_profile, skills_scenarios, skills_world
from velodyne_eval.task.skills import SKILLS
from velodyne_eval.task.task import Task
from velodyne_eval.text import suggestion

POLICY_RUN = Path("runs", "policy")
DWA_RUN = Path("runs", "dwa")
USUAL_PER_LEVEL = 40
_LEAST_PER_LEVEL = 10  # With fewer, nine in ten cannot be told.
_MOST_PER_LEVEL = 1000
_OF_EVERY_RUN = {"seed", "profile", "workers", "scheduler", "deadline", "verbose"}
_WORLD_PARTS = "position", "goal_position"
_FAR_COURSES = (
    "The state holds places in the world's frame, but most courses lie hundreds of metres from its origin. A policy "
    "that never met such values may fail there for that reason alone. Only open_floor, crossing and oncoming are at it."
)


class SkillsSpecs(NamedTuple):
    """The runs of `skills`."""

    policy: RunSpec
    dwa: RunSpec | None  # None if DWA is the policy.


def skills_specs(flags: Layer, folder: Path) -> SkillsSpecs:
    """Specify the runs. `episodes` among the flags is the number for each level. Raises `InputError`."""
    given = merge_settings({"workers": 1 if flags.get("device") == "cuda" else 0}, flags, usual_simulator="builtin")
    if given.policy == EXTERNAL:
        raise InputError("skills plays thousands of episodes in process, so it cannot take an external controller.")
    per_level = given.episodes or USUAL_PER_LEVEL
    if per_level % 2 or not _LEAST_PER_LEVEL <= per_level <= _MOST_PER_LEVEL:
        raise InputError(
            f"episodes is {per_level}. It is the number for each level, half of them mirrored, so give an even one "
            f"from {_LEAST_PER_LEVEL} to {_MOST_PER_LEVEL:,}."
        )
    profile = skills_profile(profile_for(given.policy, load_profile(given.profile)))
    task = Task(profile, skills_world())
    scenarios = ScenarioSource(given.seed, skills_scenarios(task, profile, given.seed, per_level))
    plan = Plan(task, scenarios, len(scenarios.listed), profile.step_cap)
    as_typed = given.model_copy(update={"simulator": "auto", "workers": 1})  # Neither can change the result.
    command = as_typed.command(as_launch=False, job="skills")
    notices = (_FAR_COURSES,) if any(part in _WORLD_PARTS for part in profile.parts) else ()
    policy = replace(_spec(given, plan, folder / POLICY_RUN, command), notices=notices)
    if given.policy == "dwa":
        return SkillsSpecs(policy, None)
    of_dwa = merge_settings(given.model_dump(include=_OF_EVERY_RUN), {"policy": "dwa"}, usual_simulator="builtin")
    dwa_plan = replace(plan, task=task.with_profile(profile_for("dwa", profile)))
    return SkillsSpecs(policy, _spec(of_dwa, dwa_plan, folder / DWA_RUN, command))


def _spec(given: Settings, plan: Plan, output: Path, command: str) -> RunSpec:
    settings = merge_settings(given, {"episodes": plan.episodes, "output": output, "no_report": True})
    return RunSpec(settings, plan, over_ros=False, reuse=Reuse.REPLAY_IF_CHANGED, command=command)


def read_requirement(text: str, profile: Profile) -> Requirement:
    """Read a gate such as door=0.9. A value between two levels asks for the harder. Raises `InputError`."""
    name, _, number = (part.strip() for part in text.partition("="))
    skill = next((skill for skill in SKILLS if skill.name == name), None)
    if skill is None:
        hint = suggestion(name, [skill.name for skill in SKILLS])
        raise InputError(f"--require {text}: {name!r} is no skill. {hint} Write it as in door=0.9.")
    sizes = ", ".join(f"{size:g}" for size in skill.sizes)
    try:
        wanted = float(number)
    except ValueError:
        raise InputError(f"--require {text}: expected {name}=VALUE, with a level such as one of {sizes}.") from None
    harder = 1 if skill.sizes[-1] > skill.sizes[0] else -1
    hardest = next((size for size in skill.sizes if harder * size >= harder * wanted), None)
    if hardest is None:
        raise InputError(f"--require {text}: no level is that hard. From the easiest, they are {sizes}.")
    if skill.is_impossible(hardest, profile):
        raise InputError(
            f"--require {text}: that asks for the level {hardest:g}, which no policy could pass with this robot and "
            f"collision rule. From the easiest, the levels are {sizes}."
        )
    needed = skill.sizes[: skill.sizes.index(hardest) + 1]
    levels = [level for level in LEVELS if level.skill is skill and level.difficulty.size in needed]
    return Requirement(f"{name}={wanted:g}", levels)
