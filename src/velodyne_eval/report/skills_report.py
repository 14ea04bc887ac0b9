"""The report of `skills`: the findings in words, each skill's limit, and then every skill in detail."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Collection, Sequence

from velodyne_eval.analysis.skill_scores import Driver, LevelScore, SkillDifference, SkillScore, unseen_loss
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
from velodyne_eval.report.skills_json import result_json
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
    OTHER_PROFILE,
    SIMULATOR_LABELS,
    differences_text,
    failure_titles,
    gate_line,
    p_text,
)
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Gate, Status
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.skill_set import LEVELS, NAME, skills_profile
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
    driver = result.driver
    stamp = _stamp(driver.run)
    gates = skills_gates(result)
    failures = _player(result, asked)
    held = failures.episodes if failures else ()
    overview = [_limit_table(result), _finding_table(result), _difference_table(result)]
    sections = [Section("Overview", [table for table in overview if table.rows])]
    for score in driver.skills:
        tables = _skill_tables(score, result, held)
        sections.append(Section(WORDS[score.skill.name].title, tables, [skill_picture(score, result)]))
    if failures:
        sections.append(Section("Play a failure", player=failures))
    sections.append(Section("How it was made", [_provenance_table(driver.run, folder)]))
    notices = _notices(result)
    return Document(
        title=f"Skills of {driver.name}",
        stamp=stamp,
        headline=[*_gate_lines(gates), *_headline(result)],
        tone="bad" if result.exit_code else "good" if gates else "plain",
        notices=notices,
        sections=sections,
        data={**result_json(result, gates), "source": stamp, "notices": notices, "output": str(folder)},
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
        episodes = result.driver.levels[0].success.of
        unseen = f"A fall at one level from {episodes} of {episodes} to {unseen_loss(result.driver)} would not show."
        detail = f"no loss is shown against {name}, in any skill or level. {unseen}"
        if result.losses:
            losses = listing(map(difference_text, _broadest(result.losses)), _MOST_NAMED)
            detail = f"it is worse than {name} in: {losses}."
        gates.append(Gate(name="baseline", passed=not result.losses, judged=True, detail=detail))
    return gates


def _stamp(run: Run) -> str:
    """Give the setting. The keys that the skills set themselves are no departure from the reference profile."""
    record = run.record
    departures = [OTHER_PROFILE] if record.profile.differences(skills_profile(REFERENCE)) else []
    parts = f"Simulator: {SIMULATOR_LABELS[record.simulator]}", f"courses {NAME}", *departures
    return f"{'; '.join(parts)}; complete, {len(run):,} episodes"


def _provenance_table(run: Run, folder: Path) -> Table:
    record = run.record
    rows = dict(provenance_rows(record))
    rows["Bounds"] = f"{len(run) // len(LEVELS)} episodes at each level, of at most {record.profile.time_limit_s:g} s"
    rows["Scenarios"] = f"{NAME}, seed {record.seed}"
    rows["Command"] = record.command
    rows["To export its failures"] = f"velodyne-eval failures {shlex.quote(str(folder))} --skill NAME --output DIR"
    return Table("The run", (), list(rows.items()))


def _gate_lines(gates: Sequence[Gate]) -> list[str]:
    return [f"Gate {gate_line(gate)}" for gate in sorted(gates, key=lambda gate: gate.passed)]


def _headline(result: SkillsResult) -> list[str]:
    findings = result.findings
    lines = [f"{finding_text(finding, result)}." for finding in findings[:_MOST_HEADLINES]]
    if not findings:
        lines.append("No weakness was shown at any level that this robot could pass.")
    if len(findings) > _MOST_HEADLINES:
        lines.append(f"The table of findings has {len(findings) - _MOST_HEADLINES} more.")
    mastered = [WORDS[score.skill.name].title.lower() for score in result.driver.skills if score.is_mastered]
    if findings and mastered:
        lines.append(f"It passes every possible level of: {', '.join(mastered)}.")
    for name, differences in result.differences.items():
        lines.append(f"Against {name}: {_standing_text(differences)}.")
    return lines


def _standing_text(differences: Sequence[SkillDifference]) -> str:
    parts = []
    for word, is_loss in (("better", False), ("worse", True)):
        titles = [WORDS[each.skill.name].title.lower() for each in differences if each.is_loss == is_loss]
        if titles:
            parts.append(f"{word} at levels of {', '.join(dict.fromkeys(titles))}")
    return "; ".join(parts) or "no difference is shown"


def _notices(result: SkillsResult) -> list[str]:
    record = result.driver.run.record
    notices = list(record.notices)
    for other in result.others:
        differences = differences_text(record, other.run.record)
        if differences:
            notices.append(f"{result.driver.name} and {other.name} differ in {differences}.")
    return notices


def _limit_table(result: SkillsResult) -> Table:
    rows: list[list[Cell]] = []
    for section, score in enumerate(result.driver.skills, start=_FIRST_SKILL_SECTION):
        words = WORDS[score.skill.name]
        limits = [limit_text(driver.skill(score.skill.name)) for driver in result.shown]
        rows.append([Link(f"{words.title}: {words.quantity.lower()}", f"#part{section}"), *limits])
    note = (
        "A limit is the hardest level at which nine in ten succeed, as at every easier one. (all) means that no "
        "harder level is possible for this robot, or that there is none."
    )
    return Table("Limits", ("Skill", *(driver.name for driver in result.shown)), rows, note)


def _finding_table(result: SkillsResult) -> Table:
    rows: list[list[Cell]] = [
        [finding_text(finding, result), evidence_text(finding, result), Number(finding.p, p_text(finding.p))]
        for finding in result.findings
    ]
    note = (
        "The most important come first. The chance that noise alone gave any of these findings is at most 5%. "
        "The usual failures and DWA's figures are as observed, with no test."
    )
    run = result.driver.run
    collided = run.outcomes == Outcome.COLLISION.value
    untouched = int((run.contacts[collided] == 0).sum())
    if untouched:
        note += f" In {untouched:,} of the {collided.sum():,} collisions it only came too close, and touched nothing."
    return Table("Findings", ("Finding", "Evidence", "p"), rows, note)


def _broadest(differences: Sequence[SkillDifference]) -> list[SkillDifference]:
    """Leave out a level if its whole skill differs in the same direction."""
    whole_skills = [(each.skill, each.is_loss) for each in differences if each.level is None]
    return [each for each in differences if each.level is None or (each.skill, each.is_loss) not in whole_skills]


def _difference_table(result: SkillsResult) -> Table:
    rows: list[list[Cell]] = []
    for name, differences in result.differences.items():
        for each in _broadest(differences):
            standing = f"{'Worse' if each.is_loss else 'Better'} than {name}"
            rows.append([difference_text(each).capitalize(), standing, Number(each.p, p_text(each.p))])
    return Table("Differences", ("Where", result.driver.name, "p"), rows, "The JSON also lists every level.")


def _skill_tables(score: SkillScore, result: SkillsResult, held: Collection[int]) -> list[Table]:
    """The open floor has too many levels to list, so it gets a grid, and a row only for those with a failure."""
    title = WORDS[score.skill.name].title
    if not isinstance(score.skill, OpenFloor):
        return [_level_table(f"{title}: success by level (%)", score, score.levels, result, held)]
    failed = [level for level in score.levels if level.failure]
    details = [_level_table(f"{title}: the places with a failure (%)", score, failed, result, held)] if failed else []
    return [_open_floor_table(score), *details]


def _level_table(
    title: str, score: SkillScore, levels: Sequence[LevelScore], result: SkillsResult, held: Collection[int]
) -> Table:
    words = WORDS[score.skill.name]
    others = result.shown[1:]
    has_sides = not isinstance(score.skill, OpenFloor)
    titles = failure_titles(result.driver.run.record.collision_rule)
    rows: list[list[Cell]] = []
    for level in levels:
        success = [level.success.rate, *(level.success.interval or (None, None))]
        sides = [level.left.rate, level.right.rate] if has_sides else []
        beside = [other.levels[level.level.number].success.rate for other in others]
        failure = "Impossible for this robot" if level.is_impossible else titles.get(level.failure or "", "")
        rows.append([level_text(level.level), *map(_percent, success + sides + beside), failure, _links(level, held)])
    rates = "Success", "95% low", "95% high", *(("Left", "Right") if has_sides else ())
    columns = words.quantity, *rates, *(other.name for other in others), "Usual failure", "Play"
    note = f"Left is the success {words.sided.format('left')}, and right that in the mirror image." if has_sides else ""
    return Table(title, columns, rows, note)


def _open_floor_table(score: SkillScore) -> Table:
    rows: dict[str, list[Cell]] = {}
    for level in score.levels:
        direction = direction_text(level.level.difficulty.bearing_rad or 0).capitalize()
        rows.setdefault(direction, [direction]).append(_percent(level.success.rate))
    columns = "Where the goal is", *(size_text(score.skill, size) for size in score.skill.sizes)
    return Table("Open floor: success by direction and distance (%)", columns, list(rows.values()))


def _percent(share: float | None) -> Number:
    return number(None) if share is None else Number(share, f"{100 * share:.0f}")


def _links(level: LevelScore, held: Collection[int]) -> Links:
    links = [episode_link(episode) for episode in level.episodes.tolist() if episode in held][:2]
    return Links(", ".join(link.text for link in links), links)


def _player(result: SkillsResult, asked: Sequence[int]) -> Player | None:
    """Offer the failures with each skill in turn and, within a skill, each level in turn."""
    run = result.driver.run
    courses = {}
    by_skill = []
    for score in result.driver.skills:
        by_level = [_typical_first(level, result.driver) for level in score.possible]
        by_skill.append(_interleaved(by_level))
        for level in score.levels:
            course = Course(WORDS[score.skill.name].title, level_text(level.level))
            courses.update(dict.fromkeys(level.episodes.tolist(), course))
    offered = _interleaved(by_skill)
    if not (offered or asked):
        return None
    made = player([Side("", run)], asked, offered, "", "the same command, with --episode N", courses)
    return replace(made, note=f"This page holds {len(made.episodes)} episodes, of {len(offered):,} that failed.")


def _typical_first(level: LevelScore, driver: Driver) -> list[int]:
    """List a level's failures, beginning with those that have its usual label."""
    run = driver.run
    failed = level.episodes[~run.reached[level.episodes]].tolist()
    return sorted(failed, key=lambda episode: run.failures[episode] != level.failure)


def _interleaved(lists: Sequence[Sequence[int]]) -> list[int]:
    episodes = [episode for each in lists for episode in each]
    return [episodes[place] for place in in_turn(number for number, each in enumerate(lists) for _ in each)]
