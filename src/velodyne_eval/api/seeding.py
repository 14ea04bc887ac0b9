"""Keep a Gymnasium environment's `np_random` and its stream of episodes in step."""

from __future__ import annotations

import numpy as np
from gymnasium.utils import seeding

from velodyne_eval.api.episode_stream import SEED_BITS, EpisodeStream


class Seeded:
    """The seeding of an environment that has an `EpisodeStream`.

    A scenario depends only on a seed and its number, so `np_random` can decide the seed but not each draw.
    """

    _stream: EpisodeStream
    _np_random: np.random.Generator | None  # Gymnasium keeps `np_random` here.
    _np_random_seed: int | None
    _generator_in_step: np.random.Generator | None  # The one that the stream's seed belongs with.

    def _seed(self, seed: int | None) -> None:
        """Restart the episodes from a seed. Without one they go on, unless `np_random` is another generator now."""
        if seed is not None:
            self._stream.reseed(seed)
            self._np_random, self._np_random_seed = seeding.np_random(int(seed))
        elif self._np_random is not None and self._np_random is not self._generator_in_step:
            self._stream.reseed(int(self._np_random.integers(2**SEED_BITS)))
        self._generator_in_step = self._np_random
