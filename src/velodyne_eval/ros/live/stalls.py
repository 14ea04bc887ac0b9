"""Explain why a sensor's message did not come, from what is true of the simulator when the wait has ended.

What arrived during the wait proves nothing, because the simulator may have died a moment later. So it is asked to
run again, with the robot braked, and judged by what it sends then.
"""

from __future__ import annotations

from velodyne_eval.errors import SimulatorFault
from velodyne_eval.ros.transport.connection import Connection

_PROBE_WALL_S = 2.0  # The longest wait for a sign of life.


def no_scan(sim: Connection) -> SimulatorFault:
    """Return the fault to raise when no scan has come within the stall timeout."""
    silence = f"No scan came on {sim.profile.scan_topic} for {sim.stall_wall_s:g} s"
    lost = _how_it_is_lost(sim)
    if lost:
        return SimulatorFault(f"The simulator is {lost}. {silence}.")
    if sim.wait(lambda: sim.odometry, _PROBE_WALL_S):
        return SimulatorFault(f"{silence}, although odometry goes on.")
    return SimulatorFault(f"{silence}, and no odometry comes, although the simulator runs.")


def no_odometry(sim: Connection) -> SimulatorFault:
    """Return the fault to raise when a scan's odometry has not come within the stall timeout."""
    silence = f"No odometry came on {sim.profile.odom_topic} for {sim.stall_wall_s:g} s"
    lost = _how_it_is_lost(sim)
    if lost:
        return SimulatorFault(f"The simulator is {lost}. {silence}.")
    return SimulatorFault(f"{silence}, although the simulator runs.")


def _how_it_is_lost(sim: Connection) -> str | None:
    """Return "gone" or "frozen", or None if the simulator still runs. Older messages are forgotten."""
    if not sim.simulator_is_gone() and _runs_when_asked(sim):
        return None
    return "gone" if sim.simulator_is_gone() else "frozen"


def _runs_when_asked(sim: Connection) -> bool:
    """Whether an unpause is answered, and followed by a later time than any that has come so far."""
    before_s = sim.now_s
    stall_wall_s = sim.stall_wall_s
    sim.forget()
    sim.stall_wall_s = min(stall_wall_s, _PROBE_WALL_S)
    try:
        sim.command(0.0, 0.0)
        sim.unpause()
        return bool(sim.wait(lambda: sim.now_s > before_s, sim.stall_wall_s))
    except SimulatorFault:
        return False
    finally:
        sim.stall_wall_s = stall_wall_s
