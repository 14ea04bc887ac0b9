"""What is known about an admitted policy, and how to tell whether two of them are the same."""

from __future__ import annotations

import hashlib
import os
from typing import Dict, Optional

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, computed_field
from pydantic_core import core_schema
from typing_extensions import Annotated

from velodyne_eval.policy.base import Policy
from velodyne_eval.policy.network import Network, Weights
from velodyne_eval.policy.own_files import file_change, file_sha256, sha256

_SHOWN_DIGITS = 16

# pydantic would otherwise look inside the dataclass, whose annotations Python 3.8 cannot evaluate.
_OpaqueNetwork = Annotated[Network, GetPydanticSchema(lambda *_: core_schema.is_instance_schema(Network))]


class Checkpoint(BaseModel):
    """A policy's file as the loader admitted it. A run stores all of this but `network` and `policy`."""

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
    companions: Dict[str, str] = {}  # The SHA-256 of each other file that the policy is made of, by its role.
    description: str = ""  # What the file turned out to hold. Empty if it was not read, and in format 1.

    # The SHA-256 of each of the user's files that a policy file imported or read, by its path from `code_folder`.
    # Both are None for anything but code, and in the runs that release 2 stored.
    own_files: Optional[Dict[str, str]] = None
    code_folder: Optional[str] = None

    # Once it is loaded, a checkpoint has either a network or a policy that runs itself.
    network: Optional[_OpaqueNetwork] = Field(default=None, repr=False, exclude=True)
    policy: Optional[Policy] = Field(default=None, repr=False, exclude=True)

    def require_network(self) -> Network:
        """Return the network of a checkpoint that was loaded and has no policy of its own."""
        if self.network is None:
            raise ValueError(f"{self.path} was not loaded as a network.")
        return self.network

    @property
    def weights(self) -> Weights | None:
        return self.network.weights if self.network else None

    @property
    def is_state_dict(self) -> bool:
        return self.container in ("zip", "legacy", "safetensors")

    @property
    def identity(self) -> str:
        """A digest of the file and its companions, wherever they lie. Stored studies name their folders after it.

        It leaves out `own_files`, so use `policy_changes` to tell whether two policies are the same.
        """
        if not self.companions:
            return self.sha256
        return sha256(repr((self.sha256, sorted(self.companions.items()))).encode())

    @property
    def shown_sha256(self) -> str:
        """The digest by which a reader tells policies apart: the file's, or for code one over every file it uses."""
        if not self.own_files:
            return self.sha256
        return sha256(repr((self.identity, sorted(self.own_files.values()))).encode())

    @property
    def weights_identity(self) -> str:
        """A digest of the network's values, however they were saved. Without a network it is `identity`."""
        if self.network is None:
            return self.identity
        return _network_sha256(self.network)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def actor_only(self) -> bool:
        return self.critic in ("absent", "incompatible")


def policy_changes(stored: Checkpoint, now: Checkpoint) -> list[str]:
    """Return a phrase for each way in which a stored run's policy is not the one that has just been admitted."""
    changes = []
    if stored.identity != now.identity:
        before = stored.identity[:_SHOWN_DIGITS]
        after = now.identity[:_SHOWN_DIGITS]
        changes.append(f"checkpoint (SHA-256) was {before}, now {after}")
    return changes + _own_file_changes(stored, now)


def _own_file_changes(stored: Checkpoint, now: Checkpoint) -> list[str]:
    if stored.own_files is None or now.own_files is None or now.code_folder is None:
        return []
    changes = []
    new_names = set(now.own_files)
    for stored_name, stored_digest in sorted(stored.own_files.items()):
        name = stored_name
        if name not in now.own_files and name.startswith(os.pardir) and stored.code_folder:
            # A file at a hard-coded path stays where it is when the project moves.
            name_if_unmoved = os.path.relpath(os.path.join(stored.code_folder, name), now.code_folder)
            if name_if_unmoved in now.own_files:
                name = name_if_unmoved
        new_names.discard(name)
        # A module that only `predict` imports has not been imported yet.
        digest = now.own_files.get(name) or file_sha256(os.path.join(now.code_folder, name))
        if digest != stored_digest:
            changes.append(file_change(name, digest))
    return changes + [f"{name} was not used before" for name in sorted(new_names)]


def _network_sha256(network: Network) -> str:
    arrays = [array for layer in network.layers for array in layer]
    if network.normaliser is not None:
        arrays += [np.asarray(part) for part in network.normaliser]
    shapes = [array.shape for array in arrays]
    digest = hashlib.sha256(repr((network.activation, network.head, shapes)).encode())
    for array in arrays:
        digest.update(array.astype("<f8").tobytes())
    return digest.hexdigest()
