"""What a policy's scores at the skills say of it: its weaknesses, the most important first.

Every test that could give a finding is in one family, which Holm's method adjusts. So the chance of any false finding
is at most `ALPHA`, however many levels were looked at. The open floor comes first, because every other skill needs it.
Findings that name a cause come before mere limits. Otherwise the order is by *cost*: how many failures a finding
explains, in scenarios that DWA passed. Of the failures on one side, it explains only those beyond the other side's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import Iterator, Sequence

import numpy as np

from velodyne_eval.analysis import habits
from velodyne_eval.analysis.measures import Rate
from velodyne_eval.analysis.skill_scores import PASSING_RATE, Driver, LevelScore, SkillScore, plain_rate, pooled
from velodyne_eval.analysis.statistics import ALPHA, at_most_p, holm, unpaired_p
from velodyne_eval.rollout.failures import Failure
from velodyne_eval.task.skill_set import LEFT, RIGHT
from velodyne_eval.task.skills import OpenFloor, Post, Skill

_HABIT_SHARE = 0.7  # A habit must surely show in more than this share of the episodes that could show it.
_LEAST_SIDE_GAP = 0.15  # A smaller difference between left and right may be sure, but is not worth a finding.
_THIN_M = 0.15  # The radius of the thickest post that is called thin.
_DETOUR_SKILLS = "wall", "pocket"
_MOVER_SKILLS = "crossing", "oncoming"


class Kind(str, Enum):
    """What a finding says."""

    CIRCLES = "circles"  # It goes round goals on the open floor.
    LIMIT = "limit"  # It surely fails a level of one skill.
    SIDES = "sides"  # It is better at one skill on one side than on the other.
    THIN_THINGS = "thin_things"  # It gets round thick posts but runs into thin ones, which are less in its way.
    BLIND_SIDE = "blind_side"  # Nearly all that it hits is on one side.
    NO_DETOUR = "no_detour"  # It fails at walls and pockets without ever turning away from the goal.
    IGNORES_MOVERS = "ignores_movers"  # It meets movers without slowing or swerving.


@dataclass(frozen=True)
class Finding:
    """One weakness, and the evidence for it."""

    kind: Kind
    skill: Skill | None  # None for a habit that shows in several.
    p: float
    cost: int
    rate: Rate  # The success that it is about or, for a habit, how often that showed.
    other_rate: Rate | None = None  # The success on the better side.
    side: int = 0  # The side that it is about, if there is one.
    levels: Sequence[LevelScore] = ()  # Those that it is about, the easiest first; none for a whole skill or a habit.


def find_weaknesses(driver: Driver, dwa: Driver) -> list[Finding]:
    """List a policy's weaknesses. `dwa` has played the same scenarios, and serves to put them in order."""
    levels = [score for skill in driver.skills for score in skill.possible]
    lost = np.zeros(len(driver.run), bool)
    for score in levels:
        lost[score.episodes] = dwa.run.reached[score.episodes] & ~driver.run.reached[score.episodes]
    tested = [*_side_differences(driver, lost), *_habits(driver, lost)]

    level_ps = [at_most_p(score.success.count, score.success.of, PASSING_RATE) for score in levels]
    adjusted = holm([*level_ps, *(finding.p for finding in tested)])
    failed = [(score, p) for score, p in zip(levels, adjusted) if p <= ALPHA]
    findings = [replace(finding, p=p) for finding, p in zip(tested, adjusted[len(levels) :]) if p <= ALPHA]
    findings = _worth_saying(findings)
    for skill in driver.skills:
        its_own = [(score, p) for score, p in failed if score.level.skill is skill.skill]
        findings += _failed_levels(skill, its_own, lost)
    return sorted(findings, key=_importance, reverse=True)


def _importance(finding: Finding) -> tuple[bool, bool, bool, int]:
    is_basic = isinstance(finding.skill, OpenFloor) and finding.kind is not Kind.SIDES
    is_cause = finding.kind not in (Kind.LIMIT, Kind.SIDES)
    return is_basic, finding.kind is Kind.CIRCLES, is_cause, finding.cost


def _worth_saying(findings: Sequence[Finding]) -> list[Finding]:
    """Of the differences between sides, keep the large ones, and only the surest for each skill and side."""
    surest: dict[tuple[Kind, Skill | None, int], Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.p):
        gap = (finding.other_rate.rate or 0) - (finding.rate.rate or 0) if finding.other_rate else 1.0
        if gap >= _LEAST_SIDE_GAP:
            surest.setdefault((finding.kind, finding.skill, finding.side), finding)
    return list(surest.values())


def _failed_levels(skill: SkillScore, failed: list[tuple[LevelScore, float]], lost: np.ndarray) -> Iterator[Finding]:
    """Yield what a skill's surely failed levels say. Each comes with its adjusted p."""
    cost = int(lost[_episodes(skill.possible)].sum())
    if isinstance(skill.skill, OpenFloor):
        circled = [(score, p) for score, p in failed if score.failure == Failure.CIRCLING]
        others = [(score, p) for score, p in failed if score.failure != Failure.CIRCLING]
        for kind, group in ((Kind.CIRCLES, circled), (Kind.LIMIT, others)):
            if group:
                scores = [score for score, _ in group]
                sides = {score.level.side(0) for score in scores if score.level.has_sides}
                side = sides.pop() if len(sides) == 1 else 0
                success = pooled([score.success for score in scores])
                yield Finding(kind, skill.skill, min(p for _, p in group), cost, success, side=side, levels=scores)
    elif failed:
        easiest, p = failed[0]
        is_thin = isinstance(skill.skill, Post) and easiest.level.difficulty.size <= _THIN_M
        hits_thin_posts = is_thin and skill.limit and easiest.failure == Failure.HIT_WALL
        kind = Kind.THIN_THINGS if hits_thin_posts else Kind.LIMIT
        yield Finding(kind, skill.skill, p, cost, easiest.success, levels=[score for score, _ in failed])


def _side_differences(driver: Driver, lost: np.ndarray) -> Iterator[Finding]:
    """Yield a test of each skill as a whole, and then one of each of its levels that has both sides."""

    def tested(skill: Skill, scores: Sequence[LevelScore], levels: Sequence[LevelScore]) -> Finding:
        left = pooled([score.left for score in scores])
        right = pooled([score.right for score in scores])
        p = unpaired_p(left.count, left.of, right.count, right.of)
        side, worse, better = (LEFT, left, right) if left.count < right.count else (RIGHT, right, left)
        cost = min((better.count - worse.count) // 2, int(lost[_episodes(scores)].sum()))
        return Finding(Kind.SIDES, skill, p, cost, worse, better, side, levels)

    for skill in driver.skills:
        yield tested(skill.skill, skill.possible, ())
        for score in skill.possible:
            if score.left.of and score.right.of:
                yield tested(skill.skill, [score], [score])


def _habits(driver: Driver, lost: np.ndarray) -> Iterator[Finding]:
    run = driver.run

    def failures_in(skills: Sequence[SkillScore]) -> np.ndarray:
        episodes = _episodes([score for skill in skills for score in skill.possible])
        return np.asarray(episodes[~run.reached[episodes]])

    def habit(kind: Kind, episodes: np.ndarray, shows: np.ndarray, cost: int, side: int = 0) -> Finding:
        p = at_most_p(int((~shows).sum()), len(episodes), 1 - _HABIT_SHARE)
        return Finding(kind, None, p, cost, plain_rate(int(shows.sum()), len(episodes)), side=side)

    failures = failures_in(driver.skills)
    hits = failures[run.failures[failures] == Failure.HIT_WALL.value]
    hit_sides = habits.sides_hit(run, hits)
    for side in (LEFT, RIGHT):
        surplus = int(lost[hits[hit_sides == side]].sum() - lost[hits[hit_sides != side]].sum())
        yield habit(Kind.BLIND_SIDE, hits, hit_sides == side, surplus, side)

    blocked = failures_in([driver.skill(name) for name in _DETOUR_SKILLS])
    at_obstacles = failures_in([skill for skill in driver.skills if skill.skill.obstacles(skill.skill.sizes[0])])
    cost = int(habits.kept_facing_the_goal(run, at_obstacles[lost[at_obstacles]]).sum())
    yield habit(Kind.NO_DETOUR, blocked, habits.kept_facing_the_goal(run, blocked), cost)

    with_movers = _episodes([score for name in _MOVER_SKILLS for score in driver.skill(name).possible])
    went_straight = habits.drove_straight_on(run, with_movers)
    has_met = ~(went_straight & run.reached[with_movers])  # A robot that is slower than it could be may meet nobody.
    collided = np.isin(run.failures[with_movers], [Failure.HIT_MOVER.value, Failure.STRUCK_BY_MOVER.value])
    heedless = went_straight & collided
    yield habit(Kind.IGNORES_MOVERS, with_movers[has_met], heedless[has_met], int(lost[with_movers[heedless]].sum()))


def _episodes(scores: Sequence[LevelScore]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(score.episodes for score in scores)])
