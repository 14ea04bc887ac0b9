"""Movers in a live simulator: models that are spawned, placed before each step, and removed at the end."""

from __future__ import annotations

from typing import Iterable, Sequence

from velodyne_eval.ros.transport.connection import Connection
from velodyne_eval.task.movers import ABOVE_LIDAR_M, Mover, discs_of

PREFIX = "velodyne_eval_mover_"
# Rays meet it, but bodies do not: one that is teleported into the robot would throw it over.
_SDF = """<sdf version="1.6"><model name="mover"><link name="link"><gravity>false</gravity><kinematic>true</kinematic>
<collision name="collision">{shape}
<surface><contact><collide_bitmask>0</collide_bitmask></contact></surface></collision>
<visual name="visual">{shape}</visual></link></model></sdf>"""
_SHAPE = "<geometry><cylinder><radius>{}</radius><length>{}</length></cylinder></geometry>"


class LiveMovers:
    def __init__(self, sim: Connection, floor_m: float) -> None:
        self._sim, self._tall_m = sim, sim.profile.lidar_height_m + ABOVE_LIDAR_M
        self._z_m = floor_m + self._tall_m / 2
        self._spawned: list[str] = []
        self._movers: Sequence[Mover] = ()

    def reset(self, movers: Sequence[Mover]) -> None:
        """A model serves the next episode too if it has the right radius, because spawning is slow."""
        wanted = [f"{PREFIX}{number}_{round(mover.radius_m * 1e4)}" for number, mover in enumerate(movers)]
        self.remove([name for name in self._spawned if name not in wanted])
        for name, mover in zip(wanted, movers):
            if name not in self._spawned:
                self._spawned.append(name)  # First, so that it is removed even if the answer never comes.
                sdf = _SDF.format(shape=_SHAPE.format(mover.radius_m, self._tall_m))
                self._sim.spawn(name, sdf, *mover.path[0], self._z_m)
        self._spawned, self._movers = wanted, movers
        self.place(0.0)

    def place(self, time_s: float) -> None:
        if self._movers:
            for name, (x, y, _) in zip(self._spawned, discs_of(self._movers, [time_s])[0].tolist()):
                self._sim.place(name, x, y, 0.0, self._z_m)

    def remove(self, among: Iterable[str] | None = None) -> None:
        """Those that this has spawned or, `among` these models, any run's."""
        for name in list(self._spawned if among is None else among):
            if name.startswith(PREFIX):
                self._sim.delete(name)
                self._spawned = [each for each in self._spawned if each != name]
