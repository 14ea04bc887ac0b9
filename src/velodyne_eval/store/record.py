"""`run.json` as a model. A field that is added later needs a default, which is what older runs then have."""

from __future__ import annotations

from enum import Enum
from typing import Dict, List, Literal, Optional, Tuple, TypedDict

from pydantic import BaseModel, JsonValue, model_serializer

from velodyne_eval.checks import Check
from velodyne_eval.errors import ExitCode
from velodyne_eval.policy.loader import Checkpoint
from velodyne_eval.policy.logged.verification import Verification
from velodyne_eval.sim.lidar import NOISE_REVISION, filters_above_lidar
from velodyne_eval.task.actions import action_text
from velodyne_eval.task.contract import Outcome
from velodyne_eval.task.profile import REFERENCE, CollisionRule, Profile

FORMAT = 2
Simulator = Literal["builtin", "gazebo"]


class Status(str, Enum):
    """How a run ended."""

    COMPLETE = "complete"  # Every planned episode is scored.
    INCOMPLETE = "incomplete"  # It was cut short, or is still going.
    INVALID = "invalid"  # Every episode was played, but some are invalid.
    BLOCKED = "blocked"  # It could not start.
    REJECTED = "rejected"  # The loader rejected its checkpoint.

    @staticmethod
    def of(exit_code: int) -> Status:
        """Return the status of a run that an error with this exit code has ended."""
        if exit_code == ExitCode.REJECTED:
            return Status.REJECTED
        return Status.INCOMPLETE if exit_code == ExitCode.INCOMPLETE else Status.BLOCKED


class Contract(BaseModel):
    """The profile, and what follows from it for those who read the file."""

    profile: Profile

    @property
    def reference(self) -> bool:
        """Whether the profile gives the same episodes as the reference project's."""
        return not self.profile.differences(REFERENCE)

    @model_serializer
    def _with_description(self) -> Dict[str, object]:
        words = {
            "bins": f"{self.profile.bins} bins",
            "distance": "goal distance",
            "bearing": "goal bearing",
            "last_command": "last linear and angular command",
        }
        stacked = f"; stacked {self.profile.history} times" if self.profile.history > 1 else ""
        return {
            "reference": self.reference,
            "overrides": self.profile.overrides(),
            "state": ", ".join(words.get(part, part) for part in self.profile.parts) + stacked,
            "action": action_text(self.profile),
            "profile": self.profile.model_dump(mode="json"),
        }


class WorldSource(BaseModel):
    """Which world the run was in."""

    name: str
    sha256: str  # Of the geometry, not of a file.
    unmodelled: List[str]  # A sentence for each part that the built-in simulator lacks.
    accept_unmodelled: bool


class ScenarioFile(BaseModel):
    """Where the scenarios came from."""

    path: Optional[str]  # None for sampled scenarios.
    sha256: Optional[str]


class Bounds(BaseModel):
    """How much the run was to play, and how long it could take."""

    episodes: int
    max_steps: int
    deadline_wall_s: float


class Timing(BaseModel):
    """When the run started. If it was resumed, the other fields describe only the last resumption."""

    started: str
    finished: Optional[str] = None
    wall_s: Optional[float] = None
    stepping_wall_s: Optional[float] = None
    steps: Optional[int] = None
    steps_per_s: Optional[float] = None


class Summary(BaseModel):
    """The score of a run. Only scored episodes are in a rate or a mean."""

    episodes: int  # Those that finished, invalid ones included.
    goal: int
    collision: int
    time_limit: int
    invalid: int
    interrupted: int
    scored: int
    scenarios: Optional[int] = None  # How many different ones those are. Intervals rest on this.
    contacts: Optional[int] = None  # Scored episodes in which the body touched something.
    goals_with_contact: Optional[int] = None
    success_rate: Optional[float] = None
    success_interval: Optional[Tuple[float, float]] = None
    mean_return: Optional[float] = None
    std_return: Optional[float] = None
    mean_length: Optional[float] = None
    std_length: Optional[float] = None

    @property
    def counts(self) -> dict[str, int]:
        """The number of episodes with each outcome."""
        return {outcome.value: getattr(self, outcome.value) for outcome in Outcome}


class NearMisses(BaseModel):
    """What became of collisions without a contact, when the built-in simulator replayed them under the contact rule."""

    replayed: int  # All such collisions, or a random sample of them.
    goal: int  # The near misses: these reached the goal, and touched nothing.
    contact: int
    time_limit: int


class Gate(BaseModel):
    """A threshold for CI, and whether the run met it."""

    name: str
    passed: bool
    judged: bool  # False if the run or its baseline gave nothing to judge.
    detail: str


class Digest(BaseModel):
    """The SHA-256 of the first `size_bytes` of a file."""

    size_bytes: int
    sha256: str


Digests = Dict[str, Digest]  # By file name.


class RunRecord(BaseModel):
    """Everything in `run.json`: what was run, how it ended, and the digests of the other files."""

    format: int = FORMAT
    status: Status
    reason: str
    exit_code: int
    simulator: Optional[Simulator]  # A live one is named only once it has identified itself.
    through: Literal["in_process", "ros"]
    policy: str
    label: Optional[str] = None
    checkpoint: Optional[Checkpoint]
    verification: Optional[Verification] = None  # Only with `steps`.
    planner_revision: int = 1  # Of `dwa` and `reactive`, in the release that began the run.
    noise_revision: int = 1  # Of the built-in lidar, likewise.
    device: str
    contract: Contract
    collision_rule: CollisionRule  # That in force, which may not be the profile's.
    termination_policy: Dict[str, str]
    world: WorldSource
    scenarios: ScenarioFile
    bounds: Bounds
    seed: int
    settings: Dict[str, JsonValue]  # Those that were given, for resuming.
    command: str
    versions: Dict[str, str]
    timing: Timing
    resumed: int  # How many times.
    trajectory_columns: List[str]
    notices: List[str]
    summary: Optional[Summary]
    gates: List[Gate]
    hints: Dict[str, str] = {}
    near_misses: Optional[NearMisses] = None  # None if no collision was replayed.
    incidents: List[str] = []  # Notices of what happened in any invocation, which a resumed run keeps.
    readiness: List[Check] = []
    files: Digests = {}  # What the folder holds for certain. Format 1 has none.
    files_next: Optional[Digests] = None  # What it holds once the write in hand is done. None once the run has ended.

    @property
    def profile(self) -> Profile:
        return self.contract.profile

    @property
    def has_older_noise(self) -> bool:
        """Whether the built-in lidar now draws other noise for the run's episodes."""
        is_affected = self.through == "in_process" and filters_above_lidar(self.profile)
        return is_affected and self.profile.lidar_noise_m > 0 and self.noise_revision < NOISE_REVISION


class Ending(TypedDict):
    """The fields of a `RunRecord` that say how the run ended, as keyword arguments."""

    status: Status
    reason: str
    exit_code: int
    summary: Summary | None
    gates: list[Gate]


UNFINISHED: Ending = {
    "status": Status.INCOMPLETE,
    "reason": "The run has not finished: it is still going, or it was killed.",
    "exit_code": ExitCode.INCOMPLETE,
    "summary": None,
    "gates": [],
}
