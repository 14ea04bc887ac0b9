"""A policy's score at each level of each skill, its limits, and where two policies differ."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Iterator, NamedTuple, Sequence

import numpy as np

from velodyne_eval.analysis.measures import Rate, rate
from velodyne_eval.analysis.statistics import ALPHA, holm, unpaired_p
from velodyne_eval.store.reader import Run
from velodyne_eval.task.skill_set import LEFT, LEVELS, RIGHT, Level, skills_world
from velodyne_eval.task.skills import SKILLS, Skill

PASSING_RATE = 0.9


@dataclass(frozen=True)
class LevelScore:
    """How a policy did at one level."""

    level: Level
    is_impossible: bool
    episodes: np.ndarray  # Their numbers in the run.
    success: Rate
    left: Rate  # Of the scenarios whose subject is on that side. There may be none.
    right: Rate
    failure: str | None  # The most common label.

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
    def limit(self) -> Level | None:
        """The hardest level that is passed, as is every easier one. None if the easiest is not."""
        hardest = None
        for score in self.possible:
            if not score.is_passed:
                break
            hardest = score.level
        return hardest


@dataclass(frozen=True)
class Candidate:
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


class Difference(NamedTuple):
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
    has_the_courses = run.record.world.sha256 == skills_world().digest()
    return has_the_courses and run.record.scenarios.path is None and len(run) % len(LEVELS) == 0


def differences(ours: Candidate, theirs: Candidate) -> list[Difference]:
    """List where two policies differ, so that the chance of any false entry is at most `ALPHA`.

    The test is unpaired, so the two may have had other seeds. A level that is impossible for either is left out.
    """
    tested = list(_compared(ours, theirs))
    adjusted = holm([difference.p for difference in tested])
    return [difference._replace(p=p) for difference, p in zip(tested, adjusted) if p <= ALPHA]


def pooled(rates: Sequence[Rate]) -> Rate:
    """Return the rate among all the episodes of these rates."""
    return rate(sum(each.count for each in rates), np.arange(sum(each.of for each in rates)))


def _compared(ours: Candidate, theirs: Candidate) -> Iterator[Difference]:
    def tested(skill: Skill, level: Level | None, one: Rate, other: Rate) -> Difference:
        return Difference(skill, level, one, other, unpaired_p(one.count, one.of, other.count, other.of))

    for our_skill, their_skill in zip(ours.skills, theirs.skills):
        pairs = [
            (one, other)
            for one, other in zip(our_skill.levels, their_skill.levels)
            if not (one.is_impossible or other.is_impossible)
        ]
        if pairs:
            our_rate = pooled([one.success for one, _ in pairs])
            yield tested(our_skill.skill, None, our_rate, pooled([other.success for _, other in pairs]))
        for one, other in pairs:
            yield tested(our_skill.skill, one.level, one.success, other.success)


def _score(run: Run, level: Level) -> LevelScore:
    episodes = np.array(level.episodes(len(run) // len(LEVELS)))
    sides = np.array([level.side(trial) for trial in range(len(episodes))]) * level.has_sides
    reached = run.reached[episodes]
    labels = Counter(run.failures[episodes[~reached]])
    return LevelScore(
        level=level,
        is_impossible=level.skill.is_impossible(level.setting.size, run.record.profile) and not reached.any(),
        episodes=episodes,
        success=_rate(reached),
        left=_rate(reached[sides == LEFT]),
        right=_rate(reached[sides == RIGHT]),
        failure=labels.most_common(1)[0][0] if labels else None,
    )


def _rate(reached: np.ndarray) -> Rate:
    return rate(int(reached.sum()), np.arange(len(reached)))
