"""The released import path of the loader's names. New code imports `velodyne_eval.policy.loader`."""

from velodyne_eval.policy.loader import DEFAULT_NAME, DEMO_PATH, Checkpoint, admit, find_actor

__all__ = ["DEFAULT_NAME", "DEMO_PATH", "Checkpoint", "admit", "find_actor"]
