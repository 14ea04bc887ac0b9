"""What must not be assumed of other nodes and other worlds."""

import socket
import subprocess

import pytest
import rosgraph
import rospy
from conftest import until
from gazebo_msgs.srv import SetModelState
from sdf_text import box, pose, save_world, solid
from support import DATA, free_port

from velodyne_eval.errors import Blocked
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.ros.live.backend import LiveBackend
from velodyne_eval.ros.transport import graph
from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.task.contract import ONLY_SLOT, Scenario
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.task.task import Task


@pytest.mark.parametrize("resolves", [True, False])
def test_a_node_is_dead_only_if_its_host_says_so(monkeypatch, resolves):
    port, lookup = free_port(), socket.getaddrinfo

    def mocked_lookup(host, asked_port, *more):
        if asked_port == port and not resolves:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return lookup(host, asked_port, *more)

    monkeypatch.setattr(socket, "getaddrinfo", mocked_lookup)
    master, uri = rosgraph.Master("/far"), f"rosrpc://127.0.0.1:{port}"
    services = REFERENCE.reset_service, graph.ABORT_SERVICE
    for service in services:
        master.registerService(service, uri, f"http://127.0.0.1:{port}/")
    try:
        if resolves:
            assert graph.simulator_node(REFERENCE) is None
            graph.claim_master().close()
        else:
            assert graph.simulator_node(REFERENCE) == "/far"
            with pytest.raises(Blocked, match="already running"):
                graph.claim_master()
    finally:
        for service in services:
            master.unregisterService(service, uri)


@pytest.mark.parametrize("name", ["evaluate.launch", "simulator.launch"])
def test_the_launch_files_set_simulated_time(name):
    """These are the parameters that roslaunch sets before it starts any node."""
    assert "/use_sim_time: true" in subprocess.getoutput(f"roslaunch --dump-params velodyne_eval {name}")


def test_robot_and_boxes_are_placed_on_a_raised_floor(rig, tmp_path):
    models = (DATA / "raised_floor.world").read_text().partition('"w">')[2].partition("</world>")[0]
    world = save_world(tmp_path, models, solid("cardboard_box_1", box(0.5, 0.4, 0.3), pose(3, 3, 1.35), static=False))
    rig.run("roslaunch", "velodyne_eval", "simulator.launch", "real_time_factor:=0", f"world:={world}")
    until(lambda: graph.provider(REFERENCE.reset_service), "the simulator")
    heights_m = {}

    def place(request):  # The built-in simulator is planar, so the heights are read on the way to it.
        heights_m[request.model_state.model_name] = request.model_state.pose.position.z
        return rospy.ServiceProxy(REFERENCE.placement_service, SetModelState)(request)

    relay = rospy.Service("/test/place", SetModelState, place)
    profile = REFERENCE.model_copy(update={"placement_service": "/test/place"})
    backend = LiveBackend(Task.load(world), Connection(profile, 15, Stop()))
    try:
        backend.connect(30)
        backend.reset(ONLY_SLOT, [Scenario((0, 0, 0), (1, 0), ((-2, 2), (2, -2)))])
    finally:
        backend.close()
        relay.shutdown()
    assert heights_m == pytest.approx({"r1": 0.2, "cardboard_box_0": 0.35, "cardboard_box_1": 0.35})
