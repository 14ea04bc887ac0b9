"""The words for outcomes, failures, policies, sources and verdicts, shared by every table, page, figure and export."""

from __future__ import annotations

import math
import re

from velodyne_eval.analysis.comparability import Difference, policy_differences
from velodyne_eval.analysis.comparison import Pair
from velodyne_eval.analysis.measures import DetourBand, Rate
from velodyne_eval.analysis.simulators import SIMULATOR_LABELS
from velodyne_eval.analysis.statistics import ALPHA
from velodyne_eval.policy.loader import assumed_network
from velodyne_eval.store.record import Gate, NearMisses, RunRecord, Status
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.key_groups import CollisionRule
from velodyne_eval.task.profile import Sensor

TOO_CLOSE = "too close to call"
OTHER_PROFILE = "NOT the reference profile"
OUTCOME_TITLES = {outcome.value: outcome.value.replace("_", " ").capitalize() for outcome in Outcome}
_POLICIES = {
    "demo": "the bundled DEMO actor, not a policy of yours",
    "external": "an external ROS controller",
    "object": "an object given in Python",
}
_SENSED_BY = Sensor.model_fields.keys() - {"bins", "max_range_m"}  # The keys that can change a collision's least bin.
_MEETING_VERBS = {"sensed": "came too close to", "contact": "touched", "either": "touched or came too close to"}
# By label, a title and its meaning. A gap takes the verb of the collision rule.
_FAILURES = {
    "hit_wall": ("{} a fixed obstacle", "That is a wall, a post or furniture."),
    "hit_box": ("{} a box", "The scenario placed that box."),
    "hit_mover": ("{} a mover", "The robot was driving towards the mover."),
    "struck_by_mover": ("a mover {} the robot", "The robot was not driving towards the mover."),
    "hit_unmapped": ("{} something unknown", "The lidar saw something close that is not in the world's file."),
    "stuck": ("stuck against something", "Time ran out while the robot was told to move and could not."),
    "dithering": ("dithering", "Time ran out while the commands kept reversing and gained no ground."),
    "circling": ("circling", "Time ran out while the robot went round and round."),
    "standing_still": ("standing still", "Time ran out while the robot stood."),
    "still_driving": ("still driving", "Time ran out while the robot was under way."),
}
OUTCOME_TERMS = {
    "Goal": "It came within the goal's circle.",
    "Collision": "It came too close to something, or touched it.",
    "Time limit": "It ran out of steps.",
    "Invalid": "A value was not finite, or the simulator spoiled it.",
    "Interrupted": "The run ended during it.",
}
INTERVAL_NOTE = "95% low to high is where the true value plausibly lies."


def meeting_verb(rule: CollisionRule) -> str:
    """Say what the robot did to an obstacle, in a collision under this rule."""
    return _MEETING_VERBS[rule]


def failure_titles(rule: CollisionRule) -> dict[str, str]:
    """Return the title of each failure label, in a run under this collision rule."""
    return {label: title.format(meeting_verb(rule)).capitalize() for label, (title, _) in _FAILURES.items()}


def failure_terms(rule: CollisionRule) -> dict[str, str]:
    """Return what each of those titles means."""
    return {title: _FAILURES[label][1] for label, title in failure_titles(rule).items()}


def policy_label(record: RunRecord) -> str:
    """Say in full what drove: the run's label, if it has one, and the policy's source."""
    return f"{record.label}: {policy_source(record)}" if record.label else policy_source(record)


def policy_source(record: RunRecord) -> str:
    """Give the policy's file, or say what else it is."""
    if record.policy in ("checkpoint", "code"):
        return record.checkpoint.path if record.checkpoint else "no checkpoint was admitted"
    return _POLICIES.get(record.policy, f"the built-in {record.policy} policy, not a trained actor")


def policy_name(record: RunRecord) -> str:
    """Name the policy briefly. Nearly every actor file has the same name, so the start of its hash goes with it."""
    if record.label:
        return f"{record.label} (the bundled DEMO actor)" if record.policy == "demo" else record.label
    if record.policy in ("checkpoint", "code") and record.checkpoint:
        return f"{record.checkpoint.name} ({record.checkpoint.shown_sha256[:8]})"
    return policy_label(record)


def network_text(record: RunRecord) -> str:
    """Describe the policy's network. Empty if it has no file."""
    if record.checkpoint is None:
        return ""
    description = record.checkpoint.description or assumed_network(record.profile)
    return f"{description}. {record.verification.text}" if record.verification else description


def differences_text(ours: RunRecord, theirs: RunRecord) -> str:
    """Say how two comparable runs differ. Empty if they do not."""
    differences = policy_differences(ours, theirs)
    text = "; ".join(Difference(key, *values).text for key, values in differences.items())
    if differences.keys() & _SENSED_BY and ours.collision_rule != "contact":
        text += ". Each run's own lidar senses its collisions; `collision_rule: contact` judges both alike"
    return text


def setting_stamp(record: RunRecord) -> str:
    """Name the simulator, the world, and whatever sets the task apart from the reference."""
    parts = f"Simulator: {SIMULATOR_LABELS[record.simulator]}", f"world {record.world.name}", *departures(record)
    return "; ".join(parts)


def departures(record: RunRecord) -> list[str]:
    """List what sets a run's task apart from the reference."""
    parts = []
    if record.world.unmodelled and record.simulator == "builtin":
        parts.append("only partly modelled")
    if record.bounds.max_steps != record.profile.step_cap:
        parts.append(f"at most {record.bounds.max_steps} steps")
    if not record.contract.reference:
        parts.append(OTHER_PROFILE)
    return parts


def run_stamp(record: RunRecord, scored: int) -> str:
    """Give a run's setting, its status and how many of its episodes are scored."""
    planned = record.bounds.episodes
    if record.status is Status.COMPLETE:
        return f"{setting_stamp(record)}; complete, {planned:,} {'episodes' if planned > 1 else 'episode'}"
    return f"{setting_stamp(record)}; {record.status.upper()}, {scored:,} of {planned:,} episodes scored"


def rate_text(rate: Rate) -> str:
    """Write a rate of some episodes, with its count and its interval."""
    low, high = rate.interval or (0, 1)
    return f"{rate.count:,} of {rate.of:,} = {rate.rate:.1%} (95% interval {low:.1%} to {high:.1%})"


def repeats_text(episodes: int, scenarios: int) -> str:
    """Warn that the episodes are repeats of fewer scenarios."""
    count = "one scenario" if scenarios == 1 else f"{scenarios:,} scenarios"
    return f"The {episodes:,} episodes are repeats of {count}. Intervals and tests count scenarios, not episodes."


def contact_text(contacts: int, goals: int) -> str:
    """Say in how many episodes, and in how many goals, the body touched something."""
    return f"the body touched something in {contacts:,} of the episodes; {goals:,} of the goals had a contact"


def near_miss_text(collisions: int, without_contact: int, replays: NearMisses | None) -> str:
    """Say how many collisions were only near misses or, without a replay, only how many had no contact."""
    of_all = f"Of {collisions:,} {'collisions' if collisions > 1 else 'collision'}"
    if replays is None:
        return (
            f"{of_all}, {without_contact:,} had no contact: the robot came too close, but its body had touched nothing "
            "yet. This run does not show how they would have gone on."
        )
    count = f"{replays.goal:,} {'was only a near miss' if replays.goal == 1 else 'were only near misses'}"
    meaning = "the body touched nothing, and under the contact rule the same policy goes on to the goal."
    if not replays.goal:
        count = "none was only a near miss"
        meaning = "under the contact rule the same policy touches something, or runs out of time."
    if replays.replayed == without_contact:
        return f"{of_all}, {count}: {meaning}"
    sample = f"In a random sample of {replays.replayed:,} of those"
    return f"{of_all}, {without_contact:,} had no contact. {sample}, {count}: {meaning}"


def detour_title(band: DetourBand) -> str:
    """Name a band by how much longer than the straight line its shortest paths are."""
    if not band.from_share:
        return "Direct"
    if band.to_share is None:
        return f"Over {band.from_share:.0%}"
    return f"{100 * band.from_share:.0f} to {band.to_share:.0%}"


def gate_line(gate: Gate) -> str:
    """Say whether a gate was met, and why."""
    if gate.passed:
        return f"{gate.name} met: {gate.detail}"
    if gate.judged:
        return f"{gate.name} MISSED: {gate.detail}"
    return f"{gate.name} NOT JUDGED: {gate.detail}"


def on_one_line(reason: str) -> str:
    """Join the lines of a reason for a cell of a table. Of a traceback, only the exception is kept."""
    without_frames = re.sub(r"Traceback \(most recent call last\):\n(?: .*\n)*", "", reason)
    return re.sub(r"[:.]?\n\s*", "; ", without_frames)


def p_text(p: float) -> str:
    """Write a p value, which is 0 only where it was too small for a float."""
    if p < ALPHA <= float(f"{p:.2g}"):  # Rounded, it would seem to lie on the other side of the threshold.
        return f"{math.floor(p * 1e4) / 1e4:g}"
    return f"{p:.2g}" if p else "below 1e-300"


def pair_verdict(pair: Pair) -> str:
    """Say which run of a pair is better, or that they are too close to call."""
    if pair.repeats_one_scenario:
        return f"One scenario allows no verdict on {pair.first} and {pair.second}"
    if pair.better:
        worse = pair.second if pair.better == pair.first else pair.first
        return f"{pair.better} is better than {worse}"
    return f"{pair.first} and {pair.second} are {'' if pair.difference else 'level, '}{TOO_CLOSE}"


def pair_evidence(pair: Pair) -> str:
    """Give a pair's difference in success, with its interval and its p."""
    low, high = pair.interval
    size = f"{100 * pair.difference:+.1f} points of success (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
    p = f"p = {p_text(pair.adjusted_p)}" if pair.adjusted_p else f"p {p_text(0)}"
    return f"{size}, Holm-adjusted {p}" if pair.tests > 1 else f"{size}, {p}"
