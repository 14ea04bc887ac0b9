"""The profile: every number and name of a task, what follows from several of them, and its file.

The keys themselves are declared in `key_groups`. The groups can be imported from here too.
"""

from __future__ import annotations

import math
from os import PathLike
from pathlib import Path
from typing import Dict, Sequence, Union

import yaml
from pydantic import JsonValue, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from velodyne_eval.errors import InputError
from velodyne_eval.task.key_groups import (
    GROUPS,
    LIMITED_DRIVE_KEYS,
    MAX_LAYERS,
    MAX_MOVERS,
    MAX_STEPS,
    MAX_WIDTH,
    TOP_RING_RAD,
    Action,
    Activation,
    Actor,
    Body,
    Calibrated,
    CollisionRule,
    Controller,
    Disturbance,
    Group,
    Output,
    Robot,
    RosNames,
    Rules,
    Sampling,
    Sensor,
    State,
    Wheels,
)
from velodyne_eval.task.parts import BIN_PARTS, PAIRS, Part, TransformedPart, part_of
from velodyne_eval.user_files import KeyPath, YamlFile, explain

__all__ = [
    "GROUPS",
    "MAX_LAYERS",
    "MAX_MOVERS",
    "MAX_PROFILE_BYTES",
    "MAX_WIDTH",
    "REFERENCE",
    "TOP_RING_RAD",
    "Action",
    "Activation",
    "Actor",
    "Body",
    "CollisionRule",
    "Controller",
    "Disturbance",
    "Group",
    "Output",
    "Part",
    "Profile",
    "ProfileKeys",
    "ProfileSource",
    "Robot",
    "RosNames",
    "Rules",
    "Sampling",
    "Sensor",
    "State",
    "Wheels",
    "load_profile",
    "profile_keys",
    "profile_line",
    "read_profile_keys",
]

MAX_PROFILE_BYTES = 1 << 20
MAX_STATE_SIZE = 16_384
_SPARE_M = 0.1  # A start this far from a collision does not become one through noise.
_FOREIGN_KEYS = {
    "robot_radius": "Set robot_front_m and robot_rear_m to the radius, and robot_width_m to twice that",
    "footprint_padding": "Leave it out: contact is judged by the true outline",
    "occupied_thresh": "This looks like a map, which is given as the world",
}
_GROUND_NAMES = (
    "robot_model",
    "robot_front_m",
    "robot_rear_m",
    "robot_width_m",
    "footprint",
    "goal_distance_m",
    "rule_in_force",
    "top_m",
    "margin_m",
    "passing_radius_m",
    *Sampling.model_fields,
)


# pydantic lists the keys of the last base first, so this is `GROUPS` backwards.
class Profile(Calibrated, Disturbance, Sampling, Rules, Robot, Actor, State, Sensor, Controller, RosNames):
    """All the keys of every group, checked together. Without arguments, it is the reference project's task."""

    @model_validator(mode="before")
    @classmethod
    def _explain_foreign_keys(cls, given: object) -> object:
        """Refuse a key of the navigation stack's own files with its true remedy, and not with the nearest name."""
        for key, remedy in _FOREIGN_KEYS.items():
            if isinstance(given, dict) and key in given:
                raise ValueError(f"{key} is no key of a profile. {remedy}")
        return given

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
        self._check_state()
        self._check_action()
        self._check_robot_keys()
        if not 1 <= self.step_cap <= MAX_STEPS:
            raise ValueError(f"time_limit_s is {self.step_cap:,} steps of step_s, expected 1 to {MAX_STEPS:,}")
        return self

    def _check_robot_keys(self) -> None:
        changed = [key for key in LIMITED_DRIVE_KEYS if getattr(self, key) != Wheels.model_fields[key].default]
        if changed and self.drive != "limited":
            raise ValueError(f"{changed[0]} is used only with `drive: limited`. Add that line")
        if self.lidar_range_m and self.lidar_range_m <= self.lidar_blind_m:
            raise ValueError("lidar_range_m must be above lidar_blind_m, or the lidar would see nothing")

    def _check_state(self) -> None:
        if self.state_size > MAX_STATE_SIZE:
            raise ValueError(f"The state would have {self.state_size:,} values, above the limit of {MAX_STATE_SIZE:,}")
        for entry in self.state:
            if isinstance(entry, TransformedPart):
                size = self.part_size(entry.part)
                for name, numbers in (("scale", entry.scale), ("offset", entry.offset)):
                    if isinstance(numbers, tuple) and len(numbers) != size:
                        raise ValueError(f"{entry.part} has {size} values, but its {name} lists {len(numbers)}")

    def _check_action(self) -> None:
        if self.action == "discrete" and len(self.action_table) < 2:
            raise ValueError("`action: discrete` needs an action_table of two or more [linear, angular] rows")
        if self.action != "discrete" and self.action_table:
            raise ValueError("action_table is used only with `action: discrete`. Add that line")
        if self.action != "wheels" and self.wheel_range_m_s != Action.model_fields["wheel_range_m_s"].default:
            raise ValueError("wheel_range_m_s is used only with `action: wheels`. Add that line")
        if self.action_outputs and len(self.action_outputs) != self.output_count:
            raise ValueError(
                f"action_outputs lists {len(self.action_outputs)} outputs, but the action takes {self.output_count}"
            )

    @property
    def senses_collisions(self) -> bool:
        """Whether a bin can read less than `collision_distance_m`."""
        return self.least_range_m < self.collision_distance_m

    @property
    def rule_in_force(self) -> CollisionRule:
        """The collision rule that is applied. Where the lidar cannot sense a collision, contact counts as one."""
        if self.collision_rule == "sensed" and not self.senses_collisions:
            return "either"
        return self.collision_rule

    def part_size(self, part: Part) -> int:
        """Return how many values a part has."""
        if part in BIN_PARTS:
            return self.bins
        if part == "last_action":
            return self.action_size
        return 2 if part in PAIRS else 1

    @property
    def parts(self) -> tuple[Part, ...]:
        """The names of the state's parts, in order."""
        return tuple(map(part_of, self.state))

    @property
    def state_columns(self) -> dict[Part, slice]:
        """Where each part lies in one frame: the values of one step, of which a state stacks `history`."""
        columns: dict[Part, slice] = {}
        start = 0
        for part in self.parts:
            stop = start + self.part_size(part)
            columns[part] = slice(start, stop)
            start = stop
        return columns

    @property
    def plain_columns(self) -> dict[Part, slice]:
        """Where each part that has no transform lies in one frame."""
        return {entry: self.state_columns[entry] for entry in self.state if isinstance(entry, str)}

    @property
    def frame_size(self) -> int:
        """How many values one step adds to a state."""
        return sum(map(self.part_size, self.parts))

    @property
    def state_size(self) -> int:
        """How many values a state has."""
        return self.frame_size * self.history

    @property
    def robot_turn_sign(self) -> int:
        """1 if a positive turn on `cmd_vel_topic` is anticlockwise, and -1 if it is clockwise."""
        return self.cmd_vel_turn_sign or self.steering_sign

    @property
    def turn_factor(self) -> int:
        """What converts a policy's angular command into one for `cmd_vel_topic`, or back: 1 or -1."""
        return self.steering_sign * self.robot_turn_sign

    @property
    def top_m(self) -> float:
        """The height of the robot with its lidar."""
        return max(self.robot_height_m, self.lidar_height_m)

    @property
    def margin_m(self) -> float:
        """The room that the robot needs to start facing any way, without touching anything or sensing a collision."""
        sensed_m = abs(self.lidar_place_m) + self.collision_distance_m
        return max(sensed_m, self.turning_radius_m) + _SPARE_M

    @property
    def passing_radius_m(self) -> float:
        """Half the narrowest gap that the robot can pass without touching it or sensing a collision."""
        return max(self.robot_radius_m, self.collision_distance_m)

    @property
    def ground(self) -> dict[str, object]:
        """By name, every key and property that the free floor and the scenarios depend on."""
        return {name: getattr(self, name) for name in _GROUND_NAMES}

    def overrides(self) -> dict[str, JsonValue]:
        """Return the keys that differ from the reference, with their values as JSON has them."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def changed(self, **keys: object) -> Profile:
        """Return a checked copy in which these keys have new values."""
        return Profile.model_validate({**self.model_dump(exclude_unset=True), **keys})

    def differences(self, other: Profile, task_only: bool = False) -> list[str]:
        """List the keys that differ and change the episodes or, with `task_only`, change what is asked of a policy."""
        if task_only:
            groups = [group for group in GROUPS if group.changes_task]
        else:
            groups = [group for group in GROUPS if group.changes_episodes]
        keys = [key for group in groups for key in group.model_fields]
        return [key for key in keys if getattr(self, key) != getattr(other, key)]


REFERENCE = Profile()
ProfileSource = Union[Profile, Path, str, Sequence[Union[Path, str]], None]
ProfileKeys = Dict[str, JsonValue]


def profile_line(key: str, value: object) -> str:
    """Format one key and its value as a line of a profile file, such as `hidden_widths: [400, 300]`."""
    entry = to_jsonable_python({key: value})
    in_braces = str(yaml.safe_dump(entry, default_flow_style=True, width=math.inf, sort_keys=False)).strip()
    return in_braces[1:-1]


def load_profile(source: ProfileSource) -> Profile:
    """Read the profile in a YAML file, or in several of which the later wins.

    None gives the reference, and a `Profile` is returned as it is.
    """
    if source is None:
        return REFERENCE
    if isinstance(source, Profile):
        return source
    if isinstance(source, (str, PathLike)):
        return YamlFile(Path(source), MAX_PROFILE_BYTES).checked(Profile, Profile.model_fields)
    if len(source) == 1:
        return load_profile(source[0])
    keys = {key: value for path in source for key, value in read_profile_keys(Path(path)).items()}
    try:
        return Profile.model_validate(keys)
    except ValidationError as error:
        _, cause = explain(error, Profile.model_fields)
        raise InputError(f"{' with '.join(map(str, source))}: {cause}") from error


def read_profile_keys(path: Path) -> ProfileKeys:
    """Read the keys that one of several profile files sets."""
    file = YamlFile(path, MAX_PROFILE_BYTES)
    return profile_keys(file.content or {}, file, ())


def profile_keys(given: JsonValue, file: YamlFile, place: KeyPath) -> ProfileKeys:
    """Check each of the keys that a file gives at `place`. Keys that only clash may yet be mended by other ones."""
    try:
        return Profile.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:
        key, cause = explain(error, Profile.model_fields)
        if key or not isinstance(given, dict) or given.keys() & _FOREIGN_KEYS.keys():
            raise file.error_at((*place, *key), cause) from error
        return given
