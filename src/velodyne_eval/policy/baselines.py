"""Policies that need no checkpoint, for a score to stand beside."""

from __future__ import annotations

from velodyne_eval.policy.base import Policy
from velodyne_eval.task.profile import Profile


def make_baseline(name: str, profile: Profile, seed: int) -> Policy:
    raise NotImplementedError(name)
