"""The report of `skills`: the findings in words, each skill's limit, and then every skill in detail."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Collection, Sequence

from velodyne_eval.analysis.findings import Finding
from velodyne_eval.analysis.measures import Rate
from velodyne_eval.analysis.skill_scores import Candidate, Difference, LevelScore, SkillScore
from velodyne_eval.analysis.skills_result import SkillsResult
from velodyne_eval.analysis.unfinished import UnfinishedRun
from velodyne_eval.errors import EvalError, ExitCode
from velodyne_eval.report.closing_table import provenance_rows
from velodyne_eval.report.document import (
    Cell,
    Document,
    Link,
    Links,
    Number,
    Player,
    Section,
    Table,
    episode_link,
    number,
)
from velodyne_eval.report.maps import Side
from velodyne_eval.report.player import Course, in_turn, player
from velodyne_eval.report.remedies import cause_text, remedy_text
from velodyne_eval.report.skills_figures import skill_picture
from velodyne_eval.report.skills_wording import (
    WORDS,
    difference_text,
    direction_text,
    evidence_text,
    finding_text,
    level_text,
    limit_text,
    size_text,
)
from velodyne_eval.report.wording import (
    FAILURE_TITLES,
    OTHER_PROFILE,
    SIMULATOR_LABELS,
    differences_text,
    gate_line,
    p_text,
)
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Gate, Status
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.skill_set import LEVELS, NAME, SIDE_NAMES, skills_profile
from velodyne_eval.task.skills import OpenFloor
from velodyne_eval.text import listing

_MOST_HEADLINES = 5
_MOST_NAMED = 4
_FIRST_SKILL_SECTION = 2


def unfinished_skills(run: UnfinishedRun | None, error: EvalError | None) -> Document:
    """Return the page that stands in for a result while the runs are played, or after one of them did not finish."""
    reasons = ["The skills are still being played, or the job was killed. The same command goes on with them."]
    if run:
        remedy = remedy_text(run, "the same command", "run the same command, which plays a changed policy again")
        reasons = [*str(error or cause_text(run)).splitlines(), remedy]
    headline = ["INCOMPLETE: there is no result.", *reasons]
    data = {"status": Status.INCOMPLETE.value, "reason": " ".join(reasons), "exit_code": int(ExitCode.INCOMPLETE)}
    return Document("Skills", "INCOMPLETE", headline, tone="bad", data={**data, "skills": []})


def skills_report(result: SkillsResult, folder: Path, asked: Sequence[int] = ()) -> Document:
    """Describe a result whose output folder is `folder`. The player also holds the episodes that are `asked` for."""
    candidate = result.candidate
    stamp = _stamp(candidate.run)
    gates = skills_gates(result)
    failures = _player(result, folder, asked)
    held = failures.episodes if failures else ()
    overview = [_limit_table(result), _finding_table(result), _difference_table(result)]
    sections = [Section("Overview", [table for table in overview if table.rows])]
    for score in candidate.skills:
        table = (
            _open_floor_table(score, held) if isinstance(score.skill, OpenFloor) else _level_table(score, result, held)
        )
        sections.append(Section(WORDS[score.skill.name].title, [table], [skill_picture(score, result)]))
    if failures:
        sections.append(Section("Play a failure", player=failures))
    sections.append(Section("How it was made", [_provenance_table(candidate.run)]))
    notices = _notices(result)
    return Document(
        title=f"Skills of {candidate.name}",
        stamp=stamp,
        headline=[*_headline(result), *(f"Gate {gate_line(gate)}" for gate in gates)],
        tone="bad" if result.exit_code else "good" if gates else "plain",
        notices=notices,
        sections=sections,
        data={**_result_json(result, gates), "source": stamp, "notices": notices, "output": str(folder)},
    )


def skills_gates(result: SkillsResult) -> list[Gate]:
    """Put each gate that was asked for into words."""
    gates = []
    for requirement, missed in result.requirements:
        detail = f"nine in ten succeeded at each of the {len(requirement.levels)} levels that it asks for."
        if missed:
            counts = [f"{level_text(score.level)} ({score.success.count} of {score.success.of})" for score in missed]
            detail = f"fewer than nine in ten succeeded at {listing(counts, _MOST_NAMED)}."
        gates.append(Gate(name=requirement.text, passed=not missed, judged=True, detail=detail))
    if result.losses is not None:
        name = result.others[-1].name
        detail = f"no loss is shown against {name}, in any skill or level."
        if result.losses:
            detail = f"it is worse than {name} at {listing(map(difference_text, result.losses), _MOST_NAMED)}."
        gates.append(Gate(name="baseline", passed=not result.losses, judged=True, detail=detail))
    return gates


def _stamp(run: Run) -> str:
    """Give the setting. The keys that the skills set themselves are no departure from the reference profile."""
    record = run.record
    departures = [OTHER_PROFILE] if record.profile.differences(skills_profile(REFERENCE)) else []
    parts = f"Simulator: {SIMULATOR_LABELS[record.simulator]}", f"courses {NAME}", *departures
    return f"{'; '.join(parts)}; complete, {len(run):,} episodes"


def _provenance_table(run: Run) -> Table:
    record = run.record
    rows = dict(provenance_rows(record))
    rows["Bounds"] = f"{len(run) // len(LEVELS)} episodes at each level, of at most {record.profile.time_limit_s:g} s"
    rows["Scenarios"] = f"{NAME}, seed {record.seed}"
    rows["Command"] = record.command
    return Table("The run", (), list(rows.items()))


def _headline(result: SkillsResult) -> list[str]:
    findings = result.findings
    lines = [f"{finding_text(finding, result)}." for finding in findings[:_MOST_HEADLINES]]
    if not findings:
        lines.append("No weakness was shown at any level that this robot could pass.")
    if len(findings) > _MOST_HEADLINES:
        lines.append(f"The table of findings has {len(findings) - _MOST_HEADLINES} more.")
    for name, differences in result.differences.items():
        lines.append(f"Against {name}: {_standing_text(differences)}.")
    return lines


def _standing_text(differences: Sequence[Difference]) -> str:
    parts = []
    for word, is_loss in (("better", False), ("worse", True)):
        titles = [WORDS[each.skill.name].title.lower() for each in differences if each.is_loss == is_loss]
        if titles:
            parts.append(f"{word} at levels of {', '.join(dict.fromkeys(titles))}")
    return "; ".join(parts) or "no difference is shown"


def _notices(result: SkillsResult) -> list[str]:
    record = result.candidate.run.record
    notices = list(record.notices)
    for other in result.others:
        differences = differences_text(record, other.run.record)
        if differences:
            notices.append(f"{result.candidate.name} and {other.name} differ in {differences}.")
    return notices


def _limit_table(result: SkillsResult) -> Table:
    rows: list[list[Cell]] = []
    for section, score in enumerate(result.candidate.skills, start=_FIRST_SKILL_SECTION):
        words = WORDS[score.skill.name]
        limits = [limit_text(candidate.skill(score.skill.name)) for candidate in result.shown]
        rows.append([Link(f"{words.title}: {words.quantity.lower()}", f"#part{section}"), *limits])
    note = (
        "A limit is the hardest level at which nine in ten succeed, as at every easier one. (all) means that no "
        "harder level is possible for this robot, or that there is none."
    )
    return Table("Limits", ("Skill", *(candidate.name for candidate in result.shown)), rows, note)


def _finding_table(result: SkillsResult) -> Table:
    rows: list[list[Cell]] = [
        [finding_text(finding, result), evidence_text(finding), Number(finding.p, p_text(finding.p))]
        for finding in result.findings
    ]
    note = (
        "The most important come first. The chance that any of them is false is at most 5%, for all the tests together."
    )
    return Table("Findings", ("Finding", "Evidence", "p"), rows, note)


def _difference_table(result: SkillsResult) -> Table:
    rows: list[list[Cell]] = []
    for name, differences in result.differences.items():
        whole_skills = [(each.skill, each.is_loss) for each in differences if each.level is None]
        for each in differences:
            if each.level is None or (each.skill, each.is_loss) not in whole_skills:
                standing = f"{'Worse' if each.is_loss else 'Better'} than {name}"
                rows.append([difference_text(each).capitalize(), standing, Number(each.p, p_text(each.p))])
    return Table("Differences", ("Where", result.candidate.name, "p"), rows, "The JSON also lists every level.")


def _level_table(score: SkillScore, result: SkillsResult, held: Collection[int]) -> Table:
    words = WORDS[score.skill.name]
    others = result.shown[1:]
    rows: list[list[Cell]] = []
    for level in score.levels:
        beside = [_percent(other.levels[level.level.number].success) for other in others]
        failure = "Impossible for this robot" if level.is_impossible else FAILURE_TITLES.get(level.failure or "", "")
        sides = _percent(level.left), _percent(level.right)
        success = _with_interval(level.success)
        rows.append([level_text(level.level), success, *sides, *beside, failure, _links(level, held)])
    columns = words.quantity, "Success", "Left", "Right", *(other.name for other in others), "Usual failure", "Play"
    note = f"The 95% interval is in brackets. Left is the success {words.sided.format('left')}; right, in the mirror."
    return Table(f"{words.title}: success by level (%)", columns, rows, note)


def _open_floor_table(score: SkillScore, held: Collection[int]) -> Table:
    """A row for each direction and a column for each distance. A cell leads to one of its failures."""
    rows: dict[str, list[Cell]] = {}
    for level in score.levels:
        direction = direction_text(level.level.setting.bearing_rad or 0).capitalize()
        success = _percent(level.success)
        shown = [episode for episode in level.episodes.tolist() if episode in held]
        if shown:
            success = success._replace(address=episode_link(shown[0]).address)
        rows.setdefault(direction, [direction]).append(success)
    columns = "Where the goal is", *(size_text(score.skill, size) for size in score.skill.sizes)
    return Table("Open floor: success by direction and distance (%)", columns, list(rows.values()))


def _percent(rate: Rate) -> Number:
    return number(None) if rate.rate is None else Number(rate.rate, f"{100 * rate.rate:.0f}")


def _with_interval(rate: Rate) -> Number:
    low, high = rate.interval or (0, 1)
    return Number(rate.rate, f"{_percent(rate).text} ({100 * low:.0f} to {100 * high:.0f})")


def _links(level: LevelScore, held: Collection[int]) -> Links:
    links = [episode_link(episode) for episode in level.episodes.tolist() if episode in held][:2]
    return Links(", ".join(link.text for link in links), links)


def _player(result: SkillsResult, folder: Path, asked: Sequence[int]) -> Player | None:
    """Offer the failures with each skill in turn and, within a skill, each level in turn."""
    run = result.candidate.run
    courses = {}
    by_skill = []
    for score in result.candidate.skills:
        by_level = [_typical_first(level, result.candidate) for level in score.possible]
        by_skill.append(_interleaved(by_level))
        for level in score.levels:
            course = Course(WORDS[score.skill.name].title, level_text(level.level))
            courses.update(dict.fromkeys(level.episodes.tolist(), course))
    offered = _interleaved(by_skill)
    if not (offered or asked):
        return None
    command = f"{run.record.command} --output={shlex.quote(str(folder))} --episode N"
    made = player([Side("", run)], asked, offered, "", command, courses)
    export = f"velodyne-eval failures {shlex.quote(str(folder))} --skill NAME --output DIR"
    held = f"This page holds {len(made.episodes)} episodes, of {len(offered):,} that failed."
    return replace(made, note=f"{held} To confirm a skill's failures on Gazebo, or to train on them: {export}")


def _typical_first(level: LevelScore, candidate: Candidate) -> list[int]:
    """List a level's failures, beginning with those that have its usual label."""
    run = candidate.run
    failed = level.episodes[~run.reached[level.episodes]].tolist()
    return sorted(failed, key=lambda episode: run.failures[episode] != level.failure)


def _interleaved(lists: Sequence[Sequence[int]]) -> list[int]:
    episodes = [episode for each in lists for episode in each]
    return [episodes[place] for place in in_turn(number for number, each in enumerate(lists) for _ in each)]


def _result_json(result: SkillsResult, gates: Sequence[Gate]) -> dict[str, object]:
    return {
        "status": Status.COMPLETE.value,
        "reason": "",
        "exit_code": int(result.exit_code),
        "version": NAME,
        "simulator": result.candidate.run.record.simulator,
        **_candidate_json(result.candidate),
        "findings": [_finding_json(finding, result) for finding in result.findings],
        "dwa": _candidate_json(result.dwa),
        "others": [
            {**_candidate_json(other), "differences": list(map(_difference_json, result.differences[other.name]))}
            for other in result.others
        ],
        "gates": [gate.model_dump() for gate in gates],
    }


def _candidate_json(candidate: Candidate) -> dict[str, object]:
    skills = [
        {
            "name": score.skill.name,
            "limit": score.limit.value if score.limit else None,
            "levels": [_level_json(level) for level in score.levels],
        }
        for score in candidate.skills
    ]
    return {"policy": candidate.name, "run": str(candidate.run.folder), "skills": skills}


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
        "evidence": evidence_text(finding),
        "p": finding.p,
    }


def _difference_json(difference: Difference) -> dict[str, object]:
    return {
        "skill": difference.skill.name,
        "value": difference.level.value if difference.level else None,
        "success_rate": difference.ours.rate,
        "other_success_rate": difference.theirs.rate,
        "p": difference.p,
    }
