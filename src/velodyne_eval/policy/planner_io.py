"""What the built-in planners read from a state and give back, in metres, radians and anticlockwise turn rates."""

import numpy as np

from velodyne_eval.kernels import Array
from velodyne_eval.task.actions import command_bounds, to_actions
from velodyne_eval.task.plain_state import read_states
from velodyne_eval.task.profile import Profile

# A planner's row holds the bins, and ends with these columns. The speed and the turn rate are the last command's.
GOAL_DISTANCE, GOAL_BEARING, SPEED, TURN_RATE = range(-4, 0)
END_OF_BINS = GOAL_DISTANCE

LEAST_NEEDED_M = 0.05  # A planner asks for this much free way, however near the goal is.
TURNING_SHARE = 0.1  # A turn rate above this share of the greatest is a turn in progress.


def planner_rows(profile: Profile, states: Array) -> Array:
    """Return a planner's row for each state."""
    situation = read_states(profile, states)
    commands = situation.commands * _speed_per_command(profile)
    return np.column_stack([situation.bins_m, situation.distance_m, situation.bearing_rad, commands])


def planned_actions(profile: Profile, commands: Array) -> Array:
    """Return the normalised action for each speed and anticlockwise turn rate."""
    return to_actions(profile, commands / _speed_per_command(profile)).astype(np.float32)


def speed_bounds(profile: Profile) -> Array:
    """Return a row of the lowest speed and turn rate that the robot can be made to do, and a row of the highest."""
    commands = np.array(command_bounds(profile)) * (1, profile.steering_sign)
    return np.sort([profile.steady_speeds(*command) for command in commands], axis=0)


def _speed_per_command(profile: Profile) -> Array:
    return np.asarray(np.multiply(profile.drive_gain, (1, profile.steering_sign)))


def empty_bin_m(profile: Profile) -> float:
    """Return the range from which a bin holds no obstacle. A state's rounding can put it just short of the limit."""
    return 0.999 * profile.max_range_m
