"""The ways in which a profile could fit a network of another size. A size proves none of them."""

from __future__ import annotations

from velodyne_eval.task.key_groups import MAX_HISTORY
from velodyne_eval.task.parts import BIN_PARTS
from velodyne_eval.task.profile import Profile

STEPS_COMMAND = "`velodyne-eval check --steps FILE`"


def input_fault(inputs: int, profile: Profile) -> str | None:
    """Say, after a subject such as "it", how the inputs differ from the state. Return None if they do not."""
    if inputs == profile.state_size:
        return None
    changes = sorted(_fitting_changes(inputs, profile), key=len)
    readings = [" with ".join(f"`{key}: {value}`" for key, value in keys.items()) for keys in changes]
    return (
        f"takes {inputs} inputs, but the state has {profile.state_size}. The file does not say what they are. "
        f"These readings fit: {'; '.join([*readings, 'other parts in `state`'])}. "
        f"A wrong one runs, and scores wrongly: {STEPS_COMMAND} tests a reading on steps from your own code."
    )


def output_fault(outputs: int, profile: Profile) -> str | None:
    """Say, after a subject such as "it", how the outputs differ from the action. Return None if they do not."""
    has = f"has {outputs} output{'' if outputs == 1 else 's'}"
    if profile.action_outputs:
        last = max(profile.action_outputs)
        return f"{has}, numbered from 0, but action_outputs names output {last}." if last >= outputs else None
    if outputs == profile.output_count:
        return None
    if profile.action == "discrete":
        return f"{has}, but action_table has {profile.output_count} rows. It needs one row for each output."
    if outputs == 1:
        readings = "This reading fits: `action_outputs: [0, 0]`, with one speed as both ends of `linear_range_m_s`"
    else:
        readings = (
            "These readings fit: `action_outputs: [0, 1]`, or whichever two are the action; "
            f"`action: discrete` with an `action_table` of {outputs} rows"
        )
    return f"{has}, but the action takes {profile.output_count}. The file does not say what an output is. {readings}."


def _fitting_changes(inputs: int, profile: Profile) -> list[dict[str, int]]:
    """List every change of `history` and `bins` that gives the state this size."""
    bin_parts = sum(part in BIN_PARTS for part in profile.parts)
    other_values = profile.frame_size - bin_parts * profile.bins
    changes = []
    for history in range(1, MAX_HISTORY + 1):
        bins = (inputs // history - other_values) // bin_parts if bin_parts else profile.bins
        if history * (other_values + bin_parts * bins) != inputs:
            continue
        keys = {key: value for key, value in (("history", history), ("bins", bins)) if value != getattr(profile, key)}
        try:
            profile.changed(**keys)
        except ValueError:
            continue
        changes.append(keys)
    return changes
