"""The parts of a state, as a profile names them."""

from __future__ import annotations

from typing import Dict, Literal, Optional, Tuple, Union, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator, model_serializer
from typing_extensions import Annotated

from velodyne_eval.text import suggestion
from velodyne_eval.user_files import explain, is_nothing, must

Part = Literal[
    "bins",
    "mirrored_bins",
    "distance",
    "bearing",
    "cos_bearing",
    "sin_bearing",
    "last_command",
    "last_action",
    "linear_speed",
    "angular_speed",
    "position",
    "yaw",
    "goal_position",
    "local_goal",
]
BIN_PARTS: tuple[Part, ...] = ("bins", "mirrored_bins")
SPEED_PARTS: tuple[Part, ...] = ("linear_speed", "angular_speed")
PAIRS: tuple[Part, ...] = ("last_command", "position", "goal_position", "local_goal")  # The parts of two values.
SCALE_KEYS: dict[Part, str] = {  # The profile's keys that multiply a part before its own transform does.
    "bins": "bin_scale",
    "mirrored_bins": "bin_scale",
    "distance": "distance_scale",
    "bearing": "bearing_scale",
}

Factor = Union[float, Tuple[float, ...]]  # One number for all of a part's values, or one for each.
Clip = Tuple[Optional[float], Optional[float]]  # None leaves that end open.


def _is_ordered(clip: Clip | None) -> bool:
    lowest, highest = clip or (None, None)
    return lowest is None or highest is None or lowest < highest


class TransformedPart(BaseModel):
    """A part, and what is done to its values, in the order of these fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    part: Part
    reciprocal: bool = False
    scale: Factor = 1.0
    offset: Factor = 0.0
    clip: Optional[Clip] = None

    _check_clip = must("clip", _is_ordered, "It must be [lowest, highest]")

    @field_validator("part", mode="before")
    @classmethod
    def _read_part(cls, name: object) -> object:
        return _part_named(name)

    @field_validator("scale", "offset", mode="before")
    @classmethod
    def _read_numbers(cls, given: object) -> object:
        """Convert the numbers here, because pydantic would report a fault once for each type of the union."""
        try:
            return tuple(map(float, given)) if isinstance(given, (list, tuple)) else float(str(given))
        except (TypeError, ValueError):
            raise ValueError("Expected a number, or a list with one for each of the part's values") from None

    @field_validator("clip", mode="before")
    @classmethod
    def _read_open_ends(cls, clip: object) -> object:
        if isinstance(clip, (list, tuple)):
            return [None if is_nothing(end) else end for end in clip]
        return None if is_nothing(clip) else clip

    @property
    def steps(self) -> dict[str, object]:
        """The fields that change the values, as a profile file has them."""
        changed = {name: value for name, value in self if value != TransformedPart.model_fields[name].default}
        del changed["part"]
        return {name: list(value) if isinstance(value, tuple) else value for name, value in changed.items()}

    @model_serializer
    def _as_written(self) -> Dict[str, object]:
        return {"part": self.part, **self.steps}


def _part_named(name: object) -> str:
    part = str(name).lower()
    if part not in get_args(Part):
        raise ValueError(f"That is no part of a state. {suggestion(part, get_args(Part)).rstrip('.')}")
    return part


def _read_entry(entry: object) -> str | TransformedPart:
    """Read an entry of `state`. A mapping that changes nothing is the same as its part's name."""
    if not isinstance(entry, (dict, TransformedPart)):
        return _part_named(entry)
    try:
        transformed = TransformedPart.model_validate(entry)
    except ValidationError as error:
        _, cause = explain(error, TransformedPart.model_fields)
        raise ValueError(f"In it, {cause.rstrip('.')}") from error
    return transformed if transformed.steps else transformed.part


StateEntry = Annotated[Union[Part, TransformedPart], BeforeValidator(_read_entry)]


def part_of(entry: Part | TransformedPart) -> Part:
    """Return the name of an entry's part."""
    return entry if isinstance(entry, str) else entry.part


def as_transformed(entry: Part | TransformedPart) -> TransformedPart:
    """Return an entry with its transform, which for a bare name changes nothing."""
    return TransformedPart(part=entry) if isinstance(entry, str) else entry


def mirrored(entry: Part | TransformedPart) -> Part | TransformedPart:
    """Return an entry with its bins in the opposite order. One without bins stays as it is."""
    if part_of(entry) not in BIN_PARTS:
        return entry
    other: Part = "mirrored_bins" if part_of(entry) == "bins" else "bins"
    return other if isinstance(entry, str) else entry.model_copy(update={"part": other})
