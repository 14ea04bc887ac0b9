"""The words for the skills, their levels, and what was found of a policy."""

from __future__ import annotations

import math
from typing import NamedTuple

from velodyne_eval.analysis.findings import Finding, Kind
from velodyne_eval.analysis.habits import FACING_RAD
from velodyne_eval.analysis.measures import Rate
from velodyne_eval.analysis.skill_scores import SkillDifference, SkillScore
from velodyne_eval.analysis.skills_result import SkillsResult
from velodyne_eval.report.wording import failure_titles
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
        title="Open floor",
        task="Reach a goal on an empty floor.",
        quantity="Distance",
        unit="m",
        can="",
        dwa_can="",
        cannot="",
        sided="with the goal on its {}",
    ),
    "door": SkillWords(
        title="Door",
        task="Pass a door, from up to 1 m off its axis.",
        quantity="Width",
        unit="m",
        can="Needs doors of {}",
        dwa_can="needs {}",
        cannot="Cannot be trusted with a door of {}",
        sided="with a door to its {}",
    ),
    "corridor": SkillWords(
        title="Corridor",
        task="Follow a corridor round a bend.",
        quantity="Width",
        unit="m",
        can="Needs corridors of {}",
        dwa_can="needs {}",
        cannot="Cannot be trusted in a corridor of {}",
        sided="in a bend to the {}",
    ),
    "post": SkillWords(
        title="Post",
        task="Get round a post on the straight line.",
        quantity="Radius",
        unit="m",
        can="Gets round posts only down to {} in radius",
        dwa_can="gets round those of {}",
        cannot="Cannot be trusted to get round a post of {} radius",
        sided="with a post a little to its {}",
    ),
    "wall": SkillWords(
        title="Wall",
        task="Get round a wall across the straight line.",
        quantity="Length",
        unit="m",
        can="Gets round walls only up to {}",
        dwa_can="manages {}",
        cannot="Cannot be trusted to get round a wall of {}",
        sided="with more of a wall on its {}",
    ),
    "pocket": SkillWords(
        title="Pocket",
        task="Get past a dead end that opens towards the start.",
        quantity="Depth",
        unit="m",
        can="Gets past dead ends only up to {} deep",
        dwa_can="manages {}",
        cannot="Cannot be trusted with a dead end {} deep",
        sided="with more of a dead end on its {}",
    ),
    "goal_by_wall": SkillWords(
        title="Goal by a wall",
        task="Reach a goal beside a wall.",
        quantity="Gap",
        unit="m",
        can="Needs a goal to be {} from a wall",
        dwa_can="needs {}",
        cannot="Cannot be trusted to reach a goal {} from a wall",
        sided="with a goal by a wall on its {}",
    ),
    "start_at_wall": SkillWords(
        title="Start at a wall",
        task="Turn away from a wall that it faces, to a goal behind it.",
        quantity="Gap",
        unit="m",
        can="Needs {} to turn away from a wall",
        dwa_can="needs {}",
        cannot="Cannot be trusted to turn away from a wall {} ahead",
        sided="when it must turn {} from a wall",
    ),
    "crossing": SkillWords(
        title="Crossing",
        task="Get past someone crossing, who would meet it if it drove straight at top speed.",
        quantity="Speed",
        unit="m/s",
        can="Gets past someone crossing only up to {}",
        dwa_can="manages {}",
        cannot="Cannot be trusted with someone crossing at {}",
        sided="with someone crossing from its {}",
    ),
    "oncoming": SkillWords(
        title="Oncoming",
        task="Get past someone who comes towards it.",
        quantity="Speed",
        unit="m/s",
        can="Gets past someone oncoming only up to {}",
        dwa_can="manages {}",
        cannot="Cannot be trusted with someone oncoming at {}",
        sided="with someone oncoming a little to its {}",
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
    size, bearing_rad = level.difficulty
    text = size_text(level.skill, size)
    return text if bearing_rad is None else f"{text} {direction_text(bearing_rad)}"


def limit_text(score: SkillScore) -> str:
    """Say how far a policy gets in a skill."""
    if not score.possible:
        return "no level is possible"
    if isinstance(score.skill, OpenFloor):
        return f"{sum(level.is_passed for level in score.levels)} of {len(score.levels)} places"
    if score.limit is None:
        return "fails the easiest"
    return level_text(score.limit) + (" (all)" if score.is_mastered else "")


def finding_text(finding: Finding, result: SkillsResult) -> str:
    """Say a finding in one short sentence."""
    side = SIDE_NAMES.get(finding.side, "")
    if finding.kind is Kind.BLIND_SIDE:
        return f"Collides with things on its {side}"
    if finding.kind is Kind.NO_DETOUR:
        return "Does not turn away from the goal to get round things"
    if finding.kind is Kind.IGNORES_MOVERS:
        return "Ignores movers"
    assert finding.skill, "Only a habit has no skill."
    words = WORDS[finding.skill.name]
    if finding.kind is Kind.SIDES:
        level = f", at {level_text(finding.levels[0].level)}" if finding.levels else ""
        return f"Is worse {words.sided.format(side)}{level}"
    if isinstance(finding.skill, OpenFloor):
        verb = "Circles" if finding.kind is Kind.CIRCLES else "Misses"
        where = "on an open floor"
        if all(score.level.has_sides for score in finding.levels):
            where = f"on its {side}" if side else "on either side"
        return f"{verb} goals {_distances_text(finding)} {where}"
    text = _limit_finding_text(finding, result.driver.skill(finding.skill.name))
    if result.dwa is result.driver:
        return text
    return f"{text}; {_dwa_text(finding.levels[0].level, result)}"


def _distances_text(finding: Finding) -> str:
    """Say "within" only if a goal is failed at every distance up to the farthest."""
    failed = sorted({score.level.difficulty.size for score in finding.levels})
    if len(failed) > 1 and failed == sorted(OpenFloor.sizes)[: len(failed)]:
        return f"within {failed[-1]:g} m"
    return "at " + " and ".join(f"{size:g} m" for size in failed)


def _limit_finding_text(finding: Finding, score: SkillScore) -> str:
    """Give the limit if the very next level is surely failed. Else give the easiest level that is."""
    words = WORDS[score.skill.name]
    failed = finding.levels[0].level
    if finding.kind is Kind.THIN_THINGS:
        return f"Collides with thin things, such as a post of {level_text(failed)} radius"
    if score.limit and _is_next(failed, score.limit):
        return words.can.format(level_text(score.limit))
    return words.cannot.format(level_text(failed))


def _dwa_text(failed: Level, result: SkillsResult) -> str:
    """Give DWA's limit if that is the better one, and else how it did at the level that the policy fails."""
    skill = failed.skill
    dwa_limit = result.dwa.skill(skill.name).limit
    says_the_limit = _is_next(failed, result.driver.skill(skill.name).limit)
    if dwa_limit and (dwa_limit.number > failed.number or (dwa_limit == failed and says_the_limit)):
        return f"DWA {WORDS[skill.name].dwa_can.format(level_text(dwa_limit))}"
    return f"at {level_text(failed)} DWA passed {_count_text(result.dwa.levels[failed.number].success)}"


def _is_next(level: Level, limit: Level | None) -> bool:
    return limit is not None and limit.number + 1 == level.number


def evidence_text(finding: Finding, result: SkillsResult) -> str:
    """Give the counts that a finding rests on."""
    count = _count_text(finding.rate)
    if finding.kind is Kind.BLIND_SIDE:
        return f"In {count} collisions with something fixed, that was on its {SIDE_NAMES[finding.side]}."
    if finding.kind is Kind.NO_DETOUR:
        facing_deg = math.degrees(FACING_RAD)
        return f"In {count} failures at walls and pockets, it never faced more than {facing_deg:.0f}° from the goal."
    if finding.kind is Kind.IGNORES_MOVERS:
        return f"In {count} meetings with a mover it collided, without slowing or swerving."
    if finding.other_rate:
        other = _count_text(finding.other_rate)
        where = f"At {level_text(finding.levels[0].level)}" if finding.levels else "Over all levels"
        return f"{where} it passed {count} on that side, and {other} on the other."
    easiest = finding.levels[0]
    usual = failure_titles(result.driver.run.record.collision_rule)[easiest.failure or ""].lower()
    if isinstance(finding.skill, OpenFloor):
        places = "one place" if len(finding.levels) == 1 else f"{len(finding.levels)} places"
        return f"It reached {count} goals at {places}, such as {level_text(easiest.level)}. Usual failure: {usual}."
    return f"At {level_text(easiest.level)} it passed {count}. Usual failure: {usual}."


def difference_text(difference: SkillDifference) -> str:
    """Say where two policies differ, and by how much."""
    title = WORDS[difference.skill.name].title.lower()
    place = f"{title} at {level_text(difference.level)}" if difference.level else title
    return f"{place} ({_count_text(difference.ours)} against {_count_text(difference.theirs)})"


def _count_text(rate: Rate) -> str:
    return f"{rate.count:,} of {rate.of:,}"
