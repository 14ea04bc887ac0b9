"""A policy's score at each level of each skill, its limits, and where two policies differ."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.measures import Rate, rate
from velodyne_eval.analysis.statistics import ALPHA, holm, unpaired_p
from velodyne_eval.store.reader import Run
from velodyne_eval.task.skill_set import LEFT, LEVELS, NAME, RIGHT, Level, skills_world
from velodyne_eval.task.skills import SKILLS, Skill

PASSING_RATE = 0.9


@dataclass(frozen=True)
class LevelScore:
    """How a policy did at one level."""

    level: Level
    is_ruled_out: bool  # By the robot's size and the rules alone.
    episodes: np.ndarray  # Their numbers in the run.
    success: Rate
    left: Rate  # Of the scenarios whose subject is on that side. There may be none.
    right: Rate
    failure: str | None  # The most common label.

    @property
    def is_impossible(self) -> bool:
        """Whether the robot could not pass it. One success would prove that it can."""
        return self.is_ruled_out and not self.success.count

    @property
    def is_passed(self) -> bool:
        """Whether nine in ten succeeded."""
        return self.success.count >= PASSING_RATE * self.success.of - 1e-9


@dataclass(frozen=True)
class SkillScore:
    """How a policy did at one skill's levels, from the easiest to the hardest."""

    skill: Skill
    levels: Sequence[LevelScore]

    @property
    def possible(self) -> list[LevelScore]:
        """The levels that the robot could pass. No other is held against a policy."""
        return [score for score in self.levels if not score.is_impossible]

    @property
    def is_mastered(self) -> bool:
        """Whether some level is possible, and every such level is passed."""
        return bool(self.possible) and all(score.is_passed for score in self.possible)

    @property
    def limit(self) -> Level | None:
        """The hardest level that is passed, as is every easier one. None if the easiest is not."""
        hardest = None
        for _, group in groupby(self.possible, key=lambda score: score.level.difficulty.size):
            scores = list(group)  # The open floor has several levels of one size, which are equally hard.
            if not all(score.is_passed for score in scores):
                break
            hardest = scores[-1].level
        return hardest


@dataclass(frozen=True)
class Driver:
    """A policy under a name, with its complete run of the skills."""

    name: str
    run: Run

    @cached_property
    def skills(self) -> list[SkillScore]:
        """Its scores, in the order of `SKILLS`."""
        return [SkillScore(skill, [score for score in self.levels if score.level.skill is skill]) for skill in SKILLS]

    @cached_property
    def levels(self) -> list[LevelScore]:
        """Its scores, in the order of `LEVELS`."""
        return [_score(self.run, level) for level in LEVELS]

    def skill(self, name: str) -> SkillScore:
        """Return its score at the skill of this name."""
        return next(score for score in self.skills if score.skill.name == name)


class SkillDifference(NamedTuple):
    """A skill, or one level of it, at which two policies surely differ."""

    skill: Skill
    level: Level | None  # None for all its levels together.
    ours: Rate
    theirs: Rate
    p: float  # Adjusted for the number of skills and levels.

    @property
    def is_loss(self) -> bool:
        """Whether ours is the worse."""
        return self.ours.count * self.theirs.of < self.theirs.count * self.ours.of


def is_of_skills(run: Run) -> bool:
    """Say whether a run is one that `skills` made on today's courses. A run of its exported failures is not."""
    has_the_courses = (run.record.world.name, run.record.world.sha256) == (NAME, skills_world().digest())
    return has_the_courses and run.record.scenarios.path is None and len(run) % len(LEVELS) == 0


def differences(ours: Driver, theirs: Driver) -> list[SkillDifference]:
    """List where two policies differ, so that the chance of any false entry is at most `ALPHA`.

    The test is unpaired, so the two may have had other seeds.
    """
    tested = list(_compared(ours, theirs))
    adjusted = holm([difference.p for difference in tested])
    return [difference._replace(p=p) for difference, p in zip(tested, adjusted) if p <= ALPHA]


def unseen_loss(driver: Driver) -> int:
    """Return to how few successes one level could fall from all, and `differences` still show nothing."""
    episodes = driver.levels[0].success.of
    tests = len(list(_compared(driver, driver)))
    return next(
        count for count in range(episodes + 1) if tests * unpaired_p(count, episodes, episodes, episodes) > ALPHA
    )


def plain_rate(count: int, of: int) -> Rate:
    """Return the rate among episodes that each have a scenario of their own."""
    return rate(count, np.arange(of))


def pooled(rates: Sequence[Rate]) -> Rate:
    """Return the rate among all the episodes of these rates."""
    return plain_rate(sum(each.count for each in rates), sum(each.of for each in rates))


def _compared(ours: Driver, theirs: Driver) -> Iterator[SkillDifference]:
    def tested(skill: Skill, level: Level | None, one: Rate, other: Rate) -> SkillDifference:
        return SkillDifference(skill, level, one, other, unpaired_p(one.count, one.of, other.count, other.of))

    for our_skill, their_skill in zip(ours.skills, theirs.skills):
        pairs = [pair for pair in zip(our_skill.levels, their_skill.levels) if _can_be_compared(*pair)]
        if pairs:
            our_rate = pooled([one.success for one, _ in pairs])
            yield tested(our_skill.skill, None, our_rate, pooled([other.success for _, other in pairs]))
        for one, other in pairs:
            yield tested(our_skill.skill, one.level, one.success, other.success)


def _can_be_compared(one: LevelScore, other: LevelScore) -> bool:
    """Leave out an impossible level, unless the other policy has succeeded there with a robot that is no smaller."""
    if one.is_ruled_out and other.is_ruled_out:
        return not (one.is_impossible and other.is_impossible)
    return not (one.is_impossible or other.is_impossible)


def _score(run: Run, level: Level) -> LevelScore:
    episodes = np.array(level.episodes(len(run) // len(LEVELS)))
    sides = np.array([level.side(trial) for trial in range(len(episodes))]) * level.has_sides
    reached = run.reached[episodes]
    labels = Counter(run.failures[episodes[~reached]])
    return LevelScore(
        level=level,
        is_ruled_out=level.skill.is_impossible(level.difficulty.size, run.record.profile),
        episodes=episodes,
        success=_rate(reached),
        left=_rate(reached[sides == LEFT]),
        right=_rate(reached[sides == RIGHT]),
        failure=labels.most_common(1)[0][0] if labels else None,
    )


def _rate(reached: np.ndarray) -> Rate:
    return plain_rate(int(reached.sum()), len(reached))
