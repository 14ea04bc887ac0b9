"""Keep a Gymnasium environment's `np_random` and its stream of episodes in step."""

from __future__ import annotations

from typing import Any

from gymnasium.utils import seeding

from velodyne_eval.api.episode_stream import EpisodeStream


class Seeded:
    """A scenario depends only on a seed and its number, so `np_random` can decide the seed but not each draw."""

    _stream: EpisodeStream
    _np_random: Any
    _np_random_seed: Any
    _followed: Any

    def _seed(self, seed: int | None) -> None:
        """Without a seed the episodes go on, unless the user has assigned another generator to `np_random`."""
        if seed is not None:
            self._stream.reseed(seed)
            self._np_random, self._np_random_seed = seeding.np_random(int(seed))
        elif self._np_random is not self._followed:
            self._stream.reseed(self._np_random.integers(2**63))
        self._followed = self._np_random
