"""Compile every kernel into the cache, so that the first launch does not spend its time-outs on that."""

from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.builtin import make_builtin_policy
from velodyne_eval.policy.loader import DEMO_PATH, admit
from velodyne_eval.rollout.job import Job
from velodyne_eval.ros.nodes.server import SimulatorServer
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task

_SEED = 0
_EPISODES = 50
_MAX_STEPS = 40  # Some episodes then collide, and some time out.


def warm_up() -> None:
    """Use each kernel once: both for networks, those of the built-in policies, the movers' and the node's lidar."""
    task = Task.load()
    policies = [make_builtin_policy(name, task.profile, _SEED) for name in ("untrained", "reactive", "dwa")]
    policies.append(CompiledActor(admit(DEMO_PATH).require_network()))
    for policy in policies:
        Job(task, ScenarioSource(_SEED), policy, _MAX_STEPS).play(range(_EPISODES))
    Job(Task.load("movers-v1"), ScenarioSource(_SEED), policies[0], _MAX_STEPS).play(range(_EPISODES))
    SimulatorServer(task, _SEED, 0.0)


if __name__ == "__main__":
    warm_up()
