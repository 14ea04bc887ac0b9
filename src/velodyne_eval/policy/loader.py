"""The checkpoint gate. A file is read once, so its hash is of the very bytes that are loaded."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from velodyne_eval.data import DEMO_DIR
from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.policy import inert_pickle, sb3_zip
from velodyne_eval.policy.architecture import actor_weights, check_critic
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.policy.containers import inspect_container
from velodyne_eval.policy.library_paths import real_path
from velodyne_eval.policy.network import Network, shape_text
from velodyne_eval.policy.onnx_graph import admit_graph
from velodyne_eval.policy.torch_file import deserialise
from velodyne_eval.policy.user_code import PolicyFile, Predictor, Recipe
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.text import listing
from velodyne_eval.user_files import is_nothing, read_bytes

DEFAULT_NAME = "TD3_velodyne"
MAX_BYTES = 256 << 20
ACTOR_SUFFIX, CRITIC_SUFFIX = _PAIR = "_actor.pth", "_critic.pth"
DEMO_PATH = DEMO_DIR / f"{DEFAULT_NAME}{ACTOR_SUFFIX}"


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
    others = [each for each in files if re.search(r"\.(pth?|zip|onnx)$", each) and not each.endswith(_PAIR)]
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
    vec_normalize: str | None = None,
) -> Checkpoint:
    """Pass an actor file, or raise `CheckpointRejected`. Without `load` no tensor is read."""
    data, container = _read(path, max_bytes)
    if vec_normalize and container != "stable_baselines3":
        raise InputError(f"vec_normalize is for a Stable-Baselines3 zip, which {path} is not.")
    found = _describe(path, data, container)
    if load:
        with _about(path):
            if container == "onnx":
                found.update(_read_onnx(path, data, profile, max_bytes))
            elif container == "stable_baselines3":
                found.update(_read_sb3(path, data, profile, max_bytes, vec_normalize))
            else:
                found.update(_read_state_dict(data, profile))
    if path.name.endswith(ACTOR_SUFFIX):
        critic = path.with_name(found["name"] + CRITIC_SUFFIX)
        found["critic"], found["critic_detail"] = _critic(critic, profile, load, max_bytes)
    checkpoint = Checkpoint.model_validate({**found, "demo": DEMO_PATH.is_file() and DEMO_PATH.read_bytes() == data})
    if require_critic and checkpoint.actor_only:
        raise CheckpointRejected(f"A critic is required, but it is {checkpoint.critic}. {checkpoint.critic_detail}")
    return checkpoint


def admit_code(named: str, profile: Profile, load_path: Path | None = None) -> Checkpoint:
    """Run `FILE.py:NAME`. With `load_path`, NAME is given that file, which is then the checkpoint."""
    file, _, name = named.rpartition(":")
    source = _read_bytes(Path(file), MAX_BYTES)
    found = {**_describe(Path(file), source, "python"), "name": f"{Path(file).name}:{name}"}
    description = f"whatever {named} gives, SHA-256 {found['sha256'][:12]}"
    companions = {f"code of {name}": found["sha256"]}
    if load_path:
        found = _describe(load_path, _read_bytes(load_path, MAX_BYTES), "python")
    recipe = Recipe(real_path(file), source, name, load_path, found["sha256"] if load_path else None)
    policy = Predictor(PolicyFile.admit(recipe), profile.state_size)
    return Checkpoint(
        **found,
        companions=companions,
        description=description,
        own_files=policy.own_files(),
        code_folder=str(recipe.path.parent),
        policy=policy,
    )


def vec_normalize_beside(zip_path: Path) -> Path | None:
    """Return the statistics that Stable-Baselines3's CheckpointCallback saved with this zip, if they are there."""
    stem = re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1", zip_path.stem, count=1)
    path = zip_path.with_name(f"{stem}.pkl")
    return path if path.is_file() else None


def _describe(path: Path, data: bytes, container: str) -> dict[str, Any]:
    name = path.name[: -len(ACTOR_SUFFIX)] if path.name.endswith(ACTOR_SUFFIX) else path.stem
    file = {"path": str(path.absolute()), "name": name, "sha256": _sha256(data), "size_bytes": len(data)}
    critic = {"critic": "absent", "critic_detail": f"A critic is sought only beside *{ACTOR_SUFFIX}."}
    return {**file, **critic, "container": container, "saved_device": None, "demo": False}


def _read_state_dict(data: bytes, profile: Profile) -> dict[str, Any]:
    content, saved_device = deserialise(data)
    weights, unused = actor_weights(content, profile)
    description = assumed_network(profile)
    if unused:
        description += f"; not used: {listing(unused, 4)}"
    return {"network": Network(weights, profile.activation), "saved_device": saved_device, "description": description}


def assumed_network(profile: Profile) -> str:
    widths = shape_text([profile.state_size, *profile.hidden_widths, 2])
    return f"{widths}, activation {profile.activation} (assumed: a state dict does not store it)"


def _read_sb3(path: Path, data: bytes, profile: Profile, max_bytes: int, statistics: str | None) -> dict[str, Any]:
    archive, normaliser, companions = sb3_zip.Zip(data, profile, max_bytes), None, {}
    beside = vec_normalize_beside(path)
    if statistics is None and beside:
        statistics = str(beside)
    if statistics is None and archive.was_normalised:
        near = listing(sorted(each.name for each in path.parent.glob("*.pkl")), 5) or "none"
        raise CheckpointRejected(
            "it was trained under VecNormalize, whose statistics are not in the zip. Give what VecNormalize.save wrote "
            f"as --vec-normalize FILE (beside it: {near}), or `--vec-normalize none` if only rewards were scaled."
        )
    if statistics and not is_nothing(statistics):
        saved = _read_bytes(Path(statistics), min(max_bytes, inert_pickle.MAX_BYTES))
        normaliser, companions = sb3_zip.read_normaliser(saved, profile.state_size), {"vec_normalize": _sha256(saved)}
    network = archive.network(normaliser)
    source = "from the zip" if archive.stated_activation else "assumed"
    scaling = f"VecNormalize from {Path(str(statistics)).name}" if normaliser else "no VecNormalize"
    text = f"Stable-Baselines3, {shape_text(network.widths)}, activation {network.activation} ({source}), {scaling}"
    return {"network": network, "saved_device": archive.saved_device, "description": text, "companions": companions}


def _read_onnx(path: Path, data: bytes, profile: Profile, max_bytes: int) -> dict[str, Any]:
    files: dict[str, bytes] = {}

    def read_beside(name: str) -> bytes:
        if Path(name).name != name:
            raise CheckpointRejected(f"its weights are in {name}, expected a file in its own folder.")
        if name not in files:
            files[name] = _read_bytes(path.with_name(name), max_bytes - sum(map(len, files.values())))
        return files[name]

    policy = admit_graph(data, profile, read_beside, max_bytes)
    description = f"an ONNX graph; its output {policy.output}, clipped to [-1, 1], is the action"
    return {"policy": policy, "description": description, "companions": {k: _sha256(v) for k, v in files.items()}}


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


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
    data = _read_bytes(path, max_bytes)
    with _about(path):
        return data, inspect_container(data, max_bytes, path.suffix)


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        return read_bytes(path, max_bytes)
    except InputError as error:
        raise CheckpointRejected(str(error)) from error


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except CheckpointRejected as error:
        raise CheckpointRejected(f"{path}: {error}") from error
