"""The loader, which admits or rejects a checkpoint. A file is read once, so its hash is of the very bytes loaded."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, NamedTuple

from velodyne_eval.data import DEMO_DIR
from velodyne_eval.errors import CheckpointRejected, InputError
from velodyne_eval.policy import inert_pickle, sb3_zip
from velodyne_eval.policy.architecture import actor_weights, check_critic, layer_widths
from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.policy.containers import inspect_container
from velodyne_eval.policy.library_paths import real_path
from velodyne_eval.policy.network import Head, Network, shape_text
from velodyne_eval.policy.onnx_graph import admit_graph
from velodyne_eval.policy.other_formats import SAVED_MODEL
from velodyne_eval.policy.own_files import sha256
from velodyne_eval.policy.safetensors_file import read_safetensors
from velodyne_eval.policy.sb3_spaces import WHOLE, Observation
from velodyne_eval.policy.torch_file import Saved, deserialise
from velodyne_eval.policy.user_code import PolicyFile, Predictor, Recipe
from velodyne_eval.policy.vec_normalize import Statistics
from velodyne_eval.task.actions import action_text
from velodyne_eval.task.profile import REFERENCE, Profile
from velodyne_eval.text import listing
from velodyne_eval.user_files import is_nothing, read_bytes

DEFAULT_NAME = "TD3_velodyne"
MAX_BYTES = 256 << 20
ACTOR_SUFFIX = "_actor.pth"
CRITIC_SUFFIX = "_critic.pth"
DEMO_PATH = DEMO_DIR / f"{DEFAULT_NAME}{ACTOR_SUFFIX}"
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".safetensors", ".zip", ".onnx")
NORMALISED_SUFFIXES = (".zip", ".onnx")  # Of the files that may have VecNormalize statistics.


class _File(NamedTuple):
    path: Path
    data: bytes
    container: str


@dataclass(frozen=True)
class _Content:
    """What a file turned out to hold. The defaults are for a file whose tensors were not read."""

    description: str = ""
    network: Network | None = None
    policy: Policy | None = None
    saved_device: str | None = None
    companions: dict[str, str] = field(default_factory=dict)
    own_files: dict[str, str] | None = None
    code_folder: str | None = None


class _Critic(NamedTuple):
    state: str
    detail: str


_CRITIC_NOT_SOUGHT = _Critic("absent", f"A critic is sought only beside *{ACTOR_SUFFIX}.")


def find_actor(model_dir: Path, name: str) -> Path:
    """Return the actor file with exactly this name, or raise `CheckpointRejected`, which lists the others."""
    try:
        files = sorted(os.listdir(model_dir))
    except OSError as error:
        raise CheckpointRejected(f"Cannot open the model folder {model_dir}: {error.strerror}.") from error
    if name + ACTOR_SUFFIX in files:
        return model_dir / (name + ACTOR_SUFFIX)

    actor_names = [_checkpoint_name(Path(file)) for file in files if file.endswith(ACTOR_SUFFIX)]
    other_files = [
        file
        for file in files
        if file.endswith(CHECKPOINT_SUFFIXES) and not file.endswith((ACTOR_SUFFIX, CRITIC_SUFFIX))
    ]
    message = f"{model_dir} has no {name}{ACTOR_SUFFIX}."
    if name + CRITIC_SUFFIX in files:
        message += f" It has only the critic, {name}{CRITIC_SUFFIX}, and a critic cannot produce actions."
    if actor_names:
        message += f" Actor names there: {listing(actor_names, 30)}. Choose one with --name (model_name:=)."
    if other_files:
        message += f" Files that are not named as actors: {listing(other_files, 30)}. Give one to --load-path."
    if not actor_names and not other_files:
        message += " There is no other actor there."
    raise CheckpointRejected(message)


def admit(
    path: Path,
    profile: Profile = REFERENCE,
    *,
    load: bool = True,
    require_critic: bool = False,
    max_bytes: int = MAX_BYTES,
    vec_normalize: str | None = None,
) -> Checkpoint:
    """Check and load an actor's file, or raise `CheckpointRejected`. Without `load`, no tensor is read."""
    file = _read_file(path, max_bytes)
    if not is_nothing(vec_normalize) and file.container not in ("stable_baselines3", "onnx"):
        raise InputError(f"vec_normalize is for a Stable-Baselines3 zip or an ONNX graph, which {path} is not.")
    content = _load(file, profile, max_bytes, vec_normalize) if load else _Content()
    critic = _critic_beside(path, profile, load, max_bytes)
    is_demo = DEMO_PATH.is_file() and DEMO_PATH.read_bytes() == file.data
    checkpoint = _checkpoint(file, _checkpoint_name(path), content, critic, is_demo)
    if require_critic and checkpoint.actor_only:
        raise CheckpointRejected(f"A critic is required, but it is {checkpoint.critic}. {checkpoint.critic_detail}")
    return checkpoint


def admit_code(named: str, profile: Profile, load_path: Path | None = None) -> Checkpoint:
    """Load the policy that `FILE.py:NAME` gives, or raise `CheckpointRejected`.

    With `load_path`, NAME is given that file, which is then the checkpoint.
    """
    code_name, _, name = named.rpartition(":")
    code_path = Path(code_name)
    source = _read_bytes(code_path, MAX_BYTES)
    if load_path is None:
        file = _File(code_path, source, "python")
        checkpoint_name = f"{code_path.name}:{name}"
        recipe = Recipe(real_path(code_path), source, name)
    else:
        file = _File(load_path, _read_bytes(load_path, MAX_BYTES), "python")
        checkpoint_name = _checkpoint_name(load_path)
        recipe = Recipe(real_path(code_path), source, name, load_path, sha256(file.data))

    policy = Predictor.of(PolicyFile.admit(recipe), profile)
    content = _Content(
        description=f"made by the code in {named}; {_assumed_action(profile)}",
        policy=policy,
        companions={f"code of {name}": sha256(source)},
        own_files=policy.own_files(),
        code_folder=str(recipe.path.parent),
    )
    return _checkpoint(file, checkpoint_name, content, _CRITIC_NOT_SOUGHT, is_demo=False)


def vec_normalize_beside(zip_path: Path) -> Path | None:
    """Return the statistics that Stable-Baselines3's CheckpointCallback saved with this zip, if they are there."""
    path = vec_normalize_path(zip_path)
    return path if path.is_file() else None


def vec_normalize_path(zip_path: Path) -> Path:
    """Return where that callback puts a zip's statistics."""
    stem = re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1", zip_path.stem, count=1)
    return zip_path.with_name(f"{stem}.pkl")


def assumed_network(profile: Profile) -> str:
    """Describe the network that a state dict is taken to be under this profile."""
    shape = shape_text(layer_widths(profile))
    text = f"{shape}, activation {profile.activation} (assumed: a state dict does not store it)"
    if profile.action != "discrete":
        text += f", output {' and '.join(dict.fromkeys(profile.output_functions))} (assumed)"
    return f"{text}; {_assumed_action(profile)}"


def _assumed_action(profile: Profile) -> str:
    return f"its action is assumed to be {action_text(profile)}"


def _checkpoint(file: _File, name: str, content: _Content, critic: _Critic, is_demo: bool) -> Checkpoint:
    return Checkpoint(
        path=str(file.path.absolute()),
        name=name,
        sha256=sha256(file.data),
        size_bytes=len(file.data),
        container=file.container,
        saved_device=content.saved_device,
        critic=critic.state,
        critic_detail=critic.detail,
        demo=is_demo,
        companions=content.companions,
        description=content.description,
        own_files=content.own_files,
        code_folder=content.code_folder,
        network=content.network,
        policy=content.policy,
    )


def _checkpoint_name(path: Path) -> str:
    return path.name[: -len(ACTOR_SUFFIX)] if path.name.endswith(ACTOR_SUFFIX) else path.stem


def _load(file: _File, profile: Profile, max_bytes: int, vec_normalize: str | None) -> _Content:
    with _naming_the_file(file.path):
        if file.container == "onnx":
            return _load_onnx(file, profile, max_bytes, vec_normalize)
        if file.container == "stable_baselines3":
            return _load_sb3(file, profile, max_bytes, vec_normalize)
        return _load_state_dict(file, profile)


def _saved(file: _File) -> Saved:
    return read_safetensors(file.data) if file.container == "safetensors" else deserialise(file.data)


def _load_state_dict(file: _File, profile: Profile) -> _Content:
    saved = _saved(file)
    weights, unused_keys = actor_weights(saved.content, profile)
    description = assumed_network(profile)
    if profile.actor_entry is not None:
        description += f"; from the entry {profile.actor_entry}"
    if profile.action_outputs:
        description += f"; only the outputs {listing(profile.action_outputs, 8)} of its last layer are used"
    if unused_keys:
        description += f"; not used: {listing(unused_keys, 4)}"
    return _Content(
        description, network=Network(weights, profile.activation, Head.of(profile)), saved_device=saved.device
    )


def _load_sb3(file: _File, profile: Profile, max_bytes: int, vec_normalize: str | None) -> _Content:
    archive = sb3_zip.Zip(file.data, profile, max_bytes)
    path = _statistics_path(file.path, vec_normalize)
    if path is None and vec_normalize is None and archive.was_normalised:
        pickles = listing(sorted(each.name for each in file.path.parent.glob("*.pkl")), 5) or "none"
        raise CheckpointRejected(
            "it was trained under VecNormalize, whose statistics are not in the zip. Give what VecNormalize.save wrote "
            f"as --vec-normalize FILE (beside it: {pickles}), or `--vec-normalize none` if only rewards were scaled."
        )
    statistics, companions = _read_statistics(path, max_bytes)
    reason = "from the zip" if archive.lacked_wrapper else "assumed"
    scaling = f"no VecNormalize ({reason if path is None else f'{path.name} scales only rewards'})"
    if path is not None and statistics is not None:
        verdict = statistics.verdict(archive.observation, profile, archive.training())
        if verdict.is_foreign and vec_normalize is None:
            raise CheckpointRejected(
                f"{path.name} beside it seems to be of another training run: {verdict.text}. "
                "Give the right file, or this one all the same, as --vec-normalize FILE, or `--vec-normalize none`."
            )
        doubt = "it seems to be of another training run: " if verdict.is_foreign else ""
        scaling = f"VecNormalize from {path.name} ({doubt}{verdict.text})"

    network = archive.network(statistics)
    origin = "from the zip" if archive.stated_activation else "assumed"
    description = (
        f"Stable-Baselines3, {shape_text(network.widths)}, activation {network.activation} ({origin}), "
        f"{archive.spaces_text} (from the zip), {scaling}; {_assumed_action(profile)}"
    )
    return _Content(description, network=network, saved_device=archive.saved_device, companions=companions)


def _statistics_path(policy_path: Path, vec_normalize: str | None) -> Path | None:
    """Return the VecNormalize file that was given, or else the one that lies beside the policy's."""
    if vec_normalize is None:
        return vec_normalize_beside(policy_path)
    return None if is_nothing(vec_normalize) else Path(vec_normalize)


def _read_statistics(path: Path | None, max_bytes: int) -> tuple[Statistics | None, dict[str, str]]:
    """Return a VecNormalize file's statistics, unless it scales only rewards, and its hash as a companion."""
    if path is None:
        return None, {}
    data = _read_bytes(path, min(max_bytes, inert_pickle.MAX_BYTES))
    statistics = Statistics(data)
    return statistics if statistics.scales_states else None, {"vec_normalize": sha256(data)}


def _load_onnx(file: _File, profile: Profile, max_bytes: int, vec_normalize: str | None) -> _Content:
    weight_files: dict[str, bytes] = {}

    def read_beside(name: str) -> bytes:
        if Path(name).name != name:
            raise CheckpointRejected(f"its weights are in {name}, expected a file in its own folder.")
        if name not in weight_files:
            bytes_left = max_bytes - sum(len(data) for data in weight_files.values())
            weight_files[name] = _read_bytes(file.path.with_name(name), bytes_left)
        return weight_files[name]

    path = _statistics_path(file.path, vec_normalize)
    statistics, companions = _read_statistics(path, max_bytes)
    normaliser = None
    scaling = ""
    if path is not None and statistics is not None:
        normaliser, _ = statistics.normaliser(Observation({WHOLE: (profile.state_size,)}), profile)
        scaling = f"VecNormalize from {path.name} (assumed to be the graph's, and not to be in it already); "
    policy = admit_graph(file.data, profile, read_beside, max_bytes, normaliser)
    description = f"{policy.description}; {scaling}{_assumed_action(profile)}"
    companions.update({name: sha256(data) for name, data in weight_files.items()})
    return _Content(description, policy=policy, companions=companions)


def _critic_beside(actor_path: Path, profile: Profile, load: bool, max_bytes: int) -> _Critic:
    if not actor_path.name.endswith(ACTOR_SUFFIX):
        return _CRITIC_NOT_SOUGHT
    path = actor_path.with_name(_checkpoint_name(actor_path) + CRITIC_SUFFIX)
    if not os.path.lexists(path):
        return _Critic("absent", f"There is no {path.name}.")
    try:
        file = _read_file(path, max_bytes)
        if not load:
            return _Critic("present", path.name)
        with _naming_the_file(path):
            check_critic(_saved(file).content, profile)
    except CheckpointRejected as error:
        return _Critic("incompatible", str(error))
    return _Critic("compatible", path.name)


def _read_file(path: Path, max_bytes: int) -> _File:
    if os.path.isfile(path / "saved_model.pb"):
        with _naming_the_file(path):
            raise SAVED_MODEL.rejection()
    data = _read_bytes(path, max_bytes)
    with _naming_the_file(path):
        return _File(path, data, inspect_container(data, max_bytes, path.name))


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        return read_bytes(path, max_bytes)
    except InputError as error:
        raise CheckpointRejected(str(error)) from error


@contextmanager
def _naming_the_file(path: Path) -> Iterator[None]:
    """Put the path in front of a rejection's message, which speaks of the file as "it"."""
    try:
        yield
    except CheckpointRejected as error:
        raise CheckpointRejected(f"{path}: {error}") from error
