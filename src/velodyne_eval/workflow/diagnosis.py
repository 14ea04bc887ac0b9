"""Hints about a policy as a whole. They never change a score, a setting or an exit code."""

from __future__ import annotations

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.results.run_folder import Run
from velodyne_eval.results.statistics import wilson_interval
from velodyne_eval.rollout.job import Job
from velodyne_eval.rollout.loop import ANGULAR, LINEAR, TIME
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.task.task import Task
from velodyne_eval.workflow.recording import Recording

CONSTANT_SHARE = 0.02  # Of each command's range.
CONSTANT_EPISODES, CONSTANT_STEPS = 3, 100
FAILING_RATE, WELL_RATE = 0.25, 0.5
PROBE_EPISODES = 100
_PROBE_WALL_S = 60.0
_MOST_ROWS = 200_000


def constant_output(recording: Recording) -> str | None:
    run, profile = Run(recording.writer.folder), recording.plan.task.profile
    rows = run.traces[:_MOST_ROWS]
    commands = rows[rows[:, TIME] > 0][:, [LINEAR, ANGULAR]].astype(float)
    if recording.writer.tally.summary()["scored"] < CONSTANT_EPISODES or len(commands) < CONSTANT_STEPS:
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
    plan, header, summary = recording.plan, recording.writer.header, recording.writer.tally.summary()
    if not (header["checkpoint"] and summary["scored"]):
        return None
    if summary["success_rate"] > FAILING_RATE or summary["success_interval"][1] >= WELL_RATE:
        return None
    try:
        checkpoint = plan.admit_checkpoint()
    except CheckpointRejected:
        checkpoint = None
    if not (checkpoint and checkpoint.weights and checkpoint.sha256 == header["checkpoint"]["sha256"]):
        return "The opposite steering sign was not tried, because the actor's file has changed since the run began."
    sign = -plan.task.profile.steering_sign
    mirrored = Task(plan.task.profile.model_copy(update={"steering_sign": sign}), plan.task.world)
    count, stop = min(len(plan.scenarios.listed) or PROBE_EPISODES, PROBE_EPISODES), Stop()
    stop.start_clock(_PROBE_WALL_S)
    records = Job(mirrored, plan.scenarios, CompiledActor(checkpoint.weights), plan.max_steps).play(range(count), stop)
    goals = sum(record.outcome == "goal" for record in records)
    if goals < WELL_RATE * count or wilson_interval(goals, count)[0] <= summary["success_interval"][1]:
        return None
    remedy = f"To evaluate it on such a robot, put `steering_sign: {sign}` in a profile (--profile, profile:=)."
    if header["simulator"] == "gazebo":
        remedy += " That setting only describes the robot: in Gazebo its model must turn that way too."
    return (
        f"This actor seems trained for a robot that turns the other way: with the opposite steering sign it reached "
        f"{goals} of {count} goals in a probe on the built-in simulator (not Gazebo). Nothing was switched. {remedy}"
    )
