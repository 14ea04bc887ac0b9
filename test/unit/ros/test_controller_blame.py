"""Who is blamed when an external controller's command does not come."""

from types import SimpleNamespace

import numpy as np
import pytest

from velodyne_eval.errors import PolicyFailed, SimulatorFault
from velodyne_eval.rollout.stop import Stop

external = pytest.importorskip("velodyne_eval.ros.live.external", reason="this needs ROS's Python packages")


@pytest.mark.parametrize(
    ("gone", "error", "message"),
    [(False, PolicyFailed, "The controller has left /cmd_vel"), (True, SimulatorFault, "The simulator is gone")],
)
def test_a_controller_is_blamed_only_while_the_simulator_lives(task, monkeypatch, gone, error, message):
    unconnected_topic = SimpleNamespace(get_num_connections=lambda: 0)
    for kind in ("Publisher", "Subscriber"):
        monkeypatch.setattr(external.rospy, kind, lambda *_, **__: unconnected_topic)
    sim = SimpleNamespace(profile=task.profile, stop=Stop(), stall_wall_s=1, simulator_is_gone=lambda: gone)
    with pytest.raises(error, match=message):
        external.ControlledBackend(task, sim).act(np.zeros((1, task.profile.state_size)))
