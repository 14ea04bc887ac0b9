"""A user's own training code, written without any of ours: it draws a design, and logs steps under it."""

import json
import math

import numpy as np

BEAMS = 120
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x / (1 + np.exp(-x)),
}
OUTPUTS = {"tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "linear": lambda x: x}
EXTRAS = "cos_bearing sin_bearing last_command last_action linear_speed angular_speed position yaw goal_position"


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_entry(rng, part):
    entries = [part, part, {"part": part, "scale": pick(rng, 0.5, 0.159)}, {"part": part, "scale": 0.2, "offset": 0.5}]
    if part in ("bins", "mirrored_bins", "distance"):
        entries.append({"part": part, "reciprocal": True, "scale": 0.8, "clip": [0, 1]})
    return pick(rng, *entries)


def draw_design(rng):
    """Return the keys of a profile."""
    parts = [pick(rng, "bins", "mirrored_bins"), "distance", "bearing", *rng.permutation(EXTRAS.split())[:2].tolist()]
    design = {
        "state": [draw_entry(rng, part) for part in rng.permutation(parts).tolist()],
        "bins": pick(rng, 6, 10, 12),
        "max_range_m": pick(rng, 3.5, 5.0),
        "bin_reduction": pick(rng, "min", "median"),
        "bin_scale": pick(rng, 1.0, 1.0, 0.5),
        "distance_scale": pick(rng, 1.0, 1.0, 0.25),
        "bearing_scale": pick(rng, 1.0, 1.0, 0.3183),
        "history": pick(rng, 1, 1, 2, 3),
        "history_fill": "zeros",
        "actor_layers": ["a", "b"],
        "hidden_widths": [16],
        "activation": pick(rng, *ACTIVATIONS),
        "action": pick(rng, "normalised", "normalised", "command", "wheels", "discrete"),
    }
    if design["history"] > 1:
        design["history_fill"] = pick(rng, "zeros", "first")
    if design["action"] == "discrete":
        design["action_table"] = [[0.15, -1.5], [0.2, 0.0], [0.15, 1.5]]
        return design
    design["output"] = [pick(rng, *OUTPUTS), pick(rng, *OUTPUTS)]
    if design["action"] == "wheels":
        design.update(wheel_range_m_s=[0.05, pick(rng, 0.5, 0.8)], track_m=pick(rng, 0.25, 0.4))
    else:
        design.update(linear_range_m_s=[0.0, pick(rng, 0.22, 0.5)], angular_range_rad_s=pick(rng, [-0.5, 0.5], [-2, 2]))
    return design


def change_one_key(rng, design):
    """Return a key, and the design with another value for it."""
    state = design["state"]
    names = [entry if isinstance(entry, str) else entry["part"] for entry in state]
    entries = [entry if isinstance(entry, dict) else {"part": entry} for entry in state]
    other = {"bins": "mirrored_bins", "mirrored_bins": "bins"}
    place = rng.integers(len(state))
    changes = [
        ("state", state[1:] + state[:1]),
        ("state", [{**entry, "part": other.get(name, name)} for name, entry in zip(names, entries)]),
        ("state", [{**entry, "offset": -0.3} if i == place else entry for i, entry in enumerate(entries)]),
        ("bins", design["bins"] + 2),
        ("max_range_m", 4.0),
        ("bin_reduction", "min" if design["bin_reduction"] == "median" else "median"),
        ("history", design["history"] + 1),
        ("activation", pick(rng, *(name for name in ACTIVATIONS if name != design["activation"]))),
        *((key, 0.7) for key in ("bin_scale", "distance_scale", "bearing_scale")),
    ]
    if design["history"] > 1:
        changes.append(("history_fill", "zeros" if design["history_fill"] == "first" else "first"))
    if design["action"] == "discrete":
        changes.append(("action_table", [[linear + 0.1, angular] for linear, angular in design["action_table"]]))
    else:
        first, second = design["output"]
        changes.append(("output", [first, "sigmoid" if second == "tanh" else "tanh"]))
    if design["action"] == "wheels":
        changes += [("wheel_range_m_s", [0.0, 1.0]), ("track_m", 0.3)]
    if design["action"] == "normalised":
        changes += [("linear_range_m_s", [-1.0, 1.0]), ("angular_range_rad_s", [-1.0, 1.0]), ("action", "command")]
    key, value = pick(rng, *changes)
    return key, {**design, key: value}


def frame(design, step, last_command, last_action):
    (x, y, yaw), goal = step["pose"], step["goal"]
    sectors = np.minimum(step["ranges"], design["max_range_m"]).reshape(design["bins"], -1)
    bins = (np.median if design["bin_reduction"] == "median" else np.min)(sectors, axis=1) * design["bin_scale"]
    bearing = math.remainder(math.atan2(goal[1] - y, goal[0] - x) - yaw, math.tau)
    values = {
        "bins": bins,
        "mirrored_bins": bins[::-1],
        "distance": [math.dist(goal, (x, y)) * design["distance_scale"]],
        "bearing": [bearing * design["bearing_scale"]],
        "cos_bearing": [math.cos(bearing)],
        "sin_bearing": [math.sin(bearing)],
        "last_command": last_command,
        "last_action": last_action,
        "linear_speed": step["speed"][:1],
        "angular_speed": step["speed"][1:],
        "position": [x, y],
        "yaw": [yaw],
        "goal_position": goal,
    }
    result = []
    for entry in design["state"]:
        entry = entry if isinstance(entry, dict) else {"part": entry}
        part = np.array(values[entry["part"]], float) ** (-1 if entry.get("reciprocal") else 1)
        result.extend(np.clip(part * entry.get("scale", 1) + entry.get("offset", 0), *entry.get("clip", (-1e9, 1e9))))
    return result


def act(design, weights, state):
    hidden = ACTIVATIONS[design["activation"]](weights["a.weight"] @ state + weights["a.bias"])
    sums = weights["b.weight"] @ hidden + weights["b.bias"]
    if design["action"] == "discrete":
        return [sums.argmax()], design["action_table"][sums.argmax()]
    action = [OUTPUTS[name](value) for name, value in zip(design["output"], sums)]
    ranges = [design.get(key, design.get("wheel_range_m_s")) for key in ("linear_range_m_s", "angular_range_rad_s")]
    if design["action"] == "command":
        return action, [np.clip(value, *ends) for value, ends in zip(action, ranges)]
    action = np.clip(action, -1, 1)
    shares = [value if name == "sigmoid" else (value + 1) / 2 for name, value in zip(design["output"], action)]
    first, second = (low + share * (high - low) for share, (low, high) in zip(shares, ranges))
    if design["action"] == "wheels":
        return action, [(first + second) / 2, (second - first) / design["track_m"]]
    return action, [first, second]


def sense(rng, goal):
    ranges = np.repeat(rng.uniform(0.3, 6.5, BEAMS // 4), 4) + rng.uniform(0, 0.3, BEAMS)
    ranges[rng.random(BEAMS) < 0.05] = np.inf
    return {
        "pose": [*rng.uniform(-3, 3, 2), rng.uniform(-3.1, 3.1)],
        "goal": goal,
        "speed": rng.uniform(-1, 1, 2).tolist(),
        "ranges": ranges.tolist(),
        "angle_min": -math.pi / 2 + math.pi / BEAMS / 2,
        "angle_increment": math.pi / BEAMS,
    }


def draw_weights(rng, design):
    action_size = 1 if design["action"] == "discrete" else 2
    frames = np.array([frame(design, sense(rng, [1.0, 2.0]), [0, 0], [0] * action_size) for _ in range(20)])
    inputs = frames.shape[1] * design["history"]
    first = rng.normal(0, 1 / math.sqrt(inputs), (16, inputs))
    centred = -first @ np.tile(frames.mean(axis=0), design["history"])
    outputs = len(design.get("action_table", "vw"))
    last = rng.normal(0, 0.4, (outputs, 16))
    return {"a.weight": first, "a.bias": centred, "b.weight": last, "b.bias": -0.2 * last.sum(axis=1)}


def log_steps(rng, design, weights, episodes=4, length=10):
    steps = []
    for _ in range(episodes):
        goal = rng.uniform(-4, 4, 2).tolist()
        command, action = [0, 0], [0] * (1 if design["action"] == "discrete" else 2)
        for number in range(length):
            step = sense(rng, goal)
            now = frame(design, step, command, action)
            if number == 0:
                frames = [now if design["history_fill"] == "first" else [0] * len(now)] * design["history"]
            frames = [*frames[1:], now]
            state = np.concatenate(frames)
            action, command = act(design, weights, state)
            steps.append({**step, "first": number == 0, "state": state.tolist(), "command": list(map(float, command))})
    return steps


def write_steps(path, steps, without=()):
    lines = [json.dumps({key: value for key, value in step.items() if key not in without}) for step in steps]
    path.write_text("\n".join(lines) + "\n")
    return path
