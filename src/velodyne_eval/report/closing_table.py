"""The closing table, as plain text."""

from __future__ import annotations

from pathlib import Path

from velodyne_eval.report.wording import (
    SIMULATOR_LABELS,
    contact_text,
    gate_line,
    network_text,
    policy_label,
    repeats_text,
)
from velodyne_eval.store.record import RunRecord, Summary
from velodyne_eval.task.profile import REFERENCE
from velodyne_eval.text import printable


def closing_table(record: RunRecord, folder: Path) -> str:
    rows = [("Status", f"{record.status.upper()} (exit code {record.exit_code:d})")]
    rows += [("" if i else "Reason", line) for i, line in enumerate(record.reason.splitlines())]
    rows += _score_rows(record.summary, record.bounds.episodes) if record.summary else [("Score", "none")]
    rows += provenance_rows(record)
    rows += [("Gate", gate_line(gate)) for gate in record.gates]
    rows += [("Note", notice) for notice in record.notices]
    rows.append(("Run folder", str(folder)))
    rule = "-" * 78
    return "\n".join([rule, *(f"{name:<12}{printable(value)}" for name, value in rows), rule])


def provenance_rows(record: RunRecord) -> list[tuple[str, str]]:
    checkpoint, bounds, device = record.checkpoint, record.bounds, record.device
    rows = [("Simulator", SIMULATOR_LABELS[record.simulator]), ("Policy", policy_label(record))]
    if checkpoint:
        critic = f"{checkpoint.critic}, so actor-only" if checkpoint.actor_only else checkpoint.critic
        file = f"{checkpoint.name}, SHA-256 {checkpoint.sha256[:12]}"
        rows.append(("Checkpoint", f"{file}, critic {critic}" if checkpoint.is_state_dict else file))
        rows.append(("Network", network_text(record)))
        if checkpoint.saved_device not in (None, device):
            device += f" (saved on {checkpoint.saved_device})"
    overrides = record.profile.overrides()
    changed = ", ".join(f"{key}: {overrides[key]}" for key in record.profile.differences(REFERENCE))
    profile = f"NOT the reference profile ({changed})" if changed else "reference profile"
    limits = f"{bounds.episodes:,} episodes of at most {bounds.max_steps} steps"
    return [
        *rows,
        ("Device", device),
        ("Task", f"{profile}, world {record.world.name}"),
        ("Bounds", f"{limits}, deadline {bounds.deadline_wall_s:,.10g} s"),
        ("Scenarios", f"{record.scenarios.path or 'sampled'}, seed {record.seed}"),
    ]


def _score_rows(summary: Summary, planned: int) -> list[tuple[str, str]]:
    endings = ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in summary.counts.items())
    rows = [("Episodes", f"{summary.episodes:,} of {planned:,}: {endings}")]
    if summary.success_interval:
        low, high = summary.success_interval
        rate = f"{summary.goal:,} of {summary.scored:,} = {summary.success_rate:.1%}"
        partial = " (PARTIAL)" if summary.scored < planned else ""
        rows.append(("Success", f"{rate}, 95% interval {low:.1%} to {high:.1%}{partial}"))
        if summary.scenarios and summary.scenarios < summary.scored:
            rows.append(("Repeats", repeats_text(summary.scored, summary.scenarios)))
        if summary.contacts:
            rows.append(("Contact", contact_text(summary.contacts, summary.goals_with_contact or 0)))
        rows.append(("Return", f"mean {summary.mean_return:.1f}, sd {summary.std_return:.1f}"))
        rows.append(("Length", f"mean {summary.mean_length:.1f} steps, sd {summary.std_length:.1f}"))
    return rows
