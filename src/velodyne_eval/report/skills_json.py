"""The result of `skills` as scripts read it, in `skills.json`."""

from __future__ import annotations

from typing import Sequence

from velodyne_eval.analysis.findings import Finding
from velodyne_eval.analysis.skill_scores import Driver, LevelScore, SkillDifference
from velodyne_eval.analysis.skills_result import SkillsResult
from velodyne_eval.report.skills_wording import (
    evidence_text,
    finding_text,
)
from velodyne_eval.store.record import Gate, Status
from velodyne_eval.task.skill_set import NAME, SIDE_NAMES


def result_json(result: SkillsResult, gates: Sequence[Gate]) -> dict[str, object]:
    """Return a complete result's values, under their released names."""
    return {
        "status": Status.COMPLETE.value,
        "reason": "",
        "exit_code": int(result.exit_code),
        "version": NAME,
        "simulator": result.driver.run.record.simulator,
        **_driver_json(result.driver),
        "findings": [_finding_json(finding, result) for finding in result.findings],
        "dwa": _driver_json(result.dwa),
        "others": [
            {**_driver_json(other), "differences": list(map(_difference_json, result.differences[other.name]))}
            for other in result.others
        ],
        "gates": [gate.model_dump() for gate in gates],
    }


def _driver_json(driver: Driver) -> dict[str, object]:
    skills = [
        {
            "name": score.skill.name,
            "limit": score.limit.value if score.limit else None,
            "levels": [_level_json(level) for level in score.levels],
        }
        for score in driver.skills
    ]
    return {"policy": driver.name, "run": str(driver.run.folder), "skills": skills}


def _level_json(level: LevelScore) -> dict[str, object]:
    return {
        "value": level.level.value,
        "success_rate": level.success.rate,
        "success_interval": level.success.interval,
        "failure": level.failure,
        "impossible": level.is_impossible,
        "left_rate": level.left.rate,
        "right_rate": level.right.rate,
        "episodes": level.success.of,
        "first_episode": int(level.episodes[0]),
    }


def _finding_json(finding: Finding, result: SkillsResult) -> dict[str, object]:
    return {
        "kind": finding.kind.value,
        "skill": finding.skill.name if finding.skill else None,
        "side": SIDE_NAMES.get(finding.side),
        "text": finding_text(finding, result),
        "evidence": evidence_text(finding, result),
        "p": finding.p,
    }


def _difference_json(difference: SkillDifference) -> dict[str, object]:
    return {
        "skill": difference.skill.name,
        "value": difference.level.value if difference.level else None,
        "success_rate": difference.ours.rate,
        "other_success_rate": difference.theirs.rate,
        "p": difference.p,
    }
