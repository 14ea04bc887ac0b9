"""The result of `skills`: the findings, the differences from other policies, and the gates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, NamedTuple, Sequence

from velodyne_eval.analysis.findings import Finding, find_weaknesses
from velodyne_eval.analysis.skill_scores import Driver, LevelScore, SkillDifference, differences
from velodyne_eval.errors import ExitCode
from velodyne_eval.task.skill_set import Level


class Requirement(NamedTuple):
    """A gate on a skill's limit: every one of these levels must be passed."""

    text: str  # As it was typed, such as door=0.9.
    levels: Sequence[Level]


class JudgedRequirement(NamedTuple):
    """A requirement, and the levels of it that were not passed."""

    requirement: Requirement
    missed: Sequence[LevelScore]


@dataclass(frozen=True)
class SkillsResult:
    """All that the skills found of one policy."""

    driver: Driver
    dwa: Driver  # On the same robot, in the same scenarios.
    others: Sequence[Driver]  # Stored results that stand beside it. The baseline, if there is one, is the last.
    findings: Sequence[Finding]
    differences: Mapping[str, Sequence[SkillDifference]]  # From each of the others, by its name.
    requirements: Sequence[JudgedRequirement]
    losses: Sequence[SkillDifference] | None  # Against the baseline; None if there is none.

    @property
    def shown(self) -> list[Driver]:
        """The policies that stand side by side, beginning with the one that was examined."""
        return [self.driver, *self.others, *([] if self.dwa is self.driver else [self.dwa])]

    @property
    def exit_code(self) -> ExitCode:
        missed = self.losses or any(judged.missed for judged in self.requirements)
        return ExitCode.THRESHOLD_MISSED if missed else ExitCode.OK


def judge_skills(
    driver: Driver,
    dwa: Driver,
    beside: Sequence[Driver],
    baseline: Driver | None,
    requirements: Sequence[Requirement],
) -> SkillsResult:
    """Decide what a policy's complete run of the skills shows."""
    others = [*beside, baseline] if baseline else list(beside)
    found = {other.name: differences(driver, other) for other in others}
    judged = []
    for requirement in requirements:
        scores = [driver.levels[level.number] for level in requirement.levels]
        judged.append(JudgedRequirement(requirement, [score for score in scores if not score.is_passed]))
    return SkillsResult(
        driver=driver,
        dwa=dwa,
        others=others,
        findings=find_weaknesses(driver, dwa),
        differences=found,
        requirements=judged,
        losses=[difference for difference in found[baseline.name] if difference.is_loss] if baseline else None,
    )
