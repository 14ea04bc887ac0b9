"""Evaluate TD3 lidar-navigation policies, on Gazebo or a built-in simulator."""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

__all__ = ["evaluate", "evaluate_policy", "load_actor", "load_baseline", "load_demo"]


def __getattr__(name: str) -> Any:  # Any: mypy types these functions, and catkin's `msg` and `srv`, by this.
    """Import a public function when it is first used, because every command and node imports this file."""
    if name not in __all__:
        raise AttributeError(f"module 'velodyne_eval' has no attribute {name!r}")
    module = "policy_evaluation" if name == "evaluate_policy" else "evaluation"
    return getattr(importlib.import_module(f"velodyne_eval.api.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _WrappersOfMakeOnly(tuple):
    """The `additional_wrappers` of a Gymnasium id, which `make` applies and the native vector has no need of.

    From Gymnasium 1.0, `make_vec` refuses a native vector if their length is above zero, so they report none. It
    hands `max_episode_steps` to the vector's constructor, which is all that our one wrapper makes up for.
    """

    def __len__(self) -> int:
        return 0


def _register_environment() -> None:
    try:
        from gymnasium.envs.registration import WrapperSpec, register
    except ImportError:  # `doctor` must start without Gymnasium, to say that it is missing.
        return
    adopt_time_limit = WrapperSpec("adopt_time_limit", "velodyne_eval.api.env:adopt_time_limit", {})
    register(
        "VelodyneNav-v0",
        entry_point="velodyne_eval.api.env:NavigationEnv",
        vector_entry_point="velodyne_eval.api.vector_env:NavigationVectorEnv",
        additional_wrappers=_WrappersOfMakeOnly([adopt_time_limit]),
    )


_register_environment()
