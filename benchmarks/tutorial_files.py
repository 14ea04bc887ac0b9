"""Make the files of the manual's tutorials, in examples/tutorial: five small actors, logged steps, a bag and a map.

Each actor learns to imitate the demo actor, from a training seed of its own. Unlike the demo, it is given its bins in
tens of metres, which is what the student's tutorial has to find out. The bag is of a simulated robot.
"""

from __future__ import annotations

import json
import math
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from made_robots import REST_S, Entry, Robot, drive_entries, header, link, true_speeds, varied_commands, write_bag
from PIL import Image, ImageDraw

from velodyne_eval import load_demo
from velodyne_eval.api.env import NavigationEnv
from velodyne_eval.api.sb3 import SB3VecEnv
from velodyne_eval.task.profile import REFERENCE, Profile

FOLDER = Path(__file__).resolve().parent.parent / "examples" / "tutorial"
BIN_SCALE = 0.1
BINS = REFERENCE.bins
BEAMS = REFERENCE.lidar_beams
WIDTH = 64
ENVS = 256
ROUNDS = 6
CELL_M = 0.05


def own_states(states: np.ndarray) -> torch.Tensor:
    """Turn the reference's states into those that the tutorial's actors take."""
    return torch.tensor(states * np.repeat([BIN_SCALE, 1], [BINS, states.shape[-1] - BINS]), dtype=torch.float32)


def train(seed: int) -> torch.nn.Module:
    """Train an actor by DAgger: it drives, and then learns what the demo actor would have done."""
    torch.manual_seed(seed)
    sizes = REFERENCE.state_size, WIDTH, WIDTH, 2
    layers: OrderedDict[str, torch.nn.Module] = OrderedDict()
    for number in (1, 2, 3):
        layers[f"layer_{number}"] = torch.nn.Linear(sizes[number - 1], sizes[number])
        layers[f"after_{number}"] = torch.nn.ReLU() if number < 3 else torch.nn.Tanh()
    actor = torch.nn.Sequential(layers)
    optimiser = torch.optim.Adam(actor.parameters(), 3e-3)
    demo = load_demo()
    envs = SB3VecEnv(ENVS)
    envs.seed(1_000_000 + seed)
    states = np.asarray(envs.reset())
    seen = []
    answers = []
    for finished_rounds in range(ROUNDS):
        for _ in range(60):
            seen.append(own_states(states))
            answers.append(torch.tensor(demo.predict(states)[0], dtype=torch.float32))
            actions = actor(seen[-1]).detach() if finished_rounds else answers[-1]
            states = np.asarray(envs.step(actions.numpy())[0])
        inputs = torch.cat(seen)
        targets = torch.cat(answers)
        for batch in torch.randint(len(inputs), (3000, 256)):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(actor(inputs[batch]), targets[batch]).backward()
            optimiser.step()
        optimiser.param_groups[0]["lr"] *= 0.7
    return actor


def log_steps(actor: torch.nn.Module, path: Path) -> None:
    """Log the start of three episodes, as a user's own test loop would. It makes its state from the raw beams."""
    env = NavigationEnv(profile=Profile(bins=BEAMS))
    lines = []
    for episode in range(3):
        observation, info = env.reset(seed=episode)
        for step in range(15):
            ranges = observation[:BEAMS].astype(float).round(2)
            state = own_states(np.concatenate([ranges.reshape(BINS, -1).min(axis=1), observation[BEAMS:]]))
            action = actor(state).detach().numpy()
            scan = {"ranges": ranges, "angle_min": (1 / BEAMS - 1) * math.pi / 2, "angle_increment": math.pi / BEAMS}
            line = {"first": step == 0, "pose": info["pose"], "goal": info["goal"], **scan}
            line.update(state=state, command=[(action[0] + 1) / 2, action[1]])
            lines.append(json.dumps(line, default=lambda array: array.tolist(), separators=(",", ":")))
            observation, _, _, _, info = env.step(action)
    path.write_text("\n".join(lines) + "\n")


def record_bag(path: Path) -> None:
    """Record a minute of a robot with a delay, a lag and speed limits. Its lidar is recorded only while it rests."""
    rng = np.random.default_rng(0)
    robot = Robot(delay_s=0.06, lags_s=(0.15, 0.15), speed_limits=(0.7, 1.5), noise=0.3)
    commands = varied_commands(rng, 60, (1.0, 2.2), every_s=0.1)
    entries = drive_entries(robot, commands, true_speeds(robot, commands, 60), rng)
    links = [link("base_footprint", "base_link", (0, 0, 0.05)), link("base_link", "laser", (0.1, 0, 0.2))]
    entries.append((0.0, "/tf_static", "tf2_msgs/msg/TFMessage", {"transforms": links}))
    write_bag(path, entries + _scans(rng), "bz2")


def _scans(rng: np.random.Generator) -> list[Entry]:
    step_rad = math.radians(1)
    layout = {"angle_min": -math.pi, "angle_max": math.pi - step_rad, "angle_increment": step_rad}
    limits = {"range_min": 0.15, "range_max": 12.0}
    entries: list[Entry] = []
    for time_s in np.arange(0, REST_S, 0.1):
        ranges_m = rng.normal(2.5, 0.01, 360).round(3).astype(np.float32)
        scan = {"header": header(time_s, "laser"), "ranges": ranges_m, **layout, **limits}
        entries.append((time_s, "/scan", "sensor_msgs/msg/LaserScan", scan))
    return entries


def draw_map(path: Path) -> None:
    """Draw an office of 14 by 9 m: a hall with two pillars, and three rooms with a desk each."""
    image = Image.new("L", (300, 200), 205)
    pen = ImageDraw.Draw(image)
    pen.rectangle((8, 8, 291, 191), fill=254, outline=0, width=2)
    pen.line((8, 100, 291, 100), fill=0, width=2)
    for left in (8, 102, 196):
        pen.line((left, 8, left, 100), fill=0, width=2)
        pen.line((left + 32, 100, left + 62, 100), fill=254, width=2)
        pen.rectangle((left + 30, 10, left + 62, 26), fill=0)
    for left in (96, 190):
        pen.ellipse((left, 140, left + 10, 150), fill=0)
    image.save(path.with_suffix(".png"))
    keys = f"image: {path.stem}.png", f"resolution: {CELL_M}", "origin: [-7.5, -5.0, 0.0]", "negate: 0"
    path.write_text("\n".join([*keys, "occupied_thresh: 0.65", "free_thresh: 0.196", ""]))


def main() -> None:
    torch.set_num_threads(1)
    draw_map(FOLDER / "office.yaml")
    (FOLDER / "drive.bag").unlink(missing_ok=True)
    record_bag(FOLDER / "drive.bag")
    for seed in range(5):
        actor = train(seed)
        torch.save(actor.state_dict(), FOLDER / f"seed{seed}.pth")
        if seed == 0:
            log_steps(actor, FOLDER / "steps.jsonl")


if __name__ == "__main__":
    main()
