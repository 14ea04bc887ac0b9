"""How far the built-in simulator's two drives advance and turn, for commands that come at any times."""

from __future__ import annotations

import numpy as np

from velodyne_eval.kernels import Array, kernel
from velodyne_eval.sim.limited_drive import Response, respond
from velodyne_eval.sim.plugin_drive import PluginDrive, plugin_tick
from velodyne_eval.sim.robot_row import DELAYED


@kernel
def limited_travel(arrivals_s: Array, commands: Array, times_s: Array, response: Response) -> Array:
    """Return how far one axis has moved by each time. It starts at rest, and each command holds until the next."""
    travel = np.empty(len(times_s))
    now_s = min(arrivals_s[0], times_s[0])
    speed = 0.0
    command = 0.0
    total = 0.0
    coming = 0
    for i in range(len(times_s)):
        while coming < len(arrivals_s) and arrivals_s[coming] <= times_s[i]:
            speed, moved = respond(speed, command, arrivals_s[coming] - now_s, response)
            total += moved
            now_s = arrivals_s[coming]
            command = commands[coming]
            coming += 1
        speed, moved = respond(speed, command, times_s[i] - now_s, response)
        total += moved
        now_s = times_s[i]
        travel[i] = total
    return travel


@kernel
def plugin_moves(commands: Array, drive: PluginDrive, tick_s: float) -> Array:
    """Return how far the reference's drive advances and turns in each tick, given a command for each."""
    robot = np.zeros(DELAYED)
    moves = np.empty((len(commands), 2))
    for i in range(len(commands)):
        moves[i, 0], moves[i, 1] = plugin_tick(robot, commands[i, 0], commands[i, 1], drive, tick_s)
    return moves
