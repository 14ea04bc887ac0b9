"""What the policy of a stored episode saw."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from velodyne_eval.rollout.trace import FIRST_BIN, LINEAR, X
from velodyne_eval.sim.backend import BuiltinBackend
from velodyne_eval.store.reader import Run
from velodyne_eval.task.contract import scenario_keys
from velodyne_eval.task.disturbances import disturbed_bins

_backend = lru_cache(maxsize=8)(BuiltinBackend)  # In a large world, making one takes longer than an episode.


def bins_seen(run: Run, index: int) -> np.ndarray:
    """Return the bins that the policy saw at each step of an episode, with their disturbances.

    A live run stored its bins. For the built-in simulator in process they are made again, as are the disturbances.
    """
    trace = run.trace(index)
    scenario = run.scenario(index)
    seed = run.record.seed
    bins_m = trace[:, FIRST_BIN:]
    if not bins_m.size:
        bins_m = _backend(run.task, seed).bins_along(scenario, trace[:, X:LINEAR], run.record.has_older_noise)
    return disturbed_bins(run.task.profile, bins_m, scenario_keys(seed, [scenario]), np.arange(len(trace)))
