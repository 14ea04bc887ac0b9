"""The user's own policy: any object with Stable-Baselines3's `predict`."""

from __future__ import annotations

import sys
import traceback
import types
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

from velodyne_eval.errors import CheckpointRejected, EvalError, PolicyFailed
from velodyne_eval.interpreter import keep_torch_to_one_thread
from velodyne_eval.policy.base import Policy
from velodyne_eval.text import suggestion

ROWS = 64  # Always so many, because another number may sum in another order. More would idle at the end of a share.


_MOST_TEXT = 6000  # Of a traceback, which is stored in the run.


class UserCode:
    """What `NAME()` gives in a Python file. It pickles as its source, so a cluster needs no shared disk."""

    def __init__(self, path: Path, source: bytes, name: str, arguments: tuple[str, ...]) -> None:
        self._recipe = path, source, name, arguments
        module = types.ModuleType(f"velodyne_eval_policy_{path.stem}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # For the modules beside it. Last, so that none can hide a library.
        with _running(f"Loading {path}:{name}", CheckpointRejected):
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
            model: Any = getattr(module, name)(*arguments) if hasattr(module, name) else None
        if not hasattr(module, name):
            raise CheckpointRejected(f"{path} has no {name}. {suggestion(name, _own_names(module))}")
        if not callable(getattr(model, "predict", None)):
            raise CheckpointRejected(f"{path}:{name} gave a {type(model).__name__}, which has no predict method.")
        self.predict = model.predict
        keep_torch_to_one_thread()

    def __reduce__(self) -> tuple[Any, ...]:
        return UserCode, self._recipe


@dataclass
class _Rows:
    slots: np.ndarray  # Whose episode each row holds, or held last.
    observations: np.ndarray
    state: Any = None


@dataclass(frozen=True)
class Predictor(Policy):
    """Each episode keeps one row of the batch until it ends. A row without one repeats its last observation."""

    model: Any
    state_size: int
    most_at_once: int = ROWS

    def with_rows(self, rows: int) -> Predictor:
        return replace(self, most_at_once=min(rows, ROWS))

    def act(self, states: np.ndarray) -> np.ndarray:
        return replace(self, most_at_once=len(states)).act_with_memory(states, np.arange(len(states)), None)[0]

    def act_with_memory(self, states: np.ndarray, slots: np.ndarray, memory: Any) -> tuple[np.ndarray, Any]:
        count = self.most_at_once
        rows, starts = memory, np.full(count, memory is None)
        if memory is None:
            rows = _Rows(np.full(count, -1), np.repeat(states[:1], count, axis=0))
        held = slots[:, None] == rows.slots
        places, fresh = held.argmax(axis=1), ~held.any(axis=1)
        places[fresh] = np.flatnonzero(~held.any(axis=0))[: fresh.sum()]
        rows.slots[places], rows.observations[places], starts[places[fresh]] = slots, states, True
        with _running("The policy's predict", PolicyFailed):
            answer = self.model.predict(rows.observations.copy(), rows.state, starts, True)
        try:
            actions, rows.state = answer
            actions = np.asarray(actions, np.float64)
        except (TypeError, ValueError, RuntimeError):
            actions = None
        if not isinstance(answer, (tuple, list)) or np.shape(actions) != (count, 2):
            raise PolicyFailed(
                f"predict gave {answer!r:.80}, expected (actions, state), with {count} rows of 2 values."
            )
        return actions[places], rows


def _own_names(module: types.ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]


@contextmanager
def _running(what: str, failure: Callable[[str], EvalError]) -> Iterator[None]:
    """What the user's code prints must not spoil the JSON on standard output, nor its `exit` pass for ours."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise failure(f"{what} raised an exception.\n{text[-_MOST_TEXT:]}") from error
