"""The Gymnasium environment: one episode at a time, on the built-in simulator."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

from velodyne_eval.api import spaces
from velodyne_eval.api.episode_stream import EpisodeStream, TaskOptions, info_of
from velodyne_eval.api.seeding import Seeded
from velodyne_eval.api.viewer import RENDER_MODES, Viewer

if TYPE_CHECKING:
    from typing_extensions import Unpack

ENV_ID = "VelodyneNav-v0"


class NavigationEnv(Seeded, gymnasium.Env):
    """A Gymnasium environment that, after `reset(seed=s)`, plays the episodes of `velodyne-eval run --seed s`.

    `task` may hold `world`, `profile`, `scenarios`, `config_dir`, `accept_unmodelled` and `max_steps`, as `run` takes
    them, and `seed`, which holds until `reset` is given another. A scenario file is played over and over, in an order
    that the seed decides. Gymnasium's `max_episode_steps` replaces the profile's step cap.
    """

    metadata: dict[str, object] = {"render_modes": RENDER_MODES}  # noqa: RUF012 - Gymnasium reads it from the class.
    _spec: EnvSpec | None = None
    _time_limit_is_settled = True  # So that a subclass may set `spec` before it calls this constructor.

    def __init__(
        self, render_mode: str | None = None, *, max_episode_steps: int | None = None, **task: Unpack[TaskOptions]
    ) -> None:
        self._stream = EpisodeStream(1, max_episode_steps=max_episode_steps, **task)
        self._time_limit_is_settled = max_episode_steps is not None
        self._may_have_missed_a_limit = False
        self._seed(self._stream.seed)
        self._viewer = Viewer(self._stream, render_mode)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": 1 / self._stream.profile.step_s}
        self.observation_space = self._stream.observation_space()
        self.action_space = spaces.action_space(self._stream.profile)

    @property
    def spec(self) -> EnvSpec | None:
        """How `gymnasium.make` built this environment. Setting it adopts the limit that its id is registered with."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec
        if spec is None or self._time_limit_is_settled:
            return
        registered = gymnasium.registry.get(spec.id, spec)  # `make` leaves the limit out of the spec that it sets.
        self._set_time_limit(registered.max_episode_steps)
        self._may_have_missed_a_limit = not _adopts_time_limit(spec)

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[np.ndarray, dict[str, object]]:
        """Begin the next episode or, with `options={"scenario": entry}`, an entry of a scenario file."""
        stream = self._stream
        self._seed(seed)
        stream.start(stream.all, options)
        self._viewer.follow(stream.all)
        return stream.states[0].copy(), info_of(stream.info(), 0)

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, object]]:
        """Drive one step, and return the state, the reward, `terminated`, `truncated` and the info."""
        stream = self._stream
        stream.require_running()
        reward = stream.step(stream.all, spaces.checked_actions(stream.profile, action, ())).item()
        self._viewer.follow(stream.all)
        truncated = stream.truncated.item()
        if truncated and self._may_have_missed_a_limit:
            self._warn_of_missed_limit()
        return stream.states[0].copy(), reward, stream.terminated.item(), truncated, info_of(stream.info(), 0)

    def render(self) -> np.ndarray | None:  # type: ignore[override]  # Gymnasium lets the caller choose the type.
        """Return a picture of the episode in the `rgb_array` mode, and otherwise None."""
        frames = self._viewer.frames()
        return frames[0] if frames else None

    def close(self) -> None:
        self._viewer.close()

    def settle_time_limit(self, max_episode_steps: int | None) -> None:
        """Make this limit the step cap for good, unless the constructor was given one. None keeps the profile's."""
        if not self._time_limit_is_settled:
            self._set_time_limit(max_episode_steps)
        self._time_limit_is_settled = True
        self._may_have_missed_a_limit = False

    def _set_time_limit(self, max_episode_steps: int | None) -> None:
        space_before = self._stream.observation_space()
        self._stream.set_time_limit(max_episode_steps)
        if self.observation_space == space_before:  # A subclass may have put a space of its own there.
            self.observation_space = self._stream.observation_space()  # A longer episode can stray farther.

    def _warn_of_missed_limit(self) -> None:
        """Say once that the step cap ended an episode, if `make` may have been asked for longer ones."""
        self._may_have_missed_a_limit = False
        if self._stream.max_steps == self._stream.given_max_steps:
            return  # It holds whatever `make` was asked.
        warnings.warn(
            f"An episode ended at the step cap of {self._stream.max_steps}. Under this id, a max_episode_steps that is "
            "given to gymnasium.make cannot raise the cap. So that it can, register the id with "
            f"additional_wrappers=gymnasium.spec({ENV_ID!r}).additional_wrappers.",
            stacklevel=3,
        )


def adopt_time_limit(env: gymnasium.Env) -> gymnasium.Env:
    """Make the limit of the `TimeLimit` that `gymnasium.make` has put around a `NavigationEnv` its step cap.

    `make` keeps `max_episode_steps` from the constructor, and its wrapper can shorten episodes but not lengthen them.
    It calls this function afterwards, as one of the id's `additional_wrappers`. Registering a limit, and having no cap
    in the environment, would instead cut short every profile with a higher one.
    """
    bare = env.unwrapped
    if not isinstance(bare, NavigationEnv) or bare.spec is None:
        raise TypeError(f"{env} is not a NavigationEnv that gymnasium.make has built.")
    # This adds no wrapper, so it enters itself in the spec, for `make(env.spec)`. Wrappers copy that when first asked.
    bare.spec.additional_wrappers = tuple(gymnasium.spec(ENV_ID).additional_wrappers)
    if env.spec is not None:
        bare.settle_time_limit(env.spec.max_episode_steps)
    return env


def _adopts_time_limit(spec: EnvSpec) -> bool:
    return any(wrapper.name == adopt_time_limit.__name__ for wrapper in spec.additional_wrappers)
