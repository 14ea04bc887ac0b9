"""The profile's keys, in groups, each with its default, limits and meaning. The defaults are the reference project's.

Keep the order of the groups and of their keys: a stored study names its run folders after a dump of the profile.
"""

from __future__ import annotations

import math
import re
from typing import ClassVar, Literal, Optional, Tuple, TypeVar, Union, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from velodyne_eval.task.parts import StateEntry, part_of
from velodyne_eval.user_files import is_nothing, must

CollisionRule = Literal["sensed", "contact", "either"]
Activation = Literal["relu", "leaky_relu", "tanh", "elu", "silu"]
Output = Literal["tanh", "sigmoid", "linear"]
ActionKind = Literal["normalised", "command", "wheels", "discrete"]
Corners = Tuple[Tuple[float, float], ...]
_Value = TypeVar("_Value")

TOP_RING_RAD = math.radians(15)  # A Velodyne's rings lie within this of the horizontal.
MAX_LAYERS = 16
MAX_WIDTH = 4096
MAX_RANGE_M = 200
MAX_HISTORY = 64
MAX_TABLE_ROWS = 1024
MAX_MOVERS = 32
MAX_SPEED = 10  # In m/s or rad/s.
MAX_COORDINATE = 10_000
MAX_STEPS = 10_000
MAX_CORNERS = 128
MAX_DELAY_S = 2
MAX_GAIN = 10
POOR_FIT_SHARE = 0.1  # A drive whose `calibration_error` is above this fits badly.
_MAX_BODY_M = 5
_MAX_SPAN_RAD = 6.3  # A full circle, however it was rounded.
_FULL_CIRCLE_RAD = 6.27  # People write 6.28.
_REFERENCE_BOXES = tuple(f"cardboard_box_{number}" for number in range(4))
_ROS_NAME = r"^/?[A-Za-z][A-Za-z0-9_]*(/[A-Za-z0-9_]+)*$"
_NOT_A_RANGE = f"It must be [lowest, highest], within -{MAX_SPEED} to {MAX_SPEED}"
_NOT_A_NAME = "A model's name may not be empty, or hold an unseen character"


def _key(default: _Value, meaning: str) -> _Value:
    return Field(default=default, description=meaning)


def _ros_name(default: str, meaning: str) -> str:
    return Field(default=default, pattern=_ROS_NAME, description=meaning)


def _number(default: _Value, least: float, most: float, meaning: str) -> _Value:
    return Field(default=default, ge=least, le=most, description=meaning)


def _is_sign(number: int | None) -> bool:
    return number in (-1, 1, None)


def _is_span(ends: tuple[float, float] | None) -> bool:
    if ends is None:
        return True
    first, last = ends
    return 0 < abs(last - first) <= _MAX_SPAN_RAD and max(abs(first), abs(last)) <= 2 * _MAX_SPAN_RAD


def _are_speed_limits(limits: tuple[float, float] | None) -> bool:
    return limits is None or all(limit > 0 for limit in limits)


def _are_sizes(values: tuple[float | None, float | None] | None) -> bool:
    return all(value is None or value >= 0 for value in values or ())


def _are_gains(gains: tuple[float, float]) -> bool:
    return all(0 < gain <= MAX_GAIN for gain in gains)


def _is_command_range(ends: tuple[float, float]) -> bool:
    lowest, highest = ends
    return -MAX_SPEED <= lowest < highest <= MAX_SPEED


def _is_range_or_constant(ends: tuple[float, float]) -> bool:
    lowest, highest = ends
    return -MAX_SPEED <= lowest <= highest <= MAX_SPEED


def _are_commands(rows: tuple[tuple[float, float], ...]) -> bool:
    return all(abs(value) <= MAX_SPEED for row in rows for value in row)


def _are_outputs(numbers: tuple[int, ...] | None) -> bool:
    return numbers is None or (bool(numbers) and all(0 <= number < MAX_WIDTH for number in numbers))


def _name_each_part_once(entries: tuple[StateEntry, ...]) -> bool:
    return _are_distinct(tuple(map(part_of, entries)))


def _is_speed_range(ends: tuple[float, float]) -> bool:
    slowest, fastest = ends
    return 0 <= slowest <= fastest <= MAX_SPEED


def _is_region(corners: tuple[float, float, float, float] | None) -> bool:
    if corners is None:
        return True
    x_min, y_min, x_max, y_max = corners
    return x_min < x_max and y_min < y_max and max(map(abs, corners)) <= MAX_COORDINATE


def _is_name(text: str) -> bool:
    return bool(text) and text.isprintable()


def _are_names(texts: tuple[str, ...]) -> bool:
    return all(map(_is_name, texts))


def _are_distinct(names: tuple[str, ...]) -> bool:
    return len(set(names)) == len(names)


def _are_widths(widths: tuple[int, ...]) -> bool:
    return all(1 <= width <= MAX_WIDTH for width in widths)


def _in_lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _none_if_nothing(value: object) -> object:
    return None if is_nothing(value) else value


class Group(BaseModel):
    """Keys that belong together. A profile is all the groups at once, so it serves wherever one is wanted."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    changes_episodes: ClassVar[bool] = True  # A run cannot be resumed with other values in such a group.
    changes_task: ClassVar[bool] = True  # Runs that differ in such a group cannot be compared.


class RosNames(Group):
    """The names by which a live simulator is reached."""

    changes_episodes = False
    changes_task = False

    robot_model: str = _key("r1", "The robot's model name")
    scan_topic: str = _ros_name("/velodyne_points", "The lidar's topic")
    odom_topic: str = _ros_name("/r1/odom", "Odometry, in the world's frame")
    cmd_vel_topic: str = _ros_name("/r1/cmd_vel", "Velocity commands")
    reset_service: str = _ros_name("/gazebo/reset_world", "Puts every model back")
    pause_service: str = _ros_name("/gazebo/pause_physics", "Pauses the simulator")
    unpause_service: str = _ros_name("/gazebo/unpause_physics", "Lets the simulator run")
    placement_service: str = _ros_name("/gazebo/set_model_state", "Places a model")
    models_service: str = _ros_name("/gazebo/get_world_properties", "Lists the models")
    spawn_model: str = _ros_name("/gazebo/spawn_sdf_model", "A service that adds a model; only for movers")
    delete_model: str = _ros_name("/gazebo/delete_model", "A service that removes a model; only for movers")
    cmd_vel_turn_sign: Optional[int] = _key(
        None, "1: a positive turn on `cmd_vel_topic` is anticlockwise; -1: clockwise; else as `steering_sign`"
    )

    _check_robot = must("robot_model", _is_name, _NOT_A_NAME)
    _check_turn_sign = must("cmd_vel_turn_sign", _is_sign, "It must be 1 or -1")
    _read_turn_sign = field_validator("cmd_vel_turn_sign", mode="before")(_none_if_nothing)


class Controller(Group):
    """How an external controller, or the drive node, is reached."""

    changes_episodes = False
    changes_task = False

    goal_topic: str = _ros_name("/move_base_simple/goal", "Goals, for a controller")
    controller_topic: str = _ros_name("/cmd_vel", "The controller's commands; a positive turn is anticlockwise")
    controller_scan_topic: str = _ros_name("/scan", "A level LaserScan, made for the controller")
    controller_odom_topic: str = _ros_name("/odom", "Odometry, passed on to the controller")
    controller_reset: str = _ros_name(
        "/move_base/clear_costmaps", "A service that is called after a reset, if it exists"
    )
    controller_wait_s: float = _number(0.5, 0.001, 600, "Wall-clock seconds that a step waits for a command")


class Sensor(Group):
    """The lidar, and how its rays are reduced to bins."""

    changes_task = False

    scan_type: Literal["PointCloud2", "LaserScan"] = _key("PointCloud2", "A LaserScan is one level ring")
    bins: int = _number(20, 1, 1440, "Lidar bins in the state")
    field_of_view_rad: float = _number(math.pi, 0.1, 6.29, "What the bins cover, centred straight ahead")
    first_bin_rad: Optional[float] = _number(
        None, -6.29, 6.29, "Where bin 0 begins, anticlockwise from straight ahead; else the right-hand edge"
    )
    max_range_m: float = _number(10.0, 0.1, MAX_RANGE_M, "The most that a bin reads")
    min_height_m: float = _number(-0.2, -100, 100, "Cloud points count only above this, in the lidar's frame")
    lidar_forward_m: float = _number(0.125, -5, 5, "The lidar ahead of the base")
    lidar_height_m: float = _number(0.2877, 0.01, 5, "The lidar above the ground")
    lidar_blind_m: float = _number(0.3, 0, 5, "Where rays start")
    lidar_noise_m: float = _number(0.008, 0, 1, "Standard deviation of each ray")
    lidar_beams: int = _number(360, 2, 4096, "Azimuths across the field of view, or across `lidar_angles_rad`")
    bin_reduction: Literal["min", "median"] = _key("min", "Of a bin's beams, for the state; or `median`")
    lidar_left_m: float = _number(0.0, -5, 5, "The lidar to the left of the base")
    lidar_angles_rad: Optional[Tuple[float, float]] = _key(
        None, "`[first, last]`: where those beams point, anticlockwise from straight ahead; else across the view"
    )
    lidar_range_m: Optional[float] = _number(None, 0.1, 1000, "Beyond this a beam has no return")
    lidar_rate_hz: Optional[float] = _number(None, 0.1, 1000, "Scans a second; else one at each step")

    _check_angles = must("lidar_angles_rad", _is_span, "They must differ, by at most a full circle, in radians")
    _read_reduction = field_validator("bin_reduction", mode="before")(_in_lower_case)
    _read_no_value = field_validator(
        "first_bin_rad", "lidar_angles_rad", "lidar_range_m", "lidar_rate_hz", mode="before"
    )(_none_if_nothing)

    @field_validator("scan_type", mode="before")
    @classmethod
    def _read_type_in_any_case(cls, value: object) -> object:
        spellings = {"pointcloud2": "PointCloud2", "laserscan": "LaserScan"}
        without_package = str(value).lower().split("/")[-1]
        return spellings.get(without_package, value)

    @property
    def full_circle(self) -> bool:
        """Whether the bins go all round the robot."""
        return self.field_of_view_rad > _FULL_CIRCLE_RAD

    @property
    def bin_rad(self) -> float:
        """The width of one bin."""
        return self.field_of_view_rad / self.bins

    @property
    def begin_rad(self) -> float:
        """Where bin 0 begins, anticlockwise from straight ahead."""
        return -self.field_of_view_rad / 2 if self.first_bin_rad is None else self.first_bin_rad

    @property
    def bin_shift(self) -> int:
        """By how many places `first_bin_rad` renumbers the bins of a full circle. The beams stay where they are."""
        return round(self.begin_rad / self.bin_rad + self.bins / 2) if self.full_circle else 0

    @property
    def fan_turn_rad(self) -> float:
        """How far the middle of the fan of beams is from straight ahead, once `bin_shift` is allowed for."""
        return round(self.begin_rad + self.field_of_view_rad / 2 - self.bin_shift * self.bin_rad, 6)

    @property
    def lidar_place_m(self) -> complex:
        """Where the lidar is from the base: ahead in the real part, and to the left in the imaginary part."""
        return complex(self.lidar_forward_m, self.lidar_left_m)

    @property
    def least_range_m(self) -> float:
        """The least that a bin can read. Anything nearer is in the blind zone, or below the height filter."""
        if self.scan_type == "LaserScan":
            return self.lidar_blind_m
        return max(self.lidar_blind_m, self.min_height_m / math.sin(TOP_RING_RAD))


class State(Group):
    """What a policy is given, and in which scales."""

    changes_task = False

    state: Tuple[StateEntry, ...] = Field(
        default=("bins", "distance", "bearing", "last_command"), min_length=1, description="The state's parts, in order"
    )
    bin_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the bins in the state")
    distance_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the goal distance in the state")
    bearing_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the goal bearing in the state")
    history: int = _number(1, 1, MAX_HISTORY, "How many states are stacked, the oldest first")
    history_fill: Literal["zeros", "first"] = _key("zeros", "For states before the episode; or `first`, its first")
    local_goal_m: float = _number(1.0, 0.01, 1000, "How far ahead on the shortest path the part `local_goal` lies")

    _check_parts = must("state", _name_each_part_once, "Name each part only once")
    _read_fill = field_validator("history_fill", mode="before")(_in_lower_case)


class Actor(Group):
    """The network that a state dict's weights belong to."""

    changes_task = False

    actor_layers: Tuple[str, ...] = Field(
        default=("layer_1", "layer_2", "layer_3"),
        min_length=1,
        max_length=MAX_LAYERS,
        description="The key prefixes of the actor's linear layers",
    )
    hidden_widths: Tuple[int, ...] = _key((800, 600), "The width of each layer but the last")
    activation: Activation = _key("relu", "Between the layers: also `leaky_relu`, `tanh`, `elu` or `silu`")
    actor_entry: Optional[str] = _key(None, "The entry of a training checkpoint that holds the actor")
    action_outputs: Optional[Tuple[int, ...]] = _key(None, "Which of the last layer's outputs are the action; else all")
    output: Union[Output, Tuple[Output, Output]] = _key(
        "tanh", "The last function: also `sigmoid` or `linear`; or a list, one for each value"
    )

    _check_layers = must("actor_layers", _are_distinct, "Name each layer only once")
    _check_widths = must("hidden_widths", _are_widths, f"Each must be 1 to {MAX_WIDTH}")
    _check_outputs = must("action_outputs", _are_outputs, f"It must list outputs, from 0 to {MAX_WIDTH - 1}")
    _read_activation = field_validator("activation", mode="before")(_in_lower_case)
    _read_nothing = field_validator("actor_entry", "action_outputs", mode="before")(_none_if_nothing)

    @field_validator("output", mode="before")
    @classmethod
    def _read_output(cls, given: object) -> object:
        """Check the names here, because pydantic would report a fault once for each type of the union."""
        names = [_in_lower_case(name) for name in (given if isinstance(given, (list, tuple)) else [given, given])]
        if len(names) != 2 or not all(name in get_args(Output) for name in names):
            raise ValueError("Expected tanh, sigmoid or linear, or a list of two of them")
        return names[0] if names[0] == names[1] else names

    @property
    def output_functions(self) -> tuple[Output, Output]:
        """The last function of each of the action's two values."""
        return (self.output, self.output) if isinstance(self.output, str) else self.output


class Action(Group):
    """How a policy's action becomes a command."""

    changes_task = False

    steering_sign: int = _key(-1, "-1: the policy's positive command turns the robot clockwise; 1: anticlockwise")
    linear_range_m_s: Tuple[float, float] = _key((0.0, 1.0), "The lowest and highest forward speed; they may be equal")
    angular_range_rad_s: Tuple[float, float] = _key((-1.0, 1.0), "The lowest and highest turn command")
    action: ActionKind = _key("normalised", "What the outputs are: also `command`, `wheels` or `discrete`")
    wheel_range_m_s: Tuple[float, float] = _key((0.0, 1.0), "For `wheels`: a wheel's lowest and highest speed")
    action_table: Tuple[Tuple[float, float], ...] = Field(
        default=(), max_length=MAX_TABLE_ROWS, description="For `discrete`: the commands, each `[linear, angular]`"
    )

    _check_sign = must("steering_sign", _is_sign, "It must be 1 or -1")
    _check_linear = must("linear_range_m_s", _is_range_or_constant, _NOT_A_RANGE)
    _check_angular = must("angular_range_rad_s", _is_command_range, _NOT_A_RANGE)
    _check_wheels = must("wheel_range_m_s", _is_command_range, _NOT_A_RANGE)
    _check_table = must("action_table", _are_commands, f"Each value must be within -{MAX_SPEED} to {MAX_SPEED}")

    @field_validator("action", mode="before")
    @classmethod
    def _read_kind_in_either_spelling(cls, given: object) -> object:
        kind = _in_lower_case(given)
        return "normalised" if kind == "normalized" else kind

    @property
    def action_size(self) -> int:
        """How many values an action has. A discrete one is the number of a row of the table."""
        return 1 if self.action == "discrete" else 2

    @property
    def output_count(self) -> int:
        """How many of a network's outputs make an action."""
        return len(self.action_table) if self.action == "discrete" else 2


class Body(Group):
    """The robot's size, which decides the free floor, the shortest paths and contact."""

    robot_front_m: float = _number(0.176, 0.01, 5, "The body ahead of the base")
    robot_rear_m: float = _number(0.266, 0.01, 5, "The body behind the base")
    robot_width_m: float = _number(0.382, 0.02, 5, "The body's width")
    robot_height_m: float = _number(0.24, 0.02, 5, "The body's height")
    footprint: Optional[Corners] = _key(None, "`[[x, y], ...]` around the base, in place of the front, rear and width")

    @field_validator("footprint", mode="before")
    @classmethod
    def _read_footprint_as_move_base_does(cls, given: object) -> object:
        """move_base also takes the list as one string, and an empty one as none."""
        if isinstance(given, str) and given.startswith("["):
            corners = re.findall(r"\[([^\[\]]+)\]", given)
            given = [[value.strip() for value in corner.split(",")] for corner in corners]
        return None if is_nothing(given) or given == [] else given

    @field_validator("footprint")
    @classmethod
    def _check_footprint(cls, corners: Corners | None) -> Corners | None:
        if corners is None:
            return None
        import shapely

        if not 3 <= len(corners) <= MAX_CORNERS:
            raise ValueError(f"It needs 3 to {MAX_CORNERS} corners")
        if any(abs(value) > _MAX_BODY_M for corner in corners for value in corner):
            raise ValueError(f"Its corners are in metres, and at most {_MAX_BODY_M} from the base on each axis")
        outline = shapely.Polygon(corners)
        if not outline.is_valid:
            raise ValueError("Its sides cross or overlap. List the corners in order round the robot")
        if not outline.intersects(shapely.Point(0, 0)):
            raise ValueError("It must lie around the base, which is at [0, 0]")
        return corners

    @property
    def front_m(self) -> float:
        """How far the body reaches ahead of the base."""
        return max(x for x, _ in self.footprint) if self.footprint else self.robot_front_m

    @property
    def rear_m(self) -> float:
        """How far the body reaches behind the base."""
        return -min(x for x, _ in self.footprint) if self.footprint else self.robot_rear_m

    @property
    def robot_radius_m(self) -> float:
        """Half the body's width, which is the radius of the disc that stands for the robot in path finding."""
        if not self.footprint:
            return self.robot_width_m / 2
        sideways_m = [y for _, y in self.footprint]
        return (max(sideways_m) - min(sideways_m)) / 2

    @property
    def turning_radius_m(self) -> float:
        """The radius of the circle that the body sweeps when it turns on the spot."""
        if self.footprint:
            return max(math.hypot(x, y) for x, y in self.footprint)
        return max(self.robot_front_m, self.robot_rear_m, self.robot_radius_m)


class Wheels(Group):
    """The differential drive that carries out a command."""

    changes_task = False

    track_m: float = _number(0.3, 0.02, 5, "Between the wheels")
    wheel_acceleration_m_s2: float = _number(1.8, 0, 1000, "For `gazebo_plugin`: the wheels' ramp; 0 is none")
    drive: Literal["gazebo_plugin", "limited"] = _key(
        "gazebo_plugin", "The reference's drive; or `limited`, which the keys below describe"
    )
    linear_acceleration_m_s2: float = _number(0.0, 0, 1000, "The limit on speeding up and slowing down; 0 is none")
    angular_acceleration_rad_s2: float = _number(0.0, 0, 1000, "The limit on changing the turn rate; 0 is none")
    drive_delay_s: float = _number(0.0, 0, MAX_DELAY_S, "How long a command takes to have any effect")
    drive_lag_s: float = _number(0.0, 0, 10, "The time constant with which a speed nears its target")
    drive_speed_limit: Optional[Tuple[float, float]] = _key(
        None, "`[linear, angular]`: the most that the robot does, whatever it is told"
    )
    drive_gain: Tuple[float, float] = _key((1.0, 1.0), "`[linear, angular]`: steady speed over commanded speed")
    drive_joint_limit: Optional[Tuple[float, float]] = _key(
        None, "`[linear, angular]`: the speed and the turn rate that each, alone, take a wheel to its limit"
    )

    _check_limits = must("drive_speed_limit", _are_speed_limits, "Both must be above 0")
    _check_joint_limit = must("drive_joint_limit", _are_speed_limits, "Both must be above 0")
    _check_gains = must("drive_gain", _are_gains, f"Both must be above 0, and at most {MAX_GAIN}")
    _read_drive = field_validator("drive", mode="before")(_in_lower_case)
    _read_limits = field_validator("drive_speed_limit", "drive_joint_limit", mode="before")(_none_if_nothing)

    def steady_speeds(self, linear_m_s: float, angular_rad_s: float) -> tuple[float, float]:
        """Return the speed and the turn rate at which the drive settles if it is told each of these alone."""
        linear_gain, angular_gain = self.drive_gain
        no_limits = math.inf, math.inf
        linear_limit, angular_limit = map(min, self.drive_speed_limit or no_limits, self.drive_joint_limit or no_limits)
        return (
            min(max(linear_m_s * linear_gain, -linear_limit), linear_limit),
            min(max(angular_rad_s * angular_gain, -angular_limit), angular_limit),
        )


LIMITED_DRIVE_KEYS = (
    "linear_acceleration_m_s2",
    "angular_acceleration_rad_s2",
    "drive_delay_s",
    "drive_lag_s",
    "drive_speed_limit",
    "drive_gain",
    "drive_joint_limit",
)


class Robot(Wheels, Body, Action):
    """The robot's three groups together, for type annotations. It is not one of `GROUPS`."""


class Rules(Group):
    """How long an episode may last, how it ends, and what each step earns."""

    step_s: float = _number(0.1, 0.02, 2, "Simulated time per step")
    max_steps: int = _number(500, 1, MAX_STEPS, "The step cap")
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
    time_limit_s: Optional[float] = _number(None, 0.02, 20_000, "Simulated seconds, in place of `max_steps`")

    _read_rule = field_validator("collision_rule", mode="before")(_in_lower_case)
    _read_time_limit = field_validator("time_limit_s", mode="before")(_none_if_nothing)

    @property
    def step_cap(self) -> int:
        """The most steps of an episode: as many as fit within `time_limit_s`, or else `max_steps`."""
        if self.time_limit_s is None:
            return self.max_steps
        return math.floor(round(self.time_limit_s / self.step_s, 6))


class Sampling(Group):
    """How starts, goals, boxes and movers are drawn."""

    box_models: Tuple[str, ...] = Field(
        default=_REFERENCE_BOXES, max_length=64, description="Models that each scenario places"
    )
    goal_offset_m: float = _number(5.0, 0.1, 1000, "A sampled goal is within this of the start on each axis")
    min_goal_distance_m: float = _number(0.0, 0, 1000, "A sampled goal is at least this far from its start")
    sampling_region_m: Optional[Tuple[float, float, float, float]] = _key(
        None, "`[xmin, ymin, xmax, ymax]`; sampled starts, goals and boxes lie inside"
    )
    box_clearance_m: float = _number(1.5, 0, 100, "A sampled box is at least this far from start and goal")

    movers: int = _number(0, 0, MAX_MOVERS, "Moving obstacles in each sampled scenario; 0 is the world's own number")
    mover_radius_m: float = _number(0.25, 0.02, 5, "A mover's radius")
    mover_speed_range_m_s: Tuple[float, float] = _key((0.2, 0.6), "A sampled mover's speed is uniform in this range")

    _check_speeds = must(
        "mover_speed_range_m_s", _is_speed_range, f"It must be [lowest, highest], within 0 to {MAX_SPEED}"
    )
    _check_names = must("box_models", _are_names, _NOT_A_NAME)
    _check_repeats = must("box_models", _are_distinct, "Name each model only once")
    _check_region = must(
        "sampling_region_m", _is_region, f"It must be [xmin, ymin, xmax, ymax], within {MAX_COORDINATE:,} m"
    )
    _read_region = field_validator("sampling_region_m", mode="before")(_none_if_nothing)


class Disturbance(Group):
    """Faults in what the policy senses and commands. Endings and metrics come from the undisturbed reading."""

    changes_task = False

    disturb_noise_m: float = _number(0.0, 0, 10, "Standard deviation of noise on each bin")
    disturb_dropout: float = _number(0.0, 0, 1, "The share of bins that read as empty")
    disturb_delay_steps: int = _number(0, 0, 100, "The age of the command that reaches the robot")
    disturb_slip: float = _number(0.0, 0, 1, "Standard deviation of each wheel's speed, as a share of it")
    disturb_drift: float = _number(
        0.0, 0, 10, "Standard deviation of the pose that the policy is told, in m and rad, after 1 s"
    )

    @property
    def disturbs_senses(self) -> bool:
        """Whether the policy is told anything but the true reading."""
        return bool(self.disturb_noise_m or self.disturb_dropout or self.disturb_drift)


class Calibrated(Group):
    """How far the bag bore out a calibrated drive. A run reads these only for its notices."""

    changes_episodes = False
    changes_task = False

    calibrated_up_to: Optional[Tuple[float, float]] = _key(
        None, "`[linear, angular]`: the highest speeds that the drive was fitted to"
    )
    calibration_error: Optional[Tuple[Optional[float], Optional[float]]] = _key(
        None, "`[linear, angular]`: the held-out error as a share of the speed; `null` for an untested axis"
    )

    _check_top_speeds = must("calibrated_up_to", _are_sizes, "Neither may be below 0")
    _check_errors = must("calibration_error", _are_sizes, "Neither may be below 0")
    _read_top_speeds = field_validator("calibrated_up_to", mode="before")(_none_if_nothing)

    @field_validator("calibration_error", mode="before")
    @classmethod
    def _read_untested_axes(cls, value: object) -> object:
        return list(map(_none_if_nothing, value)) if isinstance(value, list) else _none_if_nothing(value)


GROUPS: tuple[type[Group], ...] = (
    RosNames,
    Controller,
    Sensor,
    State,
    Actor,
    Action,
    Body,
    Wheels,
    Rules,
    Sampling,
    Disturbance,
    Calibrated,
)
