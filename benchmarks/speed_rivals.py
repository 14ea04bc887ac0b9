"""What the evaluator is measured against: torch's forward pass, and IR-SIM. Each is timed doing that and no more."""

from __future__ import annotations

import contextlib
import io
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from typing import Sequence

import numpy as np
import yaml
from speed_runs import ForwardTiming, IrSimTiming, NotMeasured, TorchTiming

from velodyne_eval import load_actor
from velodyne_eval.api.vector_env import NavigationVectorEnv
from velodyne_eval.policy.actor import CompiledActor, TorchActor
from velodyne_eval.policy.builtin import untrained_weights
from velodyne_eval.policy.network import Network
from velodyne_eval.rollout.runner import Runner
from velodyne_eval.rollout.stop import Stop
from velodyne_eval.rollout.trace import FIRST_BIN, LINEAR, X
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.task.contract import Reading, Scenario, reduce_rays
from velodyne_eval.task.profile import Activation, Profile
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.task import Task
from velodyne_eval.world.floor_plan import Geometry, rings

_WARM_UP_STEPS = 20
_CALLS_PER_REPEAT = 30


def time_torch(path: Path, batch: int, seconds: float) -> TorchTiming:
    """Time torch's dense forward pass, on states that the actor met two seconds into its episodes."""
    import torch

    torch.set_num_threads(1)
    actor = load_actor(path)
    envs = NavigationVectorEnv(batch, seed=0)
    observations = envs.reset()[0]
    for _ in range(_WARM_UP_STEPS):
        observations = envs.step(actor.act(observations))[0]
    network = TorchActor(actor.weights).network
    states = torch.from_numpy(observations)
    times_s: list[float] = []
    with torch.inference_mode():
        # Each hidden layer is two modules: a linear one and its activation.
        active_shares = tuple(float((network[:depth](states) > 0).float().mean()) for depth in (2, 4))
        while sum(times_s) < seconds:
            began = time.perf_counter()
            network(states)
            times_s.append(time.perf_counter() - began)
    return TorchTiming(batch / statistics.median(times_s), active_shares)


def time_forward(widths: Sequence[int], activation: Activation, batch: int, repeats: int) -> ForwardTiming:
    """Time our forward pass alone and torch's, in turns, for a network with fresh weights."""
    import torch

    torch.set_num_threads(1)
    layer_names = tuple(str(layer) for layer in range(len(widths) + 1))
    profile = Profile(hidden_widths=tuple(widths), actor_layers=layer_names)
    network = Network(untrained_weights(profile, 0), activation)
    states = 5 * torch.rand(batch, profile.state_size)
    ours = CompiledActor(network)
    theirs = TorchActor(network).network
    ratios = []
    with torch.inference_mode():
        for _ in range(repeats):
            their_times_s = []
            our_times_s = []
            for _ in range(_CALLS_PER_REPEAT):
                their_times_s.append(timeit.timeit(lambda: theirs(states), number=1))
                our_times_s.append(timeit.timeit(lambda: ours.act(states.numpy()), number=1))
            ratios.append(statistics.median(their_times_s) / statistics.median(our_times_s))
    return ForwardTiming(ratios)


def time_irsim(path: Path, seconds: float) -> IrSimTiming:
    """Let the actor drive our scenarios in IR-SIM, and count only the time inside IR-SIM's `step`."""
    task = Task.load()
    rival = IrSimBackend(task)
    ours = BuiltinBackend(task, 0)
    runner = Runner(task, rival, load_actor(path), task.profile.max_steps, Stop(), keep_scans=True)
    gaps_m: list[np.ndarray] = []
    while sum(rival.step_times) < seconds:
        index = len(gaps_m)
        (episode,) = runner.play(index, sample_scenarios(task, 0, [index]))
        expected = ours.bins_along(episode.scenario, episode.trace[:, X:LINEAR])
        gaps_m.append(np.abs(episode.trace[:, FIRST_BIN:] - expected))
    return IrSimTiming(1 / statistics.median(rival.step_times), rival.version, float(np.median(np.vstack(gaps_m))))


class IrSimBackend:
    """One robot in IR-SIM, with no plotting. Joined walls are one object, because IR-SIM pays for each."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.step_times: list[float] = []
        with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as scratch:
            try:
                import irsim
            except ImportError as error:
                raise NotMeasured("IR-SIM is not installed. On Python 3.10 or later: pip install ir-sim") from error
            file = Path(scratch) / "world.yaml"
            file.write_text(yaml.safe_dump(_description(task)))
            self._env = irsim.make(str(file), display=False, disable_all_plot=True, log_level="ERROR")
        self.version = irsim.__version__

    def reset(self, slots: np.ndarray, scenarios: Sequence[Scenario]) -> Reading:
        self._env.reset()
        self._env.robot.set_state(list(scenarios[0].start))
        for box, pose in zip(self._env.obstacle_list, self._task.box_poses(scenarios)[0]):
            box.set_state(pose.tolist())
        self._env.refresh()
        return self._sense()

    def step(self, slots: np.ndarray, commands: np.ndarray) -> Reading:
        velocity = (commands * (1, self._task.profile.steering_sign)).T
        began = time.perf_counter()
        self._env.step(velocity)
        self.step_times.append(time.perf_counter() - began)
        return self._sense()

    def first_contacts(self, slots: np.ndarray) -> np.ndarray:
        return np.full((1, 4), np.nan)  # Only its speed is of interest.

    def _sense(self) -> Reading:
        scan = self._env.get_lidar_scan()
        azimuths = np.linspace(scan["angle_min"], scan["angle_max"], len(scan["ranges"]))
        bins_m = reduce_rays(self._task.profile, azimuths, scan["ranges"])
        return Reading(bins_m[None], self._env.get_robot_state()[:3].T.copy(), np.array([self._env.time]))


def _description(task: Task) -> dict[str, object]:
    """Return the content of IR-SIM's world file for a task."""
    profile = task.profile
    x0, y0, x1, y1 = task.fixed_outline.bounds
    lidar = {
        "name": "lidar2d",
        "number": profile.lidar_beams,
        "angle_range": profile.field_of_view_rad,
        "range_max": profile.max_range_m,
        "offset": [profile.lidar_forward_m, 0, 0],
        "noise": True,
        "std": profile.lidar_noise_m,
    }
    robot = {"kinematics": {"name": "diff"}, "shape": {"name": "circle", "radius": profile.robot_radius_m}}
    outlines = [*task.box_outlines, task.fixed_outline]
    return {
        "world": {"width": x1 - x0, "height": y1 - y0, "offset": [x0, y0], "step_time": profile.step_s},
        "robot": [{**robot, "state": [0, 0, 0], "goal": [2 * x1, 2 * y1, 0], "sensors": [lidar]}],
        "obstacle": [obstacle for outline in outlines for obstacle in _obstacles(outline)],
    }


def _obstacles(outline: Geometry) -> list[dict[str, object]]:
    loops = [np.vstack([ring, ring[:1]]).tolist() for ring in rings(outline)]
    return [{"shape": {"name": "linestring", "vertices": loop}, "state": [0, 0, 0]} for loop in loops]
