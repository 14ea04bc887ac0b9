"""The closing table, as plain text."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

from velodyne_eval.task.contract import Outcome

SIMULATOR_LABELS = {"gazebo": "Gazebo", "builtin": "built-in simulator (not Gazebo)", None: "none was reached"}


def printable(text: str) -> str:
    """A file name must not be able to move the cursor or forge a line of the table."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def policy_label(header: Mapping[str, Any]) -> str:
    checkpoint = header["checkpoint"]
    if header["policy"] == "demo":
        return "the bundled DEMO actor, not a policy of yours"
    if header["policy"] != "checkpoint":
        return f"the {header['policy']} baseline, not a trained actor"
    return str(checkpoint["path"]) if checkpoint else "no checkpoint was admitted"


def closing_table(header: Mapping[str, Any], folder: Path) -> str:
    summary = header["summary"]
    rows = [("Status", f"{header['status'].upper()} (exit code {header['exit_code']})")]
    rows += [("" if i else "Reason", line) for i, line in enumerate(header["reason"].splitlines())]
    rows += _score_rows(summary, header["bounds"]["episodes"]) if summary else [("Score", "none")]
    rows += provenance_rows(header)
    rows += [("Gate", gate_line(gate)) for gate in header["gates"]]
    rows += [("Note", notice) for notice in header["notices"]]
    rows.append(("Run folder", str(folder)))
    rule = "-" * 78
    return "\n".join([rule, *(f"{name:<12}{printable(value)}" for name, value in rows), rule])


def gate_line(gate: Mapping[str, Any]) -> str:
    verdict = "met" if gate["passed"] else "MISSED" if gate["judged"] else "NOT JUDGED"
    return f"{gate['name']} {verdict}: {gate['detail']}"


def provenance_rows(header: Mapping[str, Any]) -> list[tuple[str, str]]:
    checkpoint, bounds, contract = (header[key] for key in ("checkpoint", "bounds", "contract"))
    rows = [("Simulator", SIMULATOR_LABELS[header["simulator"]]), ("Policy", policy_label(header))]
    if checkpoint:
        critic = f"critic {checkpoint['critic']}" + ", so actor-only" * checkpoint["actor_only"]
        rows.append(("Checkpoint", f"{checkpoint['name']}, SHA-256 {checkpoint['sha256'][:12]}, {critic}"))
    saved = checkpoint["saved_device"] if checkpoint else None
    rows.append(("Device", header["device"] + (f" (saved on {saved})" if saved and saved != header["device"] else "")))
    changed = ", ".join(f"{key}: {value}" for key, value in contract["overrides"].items())
    profile = f"NOT the reference profile ({changed})" if changed else "reference profile"
    rows.append(("Task", f"{profile}, world {header['world']['name']}"))
    scenarios = header["scenarios"]["path"] or "sampled"
    limits = f"{bounds['episodes']:,} episodes of at most {bounds['max_steps']} steps"
    rows.append(("Bounds", f"{limits}, deadline {bounds['deadline_wall_s']:,.10g} s"))
    rows.append(("Scenarios", f"{scenarios}, seed {header['seed']}"))
    return rows


def _score_rows(summary: Mapping[str, Any], planned: int) -> list[tuple[str, str]]:
    endings = ", ".join(f"{summary[outcome.value]:,} {outcome.value.replace('_', ' ')}" for outcome in Outcome)
    rows = [("Episodes", f"{summary['episodes']:,} of {planned:,}: {endings}")]
    if summary["scored"]:
        low, high = summary["success_interval"]
        rate = f"{summary['goal']:,} of {summary['scored']:,} = {summary['success_rate']:.1%}"
        partial = " (PARTIAL)" * (summary["scored"] < planned)
        rows.append(("Success", f"{rate}, 95% interval {low:.1%} to {high:.1%}{partial}"))
        rows.append(("Return", f"mean {summary['mean_return']:.1f}, sd {summary['std_return']:.1f}"))
        rows.append(("Length", f"mean {summary['mean_length']:.1f} steps, sd {summary['std_length']:.1f}"))
    return rows
