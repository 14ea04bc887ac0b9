"""Is the simulator fit to give a score? Each check says what it found, what it wanted and what to do."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Iterator

import numpy as np
import rosgraph

from velodyne_eval.checks import Awaited, Check
from velodyne_eval.config.plan import Plan
from velodyne_eval.config.settings import EXTERNAL
from velodyne_eval.errors import Blocked, EpisodeSpoiled, InputError, SimulatorFault
from velodyne_eval.execution.readiness import BLIND_SCAN
from velodyne_eval.rollout.runner import RETRIES
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.live.scenario_launch import find_launch_file
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.messages import read_bins, read_odometry
from velodyne_eval.sim.survey import agreeing_bins, survey_scenarios
from velodyne_eval.store.record import Simulator
from velodyne_eval.task.contract import ONLY_SLOT, Reading, Scenario, wrap_angle

LEAST_AGREEMENT, LEAST_AGREEMENT_IF_UNMODELLED = 0.97, 0.7  # The right world gives 0.99; one more crate, under 0.97.
STEP_TOLERANCE = 0.25  # Gazebo's steps vary by about a tenth.
_LEAST_TURN_RAD = 0.1  # Of the 0.6 rad that the steering check commands.
_TELL_EVERY_WALL_S, _LIST_EVERY_WALL_S = 10.0, 2.0
_MEND_TIMING = "Set step_s in a profile to a multiple of the lidar's period, or lower the real-time factor."
_START_GAZEBO = "Start your Gazebo launch file or give it as scenario_launch; or use simulator:=builtin."


class Inspection:
    """One look at the environment. `run` fills in `checks` and `simulator`."""

    def __init__(self, plan: Plan, stop: Stop, launch_failure: Callable[[], str | None]) -> None:
        self.plan, self.stop, self.launch_failure = plan, stop, launch_failure
        self.checks: list[Check] = []
        self.simulator: Simulator | None = None
        self._profile = self.plan.task.profile
        self._backend: LiveBackend | None = None
        self._present: list[str] = []
        self._listed_at = 0.0
        self._ends_at = time.monotonic() + self.plan.settings.ready_timeout

    def run(self) -> None:
        """Raise `Blocked` unless all is well. What may yet appear is awaited; what is wrong is not."""
        told_at = time.monotonic()
        try:
            while True:
                failed = self._first_failure()
                if failed is None:
                    return
                if not isinstance(failed, Awaited):
                    raise Blocked(failed.complaint())
                if time.monotonic() > self._ends_at:
                    raise Blocked(f"Not ready after {self.plan.settings.ready_timeout:g} s. {failed.complaint()}")
                if time.monotonic() > told_at + _TELL_EVERY_WALL_S:
                    told_at = time.monotonic()
                    logging.getLogger(__name__).info("Waiting for the simulator. %s: %s", failed.name, failed.observed)
                time.sleep(0.1)
                self.stop.check()
        finally:
            if self._backend:
                self._backend.close()

    def _first_failure(self) -> Check | None:
        """No stage is resumed after a check that fails."""
        self.checks = []
        stages = self._master, self._services, self._models, self._topics, self._controller, self._behaviour
        for name, stage in zip(("master", "services", "models", "topics", "controller", "reset"), stages):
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
        yield launch_asset_check(self.plan, self.launch_failure())

    def _services(self) -> Iterator[Check]:
        wanted = graph.services_of(self._profile)
        if self.plan.task.mover_count or any(each.movers for each in self.plan.scenarios.listed):
            wanted += [self._profile.spawn_model, self._profile.delete_model]
        missing = [service for service in wanted if not graph.provider(service)]
        observed = f"nothing serves {', '.join(missing)}" if missing else "all are served"
        remedy = f"{_START_GAZEBO} If they have other names, give those in a profile."
        yield Awaited("services", not missing, observed, "the simulator's services", remedy)

        self.simulator, settings = graph.identify(self._profile), self.plan.settings
        asked = settings.simulator
        remedy = f"Stop it, use another ROS_MASTER_URI, or ask for simulator:={self.simulator}."
        observed = f"{self.simulator} is on this master"
        yield Check("simulator", asked in ("auto", self.simulator), observed, asked, remedy)
        if self.simulator == "builtin":
            self.plan.task.require_modelled(settings.accept_unmodelled)

    def _connected(self) -> LiveBackend:
        stall_wall_s = self.plan.settings.stall_timeout
        self._backend = self._backend or LiveBackend(self.plan.task, Connection(self._profile, stall_wall_s, self.stop))
        self._backend.connection.stall_wall_s = min(stall_wall_s, max(self._ends_at - time.monotonic(), 3.0))
        return self._backend

    def _models(self) -> Iterator[Check]:
        # Gazebo prints a red line for each call, so it is not asked again while only its topics are awaited.
        needed = {self._profile.robot_model, *self.plan.task.box_models}
        if not self._present or (
            not needed <= set(self._present) and time.monotonic() > self._listed_at + _LIST_EVERY_WALL_S
        ):
            self._present = self._connected().connection.world_properties().model_names
            self._listed_at = time.monotonic()
            self._connected().movers.remove(self._present)  # A run that was killed outright may have left some.
        present = self._present
        for name, wanted, remedy in (
            ("robot", [self._profile.robot_model], "Spawn the robot, or set robot_model in a profile."),
            ("boxes", self.plan.task.box_models, "Give your world as world, or set box_models in a profile."),
        ):
            missing = [model for model in wanted if model not in present]
            observed = f"{', '.join(missing)} missing among {', '.join(present)}" if missing else "present"
            yield Awaited(name, not missing, observed, ", ".join(wanted) or "none", remedy)

    def _topics(self) -> Iterator[Check]:
        backend, profile = self._connected(), self._profile
        connection, kind = backend.connection, graph.topic_type(profile.scan_topic)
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
        read_bins(profile, connection.scans[-1])
        read_odometry(connection.odometry[-1])
        range_min_m = round(getattr(connection.scans[-1], "range_min", 0.0), 6)  # It comes as a float32.
        if profile.senses_collisions and range_min_m >= profile.collision_distance_m:
            observed = f"the scan's range_min is {range_min_m:g} m"
            remedy = f"Set `lidar_blind_m: {range_min_m:g}` in a profile, so that the built-in simulator agrees."
            yield Check(BLIND_SCAN, True, observed, f"below {profile.collision_distance_m} m", remedy)

    def _controller(self) -> Iterator[Check]:
        if self.plan.settings.policy != EXTERNAL:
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
        backend, task = self._connected(), self.plan.task
        backend.connection.stall_wall_s = self.plan.settings.stall_timeout
        try:
            scenarios = self.stop.await_work("Drawing scenarios", partial(survey_scenarios, task))
        except InputError:  # No room to sample, so a scenario file is in use.
            scenarios = self.plan.scenarios.take(task, range(min(8, self.plan.episodes)))
        scenarios = [replace(each, movers=()) for each in scenarios]
        expected = "the robot at rest at the requested start"
        remedy = "Odometry must be the true pose in the world, not wheel odometry: set the drive's odometrySource."
        try:
            readings = [_patiently(partial(backend.reset, ONLY_SLOT), [scenario]) for scenario in scenarios]
        except EpisodeSpoiled as error:
            yield Check("reset", False, str(error), expected, remedy)
        yield Check("reset", True, expected, expected, remedy)

        def turn(steps: int) -> list[Reading]:
            first = backend.reset(ONLY_SLOT, scenarios[:1])
            return [first] + [backend.step(ONLY_SLOT, np.array([[0.0, 0.5]])) for _ in range(steps)]

        try:
            turning = _patiently(turn, max(5, round(1.2 / self._profile.step_s)))
        except EpisodeSpoiled as error:
            yield Check("timing", False, str(error), "steady steps", _MEND_TIMING)
        yield self._steering(turning)
        yield self._timing(turning)
        yield self._world(scenarios, readings)

    def _steering(self, turning: list[Reading]) -> Check:
        turned_rad = float(wrap_angle(np.diff([reading.pose[0, 2] for reading in turning])).sum())
        ways, sign = {1: "anticlockwise", -1: "clockwise"}, 1 if turned_rad > 0 else -1
        expected = f"{ways[self._profile.steering_sign]} (steering_sign: {self._profile.steering_sign})"
        if abs(turned_rad) < _LEAST_TURN_RAD:
            remedy = "Check the drive plugin, or set cmd_vel_topic in a profile."
            return Check("steering", False, "the robot does not turn when told to", expected, remedy)
        observed = f"a positive command turns the robot {ways[sign]}"
        remedy = f"Set `steering_sign: {sign}` in a profile."
        return Check("steering", sign == self._profile.steering_sign, observed, expected, remedy)

    def _timing(self, turning: list[Reading]) -> Check:
        took_s, step_s = float(np.median(np.diff([reading.time_s[0] for reading in turning]))), self._profile.step_s
        passed = abs(took_s / step_s - 1) <= STEP_TOLERANCE
        return Check("timing", passed, f"a step takes {took_s:.3f} s of simulated time", f"{step_s} s", _MEND_TIMING)

    def _world(self, scenarios: list[Scenario], readings: list[Reading]) -> Check:
        task = self.plan.task
        agreement = float(np.mean([agreeing_bins(task, *pair) for pair in zip(scenarios, readings)]))
        excused = task.world.unmodelled and self.plan.settings.accept_unmodelled
        least = LEAST_AGREEMENT_IF_UNMODELLED if excused else LEAST_AGREEMENT
        remedy = "Give the simulator's .world file as `world` (world:=FILE), and its lidar's place in a profile."
        remedy += " A GPU lidar sees visual geometry, but the map holds collision geometry."
        if task.world.unmodelled and not excused:
            remedy += " Parts of this world are not modelled; accept_unmodelled allows for them."
        observed = f"{agreement:.0%} of the bins of {len(scenarios)} scans match {task.world.name}"
        return Check("world", agreement >= least, observed, f"at least {least:.0%}", remedy)


def launch_asset_check(plan: Plan, failure: str | None = None) -> Check:
    expected = "a launch file that runs"
    remedy = "Give scenario_launch a path, or a name in assets_dir; and source the workspace that it needs."
    try:
        path = find_launch_file(plan.settings)
    except Blocked as error:
        return Check("launch_asset", False, str(error), expected, remedy)
    return Check("launch_asset", not failure, failure or str(path or "none was asked for"), expected, remedy)


def _patiently(attempt: Callable[[Any], Any], argument: Any) -> Any:
    for _ in range(RETRIES):
        with suppress(EpisodeSpoiled):
            return attempt(argument)
    return attempt(argument)
