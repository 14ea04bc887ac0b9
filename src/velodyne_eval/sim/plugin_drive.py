"""The reference robot's drive: the wheel ramp of Gazebo's plugin, and tyres that slip."""

from __future__ import annotations

from typing import NamedTuple

from velodyne_eval.kernels import Array, inline
from velodyne_eval.sim.robot_row import (
    LEFT,
    LEFT_SETPOINT,
    LEFT_TARGET,
    RIGHT,
    RIGHT_SETPOINT,
    RIGHT_TARGET,
    SPEED,
    YAW_RATE,
)

_SNAP_M_S = 0.01  # Gazebo's drive plugin ends the ramp this near to a wheel's target.
# These three are fitted to Gazebo's odometry. The body's two greatest accelerations share one budget of grip.
_GRIP_M_S2 = 6.0
_GRIP_RAD_S2 = 16.0
_YAW_RESPONSE = 0.8  # The share of a change in yaw rate that the body follows in one tick.


class PluginDrive(NamedTuple):
    """The settings of Gazebo's drive plugin."""

    track_m: float
    acceleration_m_s2: float  # Zero means that there is no ramp.


@inline
def plugin_tick(robot: Array, speed: float, turn_rate: float, drive: PluginDrive, tick_s: float) -> tuple[float, float]:
    """Follow a command for one tick, and return how far the robot advances and turns. Turns are anticlockwise.

    A command takes hold after one tick. In Gazebo that is the age of the scan that led to it, plus the wait for the
    drive's next update.
    """
    _ramp_wheels(robot, drive.acceleration_m_s2 * tick_s)
    robot[LEFT_TARGET] = speed - turn_rate * (drive.track_m / 2)
    robot[RIGHT_TARGET] = speed + turn_rate * (drive.track_m / 2)
    _follow_wheels(robot, drive.track_m, tick_s)
    return robot[SPEED] * tick_s, robot[YAW_RATE] * tick_s


@inline
def _ramp_wheels(robot: Array, most_change_m_s: float) -> None:
    """Move the wheels' speeds towards their targets, as Gazebo's drive plugin does.

    When either wheel is near its target both jump there, and the next ramp starts from the stale setpoints.
    """
    left_error = robot[LEFT_TARGET] - robot[LEFT]
    right_error = robot[RIGHT_TARGET] - robot[RIGHT]
    if most_change_m_s == 0 or min(abs(left_error), abs(right_error)) < _SNAP_M_S:
        robot[LEFT] = robot[LEFT_TARGET]
        robot[RIGHT] = robot[RIGHT_TARGET]
    else:
        robot[LEFT_SETPOINT] += min(max(left_error, -most_change_m_s), most_change_m_s)
        robot[RIGHT_SETPOINT] += min(max(right_error, -most_change_m_s), most_change_m_s)
        robot[LEFT] = robot[LEFT_SETPOINT]
        robot[RIGHT] = robot[RIGHT_SETPOINT]


@inline
def _follow_wheels(robot: Array, track_m: float, tick_s: float) -> None:
    """Move the body's speed and yaw rate towards those of the wheels, as far as the tyres grip."""
    speed_change = (robot[LEFT] + robot[RIGHT]) / 2 - robot[SPEED]
    yaw_rate_change = ((robot[RIGHT] - robot[LEFT]) / track_m - robot[YAW_RATE]) * _YAW_RESPONSE
    grip_needed = (abs(speed_change) / _GRIP_M_S2 + abs(yaw_rate_change) / _GRIP_RAD_S2) / tick_s
    followed = 1 / max(1.0, grip_needed)
    robot[SPEED] += speed_change * followed
    robot[YAW_RATE] += yaw_rate_change * followed
