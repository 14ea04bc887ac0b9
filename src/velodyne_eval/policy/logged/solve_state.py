"""Find the keys under which we compute the logged states.

Stacking shows in the states alone. Then each column of the latest frame is tried against every part but the bins, and
the columns that are left are tried against the ways of binning the scan.
"""

from __future__ import annotations

import math
from itertools import permutations, product
from typing import Iterator, NamedTuple

import numpy as np

from velodyne_eval.policy.logged.fitting import changed_if_valid, fit_part, short_number
from velodyne_eval.policy.logged.log import Scan, StepLog
from velodyne_eval.policy.logged.replay import agrees, logged_situation, scan_bins
from velodyne_eval.task.key_groups import MAX_HISTORY, MAX_RANGE_M
from velodyne_eval.task.parts import BIN_PARTS, SCALE_KEYS, Part, TransformedPart, as_transformed
from velodyne_eval.task.profile import Profile
from velodyne_eval.task.state import PART_VALUES
from velodyne_eval.task.transform import Transform, key_scale


class _Fit(NamedTuple):
    """An entry of `state` that explains some columns."""

    entry: TransformedPart
    keys: dict[str, object]  # The others that it needs changed.
    cost: float  # How far it is from the profile. Of two that fit, the nearer is taken.


def stacking(log: StepLog) -> dict[str, object]:
    """Return `history` as the logged states show it, and `history_fill` if that is over 1."""
    assert log.states is not None
    history = _history(log)
    if history == 1:
        return {"history": 1}
    earlier_at_first = log.states[log.first, : -(log.states.shape[1] // history)]
    return {"history": history, "history_fill": "first" if earlier_at_first.any() else "zeros"}


def _history(log: StepLog) -> int:
    """Return the greatest number of frames for which each state begins with the end of the one before it."""
    assert log.states is not None
    states = log.states
    size = states.shape[1]
    follows = np.flatnonzero(~log.first)
    for history in range(min(size, MAX_HISTORY), 1, -1):
        frame = size // history
        if size % history == 0 and len(follows) and agrees(states[follows, :-frame], states[follows - 1, frame:]).all():
            return history
    return 1


def solve_state(profile: Profile, log: StepLog, actions: np.ndarray) -> Profile | None:
    """Return the profile changed so that it may give the logged states. `actions` are the policy's, or NaN."""
    stacked = changed_if_valid(profile, **stacking(log))
    if stacked is None or log.states is None:
        return None
    frames = _latest_frames(log)
    known = _known_values(profile, log, actions)
    fits, columns_left = _fit_known_parts(profile, known, frames)
    unknown = [part for part in profile.parts if part not in BIN_PARTS and part not in known]
    rest = _fit_the_rest(profile, log, unknown, frames, columns_left)
    if rest is None:
        return None
    ordered = [fit for _, fit in sorted({**fits, **rest}.items())]
    keys = {key: value for fit in ordered for key, value in fit.keys.items()}
    return changed_if_valid(stacked, state=[fit.entry for fit in ordered], **keys)


def recognised_parts(profile: Profile, log: StepLog) -> list[str]:
    """Say which values of the latest frame follow which part, for a user whose whole state could not be explained."""
    frames = _latest_frames(log)
    no_actions = np.full((len(log), profile.action_size), np.nan)
    fits, columns_left = _fit_known_parts(profile, _known_values(profile, log, no_actions), frames)
    found = {column: f"{fit.entry.part} at {column}" for column, fit in fits.items()}
    for run in filter(len, np.split(columns_left, np.flatnonzero(np.diff(columns_left) > 1) + 1)):
        fit = _fit_bins(profile, log.scans, frames[:, run]) if log.scans else None
        name = fit.entry.part if fit else "NOTHING KNOWN"
        found[int(run[0])] = f"{name} at {run[0]}" if len(run) == 1 else f"{name} at {run[0]} to {run[-1]}"
    return [text for _, text in sorted(found.items())]


def _latest_frames(log: StepLog) -> np.ndarray:
    assert log.states is not None
    return log.states[:, -(log.states.shape[1] // _history(log)) :]


def _known_values(profile: Profile, log: StepLog, actions: np.ndarray) -> dict[Part, np.ndarray]:
    """Return the values of each part, but the bins, that the log lets us compute."""
    seen = logged_situation(profile, log, slice(None), log.previous(actions))
    values = {part: values_of(seen) for part, values_of in PART_VALUES.items() if part not in BIN_PARTS}
    return {part: part_values for part, part_values in values.items() if np.isfinite(part_values).all()}


def _fit_known_parts(
    profile: Profile, known: dict[Part, np.ndarray], frames: np.ndarray
) -> tuple[dict[int, _Fit], list[int]]:
    """Return the fits by their first columns, and the columns that none explains."""
    unused = dict(known)
    fits = {}
    columns_left = []
    column = 0
    while column < frames.shape[1]:
        tried = (_fit(profile, part, values, frames[:, column:]) for part, values in unused.items())
        best = min(filter(None, tried), key=lambda fit: fit.cost, default=None)
        if best:
            fits[column] = best
            column += unused.pop(best.entry.part).shape[1]
        else:
            columns_left.append(column)
            column += 1
    return fits, columns_left


def _fit_the_rest(
    profile: Profile, log: StepLog, unknown: list[Part], frames: np.ndarray, columns: list[int]
) -> dict[int, _Fit] | None:
    """Share out the columns that are left among the bins and the profile's parts that the log cannot show."""
    sizes = {part: profile.part_size(part) for part in unknown}
    bins = len(columns) - sum(sizes.values())
    if bins > 0:
        sizes[next((part for part in profile.parts if part in BIN_PARTS), "bins")] = bins
    if bins < 0:
        return None
    own_order = [part for part in dict.fromkeys([*profile.parts, *sizes]) if part in sizes]
    for order in permutations(own_order):
        blocks = np.split(np.array(columns, int), np.cumsum([sizes[part] for part in order]))
        fits = {int(block[0]): _fit_block(profile, log, part, frames, block) for part, block in zip(order, blocks)}
        if all(fits.values()):
            return {column: fit for column, fit in fits.items() if fit}
    return None


def _fit_block(profile: Profile, log: StepLog, part: Part, frames: np.ndarray, block: np.ndarray) -> _Fit | None:
    """Fit a part to adjacent columns. One that the log cannot show keeps the profile's entry, if its size is right."""
    if (np.diff(block) != 1).any():
        return None
    if part in BIN_PARTS and log.scans:
        return _fit_bins(profile, log.scans, frames[:, block])
    if part in profile.parts and len(block) == profile.part_size(part):
        return _Fit(_own_entry(profile, part), {}, 0)
    return None


def _fit_bins(profile: Profile, scans: list[Scan], logged: np.ndarray) -> _Fit | None:
    best = None
    for keys in sorted(_ways_of_binning(profile, scans[0], logged.shape[1]), key=len):
        if best and best.cost <= len(keys):
            break
        for fit in _fits_of_binning(profile, keys, scans, logged):
            if best is None or fit.cost < best.cost:
                best = fit
    return best


def _ways_of_binning(profile: Profile, scan: Scan, bins: int) -> Iterator[dict[str, object]]:
    """Yield the keys that differ from the profile's, for each usual field of view, first bin and reduction."""
    beams = len(scan.ranges_m)
    spans_rad = [round(abs(scan.increment_rad) * count, 6) for count in (beams, beams - 1)]
    lowest_rad = round(min(scan.angle_min_rad, scan.angle_min_rad + scan.increment_rad * (beams - 1)), 6)
    choices: dict[str, list[object]] = {
        "bins": [bins],
        "field_of_view_rad": [profile.field_of_view_rad, math.pi, round(math.tau, 6), *spans_rad],
        "first_bin_rad": [profile.first_bin_rad, None, 0.0, lowest_rad],
        "bin_reduction": ["min", "median"],
    }
    for values in product(*map(dict.fromkeys, choices.values())):
        yield {key: value for key, value in zip(choices, values) if value != getattr(profile, key)}


def _fits_of_binning(
    profile: Profile, keys: dict[str, object], scans: list[Scan], logged: np.ndarray
) -> Iterator[_Fit]:
    """Yield the fits in either order of the bins, with the profile's greatest range and with the one that shows."""
    sensor = changed_if_valid(profile, **keys)
    if sensor is None:
        return
    uncapped_m = scan_bins(sensor.changed(max_range_m=MAX_RANGE_M), scans)
    ranges_m = np.concatenate([scan.ranges_m for scan in scans])
    longest_m = short_number(ranges_m[np.isfinite(ranges_m)].max(initial=0))
    for part in BIN_PARTS:
        in_order = slice(None) if part == "bins" else slice(None, None, -1)
        shown_m = _range_that_shows(profile, uncapped_m[:, in_order], logged)
        for max_range_m in dict.fromkeys([profile.max_range_m, shown_m, longest_m]):
            capped = changed_if_valid(sensor, max_range_m=max_range_m)
            fit = capped and _fit(profile, part, scan_bins(capped, scans)[:, in_order], logged)
            if fit:
                changed = keys if max_range_m == profile.max_range_m else {**keys, "max_range_m": max_range_m}
                yield _Fit(fit.entry, {**changed, **fit.keys}, fit.cost + len(changed))


def _range_that_shows(profile: Profile, uncapped_m: np.ndarray, logged: np.ndarray) -> float:
    """Return the range that the farthest logged bin stands for, by a fitted transform or else by the profile's."""
    fitted = fit_part("bins", uncapped_m, logged, None)
    entry = fitted or _own_entry(profile, "bins")
    value = np.mean((logged.flat[uncapped_m.argmax()] - np.array(entry.offset)) / entry.scale).item()
    scaled_m = 1 / value if entry.reciprocal and value else value
    return float(f"{scaled_m if fitted else scaled_m / profile.bin_scale:.4g}")


def _own_entry(profile: Profile, part: Part) -> TransformedPart:
    """Return the profile's entry for a part, or for the bins in the other order; else one that changes nothing."""
    for entry in map(as_transformed, profile.state):
        if entry.part == part or (entry.part in BIN_PARTS and part in BIN_PARTS):
            return entry.model_copy(update={"part": part})
    return TransformedPart(part=part)


def _fit(profile: Profile, part: Part, values: np.ndarray, columns: np.ndarray) -> _Fit | None:
    """Fit a part to the first of these columns. The profile's own entry is kept if it gives them."""
    logged = columns[:, : values.shape[1]]
    if logged.shape != values.shape:
        return None
    own = _own_entry(profile, part)
    cost = 0.0 if part in profile.parts else 1.0
    alone = changed_if_valid(profile, state=[own], bins=values.shape[1])
    if alone:
        computed = (values * key_scale(profile, part)).astype(np.float32)
        Transform(alone).apply(computed)
        if agrees(computed, logged).all():
            return _Fit(own, {}, cost)
    entry = fit_part(part, values, logged, own.clip)
    if entry is None:
        return None
    entry, keys = _with_key_scale(profile, own, entry)
    new_steps = sum(getattr(entry, name) != value for name, value in own)
    return _Fit(entry, keys, cost + len(keys) + 1.1 * new_steps)  # A key is a little simpler than a transform.


def _with_key_scale(
    profile: Profile, own: TransformedPart, entry: TransformedPart
) -> tuple[TransformedPart, dict[str, object]]:
    """Share a fitted scale between the entry and its part's own key, such as `bin_scale`, so that one is unchanged."""
    if entry.part not in SCALE_KEYS or isinstance(entry.scale, tuple):
        return entry, {}
    power = -1 if entry.reciprocal else 1
    own_key = key_scale(profile, entry.part)
    prefers_the_key = own_key != 1 or not own.steps  # The user has set it, or writes this part without a transform.
    if prefers_the_key and isinstance(own.scale, float) and entry.scale * own.scale > 0:
        with_own_scale = entry.model_copy(update={"scale": own.scale})
        if with_own_scale == own:
            return own, {SCALE_KEYS[entry.part]: short_number((entry.scale / own.scale) ** power)}
    scale = short_number(entry.scale / own_key**power)
    if isinstance(own.scale, float) and math.isclose(scale, own.scale, rel_tol=1e-4):
        scale = own.scale
    return entry.model_copy(update={"scale": scale}), {}
