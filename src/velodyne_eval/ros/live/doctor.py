"""What `doctor` can learn of a running ROS system by looking, without pausing or moving anything."""

from typing import Iterator

import rosgraph

from velodyne_eval.checks import Check
from velodyne_eval.ros.transport import graph
from velodyne_eval.task.profile import Profile

_START = "Start your Gazebo launch file, or give it as scenario_launch. Other names go in a profile."


def running_checks(profile: Profile) -> Iterator[Check]:
    """Check the master and, if it runs, the simulator's services and topics, and that no evaluation is using them."""
    master = _master_check()
    yield master
    if not master.passed:
        return
    for service in graph.services_of(profile):
        yield _service_check(service)
    yield _topic_check(profile.scan_topic, f"sensor_msgs/{profile.scan_type}")
    yield _topic_check(profile.odom_topic, "nav_msgs/Odometry")
    if graph.provider(profile.unpause_service):
        yield _gazebo_check(profile)
    yield _evaluation_check()


def _master_check() -> Check:
    is_up = graph.master_is_up()
    observed = f"{'running' if is_up else 'nothing answers'} at {rosgraph.get_master_uri()}"
    return Check("master", is_up, observed, "a master", f"roslaunch starts one; or correct ROS_MASTER_URI. {_START}")


def _service_check(service: str) -> Check:
    node = graph.provider(service)
    return Check(service, bool(node), f"served by {node or 'no running node'}", "a service", _START)


def _topic_check(topic: str, expected_type: str) -> Check:
    nodes = graph.publishers(topic)
    published_type = graph.topic_type(topic)
    observed = f"{published_type} from {', '.join(nodes)}" if nodes else "published by no running node"
    remedy = "Check that the robot was spawned and its plugins loaded; or give its topic and type in a profile."
    return Check(topic, bool(nodes) and published_type == expected_type, observed, expected_type, remedy)


def _gazebo_check(profile: Profile) -> Check:
    is_gazebo = graph.identify(profile) == "gazebo"
    observed = "Gazebo" if is_gazebo else "the built-in simulator, not Gazebo"
    return Check("simulator", is_gazebo, observed, "Gazebo", "Stop simulator.launch before you start Gazebo.")


def _evaluation_check() -> Check:
    evaluator = graph.provider(graph.ABORT_SERVICE)
    remedy = "Wait for it, or run `rosservice call /eval/abort`."
    return Check("evaluation", not evaluator, f"{evaluator or 'none'} is running", "no other evaluation", remedy)
