"""The words for outcomes, failures, policies and sources, shared by every page, figure and export."""

from __future__ import annotations

from typing import Any, Mapping

from velodyne_eval.results.run_folder import Status
from velodyne_eval.results.table import SIMULATOR_LABELS, policy_label

OUTCOME_TITLES = {
    "goal": "Goal",
    "collision": "Collision",
    "time_limit": "Time limit",
    "invalid": "Invalid",
    "interrupted": "Interrupted",
}
FAILURE_TITLES = {
    "hit_wall": "Hit a wall",
    "hit_box": "Hit a movable box",
    "hit_unmapped": "Hit something unmapped",
    "stuck": "Stuck against something",
    "dithering": "Dithering",
    "circling": "Circling",
    "standing_still": "Standing still",
    "still_driving": "Still driving",
}


def policy_name(header: Mapping[str, Any]) -> str:
    """Nearly every actor has the same name, so the start of its hash goes with it."""
    checkpoint = header["policy"] == "checkpoint" and header["checkpoint"]
    return f"{checkpoint['name']} ({checkpoint['sha256'][:8]})" if checkpoint else policy_label(header)


def setting_stamp(header: Mapping[str, Any]) -> str:
    """The simulator, and whatever sets the task apart from the reference."""
    parts = [f"Simulator: {SIMULATOR_LABELS[header['simulator']]}", f"world {header['world']['name']}"]
    parts += ["only partly modelled"] * bool(header["world"]["unmodelled"] and header["simulator"] == "builtin")
    cap = header["bounds"]["max_steps"]
    parts += [f"at most {cap} steps"] * (cap != header["contract"]["profile"]["max_steps"])
    return "; ".join(parts + ["NOT the reference profile"] * bool(header["contract"]["overrides"]))


def run_stamp(header: Mapping[str, Any], scored: int) -> str:
    planned, status = header["bounds"]["episodes"], header["status"]
    if status == Status.COMPLETE:
        return f"{setting_stamp(header)}; complete, {planned:,} episode{'s' * (planned > 1)}"
    return f"{setting_stamp(header)}; {status.upper()}, {scored:,} of {planned:,} episodes scored"
