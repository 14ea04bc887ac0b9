"""A study's file: methods by worlds by conditions."""

from __future__ import annotations

from typing import Dict, Optional, Tuple

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from velodyne_eval.config.settings import MAX_EPISODES

MAX_FILE_BYTES = 1 << 20
MAX_RUNS = 20_000
MAX_STUDY_EPISODES = 20_000_000


class _WithProfile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    profile: JsonValue = None  # A file's name, keys, or a list of either. They are checked once they are together.


class Method(_WithProfile):
    """One row of the study's table."""

    load_paths: Tuple[str, ...] = ()  # One file for each training seed. Each may be a pattern.
    vec_normalize: Tuple[str, ...] = ()  # One for each of those files, or one for all. Each may be a pattern.
    policy: Optional[str] = None

    @field_validator("load_paths", "vec_normalize", mode="before")
    @classmethod
    def _read_one_as_a_list(cls, paths: object) -> object:
        return [paths] if isinstance(paths, str) and paths else paths

    @model_validator(mode="after")
    def _check_choice(self) -> Method:
        if not (self.load_paths or self.policy):
            raise ValueError("A method needs load_paths or a policy")
        return self


class WorldEntry(_WithProfile):
    """One column of the study's table."""

    world: str = Field(min_length=1)  # A world of the suite, a file or a pattern.
    name: Optional[str] = None
    scenarios: Optional[str] = None
    episodes: Optional[int] = Field(default=None, ge=1, le=MAX_EPISODES)
    scenario_launch: Optional[str] = None

    @model_validator(mode="before")
    @classmethod
    def _read_text_as_the_world(cls, entry: object) -> object:
        return {"world": entry} if isinstance(entry, str) else entry


class StudyFile(_WithProfile):
    """The whole file."""

    methods: Dict[str, Method] = Field(min_length=1)
    worlds: Tuple[WorldEntry, ...] = Field(default=(WorldEntry(world="reference-v1"),), min_length=1)
    conditions: Dict[str, JsonValue] = Field(default={"clean": {}}, min_length=1)
    episodes: Optional[int] = Field(default=None, ge=1, le=MAX_EPISODES)
    max_steps: Optional[int] = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**63)
    deadline: Optional[float] = Field(default=None, gt=0)
    accept_unmodelled: bool = False


KEYS = (*StudyFile.model_fields, *Method.model_fields, *WorldEntry.model_fields)
