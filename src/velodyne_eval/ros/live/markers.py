"""The goal, the path and the commands, for RViz."""

from __future__ import annotations

import numpy as np
import rospy
from geometry_msgs.msg import Point, Pose, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from velodyne_eval.rollout.trace import ANGULAR, LINEAR, TIME, YAW, X, Y
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.ros.transport.messages import make_pose
from velodyne_eval.task.contract import Scenario
from velodyne_eval.task.movers import ABOVE_LIDAR_M, discs_of, mover_name

_GOAL_COLOUR = ColorRGBA(0, 0.8, 0.3, 1)
_PATH_COLOUR = ColorRGBA(0.2, 0.6, 1, 1)
_LINEAR_COLOUR = ColorRGBA(1, 0.6, 0, 1)
_ANGULAR_COLOUR = ColorRGBA(0.9, 0.2, 0.7, 1)
_MOVER_COLOUR = ColorRGBA(0.8, 0.47, 0.65, 1)
_GOAL_HEIGHT_M = 0.02
_PATH_Z_M = 0.02
_PATH_WIDTH_M = 0.04
_ARROW_Z_M = 0.4
_ARROW_WIDTH_M = 0.06
_SHORTEST_ARROW_M = 1e-3  # RViz complains of a marker with a scale of zero.


class Markers:
    """Publishes a picture of the running episode on `/eval/markers`, whenever something subscribes to that."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._profile = connection.profile
        self._publisher = rospy.Publisher("/eval/markers", MarkerArray, queue_size=1)
        self._path: list[Point] = []
        self._shown_count = 0

    def show(self, scenario: Scenario, row: np.ndarray) -> None:
        """Add a new row of the episode's trace to the picture."""
        if row[TIME] == 0:
            self._path = []
        self._path.append(Point(row.item(X), row.item(Y), _PATH_Z_M))
        if not self._publisher.get_num_connections():
            return
        markers = [self._goal(scenario), self._line(), *self._arrows(row), *self._movers(scenario, row.item(TIME))]
        # RViz keeps a marker until it is replaced, so the movers that this episode lacks must be cleared away.
        clearing = [Marker(action=Marker.DELETEALL)] if len(markers) < self._shown_count else []
        self._shown_count = len(markers)
        self._publisher.publish(MarkerArray(clearing + markers))

    def _goal(self, scenario: Scenario) -> Marker:
        x, y = scenario.goal
        width_m = 2 * self._profile.goal_distance_m
        size = Vector3(width_m, width_m, _GOAL_HEIGHT_M)
        return self._marker("goal", Marker.CYLINDER, make_pose(x, y, 0), size, _GOAL_COLOUR)

    def _line(self) -> Marker:
        line = self._marker("path", Marker.LINE_STRIP, make_pose(0, 0, 0), Vector3(_PATH_WIDTH_M, 0, 0), _PATH_COLOUR)
        line.points = [self._path[0], *self._path]  # A strip needs two points.
        return line

    def _arrows(self, row: np.ndarray) -> list[Marker]:
        """Show the linear command as an arrow along the robot, and the angular one to the side that it turns to."""
        x, y, yaw = row[[X, Y, YAW]].tolist()
        linear = row.item(LINEAR)
        anticlockwise = row.item(ANGULAR) * self._profile.steering_sign
        along = make_pose(x, y, yaw + np.pi if linear < 0 else yaw, _ARROW_Z_M)
        aside = make_pose(x, y, yaw + np.copysign(np.pi / 2, anticlockwise), _ARROW_Z_M)
        return [
            self._marker("linear", Marker.ARROW, along, _arrow_size(linear), _LINEAR_COLOUR),
            self._marker("angular", Marker.ARROW, aside, _arrow_size(anticlockwise), _ANGULAR_COLOUR),
        ]

    def _movers(self, scenario: Scenario, time_s: float) -> list[Marker]:
        height_m = self._profile.lidar_height_m + ABOVE_LIDAR_M
        markers = []
        for number, (x, y, radius_m) in enumerate(discs_of(scenario.movers, [time_s])[0].tolist()):
            pose = make_pose(x, y, 0, height_m / 2)
            size = Vector3(2 * radius_m, 2 * radius_m, height_m)
            markers.append(self._marker(mover_name(number), Marker.CYLINDER, pose, size, _MOVER_COLOUR))
        return markers

    def _marker(self, name: str, kind: int, pose: Pose, size: Vector3, colour: ColorRGBA) -> Marker:
        marker = Marker(ns=name, type=kind, pose=pose, scale=size, color=colour)
        marker.header.frame_id = self._connection.odometry[-1].header.frame_id
        return marker


def _arrow_size(command: float) -> Vector3:
    return Vector3(abs(command) + _SHORTEST_ARROW_M, _ARROW_WIDTH_M, _ARROW_WIDTH_M)
