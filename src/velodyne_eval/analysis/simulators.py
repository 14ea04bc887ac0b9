"""The simulators' names, as messages and pages give them."""

from __future__ import annotations

SIMULATOR_LABELS: dict[str | None, str] = {
    "gazebo": "Gazebo",
    "builtin": "built-in simulator (not Gazebo)",
    None: "none was reached",
}
