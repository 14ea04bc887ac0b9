"""From the last layer of a Stable-Baselines3 actor to the action that a profile defines."""

from __future__ import annotations

import numpy as np

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.network import Head, Layer
from velodyne_eval.task.actions import action_bounds
from velodyne_eval.task.profile import Profile, profile_line


def action_rows(outputs: int, is_discrete: bool, profile: Profile) -> list[int]:
    """Return the outputs that make the profile's action, or raise `CheckpointRejected`."""
    picks = profile.action_outputs
    if is_discrete and profile.action != "discrete":
        raise CheckpointRejected(
            f"it chooses among {outputs} actions, but the profile's action is 2 continuous values. Give a profile "
            f"with `action: discrete` and an action_table of {outputs} rows, each a command: [linear, angular]."
        )
    if not is_discrete and profile.action == "discrete":
        raise CheckpointRejected(
            f"it gives {outputs} continuous values, but the profile chooses among {profile.output_count} rows."
        )
    if picks and max(picks) >= outputs:
        raise CheckpointRejected(f"it has {outputs} outputs, but action_outputs needs {max(picks) + 1}.")
    if picks or outputs == profile.output_count:
        return list(picks or range(outputs))
    if is_discrete:
        raise CheckpointRejected(
            f"it chooses among {outputs} actions, but action_table has {profile.output_count} rows."
        )
    raise CheckpointRejected(f"its action has {outputs} values, expected 2. Of more, `action_outputs` can name two.")


def squashed_head(box: np.ndarray, limit: float, profile: Profile) -> Head:
    """Return the head of an actor whose tanh, of sums within the limit, spans the Box: a lowest and a highest row."""
    _require_known_box(box, profile)
    low, high = box if profile.action == "command" else action_bounds(profile)
    return Head((-limit, -limit), (limit, limit), ("tanh", "tanh"), _pair((high - low) / 2), _pair((high + low) / 2))


def clipped_head(box: np.ndarray, last: Layer, profile: Profile) -> tuple[Head, Layer]:
    """Return the head and the last layer of an actor whose sums are in the Box's units, and are clipped to it."""
    _require_known_box(box, profile)
    low, high = box
    if profile.action == "command":
        return Head(_pair(low), _pair(high), ("linear", "linear")), last
    half_range = (high - low) / 2
    middle = (high + low) / 2
    normalised = Layer(last.weight / half_range[:, None], (last.bias - middle) / half_range)
    lowest, highest = action_bounds(profile)
    scale = _pair((highest - lowest) / 2)
    return Head((-1.0, -1.0), (1.0, 1.0), ("linear", "linear"), scale, _pair((highest + lowest) / 2)), normalised


def _require_known_box(box: np.ndarray, profile: Profile) -> None:
    """Reject a Box that is to be mapped onto the profile's ranges, unless it is normalised or is those ranges."""
    is_wheels = profile.action == "wheels"
    ranges = [profile.wheel_range_m_s] * 2 if is_wheels else [profile.linear_range_m_s, profile.angular_range_rad_s]
    known = [np.array([(-1, 1)] * 2), np.transpose(action_bounds(profile)), np.array(ranges)]
    if profile.action == "command" or (any(np.allclose(box.T, each) for each in known) and (box[0] < box[1]).all()):
        return
    first, second = box.T.astype(float).round(6).tolist()
    message = f"its actions run from {box[0]} to {box[1]}, expected -1 to 1"
    if is_wheels:
        raise CheckpointRejected(f"{message}, or wheel_range_m_s, which is {list(profile.wheel_range_m_s)}.")
    lines = [profile_line("action", "command")]
    if np.isfinite(box).all():
        lines += [profile_line("linear_range_m_s", first), profile_line("angular_range_rad_s", second)]
    raise CheckpointRejected("\n  ".join([f"{message}. If they are commands, a profile with this fits it:", *lines]))


def _pair(values: np.ndarray) -> tuple[float, float]:
    return float(values[0]), float(values[1])
