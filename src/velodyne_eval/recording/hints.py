"""Hints about a policy as a whole. They never change a score, a setting or an exit code."""

from __future__ import annotations

from velodyne_eval.analysis.statistics import wilson_interval
from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.recording.opening import Recording
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME
from velodyne_eval.store.reader import read_traces
from velodyne_eval.task.task import Task

CONSTANT_SHARE = 0.02  # Of each command's range.
CONSTANT_EPISODES, CONSTANT_STEPS = 3, 100  # In fewer, a good policy may never have had to turn.
FAILING_RATE, WELL_RATE = 0.25, 0.5  # Public actors reach about 5% with the wrong sign, and 80% with the right one.
PROBE_EPISODES = 100  # Enough to tell those two apart.
_PROBE_WALL_S, _MOST_ROWS = 60.0, 200_000  # A hint must not hold a run up.


def constant_output(recording: Recording) -> str | None:
    profile, rows = recording.record.profile, read_traces(recording.folder, recording.record)[:_MOST_ROWS]
    commands = rows[rows[:, TIME] > 0][:, [LINEAR, ANGULAR]].astype(float)
    if len(recording.tally.lengths) < CONSTANT_EPISODES or len(commands) < CONSTANT_STEPS:
        return None
    ranges = profile.linear_range_m_s, profile.angular_range_rad_s
    if any(spread >= CONSTANT_SHARE * (high - low) for spread, (low, high) in zip(commands.std(axis=0), ranges)):
        return None
    linear, angular = commands.mean(axis=0)
    return (
        f"The policy's output barely varies: it is nearly constant at {linear:.2f} m/s and {angular:+.2f} rad/s, "
        "whatever it sees. It is probably untrained, or its training collapsed."
    )


def opposite_steering(recording: Recording) -> str | None:
    """If the actor fails nearly everywhere, try it on a built-in robot that turns the other way."""
    plan, record, summary = recording.plan, recording.record, recording.record.summary
    if not (record.checkpoint and summary and summary.success_interval):
        return None
    if summary.goal > FAILING_RATE * summary.scored or summary.success_interval[1] >= WELL_RATE:
        return None
    try:
        checkpoint = plan.admit_checkpoint()
    except CheckpointRejected:
        checkpoint = None
    if not (checkpoint and checkpoint.weights and checkpoint.sha256 == record.checkpoint.sha256):
        return "The opposite steering sign was not tried, because the actor's file has changed since the run began."
    sign = -plan.task.profile.steering_sign
    mirrored = Task(plan.task.profile.model_copy(update={"steering_sign": sign}), plan.task.world)
    count, stop = min(len(plan.scenarios.listed) or PROBE_EPISODES, PROBE_EPISODES), Stop()
    stop.start_clock(_PROBE_WALL_S)
    records = Job(mirrored, plan.scenarios, CompiledActor(checkpoint.weights), plan.max_steps).play(range(count), stop)
    goals = sum(record.outcome == "goal" for record in records)
    if goals < WELL_RATE * count or wilson_interval(goals, count)[0] <= summary.success_interval[1]:
        return None
    remedy = f"To evaluate it on such a robot, put `steering_sign: {sign}` in a profile (--profile, profile:=)."
    if record.simulator == "gazebo":
        remedy += " That setting only describes the robot: in Gazebo its model must turn that way too."
    return (
        f"This actor seems trained for a robot that turns the other way: with the opposite steering sign it reached "
        f"{goals} of {count} goals in a probe on the built-in simulator (not Gazebo). Nothing was switched. {remedy}"
    )
