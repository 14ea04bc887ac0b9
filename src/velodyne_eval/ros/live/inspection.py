"""Check whether a live simulator is fit to give a score. Each check that fails gives a remedy."""

from __future__ import annotations

import logging
import math
import time
from contextlib import suppress
from functools import partial
from typing import Callable, Iterator, Optional, TypeVar

import numpy as np
import rosgraph

from velodyne_eval.checks import Awaited, Check
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL, Settings
from velodyne_eval.errors import Blocked, EpisodeSpoiled, SimulatorFault
from velodyne_eval.execution.readiness import BLIND_SCAN
from velodyne_eval.rollout.runner import RETRIES
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.scenario_launch import find_launch_file
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.messages import read_bins, read_odometry, scan_mismatch
from velodyne_eval.sim.survey import agreement, survey_scenarios
from velodyne_eval.store.record import Simulator
from velodyne_eval.task.beams import lidar_period_s
from velodyne_eval.task.contract import ONLY_SLOT, Reading, Scenario, wrap_angle
from velodyne_eval.task.profile import Wheels

LEAST_AGREEMENT = 0.97  # The right world gives 0.99; one more crate, under 0.97.
LEAST_AGREEMENT_IF_UNMODELLED = 0.7
STEP_TOLERANCE = 0.25  # Gazebo's steps vary by about a tenth.
RATE_TOLERANCE = 0.1
_TURN_RAD = 0.3  # The steering check lasts long enough for the profile's drive to turn this far,
_LEAST_TURN_RAD = 0.1  # and the robot must make this much of it.
_TURN_RAD_S = 0.5
_TURN_S = 1.2
_TELL_EVERY_WALL_S = 10.0
_LIST_EVERY_WALL_S = 2.0
_START_GAZEBO = "Start your Gazebo launch file or give it as scenario_launch; or use simulator:=builtin."

Result = TypeVar("Result")
LaunchFailure = Callable[[], Optional[str]]  # Says why the simulator's launch file has ended, if it has.


class Inspection:
    """One look at the environment. `run` fills in `checks` and `simulator`."""

    def __init__(self, settings: Settings, plan: Plan, stop: Stop, launch_failure: LaunchFailure) -> None:
        self._settings = settings
        self._plan = plan
        self._stop = stop
        self._launch_failure = launch_failure
        self.checks: list[Check] = []
        self.simulator: Simulator | None = None
        self._profile = self._plan.task.profile
        self._backend: LiveBackend | None = None
        self._present: list[str] = []
        self._listed_at = 0.0
        self._ends_at = time.monotonic() + self._settings.ready_timeout

    def run(self) -> None:
        """Raise `Blocked` unless all is well. Wait for what may yet appear, but not for what is wrong to change."""
        told_at = time.monotonic()
        try:
            while True:
                failed = self._first_failure()
                if failed is None:
                    return
                if not isinstance(failed, Awaited):
                    raise Blocked(failed.complaint())
                if time.monotonic() > self._ends_at:
                    raise Blocked(f"Not ready after {self._settings.ready_timeout:g} s. {failed.complaint()}")
                if time.monotonic() > told_at + _TELL_EVERY_WALL_S:
                    told_at = time.monotonic()
                    logging.getLogger(__name__).info("Waiting for the simulator. %s: %s", failed.name, failed.observed)
                time.sleep(0.1)
                self._stop.check()
        finally:
            if self._backend:
                self._backend.close()

    def _first_failure(self) -> Check | None:
        """Run the checks in order, up to the first that fails. So the code after a `yield` knows that it passed."""
        self.checks = []
        stages = {
            "master": self._master,
            "services": self._services,
            "models": self._models,
            "topics": self._topics,
            "controller": self._controller,
            "reset": self._behaviour,
        }
        for name, stage in stages.items():
            try:
                for check in stage():
                    self.checks.append(check)
                    if not check.passed:
                        return check
            except SimulatorFault as error:
                self._present = []
                remedy = "Start roscore, or set ROS_MASTER_URI." if name == "master" else "Restart the simulator."
                self.checks.append(Awaited(name, False, str(error), "a sound answer", remedy))
                return self.checks[-1]
        return None

    def _master(self) -> Iterator[Check]:
        graph.ask_master("getPid")
        yield Check("master", True, rosgraph.get_master_uri(), "a master", "Start roscore, or set ROS_MASTER_URI.")
        yield launch_asset_check(self._settings, self._launch_failure())

    def _services(self) -> Iterator[Check]:
        wanted = graph.services_of(self._profile)
        if self._plan.task.mover_count or any(scenario.movers for scenario in self._plan.scenarios.listed):
            wanted += [self._profile.spawn_model, self._profile.delete_model]
        missing = [service for service in wanted if not graph.provider(service)]
        observed = f"nothing serves {', '.join(missing)}" if missing else "all are served"
        remedy = f"{_START_GAZEBO} If they have other names, give those in a profile."
        yield Awaited("services", not missing, observed, "the simulator's services", remedy)

        self.simulator = graph.identify(self._profile)
        asked = self._settings.simulator
        remedy = f"Stop it, use another ROS_MASTER_URI, or ask for simulator:={self.simulator}."
        observed = f"{self.simulator} is on this master"
        yield Check("simulator", asked in ("auto", self.simulator), observed, asked, remedy)
        if self.simulator == "builtin":
            self._plan.task.require_modelled(self._settings.accept_unmodelled)

    def _connected(self) -> LiveBackend:
        stall_wall_s = self._settings.stall_timeout
        self._backend = self._backend or LiveBackend(
            self._plan.task, Connection(self._profile, stall_wall_s, self._stop)
        )
        self._backend.connection.stall_wall_s = min(stall_wall_s, max(self._ends_at - time.monotonic(), 3.0))
        return self._backend

    def _models(self) -> Iterator[Check]:
        # Gazebo prints a red line for each call, so it is not asked again while only its topics are awaited.
        needed = {self._profile.robot_model, *self._plan.task.box_models}
        list_is_old = time.monotonic() > self._listed_at + _LIST_EVERY_WALL_S
        if not self._present or (list_is_old and not needed.issubset(self._present)):
            self._present = self._connected().connection.world_properties().model_names
            self._listed_at = time.monotonic()
            self._connected().movers.remove(self._present)  # A run that was killed outright may have left some.
        present = self._present
        for name, wanted, remedy in (
            ("robot", [self._profile.robot_model], "Spawn the robot, or set robot_model in a profile."),
            ("boxes", self._plan.task.box_models, "Give your world as world, or set box_models in a profile."),
        ):
            missing = [model for model in wanted if model not in present]
            observed = f"{', '.join(missing)} missing among {', '.join(present)}" if missing else "present"
            yield Awaited(name, not missing, observed, ", ".join(wanted) or "none", remedy)

    def _topics(self) -> Iterator[Check]:
        profile = self._profile
        backend = self._connected()
        connection = backend.connection
        kind = graph.topic_type(profile.scan_topic)
        if kind and kind != f"sensor_msgs/{profile.scan_type}":
            remedy = "Set scan_type or scan_topic in a profile."
            yield Check("lidar", False, f"{profile.scan_topic} is a {kind}", profile.scan_type, remedy)
        connection.forget()
        backend.connect(min(connection.stall_wall_s, 5.0))
        for name, key, heard, expected in (
            ("lidar", "scan_topic", connection.scans, "messages"),
            ("odometry", "odom_topic", connection.odometry, "messages"),
            ("commands", "cmd_vel_topic", connection.is_heard, "a subscriber"),
        ):
            observed = f"{getattr(profile, key)} has {expected if heard else 'none'}"
            remedy = f"Check that the robot's plugin loaded, or set {key} in a profile."
            yield Awaited(name, bool(heard), observed, expected, remedy)
        if profile.lidar_angles_rad:
            mismatch = scan_mismatch(profile, connection.scans[-1])
            expected = "the scan that the profile describes"
            remedy = (
                "Set lidar_beams and lidar_angles_rad in a profile to the scan's own, as seen from the robot; "
                "`velodyne-eval calibrate` finds them in a bag."
            )
            yield Check("beams", not mismatch, mismatch or expected, expected, remedy)
        read_bins(profile, connection.scans[-1])
        read_odometry(connection.odometry[-1])
        range_min_m = round(getattr(connection.scans[-1], "range_min", 0.0), 6)  # It comes as a float32.
        if profile.senses_collisions and range_min_m >= profile.collision_distance_m:
            observed = f"the scan's range_min is {range_min_m:g} m"
            remedy = f"Set `lidar_blind_m: {range_min_m:g}` in a profile, so that the built-in simulator agrees."
            yield Check(BLIND_SCAN, True, observed, f"below {profile.collision_distance_m} m", remedy)

    def _controller(self) -> Iterator[Check]:
        if self._settings.policy != EXTERNAL:
            return
        topic = graph.absolute(self._profile.controller_topic)
        if topic == graph.absolute(self._profile.cmd_vel_topic):
            remedy = "Remap the controller's commands to another topic, and give that as controller_topic in a profile."
            yield Check("controller", False, f"{topic} is the robot's own", "commands that pass through us", remedy)
        nodes = graph.publishers(topic)
        observed = f"{topic} is published by {', '.join(nodes) or 'no running node'}"
        remedy = "Start your controller, or set controller_topic in a profile."
        if not nodes:
            self._connected().step_at_rest()  # One that starts up by the simulated clock needs that to run.
        yield Awaited("controller", bool(nodes), observed, "a controller", remedy)

    def _behaviour(self) -> Iterator[Check]:
        task = self._plan.task
        backend = self._connected()
        backend.connection.stall_wall_s = self._settings.stall_timeout
        survey = partial(survey_scenarios, task, self._plan.scenarios.listed)
        scenarios = self._stop.await_work("Drawing scenarios", survey)
        expected = "the robot at rest at the requested start"
        remedy = "Odometry must be the true pose in the world, not wheel odometry: set the drive's odometrySource."
        try:
            readings = [_with_retries(partial(backend.reset, ONLY_SLOT, [scenario])) for scenario in scenarios]
        except EpisodeSpoiled as error:
            yield Check("reset", False, str(error), expected, remedy)
        yield Check("reset", True, expected, expected, remedy)

        def turn() -> list[Reading]:
            steps = max(5, round(_turning_s(self._profile) / self._profile.step_s))
            first = backend.reset(ONLY_SLOT, scenarios[:1])
            return [first] + [backend.step(ONLY_SLOT, np.array([[0.0, _TURN_RAD_S]])) for _ in range(steps)]

        try:
            turning = _with_retries(turn)
        except EpisodeSpoiled as error:
            yield Check("timing", False, str(error), "steady steps", self._timing_remedy())
        yield self._steering(turning)
        if self._profile.lidar_rate_hz:
            yield self._lidar_rate()
        yield self._timing(turning)
        yield self._world(scenarios, readings)

    def _steering(self, turning: list[Reading]) -> Check:
        turned_rad = float(wrap_angle(np.diff([reading.pose[0, 2] for reading in turning])).sum())
        profile = self._profile
        ways = {1: "anticlockwise", -1: "clockwise"}
        key = "cmd_vel_turn_sign" if profile.cmd_vel_turn_sign else "steering_sign"
        expected = f"{ways[profile.robot_turn_sign]} ({key}: {profile.robot_turn_sign})"
        if abs(turned_rad) < _LEAST_TURN_RAD:
            remedy = "Check the drive plugin, or set cmd_vel_topic in a profile. For a slow robot, give its drive too."
            return Check("steering", False, "the robot does not turn when told to", expected, remedy)
        sent_sign = profile.turn_factor  # Of what the backend made of a positive turn.
        sign = sent_sign if turned_rad > 0 else -sent_sign
        observed = f"a positive command turns the robot {ways[sign]}"
        remedy = (
            f"Set `cmd_vel_turn_sign: {sign}` in a profile, and the policy's turns are converted for this robot. "
            f"steering_sign is the sign that the policy learned: set `steering_sign: {sign}` only if it was trained "
            "on a robot that turns as this one does."
        )
        return Check("steering", sign == profile.robot_turn_sign, observed, expected, remedy)

    def _lidar_rate(self) -> Check:
        """Hold the lidar to the profile's rate. How much faster than the steps it is does not matter."""
        profile = self._profile
        period_s = self._connected().connection.scan_period_s
        ratio = max(period_s, profile.step_s) / max(lidar_period_s(profile), profile.step_s)
        observed = f"the lidar makes {1 / period_s:.3g} scans a second"
        expected = f"{profile.lidar_rate_hz:g} (lidar_rate_hz)"
        return Check("lidar_rate", abs(ratio - 1) <= RATE_TOLERANCE, observed, expected, self._timing_remedy())

    def _timing_remedy(self) -> str:
        rate_hz = 1 / self._connected().connection.scan_period_s
        return (
            f"Give the lidar's rate in a profile, which seems to be `lidar_rate_hz: {rate_hz:.3g}`, and a step keeps "
            "step_s whatever that is. If the lidar should be faster, lower the real-time factor."
        )

    def _timing(self, turning: list[Reading]) -> Check:
        took_s = float(np.median(np.diff([reading.time_s[0] for reading in turning])))
        step_s = self._profile.step_s
        passed = abs(took_s / step_s - 1) <= STEP_TOLERANCE
        observed = f"a step takes {took_s:.3f} s of simulated time"
        return Check("timing", passed, observed, f"{step_s} s", self._timing_remedy())

    def _world(self, scenarios: list[Scenario], readings: list[Reading]) -> Check:
        task = self._plan.task
        share = agreement(task, scenarios, readings)
        excused = task.world.unmodelled and self._settings.accept_unmodelled
        least = LEAST_AGREEMENT_IF_UNMODELLED if excused else LEAST_AGREEMENT
        remedy = "Give the simulator's .world file as `world` (world:=FILE), and its lidar's place in a profile."
        remedy += " A GPU lidar sees visual geometry, but we read a world's collision geometry."
        if task.world.unmodelled and not excused:
            remedy += " Parts of this world are not modelled; accept_unmodelled allows for them."
        observed = f"{share:.0%} of the bins of {len(scenarios)} scans match {task.world.name}"
        return Check("world", share >= least, observed, f"at least {least:.0%}", remedy)


def launch_asset_check(settings: Settings, failure: str | None = None) -> Check:
    """Check that the scenario launch file exists, if one was given, and has not ended with a `failure`."""
    expected = "a launch file that runs"
    remedy = "Give scenario_launch a path, or a name in assets_dir; and source the workspace that it needs."
    try:
        path = find_launch_file(settings)
    except Blocked as error:
        return Check("launch_asset", False, str(error), expected, remedy)
    return Check("launch_asset", not failure, failure or str(path or "none was asked for"), expected, remedy)


def _turning_s(wheels: Wheels) -> float:
    """Return how long the steering check commands its turn, which is longer for a slow drive."""
    _, rate_rad_s = wheels.steady_speeds(0.0, _TURN_RAD_S)
    ramp_s = rate_rad_s / (wheels.angular_acceleration_rad_s2 or math.inf)
    return max(_TURN_S, wheels.drive_delay_s + wheels.drive_lag_s + ramp_s / 2 + _TURN_RAD / rate_rad_s)


def _with_retries(attempt: Callable[[], Result]) -> Result:
    """Give the simulator as many tries as an episode gets."""
    for _ in range(RETRIES):
        with suppress(EpisodeSpoiled):
            return attempt()
    return attempt()
