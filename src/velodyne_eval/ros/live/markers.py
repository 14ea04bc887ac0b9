"""The goal, the path and the commands, for RViz."""

from __future__ import annotations

from typing import Any

import numpy as np
import rospy
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME, YAW, X, Y
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.messages import make_pose
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import ABOVE_LIDAR_M, discs_of, mover_name


class Markers:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._publisher = rospy.Publisher("/eval/markers", MarkerArray, queue_size=1)
        self._path: list[Point] = []
        self._shown = 0

    def show(self, scenario: Scenario, row: np.ndarray) -> None:
        """Called with each new row of the episode's trace."""
        x, y, yaw, linear, angular = row[[X, Y, YAW, LINEAR, ANGULAR]].tolist()
        if row[TIME] == 0:
            self._path = []
        self._path.append(Point(x, y, 0.02))
        if not self._publisher.get_num_connections():
            return
        profile = self._connection.profile
        width_m, turn = 2 * profile.goal_distance_m, angular * profile.steering_sign
        ahead = make_pose(x, y, yaw + np.pi if linear < 0 else yaw, 0.4)
        aside, goal = make_pose(x, y, yaw + np.copysign(np.pi / 2, turn), 0.4), make_pose(*scenario.goal, 0)
        markers = [
            self._marker("goal", Marker.CYLINDER, goal, (width_m, width_m, 0.02), (0, 0.8, 0.3)),
            self._marker("path", Marker.LINE_STRIP, make_pose(0, 0, 0), (0.04, 0, 0), (0.2, 0.6, 1)),
            self._marker("linear", Marker.ARROW, ahead, (abs(linear) + 1e-3, 0.06, 0.06), (1, 0.6, 0)),
            self._marker("angular", Marker.ARROW, aside, (abs(turn) + 1e-3, 0.06, 0.06), (0.9, 0.2, 0.7)),
        ]
        markers[1].points = [self._path[0], *self._path]  # A strip needs two points.
        tall_m = profile.lidar_height_m + ABOVE_LIDAR_M
        for number, (x, y, radius_m) in enumerate(discs_of(scenario.movers, [row[TIME]])[0].tolist()):
            size, pose = (2 * radius_m, 2 * radius_m, tall_m), make_pose(x, y, 0, tall_m / 2)
            markers.append(self._marker(mover_name(number), Marker.CYLINDER, pose, size, (0.8, 0.47, 0.65)))
        if len(markers) < self._shown:
            markers.insert(0, Marker(action=Marker.DELETEALL))
        self._shown = len(markers) - (markers[0].action == Marker.DELETEALL)
        self._publisher.publish(MarkerArray(markers))

    def _marker(self, name: str, kind: int, pose: Any, size: tuple[float, ...], colour: tuple[float, ...]) -> Marker:
        marker = Marker(ns=name, type=kind, pose=pose, scale=Vector3(*size), color=ColorRGBA(*colour, 1))
        marker.header.frame_id = self._connection.odometry[-1].header.frame_id
        return marker
