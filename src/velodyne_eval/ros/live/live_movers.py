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
_SHAPE = "<geometry><cylinder><radius>{radius_m}</radius><length>{height_m}</length></cylinder></geometry>"


class LiveMovers:
    """The cylinders that stand for an episode's movers in a live simulator."""

    def __init__(self, sim: Connection, floor_m: float) -> None:
        self._sim = sim
        self._height_m = sim.profile.lidar_height_m + ABOVE_LIDAR_M
        self._centre_z_m = floor_m + self._height_m / 2
        self._spawned: list[str] = []
        self._movers: Sequence[Mover] = ()

    def reset(self, movers: Sequence[Mover]) -> None:
        """Give each of a new episode's movers a model at its start. Spawning is slow, so one that fits is kept."""
        wanted = [_model_name(number, mover) for number, mover in enumerate(movers)]
        self.remove([name for name in self._spawned if name not in wanted])
        for name, mover in zip(wanted, movers):
            if name not in self._spawned:
                self._spawn(name, mover)
        self._spawned = wanted  # In the order of the movers.
        self._movers = movers
        self.place(0.0)

    def place(self, time_s: float) -> None:
        """Put every mover where it is at this time of the episode."""
        if not self._movers:
            return
        discs = discs_of(self._movers, [time_s])[0].tolist()
        for name, (x, y, _) in zip(self._spawned, discs):
            self._sim.place(name, x, y, 0.0, self._centre_z_m)

    def remove(self, among: Iterable[str] | None = None) -> None:
        """Delete the models that this has spawned or, `among` these models, the movers of any run."""
        names = list(self._spawned if among is None else among)
        for name in names:
            if name.startswith(PREFIX):
                self._sim.delete(name)
                self._spawned = [spawned for spawned in self._spawned if spawned != name]

    def _spawn(self, name: str, mover: Mover) -> None:
        self._spawned.append(name)  # First, so that it is removed even if the answer never comes.
        shape = _SHAPE.format(radius_m=mover.radius_m, height_m=self._height_m)
        x, y = mover.path[0]
        self._sim.spawn(name, _SDF.format(shape=shape), x, y, self._centre_z_m)


def _model_name(number: int, mover: Mover) -> str:
    """The name holds the radius, in tenths of a millimetre, so a model of that name fits the mover."""
    return f"{PREFIX}{number}_{round(mover.radius_m * 1e4)}"
