"""The words for the skills, their levels, and what was found of a policy."""

from __future__ import annotations

import math
from typing import NamedTuple

from velodyne_eval.analysis.findings import Finding, Kind
from velodyne_eval.analysis.habits import FACING_RAD
from velodyne_eval.analysis.measures import Rate
from velodyne_eval.analysis.skill_scores import Difference, SkillScore
from velodyne_eval.analysis.skills_result import SkillsResult
from velodyne_eval.report.wording import FAILURE_TITLES
from velodyne_eval.task.skill_set import SIDE_NAMES, Level
from velodyne_eval.task.skills import OpenFloor, Skill

_DIRECTIONS = "ahead", "ahead left", "left", "behind left", "behind", "behind right", "right", "ahead right"


class SkillWords(NamedTuple):
    """How one skill is spoken of. A gap in `can` and `dwa_can` takes a level, and one in `sided` a side."""

    title: str
    task: str
    quantity: str
    unit: str
    can: str  # What a limit means,
    dwa_can: str  # the same of DWA, after that,
    cannot: str  # and what it means to fail a level.
    sided: str


WORDS = {
    "open_floor": SkillWords(
        "Open floor", "Reach a goal on an empty floor.", "Distance", "m", "", "", "", "with the goal on its {}"
    ),
    "door": SkillWords(
        "Door",
        "Pass a door, from up to 1 m off its axis.",
        "Width",
        "m",
        "Needs doors of {}",
        "needs {}",
        "Cannot be trusted with a door of {}",
        "with a door to its {}",
    ),
    "corridor": SkillWords(
        "Corridor",
        "Follow a corridor round a bend.",
        "Width",
        "m",
        "Needs corridors of {}",
        "needs {}",
        "Cannot be trusted in a corridor of {}",
        "in a bend to the {}",
    ),
    "post": SkillWords(
        "Post",
        "Get round a post on the straight line.",
        "Radius",
        "m",
        "Gets round posts down to {} in radius",
        "gets round those of {}",
        "Cannot be trusted to get round a post of {} radius",
        "with a post a little to its {}",
    ),
    "wall": SkillWords(
        "Wall",
        "Get round a wall across the straight line.",
        "Length",
        "m",
        "Gets round walls of up to {}",
        "manages {}",
        "Cannot be trusted to get round a wall of {}",
        "with more of a wall on its {}",
    ),
    "pocket": SkillWords(
        "Pocket",
        "Get past a dead end that opens towards the start.",
        "Depth",
        "m",
        "Gets past dead ends of up to {} in depth",
        "manages {}",
        "Cannot be trusted with a dead end {} deep",
        "with more of a dead end on its {}",
    ),
    "goal_by_wall": SkillWords(
        "Goal by a wall",
        "Reach a goal beside a wall.",
        "Gap",
        "m",
        "Needs a goal to be {} from a wall",
        "needs {}",
        "Cannot be trusted to reach a goal {} from a wall",
        "with a goal by a wall on its {}",
    ),
    "start_at_wall": SkillWords(
        "Start at a wall",
        "Turn away from a wall that it faces, to a goal behind it.",
        "Gap",
        "m",
        "Needs {} to turn away from a wall",
        "needs {}",
        "Cannot be trusted to turn away from a wall {} ahead",
        "when it must turn {} from a wall",
    ),
    "crossing": SkillWords(
        "Crossing",
        "Get past someone who crosses its way.",
        "Speed",
        "m/s",
        "Gets past someone crossing at up to {}",
        "manages {}",
        "Cannot be trusted with someone crossing at {}",
        "with someone crossing from its {}",
    ),
    "oncoming": SkillWords(
        "Oncoming",
        "Get past someone who comes towards it.",
        "Speed",
        "m/s",
        "Gets past someone oncoming at up to {}",
        "manages {}",
        "Cannot be trusted with someone oncoming at {}",
        "with someone oncoming a little to its {}",
    ),
}


def size_text(skill: Skill, size: float) -> str:
    """Write a size or a speed of a skill, with its unit."""
    return f"{size:g} {WORDS[skill.name].unit}"


def direction_text(bearing_rad: float) -> str:
    """Name the nearest of eight directions."""
    return _DIRECTIONS[round(bearing_rad / (math.pi / 4)) % len(_DIRECTIONS)]


def level_text(level: Level) -> str:
    """Name a level within its skill."""
    size, bearing_rad = level.setting
    text = size_text(level.skill, size)
    return text if bearing_rad is None else f"{text} {direction_text(bearing_rad)}"


def limit_text(score: SkillScore) -> str:
    """Say how far a policy gets in a skill."""
    if not score.possible:
        return "no level is possible"
    if isinstance(score.skill, OpenFloor):
        return f"{sum(level.is_passed for level in score.levels)} of {len(score.levels)} places"
    if score.limit is None:
        return "none"
    is_all = score.limit is score.possible[-1].level
    return level_text(score.limit) + (" (all)" if is_all else "")


def finding_text(finding: Finding, result: SkillsResult) -> str:
    """Say a finding in one short sentence."""
    side = SIDE_NAMES.get(finding.side, "")
    if finding.kind is Kind.BLIND_SIDE:
        return f"Hits things on its {side}, as if it did not see them"
    if finding.kind is Kind.NO_DETOUR:
        return "Does not turn away from the goal to get round things"
    if finding.kind is Kind.IGNORES_MOVERS:
        return "Ignores moving obstacles"
    assert finding.skill, "Only a habit has no skill."
    words = WORDS[finding.skill.name]
    if finding.kind is Kind.SIDES:
        return f"Is worse {words.sided.format(side)}"
    if isinstance(finding.skill, OpenFloor):
        farthest = size_text(finding.skill, max(score.level.setting.size for score in finding.levels))
        verb = "Circles" if finding.kind is Kind.CIRCLES else "Misses"
        where = "on an open floor"
        if all(score.level.has_sides for score in finding.levels):
            where = f"on its {side}" if side else "on either side"
        return f"{verb} goals within {farthest} {where}"
    text = _limit_finding_text(finding, result.candidate.skill(finding.skill.name))
    if result.dwa is result.candidate:
        return text
    return f"{text}; {_dwa_text(finding.levels[0].level, result)}"


def _limit_finding_text(finding: Finding, score: SkillScore) -> str:
    """Give the limit if the very next level is surely failed. Else give the easiest level that is."""
    words = WORDS[score.skill.name]
    failed = finding.levels[0].level
    if finding.kind is Kind.THIN_THINGS:
        return f"Runs into thin things, such as a post of {level_text(failed)} radius"
    if score.limit and _is_next(failed, score.limit):
        return words.can.format(level_text(score.limit))
    return words.cannot.format(level_text(failed))


def _dwa_text(failed: Level, result: SkillsResult) -> str:
    skill = failed.skill
    limit = result.candidate.skill(skill.name).limit
    dwa_limit = result.dwa.skill(skill.name).limit
    if dwa_limit is None:
        return "DWA fails the easiest level"
    if dwa_limit == failed and not _is_next(failed, limit):
        return "DWA passes that level"
    if dwa_limit == limit:
        return "DWA has the same limit"
    return f"DWA {WORDS[skill.name].dwa_can.format(level_text(dwa_limit))}"


def _is_next(level: Level, limit: Level | None) -> bool:
    return limit is not None and limit.number + 1 == level.number


def evidence_text(finding: Finding) -> str:
    """Give the counts that a finding rests on."""
    count = _count_text(finding.rate)
    if finding.kind is Kind.BLIND_SIDE:
        return f"In {count} collisions with something fixed, that was on its {SIDE_NAMES[finding.side]}."
    if finding.kind is Kind.NO_DETOUR:
        facing_deg = math.degrees(FACING_RAD)
        return f"In {count} failures at walls and pockets, it never faced more than {facing_deg:.0f}° from the goal."
    if finding.kind is Kind.IGNORES_MOVERS:
        return f"In {count} meetings it drove into the mover, without slowing or swerving."
    if finding.other_rate:
        return f"It passed {count} on that side, and {_count_text(finding.other_rate)} on the other."
    easiest = finding.levels[0]
    usual = FAILURE_TITLES[easiest.failure or ""].lower()
    if isinstance(finding.skill, OpenFloor):
        places = "one place" if len(finding.levels) == 1 else f"{len(finding.levels)} places"
        return f"It reached {count} goals at {places}, such as {level_text(easiest.level)}. Usual failure: {usual}."
    return f"At {level_text(easiest.level)} it passed {count}. Usual failure: {usual}."


def difference_text(difference: Difference) -> str:
    """Say where two policies differ, and by how much."""
    title = WORDS[difference.skill.name].title.lower()
    place = f"{title}, {level_text(difference.level)}" if difference.level else title
    return f"{place} ({_count_text(difference.ours)} against {_count_text(difference.theirs)})"


def _count_text(rate: Rate) -> str:
    return f"{rate.count:,} of {rate.of:,}"
