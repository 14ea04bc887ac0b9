"""The checkpoint gate. A file is read once, so its hash is of the very bytes that are loaded."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Optional

from pydantic import BaseModel, ConfigDict, Field, computed_field

from velodyne_eval.data import DEMO_DIR
from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.policy.architecture import Weights, actor_weights, check_critic
from velodyne_eval.policy.containers import deserialise, inspect_container
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.text import listing
from velodyne_eval.user_files import read_bytes

DEFAULT_NAME = "TD3_velodyne"
MAX_BYTES = 256 << 20
ACTOR_SUFFIX, CRITIC_SUFFIX = _PAIR = "_actor.pth", "_critic.pth"
DEMO_PATH = DEMO_DIR / f"{DEFAULT_NAME}{ACTOR_SUFFIX}"


class Checkpoint(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)

    path: str
    name: str
    sha256: str
    size_bytes: int
    container: str
    saved_device: Optional[str]  # Known only once the tensors are read.
    critic: str  # absent, incompatible, compatible, or present when its tensors were not read
    critic_detail: str
    demo: bool
    weights: Optional[Weights] = Field(default=None, repr=False, exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def actor_only(self) -> bool:
        return self.critic in ("absent", "incompatible")


def find_actor(model_dir: Path, name: str) -> Path:
    """The file with exactly this name. Other names are listed, never tried."""
    try:
        files = sorted(os.listdir(model_dir))
    except OSError as error:
        raise CheckpointRejected(f"Cannot open the model folder {model_dir}: {error.strerror}.") from error
    if name + ACTOR_SUFFIX in files:
        return model_dir / (name + ACTOR_SUFFIX)
    found = f"{model_dir} has no {name}{ACTOR_SUFFIX}."
    if name + CRITIC_SUFFIX in files:
        found += f" It has only the critic, {name}{CRITIC_SUFFIX}, and a critic cannot produce actions."
    actors = [file[: -len(ACTOR_SUFFIX)] for file in files if file.endswith(ACTOR_SUFFIX)]
    others = [each for each in files if re.search(r"\.pth?$", each) and not each.endswith(_PAIR)]
    if actors:
        found += f" Actor names there: {listing(actors, 30)}. Choose one with --name (model_name:=)."
    if others:
        found += f" Files that are not named as actors: {listing(others, 30)}. Give one to --load-path."
    raise CheckpointRejected(found if actors or others else found + " There is no other actor there.")


def admit(
    path: Path,
    profile: Profile = REFERENCE,
    *,
    load: bool = True,
    require_critic: bool = False,
    max_bytes: int = MAX_BYTES,
) -> Checkpoint:
    """Pass an actor file, or raise `CheckpointRejected`. Without `load` no tensor is read."""
    data, container = _read(path, max_bytes)
    weights = saved_device = None
    if load:
        with _about(path):
            content, saved_device = deserialise(data)
            weights = actor_weights(content, profile)
    paired = path.name.endswith(ACTOR_SUFFIX)
    name = path.name[: -len(ACTOR_SUFFIX)] if paired else path.stem
    critic, detail = "absent", f"A critic is sought only beside *{ACTOR_SUFFIX}."
    if paired:
        critic, detail = _critic(path.with_name(name + CRITIC_SUFFIX), profile, load, max_bytes)
    if require_critic and critic in ("absent", "incompatible"):
        raise CheckpointRejected(f"A critic is required, but it is {critic}. {detail}")
    file = {"path": str(path.absolute()), "name": name, "sha256": hashlib.sha256(data).hexdigest()}
    content = {"size_bytes": len(data), "container": container, "saved_device": saved_device, "weights": weights}
    demo = DEMO_PATH.is_file() and DEMO_PATH.read_bytes() == data
    return Checkpoint.model_validate({**file, **content, "critic": critic, "critic_detail": detail, "demo": demo})


def _critic(path: Path, profile: Profile, load: bool, max_bytes: int) -> tuple[str, str]:
    if not os.path.lexists(path):
        return "absent", f"There is no {path.name}."
    try:
        data, _ = _read(path, max_bytes)
        if load:
            with _about(path):
                check_critic(deserialise(data)[0], profile)
    except CheckpointRejected as error:
        return "incompatible", str(error)
    return "compatible" if load else "present", path.name


def _read(path: Path, max_bytes: int) -> tuple[bytes, str]:
    try:
        data = read_bytes(path, max_bytes)
    except InputError as error:
        raise CheckpointRejected(str(error)) from error
    with _about(path):
        return data, inspect_container(data, max_bytes)


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except CheckpointRejected as error:
        raise CheckpointRejected(f"{path}: {error}") from error
