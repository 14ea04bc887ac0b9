"""When a vector environment restarts an ended episode, on every Gymnasium from 0.29."""

from typing import Any

import gymnasium

from velodyne_eval.errors import InputError

NEXT_STEP, SAME_STEP, DISABLED = MODES = "NextStep", "SameStep", "Disabled"
BEFORE_1_0 = gymnasium.__version__.startswith("0.")


def mode_name(mode: Any) -> str:
    """The value of an `AutoresetMode`. None is what the installed Gymnasium does by default."""
    if mode is None:
        return SAME_STEP if BEFORE_1_0 else NEXT_STEP
    name = getattr(mode, "value", mode)
    if name not in MODES:
        raise InputError(f"autoreset_mode is {mode!r}, expected one of {', '.join(MODES)}.")
    return str(name)
