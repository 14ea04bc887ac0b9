"""What every policy has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from velodyne_eval.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

ACTION_SIZE = 2  # Of every action but a discrete one.


class Policy(ABC):
    """Turns states into actions.

    An action depends on nothing but its own episode, so that no order of episodes can change a result.
    """

    state_size: int
    most_at_once: int | None = None  # How many episodes it can drive side by side, if not any number.

    @abstractmethod
    def act(self, states: np.ndarray) -> np.ndarray:
        """Return an action, as the profile defines it, for each of (n, state_size) float32 states."""

    def act_with_memory(self, states: np.ndarray, slots: np.ndarray, memory: object) -> tuple[np.ndarray, object]:
        """Return the actions and the memory for the next step. A run calls this; a policy that remembers overrides it.

        Row i belongs to the episode in `slots[i]`. `memory` is what this returned last for the same batch of
        episodes, and None at first.
        """
        return self.act(states), None

    def predict(
        self,
        observation: ArrayLike,
        state: object = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, object]:
        """Return the action for one observation or a batch, and any recurrent state, as Stable-Baselines3 does."""
        states = np.asarray(observation, np.float32)
        if states.ndim not in (1, 2) or states.shape[-1] != self.state_size:
            raise InputError(f"The observation has shape {states.shape}, expected {self.state_size} values a row.")
        if not np.isfinite(states).all():
            raise InputError("The observation has a non-finite value.")
        actions = self.act(states.reshape(-1, self.state_size))
        if actions.shape[1] == 1:  # A discrete action is a whole number, as in Gymnasium.
            return actions.reshape(states.shape[:-1]).astype(np.int64), None
        return actions.reshape(*states.shape[:-1], ACTION_SIZE), None

    def fresh(self) -> Policy:
        """Return the policy for another run. One that keeps nothing between calls returns itself."""
        return self

    def own_files(self) -> dict[str, str]:
        """Return the SHA-256 of each of the user's files that the policy has used so far, in this process.

        The keys are paths from the policy file's folder.
        """
        return {}
