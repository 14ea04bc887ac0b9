"""The closing table, as plain text."""

from __future__ import annotations

from pathlib import Path

from velodyne_eval.report.wording import (
    OTHER_PROFILE,
    SIMULATOR_LABELS,
    contact_text,
    gate_line,
    network_text,
    policy_label,
    repeats_text,
)
from velodyne_eval.store.record import RunRecord, Summary
from velodyne_eval.task.profile import REFERENCE, profile_line
from velodyne_eval.text import listing, printable

_NAME_WIDTH = 12
_RULE = "-" * 78
_DIGEST_LETTERS = 12


def closing_table(record: RunRecord, folder: Path) -> str:
    """Return the table that ends a run in the terminal: its status, its score and where it came from."""
    rows = [("Status", f"{record.status.upper()} (exit code {record.exit_code:d})")]
    for number, line in enumerate(record.reason.splitlines()):
        rows.append(("Reason" if number == 0 else "", line))
    rows += _score_rows(record.summary, record.bounds.episodes) if record.summary else [("Score", "none")]
    rows += provenance_rows(record)
    rows += [("Gate", gate_line(gate)) for gate in record.gates]
    rows += [("Note", notice) for notice in record.notices]
    rows.append(("Run folder", str(folder)))
    lines = [f"{name:<{_NAME_WIDTH}}{printable(value)}" for name, value in rows]
    return "\n".join([_RULE, *lines, _RULE])


def provenance_rows(record: RunRecord) -> list[tuple[str, str]]:
    """Return named lines that say what drove, on which simulator and in which task."""
    rows = [("Simulator", SIMULATOR_LABELS[record.simulator]), ("Policy", policy_label(record))]
    device = record.device
    checkpoint = record.checkpoint
    if checkpoint:
        critic = f"{checkpoint.critic}, so actor-only" if checkpoint.actor_only else checkpoint.critic
        file = f"{checkpoint.name}, SHA-256 {checkpoint.shown_sha256[:_DIGEST_LETTERS]}"
        if checkpoint.own_files:
            file += f" (together with {listing(sorted(checkpoint.own_files), 3)})"
        rows.append(("Checkpoint", f"{file}, critic {critic}" if checkpoint.is_state_dict else file))
        rows.append(("Network", network_text(record)))
        if checkpoint.saved_device not in (None, device):
            device += f" (saved on {checkpoint.saved_device})"
    overrides = record.profile.overrides()
    changed = ", ".join(profile_line(key, overrides[key]) for key in record.profile.differences(REFERENCE))
    profile = f"{OTHER_PROFILE} ({changed})" if changed else "reference profile"
    bounds = record.bounds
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
