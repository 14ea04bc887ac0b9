"""The words for outcomes, failures, policies, sources and verdicts, shared by every table, page, figure and export."""

from __future__ import annotations

from velodyne_eval.analysis.comparison import Pair
from velodyne_eval.analysis.conditions import policy_differences
from velodyne_eval.analysis.measures import Rate
from velodyne_eval.analysis.simulators import SIMULATOR_LABELS
from velodyne_eval.policy.loader import assumed_network
from velodyne_eval.store.record import Gate, RunRecord, Status
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import Sensor

TOO_CLOSE, OTHER_PROFILE = "too close to call", "NOT the reference profile"
OUTCOME_TITLES = {outcome.value: outcome.value.replace("_", " ").capitalize() for outcome in Outcome}
_POLICIES = {
    "demo": "the bundled DEMO actor, not a policy of yours",
    "external": "an external ROS controller",
    "object": "an object given in Python",
}
_SENSED_BY = Sensor.model_fields.keys() - {"bins", "max_range_m"}  # The keys that can change a collision's least bin.
_FAILURES = {
    "hit_wall": ("Hit a wall or furniture", "A collision with something fixed."),
    "hit_box": ("Hit a movable box", "A collision with a box that the scenario placed."),
    "hit_mover": ("Ran into a mover", "The robot drove towards a moving obstacle, and met it."),
    "struck_by_mover": ("Struck by a mover", "A moving obstacle met a robot that was not driving towards it."),
    "hit_unmapped": ("Hit something unmapped", "The lidar saw something close that the map lacks."),
    "stuck": ("Stuck against something", "Time ran out while the robot was told to move and could not."),
    "dithering": ("Dithering", "Time ran out while the commands kept reversing and gained no ground."),
    "circling": ("Circling", "Time ran out while the robot went round and round."),
    "standing_still": ("Standing still", "Time ran out while the robot stood."),
    "still_driving": ("Still driving", "Time ran out while the robot was under way."),
}
FAILURE_TITLES = {label: title for label, (title, _) in _FAILURES.items()}
FAILURE_TERMS = dict(_FAILURES.values())
OUTCOME_TERMS = {
    "Goal": "It came within the goal's circle.",
    "Collision": "It came too close to something, or touched it.",
    "Time limit": "It ran out of steps.",
    "Invalid": "A value was not finite, or the simulator spoiled it.",
    "Interrupted": "The run ended during it.",
}
INTERVAL_NOTE = "95% low to high is where the true value plausibly lies."


def policy_label(record: RunRecord) -> str:
    """What drove, in full."""
    return f"{record.label}: {policy_source(record)}" if record.label else policy_source(record)


def policy_source(record: RunRecord) -> str:
    if record.policy in ("checkpoint", "code"):
        return record.checkpoint.path if record.checkpoint else "no checkpoint was admitted"
    return _POLICIES.get(record.policy, f"the {record.policy} baseline, not a trained actor")


def policy_name(record: RunRecord) -> str:
    """Nearly every actor has the same name, so without a label the start of its hash goes with it."""
    if record.label:
        return f"{record.label} (the bundled DEMO actor)" if record.policy == "demo" else record.label
    if record.policy in ("checkpoint", "code") and record.checkpoint:
        return f"{record.checkpoint.name} ({record.checkpoint.sha256[:8]})"
    return policy_label(record)


def network_text(record: RunRecord) -> str:
    return (record.checkpoint.description or assumed_network(record.profile)) if record.checkpoint else ""


def differences_text(ours: RunRecord, theirs: RunRecord) -> str:
    """How two comparable runs differ; empty if they do not."""
    found = policy_differences(ours, theirs)
    text = "; ".join(f"{key} ({one} and {other})" for key, (one, other) in found.items())
    if found.keys() & _SENSED_BY and ours.collision_rule != "contact":
        text += ". Each run's own lidar senses its collisions; `collision_rule: contact` judges both alike"
    return text


def setting_stamp(record: RunRecord) -> str:
    """The simulator, and whatever sets the task apart from the reference."""
    parts = f"Simulator: {SIMULATOR_LABELS[record.simulator]}", f"world {record.world.name}", *departures(record)
    return "; ".join(parts)


def departures(record: RunRecord) -> list[str]:
    parts = []
    if record.world.unmodelled and record.simulator == "builtin":
        parts.append("only partly modelled")
    if record.bounds.max_steps != record.profile.max_steps:
        parts.append(f"at most {record.bounds.max_steps} steps")
    if not record.contract.reference:
        parts.append(OTHER_PROFILE)
    return parts


def run_stamp(record: RunRecord, scored: int) -> str:
    planned = record.bounds.episodes
    if record.status is Status.COMPLETE:
        return f"{setting_stamp(record)}; complete, {planned:,} {'episodes' if planned > 1 else 'episode'}"
    return f"{setting_stamp(record)}; {record.status.upper()}, {scored:,} of {planned:,} episodes scored"


def rate_text(rate: Rate) -> str:
    low, high = rate.interval or (0, 1)
    return f"{rate.count:,} of {rate.of:,} = {rate.rate:.1%} (95% interval {low:.1%} to {high:.1%})"


def repeats_text(episodes: int, scenarios: int) -> str:
    count = "one scenario" if scenarios == 1 else f"{scenarios:,} scenarios"
    return f"The {episodes:,} episodes are repeats of {count}. Intervals and tests count scenarios, not episodes."


def contact_text(contacts: int, goals: int) -> str:
    return f"the body touched something in {contacts:,} of the episodes; {goals:,} of the goals had a contact"


def gate_line(gate: Gate) -> str:
    verdict = "met" if gate.passed else "MISSED" if gate.judged else "NOT JUDGED"
    return f"{gate.name} {verdict}: {gate.detail}"


def p_text(p: float) -> str:
    return f"{p:.2g}" if p else "below 1e-300"


def pair_verdict(pair: Pair) -> str:
    if pair.scenarios == 1 < pair.episodes:
        return f"One scenario allows no verdict on {pair.first} and {pair.second}"
    if pair.better:
        return f"{pair.better} is better than {pair.second if pair.better == pair.first else pair.first}"
    return f"{pair.first} and {pair.second} are {'' if pair.difference else 'level, '}{TOO_CLOSE}"


def pair_evidence(pair: Pair) -> str:
    low, high = (100 * end for end in pair.interval)
    size = f"{100 * pair.difference:+.1f} points of success (95% interval {low:+.1f} to {high:+.1f})"
    p = f"p = {p_text(pair.adjusted_p)}" if pair.adjusted_p else f"p {p_text(0)}"
    return f"{size}, Holm-adjusted {p}" if pair.tests > 1 else f"{size}, {p}"
