"""What every policy has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from velodyne_eval.errors import InputError


class Policy(ABC):
    """An action depends on nothing but its own episode, so that no order of episodes can change a result."""

    state_size: int
    most_at_once: int | None = None  # How many episodes it can drive side by side, if not any number.

    @abstractmethod
    def act(self, states: np.ndarray) -> np.ndarray:
        """(n, 2) normalised actions for (n, state_size) float32 states."""

    def act_with_memory(self, states: np.ndarray, slots: np.ndarray, memory: Any) -> tuple[np.ndarray, Any]:
        """What a run calls, and what a policy that remembers overrides. Row i belongs to the episode in `slots[i]`.

        `memory` is what this returned last for the same batch of episodes, and None at first.
        """
        return self.act(states), None

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """Stable-Baselines3's interface: the action for one observation or a batch, and no recurrent state."""
        states = np.asarray(observation, np.float32)
        if states.ndim not in (1, 2) or states.shape[-1] != self.state_size:
            raise InputError(f"The observation has shape {states.shape}, expected {self.state_size} values a row.")
        if not np.isfinite(states).all():
            raise InputError("The observation has a non-finite value.")
        return self.act(states.reshape(-1, self.state_size)).reshape(*states.shape[:-1], 2), None
