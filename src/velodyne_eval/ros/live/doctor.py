"""What `doctor` can learn of a running ROS system by looking, without pausing or moving anything."""

from typing import Iterator

import rosgraph

from velodyne_eval.checks import Check
from velodyne_eval.ros.transport import graph
from velodyne_eval.task.profile import Profile

_START = "Start your Gazebo launch file, or give it as scenario_launch. Other names go in a profile."


def running_checks(profile: Profile) -> Iterator[Check]:
    up, uri = graph.master_is_up(), rosgraph.get_master_uri()
    observed = f"{'running' if up else 'nothing answers'} at {uri}"
    yield Check("master", up, observed, "a master", f"roslaunch starts one; or correct ROS_MASTER_URI. {_START}")
    if not up:
        return
    for service in graph.services_of(profile):
        node = graph.provider(service)
        yield Check(service, bool(node), f"served by {node or 'no running node'}", "a service", _START)
    for topic, kind in (
        (profile.scan_topic, f"sensor_msgs/{profile.scan_type}"),
        (profile.odom_topic, "nav_msgs/Odometry"),
    ):
        nodes, found = graph.publishers(topic), graph.topic_type(topic)
        observed = f"{found} from {', '.join(nodes)}" if nodes else "published by no running node"
        remedy = "Check that the robot was spawned and its plugins loaded; or give its topic and type in a profile."
        yield Check(topic, bool(nodes) and found == kind, observed, kind, remedy)
    if graph.provider(profile.unpause_service):
        is_gazebo = graph.identify(profile) == "gazebo"
        observed = "Gazebo" if is_gazebo else "the built-in simulator, not Gazebo"
        yield Check("simulator", is_gazebo, observed, "Gazebo", "Stop simulator.launch before you start Gazebo.")
    busy = graph.provider(graph.ABORT_SERVICE)
    remedy = "Wait for it, or run `rosservice call /eval/abort`."
    yield Check("evaluation", not busy, f"{busy or 'none'} is running", "no other evaluation", remedy)
