"""The task's every number and name. The defaults are the reference project's."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Literal, Tuple

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from velodyne_eval.task.documents import Document

MAX_PROFILE_BYTES = 1 << 20


def _name(default: str, meaning: str) -> Any:
    return Field(default, pattern=r"^/?[A-Za-z][A-Za-z0-9_]*(/[A-Za-z0-9_]+)*$", description=meaning)


def _number(default: float, least: float, most: float, meaning: str) -> Any:
    return Field(default, ge=least, le=most, description=meaning)


def _reward(default: float, meaning: str) -> Any:
    return _number(default, -1e6, 1e6, meaning)


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    robot_model: str = Field(default="r1", min_length=1, description="The robot's model name")
    box_models: Tuple[str, ...] = Field(
        default=tuple(f"cardboard_box_{i}" for i in range(4)),
        max_length=64,
        description="Models that each scenario places",
    )
    scan_topic: str = _name("/velodyne_points", "The lidar's topic")
    odom_topic: str = _name("/r1/odom", "Odometry, in the world's frame")
    cmd_vel_topic: str = _name("/r1/cmd_vel", "Velocity commands")
    reset_service: str = _name("/gazebo/reset_world", "Puts every model back")
    pause_service: str = _name("/gazebo/pause_physics", "Pauses the simulator")
    unpause_service: str = _name("/gazebo/unpause_physics", "Lets the simulator run")
    placement_service: str = _name("/gazebo/set_model_state", "Places a model")
    models_service: str = _name("/gazebo/get_world_properties", "Lists the models")

    scan_type: Literal["PointCloud2", "LaserScan"] = Field(
        default="PointCloud2", description="A LaserScan is one level ring"
    )
    bins: int = _number(20, 1, 1440, "Lidar bins in the state")
    field_of_view_rad: float = _number(math.pi, 0.1, 6.29, "What the bins cover, centred straight ahead")
    max_range_m: float = _number(10.0, 0.1, 200, "The most that a bin reads")
    min_height_m: float = _number(-0.2, -100, 100, "Cloud points count only above this, in the lidar's frame")
    bin_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the bins in the state")
    distance_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the goal distance in the state")
    bearing_scale: float = _number(1.0, 1e-6, 1e6, "Multiplies the goal bearing in the state")
    hidden_widths: Tuple[int, int] = Field(default=(800, 600), description="The actor's two hidden layers")

    steering_sign: int = Field(
        default=-1, description="-1: a positive command turns the robot clockwise; 1: anticlockwise"
    )
    linear_range_m_s: Tuple[float, float] = Field(default=(0.0, 1.0), description="Forward speeds for actions -1 and 1")
    angular_range_rad_s: Tuple[float, float] = Field(
        default=(-1.0, 1.0), description="Turn commands for actions -1 and 1"
    )
    step_s: float = _number(0.1, 0.02, 2, "Simulated time per step")
    max_steps: int = _number(500, 1, 10_000, "The step cap")

    goal_distance_m: float = _number(0.3, 0.01, 10, "Nearer than this is a goal")
    collision_distance_m: float = _number(0.35, 0, 10, "A bin below this is a collision")
    goal_reward: float = _reward(100.0, "For the step that reaches the goal")
    collision_reward: float = _reward(-100.0, "For the step that collides")
    linear_reward: float = _reward(0.5, "Other steps: times the linear command")
    angular_reward: float = _reward(-0.5, "Other steps: times the size of the angular command")
    proximity_reward: float = _reward(-0.5, "Other steps: times how far the least bin is below `proximity_m`")
    proximity_m: float = _number(1.0, 0, 100, "Where the proximity term starts")
    progress_reward: float = _reward(0.0, "Other steps: times the metres gained towards the goal")
    step_reward: float = _reward(0.0, "Other steps: a constant")

    goal_offset_m: float = _number(5.0, 0.1, 1000, "A sampled goal is within this of the start on each axis")
    box_clearance_m: float = _number(1.5, 0, 100, "A sampled box is at least this far from start and goal")

    robot_front_m: float = _number(0.176, 0.01, 5, "The body ahead of the base")
    robot_rear_m: float = _number(0.266, 0.01, 5, "The body behind the base")
    robot_width_m: float = _number(0.382, 0.02, 5, "The body's width")
    robot_height_m: float = _number(0.24, 0.02, 5, "The body's height")
    track_m: float = _number(0.3, 0.02, 5, "Between the wheels")
    wheel_acceleration_m_s2: float = _number(1.8, 0, 1000, "The wheels' ramp; 0 is none")
    lidar_forward_m: float = _number(0.125, -5, 5, "The lidar ahead of the base")
    lidar_height_m: float = _number(0.2877, 0.01, 5, "The lidar above the ground")
    lidar_blind_m: float = _number(0.3, 0, 5, "Where rays start")
    lidar_noise_m: float = _number(0.008, 0, 1, "Standard deviation of each ray")
    lidar_beams: int = _number(360, 2, 4096, "Azimuths across the field of view")

    @field_validator("*", mode="before")
    @classmethod
    def _read_choice_in_any_case(cls, value: Any, info: Any) -> Any:
        spellings = {"pointcloud2": "PointCloud2", "laserscan": "LaserScan"}
        return spellings.get(str(value).lower().split("/")[-1], value) if info.field_name == "scan_type" else value

    @field_validator("steering_sign")
    @classmethod
    def _check_sign(cls, sign: int) -> int:
        if sign not in (-1, 1):
            raise ValueError("It must be 1 or -1")
        return sign

    @field_validator("linear_range_m_s", "angular_range_rad_s")
    @classmethod
    def _check_range(cls, ends: tuple[float, float]) -> tuple[float, float]:
        if not -10 <= ends[0] < ends[1] <= 10:
            raise ValueError("It must be [lowest, highest], within -10 to 10")
        return ends

    @field_validator("hidden_widths")
    @classmethod
    def _check_widths(cls, widths: tuple[int, int]) -> tuple[int, int]:
        if not all(1 <= width <= 4096 for width in widths):
            raise ValueError("Each width must be 1 to 4096")
        return widths

    @field_validator("box_models")
    @classmethod
    def _check_boxes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) < len(names):
            raise ValueError("Each model may be named only once")
        return names

    @field_validator("robot_model", "box_models")
    @classmethod
    def _check_model_names(cls, names: Any) -> Any:
        for name in [names] if isinstance(names, str) else names:
            if not name or not name.isprintable():
                raise ValueError("A model's name may not be empty, or hold an unseen character")
        return names

    @model_validator(mode="after")
    def _check_together(self) -> Profile:
        if self.robot_model in self.box_models:
            raise ValueError(f"{self.robot_model} is both the robot_model and one of the box_models")
        if self.collision_distance_m >= self.max_range_m:
            raise ValueError("collision_distance_m must be below max_range_m, or every step would be a collision")
        return self

    @property
    def state_size(self) -> int:
        return self.bins + 4

    @property
    def robot_radius_m(self) -> float:
        """The disc that stands for the robot in path finding."""
        return self.robot_width_m / 2

    @property
    def passing_radius_m(self) -> float:
        """Half the narrowest gap that the robot can pass without touching it or sensing a collision."""
        return max(self.robot_radius_m, self.collision_distance_m)

    def overrides(self) -> dict[str, Any]:
        """The settings that differ from the reference."""
        return self.model_dump(mode="json", exclude_defaults=True)


REFERENCE = Profile()


def load_profile(path: Path | str | None) -> Profile:
    """The profile in a YAML file, or the reference for None."""
    if path is None:
        return REFERENCE
    return Document(Path(path), MAX_PROFILE_BYTES).checked(Profile, Profile.model_fields)
