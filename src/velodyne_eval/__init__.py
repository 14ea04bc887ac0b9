"""Evaluate TD3 lidar-navigation policies, on Gazebo or a built-in simulator."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

__version__ = "0.1.0"

# Every command and node imports this file, so each name's module is loaded only when the name is used.
_EXPORTS = {
    "evaluate": "api.evaluation",
    "evaluate_policy": "api.policy_evaluation",
    "load_actor": "api.evaluation",
    "load_baseline": "api.evaluation",
    "load_demo": "api.evaluation",
}
__all__ = list(_EXPORTS)
_ENV_ID = "VelodyneNav-v0"


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'velodyne_eval' has no attribute {name!r}")
    return getattr(importlib.import_module(f"velodyne_eval.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})


def _register(gymnasium: Any) -> None:
    if _ENV_ID not in gymnasium.registry:
        gymnasium.register(
            _ENV_ID,
            entry_point="velodyne_eval.api.env:NavigationEnv",
            vector_entry_point="velodyne_eval.api.vector_env:NavigationVectorEnv",
        )


class _RegisterAfterImport:
    """Registers the environment once Gymnasium is imported, if it ever is.

    Gymnasium expects importing this package to do that, but a package is imported only once, and importing
    Gymnasium here would slow every command.
    """

    _searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "gymnasium" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    _register(module)

            spec.loader.exec_module = execute_and_register
        return spec


if sys.modules.get("gymnasium"):
    _register(sys.modules["gymnasium"])
else:
    sys.meta_path.insert(0, _RegisterAfterImport())
