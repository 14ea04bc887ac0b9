"""Train the demo actor with Stable-Baselines3's PPO, on the built-in simulator and one thread.

A network of the actor's full size learns too slowly on a CPU, so a small one is trained and then written into the
24-800-600-2 architecture, whose other units stay at zero. Its first layer is fixed: ramps that say how near each
bin is, and where the goal lies. PPO trains the second and third.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from velodyne_eval.api.sb3 import SB3VecEnv
from velodyne_eval.policy.actor import CompiledActor
from velodyne_eval.policy.architecture import ACTOR_LAYERS, Weights, actor_shapes
from velodyne_eval.policy.gate import DEMO_PATH
from velodyne_eval.rollout.job import Job
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.task.scenario_file import ScenarioSource
from velodyne_eval.task.task import Task

# Far from the seeds that people type, so that an evaluation meets scenarios that training never saw.
TRAINING_SEED = 3_141_592_653
SELECTION_SEED = 2_718_281_828
ENVS = 512
ROLLOUT_STEPS = 32
SELECTION_EPISODES = 2000
SELECTIONS = 12  # How often the actor is evaluated during training.
# The columns of a state that follow the bins.
DISTANCE, BEARING, LINEAR, ANGULAR = range(REFERENCE.bins, REFERENCE.state_size)

# The reference reward pays for driving fast in any direction. This one pays for arriving soon, with room to spare.
SHAPED = Profile.model_validate(
    {
        "goal_reward": 2.0,
        "collision_reward": -8.0,
        "progress_reward": 0.3,
        "step_reward": -0.01,
        "linear_reward": 0.0,
        "angular_reward": -0.003,
        "proximity_reward": -0.3,
        "proximity_m": 0.65,
        "max_steps": 300,
    }
)
JERK_PENALTY = 0.01  # Times the squared change in the commands.


class Ramp(NamedTuple):
    """A unit that reads one column of the state. It is 0 up to one value, and rises through 1 at another."""

    column: int
    zero_at: float
    one_at: float


def first_layer_ramps() -> list[Ramp]:
    ramps = []
    for column in range(REFERENCE.bins):
        ramps += [Ramp(column, 0.8, 0.4), Ramp(column, 1.6, 0.4), Ramp(column, 4.0, 0.0)]
    ramps += [Ramp(DISTANCE, 0.8, 0.4), Ramp(DISTANCE, 1.5, 0.7), Ramp(DISTANCE, 3.0, 1.5), Ramp(DISTANCE, 8.0, 4.0)]
    for side in (-1, 1):
        for bearing_rad in (-0.3, 0.0, 0.3, 0.8, 1.5, 2.3):
            ramps.append(Ramp(BEARING, side * bearing_rad, side * (bearing_rad + 1.0)))
        ramps.append(Ramp(ANGULAR, 0.0, side * 0.7))
    ramps += [Ramp(LINEAR, 0.0, 0.7), Ramp(LINEAR, 1.0, 0.3)]
    return ramps


class Ramps(BaseFeaturesExtractor):
    """The fixed first layer, with one unit for each ramp."""

    def __init__(self, observation_space: Box) -> None:
        ramps = first_layer_ramps()
        super().__init__(observation_space, len(ramps))
        self.weight = torch.zeros(len(ramps), REFERENCE.state_size)
        self.bias = torch.zeros(len(ramps))
        for unit, ramp in enumerate(ramps):
            width = ramp.one_at - ramp.zero_at
            self.weight[unit, ramp.column] = 1 / width
            self.bias[unit] = -ramp.zero_at / width

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return torch.relu(torch.nn.functional.linear(states, self.weight, self.bias))


class Steering(VecEnvWrapper):
    """Applies the actor's tanh, which PPO's network lacks, and charges for abrupt commands."""

    def __init__(self, envs: VecEnv) -> None:
        super().__init__(envs, action_space=Box(-10, 10, (2,), np.float32))

    def reset(self) -> np.ndarray:
        self._states: np.ndarray = self.venv.reset()
        return self._states

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(np.tanh(actions))

    def step_wait(self) -> VecEnvStepReturn:
        before = self._states
        self._states, rewards, ended, infos = self.venv.step_wait()
        jerk = np.square(self._states[:, LINEAR:] - before[:, LINEAR:]).sum(axis=1)
        return self._states, rewards - JERK_PENALTY * jerk * ~ended, ended, infos


def full_size_weights(policy: ActorCriticPolicy) -> Weights:
    """Write the small network into the reference architecture, whose other weights stay at zero."""
    weights = {key: np.zeros(shape, np.float32) for key, shape in actor_shapes(REFERENCE).items()}
    layers = policy.features_extractor, policy.mlp_extractor.policy_net[0], policy.action_net
    for name, layer in zip(ACTOR_LAYERS, layers):
        outputs, inputs = layer.weight.shape
        weights[f"{name}.weight"][:outputs, :inputs] = layer.weight.detach().numpy()
        weights[f"{name}.bias"][:outputs] = layer.bias.detach().numpy()
    return weights


class KeepBest(BaseCallback):
    """Now and then, evaluates the actor on the reference task, and saves it if it reaches the most goals so far."""

    def __init__(self, output: Path, steps: int, episodes: int) -> None:
        super().__init__()
        self._output = output
        self._episodes = episodes
        self._task = Task.load()
        self._period = steps / SELECTIONS
        self._due = self._period
        self._most_goals = -1

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.num_timesteps >= self._due:
            self._due += self._period
            self._evaluate()

    def _on_training_end(self) -> None:
        self._evaluate()

    def _evaluate(self) -> None:
        weights = full_size_weights(self.model.policy)
        job = Job(self._task, ScenarioSource(SELECTION_SEED), CompiledActor(weights), REFERENCE.max_steps)
        episodes = job.play(range(self._episodes))
        goals = sum(episode.outcome == "goal" for episode in episodes)
        collisions = sum(episode.outcome == "collision" for episode in episodes)
        print(
            f"{self.num_timesteps:>10,} steps: {goals} goals and {collisions} collisions in {self._episodes} episodes, "
            f"mean length {np.mean([episode.steps for episode in episodes]):.0f}",
            flush=True,
        )
        if goals >= self._most_goals:
            self._most_goals = goals
            self._output.parent.mkdir(parents=True, exist_ok=True)
            torch.save({key: torch.from_numpy(value) for key, value in weights.items()}, str(self._output))


def train(output: Path, steps: int, selection_episodes: int = SELECTION_EPISODES) -> PPO:
    """Train for this many simulator steps, save the best actor at `output`, and return the last model."""
    torch.set_num_threads(1)  # The order of a sum depends on the number of threads.
    model = PPO(
        "MlpPolicy",
        Steering(SB3VecEnv(ENVS, profile=SHAPED)),
        learning_rate=lambda remaining: 1e-3 * max(remaining, 0.0),
        n_steps=ROLLOUT_STEPS,
        batch_size=1024,
        n_epochs=3,
        gamma=0.99,
        gae_lambda=0.93,
        policy_kwargs={
            "features_extractor_class": Ramps,
            "net_arch": {"pi": [192], "vf": [128, 64]},
            "activation_fn": torch.nn.ReLU,
            "log_std_init": -0.5,
        },
        seed=TRAINING_SEED,
        device="cpu",
    )
    return model.learn(steps, KeepBest(output, steps, selection_episodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=DEMO_PATH, help="The actor file; by default, the bundled demo")
    parser.add_argument("--steps", type=int, default=7_000_000, help="Simulator steps to train for")
    arguments = parser.parse_args()
    train(arguments.output, arguments.steps)


if __name__ == "__main__":
    main()
