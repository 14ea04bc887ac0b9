#!/usr/bin/env python3
"""The built-in simulator, with faults that a test can switch on. Usage: REAL_TIME_FACTOR [FAULT ...].

Faults on the command line hold from the start. One named by the parameter /test/fault begins at the first moving
command after a call to /test/arm, so in the middle of an episode. FAULT+SIGNAL also sends this process the signal
a second later, while the evaluator waits for what the fault withholds.
"""

import json
import math
import os
import signal
import sys
import threading
from dataclasses import replace

import numpy as np
import rospy
from std_srvs.srv import Trigger

from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.nodes.server import SimulatorServer
from velodyne_eval.ros.transport.graph import IDENTITY_SERVICE
from velodyne_eval.sim import robot_row
from velodyne_eval.task.task import Task
from velodyne_eval.world.geometry import Box


class FaultySimulator(SimulatorServer):
    def __init__(self, factor, faults):
        self.faults, self.armed, self.calls, self.held_scan, self.left = set(faults), None, 0, None, math.inf
        self.withheld_ticks = 0
        task = Task.load()
        world, profile = task.world, task.profile
        if "standard_steering" in faults:
            profile = profile.model_copy(update={"steering_sign": 1})
        if "slow_lidar" in faults:
            profile = profile.model_copy(update={"step_s": 0.2})
        if "short_sighted" in faults:
            profile = profile.model_copy(update={"scan_type": "LaserScan"})
        if "extra_obstacle" in faults:
            world = replace(world, shapes=(*world.shapes, Box("walls", (0.4, -0.3, 0.5), (1, 1, 1))))
        super().__init__(Task(profile, world), 0, factor)

    def advertise(self):
        rospy.Service("/test/arm", Trigger, self.arm)
        rospy.Service("/test/state", Trigger, self.state)
        super().advertise()

    def _serve(self, name, kind, handler):
        def counted(request):
            self.calls += 1
            if f"hang:{name}" in self.faults:
                threading.Event().wait()
            return handler(request)

        if not (name == IDENTITY_SERVICE and "anonymous" in self.faults):
            super()._serve(name, kind, counted)

    def arm(self, _):
        self.armed = rospy.get_param("/test/fault")
        return True, ""

    def state(self, _):
        speed = float(np.abs(self.robot[0, [robot_row.SPEED, robot_row.YAW_RATE]]).max())
        state = {"command": self._command[0].tolist(), "speed": speed, "calls": self.calls, "faults": [*self.faults]}
        state["withheld_ticks"] = self.withheld_ticks
        return True, json.dumps(state)

    def take_command(self, twist):
        if self.armed and twist.linear.x > 0.2:
            fault, _, times = self.armed.partition("*")
            fault, _, signal_name = fault.partition("+")
            if signal_name:
                threading.Timer(1.0, os.kill, (os.getpid(), signal.Signals[signal_name])).start()
            self.faults.add(fault)
            self.armed, self.left = None, int(times) if times else math.inf
            if fault == "rewind":
                self.ticks = 0
        super().take_command(twist)

    def _advance(self, ticks):
        if "frozen_clock" in self.faults:
            self.withheld_ticks += ticks
        else:
            super()._advance(ticks)

    def reset_world(self, request):
        self.left -= 1
        if self.left <= 0:
            self.faults.clear()
        return super().reset_world(request)

    def place(self, state):
        if state.model_name == "r1" and "no_robot" in self.faults:
            return False, "it does not exist"
        if state.model_name == "r1" and "bad_reset" in self.faults:
            state.pose.position.x += 0.3
        return super().place(state)

    def world_properties(self, request):
        answer = super().world_properties(request)
        gone = {"r1": "no_robot", "cardboard_box_2": "no_box"}
        answer.model_names = [name for name in answer.model_names if gone.get(name) not in self.faults]
        return answer

    def publish_odometry(self, odometry):
        pose = odometry.pose.pose
        if "nan_odometry" in self.faults:
            pose.position.x = math.nan
        if "flip" in self.faults:
            q = pose.orientation
            q.x, q.y, q.z, q.w = q.w, q.z, 0, 0
        if "silent_odometry" not in self.faults:
            super().publish_odometry(odometry)

    def publish_scan(self, scan):
        if "short_sighted" in self.faults:
            scan.range_min = 0.4
        if "malformed_cloud" in self.faults:
            scan.data = scan.data[:1000]
        if "nan_cloud" in self.faults:
            scan.data = b"\xff" * len(scan.data)
        if "stale_scan" in self.faults:  # As in Gazebo, the first scan after a teleport shows the place before it.
            if self._scans_since_placed == 1 and self.held_scan:
                scan.data, scan.width, scan.row_step = (
                    self.held_scan.data,
                    self.held_scan.width,
                    self.held_scan.row_step,
                )
            self.held_scan = scan
        if "silent_lidar" not in self.faults:
            super().publish_scan(scan)


if __name__ == "__main__":
    stop = Stop()
    stop.catch_signals()
    simulator = FaultySimulator(float(sys.argv[1]), rospy.myargv()[2:])
    rospy.init_node("faulty_simulator", argv=[], disable_signals=True, disable_rostime=True)
    simulator.advertise()
    print("Serving.", flush=True)
    simulator.spin(stop)
