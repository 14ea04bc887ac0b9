"""The general drive, `drive: limited`. Its forward speed and its turn rate each follow their own command.

A command first waits for the delay, and is multiplied by the gain. If a wheel would then pass its limit, both speeds
shrink together. Cut to the speed limit, each is the target. The speed nears the target with a first-order lag, but
never changes faster than the limit on acceleration.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from velodyne_eval.kernels import Array, inline
from velodyne_eval.sim.robot_row import DELAYED, SPEED, YAW_RATE
from velodyne_eval.task.profile import Wheels


class Response(NamedTuple):
    """How the forward speed, or the turn rate, follows a command that has arrived."""

    gain: float
    speed_limit: float  # Infinite if there is none.
    acceleration: float  # Zero if there is no limit.
    lag_s: float


class LimitedDrive(NamedTuple):
    """The profile's keys of `drive: limited`."""

    linear: Response
    angular: Response
    delay_s: float
    joint_commands: tuple[float, float]  # Each, alone, takes a wheel to its limit. Infinite if there is none.


def limited_drive(wheels: Wheels) -> LimitedDrive:
    """Gather a profile's keys for the kernels."""
    linear_gain, angular_gain = wheels.drive_gain
    linear_limit, angular_limit = wheels.drive_speed_limit or (math.inf, math.inf)
    joint_linear, joint_angular = wheels.drive_joint_limit or (math.inf, math.inf)
    return LimitedDrive(
        linear=Response(linear_gain, linear_limit, wheels.linear_acceleration_m_s2, wheels.drive_lag_s),
        angular=Response(angular_gain, angular_limit, wheels.angular_acceleration_rad_s2, wheels.drive_lag_s),
        delay_s=wheels.drive_delay_s,
        joint_commands=(joint_linear / linear_gain, joint_angular / angular_gain),
    )


def delayed_columns(drive: LimitedDrive, tick_s: float) -> int:
    """Return how many columns a robot's row needs for the commands that are on their way."""
    return 2 * (int(drive.delay_s / tick_s) + 2)


@inline
def limited_tick(
    robot: Array, speed: float, turn_rate: float, drive: LimitedDrive, tick_s: float
) -> tuple[float, float]:
    """Follow a command for one tick, and return how far the robot advances and turns. Turns are anticlockwise.

    The delay need not be a whole number of ticks, so the two oldest commands in the row share the tick.
    """
    for column in range(len(robot) - 1, DELAYED + 1, -1):
        robot[column] = robot[column - 2]
    excess = max(abs(speed) / drive.joint_commands[0] + abs(turn_rate) / drive.joint_commands[1], 1.0)
    robot[DELAYED] = speed / excess
    robot[DELAYED + 1] = turn_rate / excess

    oldest_s = max(drive.delay_s - int(drive.delay_s / tick_s) * tick_s, 0.0)
    ahead_m = 0.0
    turn_rad = 0.0
    for column, duration_s in ((len(robot) - 2, oldest_s), (len(robot) - 4, tick_s - oldest_s)):
        robot[SPEED], advanced_m = respond(robot[SPEED], robot[column], duration_s, drive.linear)
        robot[YAW_RATE], turned_rad = respond(robot[YAW_RATE], robot[column + 1], duration_s, drive.angular)
        ahead_m += advanced_m
        turn_rad += turned_rad
    return ahead_m, turn_rad


@inline
def respond(speed: float, command: float, duration_s: float, response: Response) -> tuple[float, float]:
    """Return the speed after a command has held for some time, and the distance covered. Both are exact.

    The speed ramps for as long as the lag would ask for more than the limit on acceleration, and then it decays.
    """
    if duration_s <= 0:
        return speed, 0.0
    target = min(max(command * response.gain, -response.speed_limit), response.speed_limit)
    distance = 0.0
    if response.acceleration:
        gap = target - speed
        ramp_s = min(max(abs(gap) / response.acceleration - response.lag_s, 0.0), duration_s)
        change = math.copysign(response.acceleration * ramp_s, gap)
        distance = (speed + change / 2) * ramp_s
        speed += change
        duration_s -= ramp_s
        if duration_s <= 0:
            return speed, distance
    closed = 1 - math.exp(-duration_s / response.lag_s) if response.lag_s else 1.0  # The share of the gap.
    change = (target - speed) * closed
    return speed + change, distance + target * duration_s - change * response.lag_s
