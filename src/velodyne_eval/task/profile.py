"""The task's every number and name: flat in the file, and in groups here. The defaults are the reference project's."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, ClassVar, Literal, Optional, Tuple

import yaml
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from velodyne_eval.user_files import YamlFile, is_nothing, must

MAX_PROFILE_BYTES = 1 << 20
TOP_RING_RAD = math.radians(15)  # A Velodyne's rings lie within this of the horizontal.
CollisionRule = Literal["sensed", "contact", "either"]
Activation = Literal["relu", "leaky_relu", "tanh", "elu", "silu"]
Part = Literal[
    "bins", "mirrored_bins", "distance", "bearing", "cos_bearing", "sin_bearing", "last_command", "last_action"
]
MAX_LAYERS, MAX_WIDTH, MAX_MOVERS = 16, 4096, 32
_BOXES = tuple(f"cardboard_box_{i}" for i in range(4))
_NOT_A_RANGE = "It must be [lowest, highest], within -10 to 10"
_NOT_A_NAME = "A model's name may not be empty, or hold an unseen character"
_FULL_CIRCLE_RAD = 6.27  # People write 6.28.
_SPARE_M = 0.1  # A start this far from a collision does not become one through noise.


def _is_range(ends: tuple[float, float]) -> bool:
    return -10 <= ends[0] < ends[1] <= 10


def _is_region(corners: tuple[float, ...] | None) -> bool:
    return corners is None or (corners[0] < corners[2] and corners[1] < corners[3] and max(map(abs, corners)) <= 1e4)


def _is_name(text: str) -> bool:
    return bool(text) and text.isprintable()


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _are_distinct(names: tuple[str, ...]) -> bool:
    return len(set(names)) == len(names)


def _key(default: Any, meaning: str, **limits: Any) -> Any:
    return Field(default, description=meaning, **limits)


def _name(default: str, meaning: str) -> Any:
    return Field(default, pattern=r"^/?[A-Za-z][A-Za-z0-9_]*(/[A-Za-z0-9_]+)*$", description=meaning)


def _number(default: float, least: float, most: float, meaning: str) -> Any:
    return Field(default, ge=least, le=most, description=meaning)


class Group(BaseModel):
    """Keys that belong together. A profile is all the groups at once, so it serves wherever one is wanted."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    changes_episodes: ClassVar[bool] = True
    changes_task: ClassVar[bool] = True  # Runs that differ in such a group cannot be compared.


class RosNames(Group):
    changes_episodes = changes_task = False

    robot_model: str = _key("r1", "The robot's model name")
    scan_topic: str = _name("/velodyne_points", "The lidar's topic")
    odom_topic: str = _name("/r1/odom", "Odometry, in the world's frame")
    cmd_vel_topic: str = _name("/r1/cmd_vel", "Velocity commands")
    reset_service: str = _name("/gazebo/reset_world", "Puts every model back")
    pause_service: str = _name("/gazebo/pause_physics", "Pauses the simulator")
    unpause_service: str = _name("/gazebo/unpause_physics", "Lets the simulator run")
    placement_service: str = _name("/gazebo/set_model_state", "Places a model")
    models_service: str = _name("/gazebo/get_world_properties", "Lists the models")
    spawn_model: str = _name("/gazebo/spawn_sdf_model", "A service that adds a model; only for movers")
    delete_model: str = _name("/gazebo/delete_model", "One that removes it")

    _check_robot = must("robot_model", _is_name, _NOT_A_NAME)


class Controller(Group):
    """How an external controller, or the drive node, is reached."""

    changes_episodes = changes_task = False

    goal_topic: str = _name("/move_base_simple/goal", "Goals, for a controller")
    controller_topic: str = _name("/cmd_vel", "Its commands; a positive turn is anticlockwise")
    controller_scan_topic: str = _name("/scan", "A level LaserScan, made for it")
    controller_odom_topic: str = _name("/odom", "Odometry, passed on to it")
    controller_reset: str = _name("/move_base/clear_costmaps", "A service that is called after a reset, if it exists")
    controller_wait_s: float = _number(0.5, 0.001, 600, "Wall-clock seconds that a step waits for a command")


class Sensor(Group):
    changes_task = False

    scan_type: Literal["PointCloud2", "LaserScan"] = _key("PointCloud2", "A LaserScan is one level ring")
    bins: int = _number(20, 1, 1440, "Lidar bins in the state")
    field_of_view_rad: float = _number(math.pi, 0.1, 6.29, "What the bins cover, centred straight ahead")
    first_bin_rad: Optional[float] = _key(
        None, "Where bin 0 begins, anticlockwise from straight ahead; else the right-hand edge", ge=-6.29, le=6.29
    )
    max_range_m: float = _number(10.0, 0.1, 200, "The most that a bin reads")
    min_height_m: float = _number(-0.2, -100, 100, "Cloud points count only above this, in the lidar's frame")
    lidar_forward_m: float = _number(0.125, -5, 5, "The lidar ahead of the base")
    lidar_height_m: float = _number(0.2877, 0.01, 5, "The lidar above the ground")
    lidar_blind_m: float = _number(0.3, 0, 5, "Where rays start")
    lidar_noise_m: float = _number(0.008, 0, 1, "Standard deviation of each ray")
    lidar_beams: int = _number(360, 2, 4096, "Azimuths across the field of view")

    @field_validator("scan_type", mode="before")
    @classmethod
    def _read_type_in_any_case(cls, value: Any) -> Any:
        spellings = {"pointcloud2": "PointCloud2", "laserscan": "LaserScan"}
        return spellings.get(str(value).lower().split("/")[-1], value)

    @field_validator("first_bin_rad", mode="before")
    @classmethod
    def _read_nothing_as_the_edge(cls, value: Any) -> Any:
        return None if is_nothing(value) else value

    @property
    def full_circle(self) -> bool:
        return self.field_of_view_rad > _FULL_CIRCLE_RAD

    @property
    def bin_rad(self) -> float:
        return self.field_of_view_rad / self.bins

    @property
    def begin_rad(self) -> float:
        return -self.field_of_view_rad / 2 if self.first_bin_rad is None else self.first_bin_rad

    @property
    def bin_shift(self) -> int:
        """On a full circle, `first_bin_rad` renumbers the bins by so many, and leaves the beams where they are."""
        return round(self.begin_rad / self.bin_rad + self.bins / 2) if self.full_circle else 0

    @property
    def fan_turn_rad(self) -> float:
        """How far the middle of the fan is then from straight ahead."""
        return round(self.begin_rad + self.field_of_view_rad / 2 - self.bin_shift * self.bin_rad, 6)

    @property
    def least_range_m(self) -> float:
        """Nothing nearer can reach a bin: it is in the blind zone, or the steepest ring is still below the filter."""
        if self.scan_type == "LaserScan":
            return self.lidar_blind_m
        return max(self.lidar_blind_m, self.min_height_m / math.sin(TOP_RING_RAD))


class State(Group):
    changes_task = False

    state: Tuple[Part, ...] = _key(("bins", "distance", "bearing", "last_command"), "Its parts, in order", min_length=1)
    bin_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the bins in the state")
    distance_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the goal distance in the state")
    bearing_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the goal bearing in the state")

    _check_parts = must("state", _are_distinct, "Name each part only once")

    @field_validator("state", mode="before")
    @classmethod
    def _read_parts_in_any_case(cls, parts: Any) -> Any:
        return list(map(_lower, parts)) if isinstance(parts, list) else parts


class Actor(Group):
    changes_task = False

    actor_layers: Tuple[str, ...] = _key(
        ("layer_1", "layer_2", "layer_3"), "The key prefixes of its linear layers", min_length=1, max_length=MAX_LAYERS
    )
    hidden_widths: Tuple[int, ...] = _key((800, 600), "The width of each layer but the last")
    activation: Activation = _key("relu", "Between the layers: also `leaky_relu`, `tanh`, `elu` or `silu`")

    _check_layers = must("actor_layers", _are_distinct, "Name each layer only once")
    _check_widths = must("hidden_widths", lambda all_: all(1 <= n <= MAX_WIDTH for n in all_), "Each must be 1 to 4096")
    _read_activation = field_validator("activation", mode="before")(_lower)


class Robot(Group):
    steering_sign: int = _key(-1, "-1: a positive command turns the robot clockwise; 1: anticlockwise")
    linear_range_m_s: Tuple[float, float] = _key((0.0, 1.0), "Forward speeds for actions -1 and 1")
    angular_range_rad_s: Tuple[float, float] = _key((-1.0, 1.0), "Turn commands for actions -1 and 1")
    robot_front_m: float = _number(0.176, 0.01, 5, "The body ahead of the base")
    robot_rear_m: float = _number(0.266, 0.01, 5, "The body behind the base")
    robot_width_m: float = _number(0.382, 0.02, 5, "The body's width")
    robot_height_m: float = _number(0.24, 0.02, 5, "The body's height")
    track_m: float = _number(0.3, 0.02, 5, "Between the wheels")
    wheel_acceleration_m_s2: float = _number(1.8, 0, 1000, "The wheels' ramp; 0 is none")

    _check_sign = must("steering_sign", lambda sign: sign in (-1, 1), "It must be 1 or -1")
    _check_linear = must("linear_range_m_s", _is_range, _NOT_A_RANGE)
    _check_angular = must("angular_range_rad_s", _is_range, _NOT_A_RANGE)

    @property
    def robot_radius_m(self) -> float:
        """The disc that stands for the robot in path finding."""
        return self.robot_width_m / 2


class Rules(Group):
    step_s: float = _number(0.1, 0.02, 2, "Simulated time per step")
    max_steps: int = _number(500, 1, 10_000, "The step cap")
    goal_distance_m: float = _number(0.3, 0.01, 10, "Nearer than this is a goal")
    collision_distance_m: float = _number(0.35, 0, 10, "A bin below this is a collision")
    collision_rule: CollisionRule = _key("sensed", "`sensed`: a bin as above. `contact`: the body touches. Or `either`")
    goal_reward: float = _number(100.0, -1e6, 1e6, "For the step that reaches the goal")
    collision_reward: float = _number(-100.0, -1e6, 1e6, "For the step that collides")
    linear_reward: float = _number(0.5, -1e6, 1e6, "Other steps: times the linear command")
    angular_reward: float = _number(-0.5, -1e6, 1e6, "Other steps: times the size of the angular command")
    proximity_reward: float = _number(-0.5, -1e6, 1e6, "Other steps: times the least bin's depth within `proximity_m`")
    proximity_m: float = _number(1.0, 0, 100, "Where the proximity term starts")
    progress_reward: float = _number(0.0, -1e6, 1e6, "Other steps: times the metres gained towards the goal")
    step_reward: float = _number(0.0, -1e6, 1e6, "Other steps: a constant")

    _read_rule = field_validator("collision_rule", mode="before")(_lower)


class Sampling(Group):
    box_models: Tuple[str, ...] = _key(_BOXES, "Models that each scenario places", max_length=64)
    goal_offset_m: float = _number(5.0, 0.1, 1000, "A sampled goal is within this of the start on each axis")
    min_goal_distance_m: float = _number(0.0, 0, 1000, "A sampled goal is at least this far from its start")
    sampling_region_m: Optional[Tuple[float, float, float, float]] = _key(
        None, "`[xmin, ymin, xmax, ymax]`; sampled starts, goals and boxes lie inside"
    )
    box_clearance_m: float = _number(1.5, 0, 100, "A sampled box is at least this far from start and goal")

    movers: int = _key(0, "Moving obstacles in each sampled scenario; 0 is the world's own number", ge=0, le=MAX_MOVERS)
    mover_radius_m: float = _number(0.25, 0.02, 5, "Their radius")
    mover_speed_range_m_s: Tuple[float, float] = _key((0.2, 0.6), "Each one's speed is uniform in this")

    _check_speeds = must(
        "mover_speed_range_m_s",
        lambda ends: 0 <= ends[0] <= ends[1] <= 10,
        "It must be [lowest, highest], within 0 to 10",
    )
    _check_names = must("box_models", lambda names: all(map(_is_name, names)), _NOT_A_NAME)
    _check_repeats = must("box_models", _are_distinct, "Name each model only once")
    _check_region = must("sampling_region_m", _is_region, "It must be [xmin, ymin, xmax, ymax], within 10,000 m")

    @field_validator("sampling_region_m", mode="before")
    @classmethod
    def _read_nothing_as_no_region(cls, value: Any) -> Any:
        return None if is_nothing(value) else value


class Disturbance(Group):
    """These act on what the policy sees and does. Endings and metrics come from the undisturbed reading."""

    changes_task = False

    disturb_noise_m: float = _number(0.0, 0, 10, "Standard deviation of noise on each bin")
    disturb_dropout: float = _number(0.0, 0, 1, "The share of bins that read as empty")
    disturb_delay_steps: int = _key(0, "The age of the command that reaches the robot", ge=0, le=100)
    disturb_slip: float = _number(0.0, 0, 1, "Standard deviation of each wheel's speed, as a share of it")
    disturb_drift: float = _number(0.0, 0, 10, "That of the pose that the policy is told, in m and rad, after 1 s")

    @property
    def disturbs_senses(self) -> bool:
        return bool(self.disturb_noise_m or self.disturb_dropout or self.disturb_drift)


GROUPS: tuple[type[Group], ...] = (RosNames, Controller, Sensor, State, Actor, Robot, Rules, Sampling, Disturbance)


class Profile(Disturbance, Sampling, Rules, Robot, Actor, State, Sensor, Controller, RosNames):
    @model_validator(mode="after")
    def _check_together(self) -> Profile:
        if self.robot_model in self.box_models:
            raise ValueError(f"{self.robot_model} is both the robot_model and one of the box_models")
        if self.collision_distance_m >= self.max_range_m:
            raise ValueError("collision_distance_m must be below max_range_m, or every step would be a collision")
        if self.min_goal_distance_m >= math.sqrt(2) * self.goal_offset_m:
            raise ValueError("No goal within goal_offset_m is min_goal_distance_m away. Raise goal_offset_m")
        if len(self.hidden_widths) != len(self.actor_layers) - 1:
            raise ValueError(
                f"actor_layers names {len(self.actor_layers)} layers, so hidden_widths needs one entry fewer, "
                f"but it has {len(self.hidden_widths)}"
            )
        return self

    @property
    def senses_collisions(self) -> bool:
        return self.least_range_m < self.collision_distance_m

    @property
    def rule_in_force(self) -> CollisionRule:
        """Where the lidar cannot sense a collision, contact counts as one."""
        return "either" if self.collision_rule == "sensed" and not self.senses_collisions else self.collision_rule

    @property
    def state_columns(self) -> dict[str, slice]:
        """Where each part lies in a state."""
        sizes = {"bins": self.bins, "mirrored_bins": self.bins, "last_command": 2, "last_action": 2}
        columns: dict[str, slice] = {}
        end = 0
        for part in self.state:
            start, end = end, end + sizes.get(part, 1)
            columns[part] = slice(start, end)
        return columns

    @property
    def state_size(self) -> int:
        return self.state_columns[self.state[-1]].stop

    @property
    def top_m(self) -> float:
        return max(self.robot_height_m, self.lidar_height_m)

    @property
    def margin_m(self) -> float:
        """Room enough to start facing any way, without touching anything or sensing a collision."""
        sensed_m = abs(self.lidar_forward_m) + self.collision_distance_m
        return max(sensed_m, self.robot_front_m, self.robot_rear_m, self.robot_radius_m) + _SPARE_M

    @property
    def passing_radius_m(self) -> float:
        """Half the narrowest gap that the robot can pass without touching it or sensing a collision."""
        return max(self.robot_radius_m, self.collision_distance_m)

    @property
    def ground(self) -> dict[str, Any]:
        """All that the free floor and the scenarios depend on."""
        keys = "robot_model", "robot_front_m", "robot_rear_m", "robot_width_m", "goal_distance_m", "rule_in_force"
        return {
            key: getattr(self, key) for key in (*keys, "top_m", "margin_m", "passing_radius_m", *Sampling.model_fields)
        }

    def overrides(self) -> dict[str, Any]:
        """The settings that differ from the reference."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def changed(self, **keys: Any) -> Profile:
        """A checked copy with these keys."""
        return Profile.model_validate({**self.model_dump(exclude_unset=True), **keys})

    def differences(self, other: Profile, task_only: bool = False) -> list[str]:
        """The keys that differ and change the episodes or, with `task_only`, what is asked of a policy."""
        groups = [group for group in GROUPS if (group.changes_task if task_only else group.changes_episodes)]
        return [key for group in groups for key in group.model_fields if getattr(self, key) != getattr(other, key)]


REFERENCE = Profile()


def profile_line(key: str, value: Any) -> str:
    """As a user would write it."""
    plain = list(value) if isinstance(value, tuple) else value
    return str(yaml.safe_dump({key: plain}, default_flow_style=True, width=math.inf)).strip()[1:-1]


def load_profile(path: Profile | Path | str | None) -> Profile:
    """The profile in a YAML file, or the reference for None."""
    if path is None or isinstance(path, Profile):
        return path or REFERENCE
    return YamlFile(Path(path), MAX_PROFILE_BYTES).checked(Profile, Profile.model_fields)
