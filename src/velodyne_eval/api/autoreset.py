"""When a vector environment restarts an ended episode, on every Gymnasium from 0.29."""

from __future__ import annotations

from enum import Enum

import gymnasium

from velodyne_eval.errors import InputError

NEXT_STEP = "NextStep"
SAME_STEP = "SameStep"
DISABLED = "Disabled"
MODES = (NEXT_STEP, SAME_STEP, DISABLED)
BEFORE_1_0 = gymnasium.__version__.startswith("0.")


def mode_name(mode: Enum | str | None) -> str:
    """Return the name of a mode that is given as an `AutoresetMode` or by name, or Gymnasium's default for None."""
    if mode is None:
        return SAME_STEP if BEFORE_1_0 else NEXT_STEP
    name = mode.value if isinstance(mode, Enum) else mode
    if name not in MODES:
        raise InputError(f"autoreset_mode is {mode!r}, expected one of {', '.join(MODES)}.")
    return str(name)


def for_metadata(name: str) -> Enum | str:
    """Return a mode as Gymnasium wants it in `metadata`: an `AutoresetMode` from 1.1 on, and before that its name."""
    if hasattr(gymnasium.vector, "AutoresetMode"):
        return gymnasium.vector.AutoresetMode(name)
    return name
