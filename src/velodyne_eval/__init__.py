"""Evaluate TD3 lidar-navigation policies, on Gazebo or a built-in simulator."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

__version__ = "0.1.0"

# Every command and node imports this file, so each name's module is loaded only when the name is used.
__all__ = ["evaluate", "evaluate_policy", "load_actor", "load_baseline", "load_demo"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'velodyne_eval' has no attribute {name!r}")
    module = "policy_evaluation" if name == "evaluate_policy" else "evaluation"
    return getattr(importlib.import_module(f"velodyne_eval.api.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


with suppress(ImportError):  # `doctor` must start without it, to say that it is missing.
    import gymnasium

    gymnasium.register(
        "VelodyneNav-v0",
        entry_point="velodyne_eval.api.env:NavigationEnv",
        vector_entry_point="velodyne_eval.api.vector_env:NavigationVectorEnv",
    )
