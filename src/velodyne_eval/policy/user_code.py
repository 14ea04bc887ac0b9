"""The user's own policy: any object with Stable-Baselines3's `predict`, given as it is or made by a Python file."""

from __future__ import annotations

import inspect
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Callable, Protocol

import numpy as np

from velodyne_eval.errors import CheckpointRejected, EvalError, PolicyFailed
from velodyne_eval.interpreter import keep_torch_to_one_thread
from velodyne_eval.policy.base import ACTION_SIZE, Policy
from velodyne_eval.policy.library_paths import real_path
from velodyne_eval.policy.own_files import OwnFiles, file_change, file_sha256, sha256
from velodyne_eval.policy.own_modules import ModuleSource, OwnModules
from velodyne_eval.policy.user_calls import call_user_code
from velodyne_eval.task.actions import chosen_rows
from velodyne_eval.task.profile import Profile
from velodyne_eval.text import suggestion

# Every call of a run has the same number of rows, because another number may sum in another order.
# More than this would idle at the end of a chunk.
ROWS = 64
_NO_EPISODE = -1
_KEYWORDS = "state", "episode_start", "deterministic"
_PREDICTING = "The policy's predict"


class Model(Protocol):
    """An object with Stable-Baselines3's `predict`. What that returns is checked, not trusted."""

    def predict(
        self, observation: np.ndarray, state: object, episode_start: np.ndarray, deterministic: bool, /
    ) -> object: ...


@dataclass(frozen=True)
class Recipe:
    """How to make the user's object: run a file's source, and call one of its names. It pickles with the sources."""

    path: Path  # A real path, so that it holds in any working directory.
    source: bytes
    name: str
    load_path: Path | None = None  # The argument of the call, if it has one.
    load_path_sha256: str | None = None
    own_files: dict[str, str] = field(default_factory=dict)  # As they were when the policy was admitted.
    module_sources: dict[str, ModuleSource] = field(default_factory=dict)


class _Load:
    """One load of a policy file: its modules, and the object that it gave."""

    def __init__(self, recipe: Recipe, failure: type[EvalError]) -> None:
        self._recipe = recipe
        self._on_disk = recipe.path.exists()  # A cluster's worker need not share our disk.
        left_out = [recipe.path] if recipe.load_path is None else [recipe.path, real_path(recipe.load_path)]
        self.files = OwnFiles(recipe.path.parent, left_out)
        self.modules = OwnModules(self.files, {} if self._on_disk else recipe.module_sources)
        self.model = self._make_model(failure)
        self.files.loading = False
        keep_torch_to_one_thread()

    def _make_model(self, failure: type[EvalError]) -> Model:
        path = self._recipe.path
        name = self._recipe.name
        arguments = [] if self._recipe.load_path is None else [str(self._recipe.load_path)]
        doing = f"Loading {path}:{name}"
        module = self.modules.new_module(f"velodyne_eval_policy_{path.stem}", str(path))

        def run_file() -> None:
            exec(self.modules.compile(str(path), self._recipe.source), vars(module))

        with self.modules.in_place():
            call_user_code(run_file, doing, failure)
            if not hasattr(module, name):
                raise failure(f"{path} has no {name}. {suggestion(name, _defined_names(module))}")
            model: Model = call_user_code(lambda: getattr(module, name)(*arguments), doing, failure)
            if not callable(getattr(model, "predict", None)):
                raise failure(f"{path}:{name} gave a {type(model).__name__}, which has no predict method.")
        return model

    def changes(self) -> list[str]:
        """Return a phrase for each file that is no longer what was admitted."""
        recipe = self._recipe
        admitted: dict[Path, str | None] = {}
        if self._on_disk:
            admitted[recipe.path] = sha256(recipe.source)
        if recipe.load_path is not None:
            admitted[recipe.load_path] = recipe.load_path_sha256
        changes = []
        for path, admitted_digest in admitted.items():
            digest = file_sha256(path)
            if digest != admitted_digest:
                changes.append(file_change(path.name, digest))
        used = self.files.digests()
        for name, admitted_digest in recipe.own_files.items():
            digest = used.get(name) or file_sha256(recipe.path.parent / name)
            if digest != admitted_digest:
                changes.append(file_change(name, digest))
        return changes


class PolicyFile:
    """The object that `NAME()` gives in a Python file, with modules of its own. It loads when first needed."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._load: _Load | None = None
        self._loading = threading.Lock()  # A Dask worker's threads share one policy.

    @classmethod
    def admit(cls, recipe: Recipe) -> PolicyFile:
        """Load the file now, or raise `CheckpointRejected`. Every fresh copy is held to the files that this used."""
        load = _Load(recipe, CheckpointRejected)
        policy_file = cls(replace(recipe, own_files=load.files.digests()))
        policy_file._load = load
        return policy_file

    def predict(self, observation: np.ndarray, state: object, episode_start: np.ndarray, deterministic: bool) -> object:
        """Call the object's `predict` with its own modules in place."""
        load = self._load or self._load_again()
        with load.modules.in_place():
            return _predict(load.model, observation, state, episode_start, deterministic)

    def fresh(self) -> PolicyFile:
        """Return a copy that is not loaded yet."""
        return PolicyFile(self._recipe_with_sources())

    def own_files(self) -> dict[str, str]:
        """Return the digests of the files that were admitted, and of those that have been imported since."""
        if self._load is None:
            return dict(self._recipe.own_files)
        return {**self._recipe.own_files, **self._load.files.digests()}

    def _load_again(self) -> _Load:
        with self._loading:
            if self._load is None:
                load = _Load(self._recipe, PolicyFailed)
                changes = load.changes()
                if changes:
                    raise PolicyFailed(
                        f"The policy is no longer the one that was admitted: {'; '.join(changes)}. "
                        "Leave its files as they are while it runs, and give every worker the same ones."
                    )
                self._load = load
            return self._load

    def _recipe_with_sources(self) -> Recipe:
        if self._load is None:
            return self._recipe
        return replace(self._recipe, module_sources={**self._recipe.module_sources, **self._load.modules.sources})

    def __reduce__(self) -> tuple[type[PolicyFile], tuple[Recipe]]:
        return PolicyFile, (self._recipe_with_sources(),)


@dataclass
class _Rows:
    """The batch that the model sees."""

    slots: np.ndarray  # Whose episode each row holds, or held last.
    observations: np.ndarray
    state: object = None  # What `predict` last returned beside the actions.


@dataclass(frozen=True)
class Predictor(Policy):
    """The user's model as a policy.

    Each episode keeps one row of the batch until it ends. A row without an episode repeats its last observation.
    """

    model: Model
    state_size: int
    most_at_once: int = ROWS
    table_rows: int = 0  # Of a discrete action's table.

    @staticmethod
    def of(model: Model, profile: Profile) -> Predictor:
        """Return the model as a policy with the profile's state and action."""
        return Predictor(model, profile.state_size, table_rows=len(profile.action_table))

    def with_rows(self, rows: int) -> Predictor:
        """Return a policy that gives the same model batches of this many rows, or of `ROWS` if that is fewer."""
        return replace(self, most_at_once=min(rows, ROWS))

    def fresh(self) -> Predictor:
        """Return a copy of a policy file that loads anew at its first action. A given object cannot be made again."""
        if isinstance(self.model, PolicyFile):
            return replace(self, model=self.model.fresh())
        return self

    def own_files(self) -> dict[str, str]:
        return self.model.own_files() if isinstance(self.model, PolicyFile) else {}

    def act(self, states: np.ndarray) -> np.ndarray:
        whole_batch = replace(self, most_at_once=len(states))
        actions, _ = whole_batch.act_with_memory(states, np.arange(len(states)), None)
        return actions

    def act_with_memory(self, states: np.ndarray, slots: np.ndarray, memory: object) -> tuple[np.ndarray, object]:
        count = self.most_at_once
        if isinstance(memory, _Rows):
            rows = memory
        else:
            rows = _Rows(np.full(count, _NO_EPISODE), np.repeat(states[:1], count, axis=0))

        holds = slots[:, None] == rows.slots  # By episode and row.
        places = holds.argmax(axis=1)
        is_new = ~holds.any(axis=1)
        free_rows = np.flatnonzero(~holds.any(axis=0))
        places[is_new] = free_rows[: is_new.sum()]
        rows.slots[places] = slots
        rows.observations[places] = states
        starts = np.full(count, memory is None)
        starts[places[is_new]] = True

        if isinstance(self.model, PolicyFile):
            answer = self.model.predict(rows.observations.copy(), rows.state, starts, True)
        else:
            answer = _predict(self.model, rows.observations.copy(), rows.state, starts, True)
        actions, rows.state = _actions_and_state(answer, count, self.table_rows)
        return actions[places], rows


def _actions_and_state(answer: object, count: int, table_rows: int) -> tuple[np.ndarray, object]:
    """Unpack what `predict` returned, or raise `PolicyFailed`."""
    if isinstance(answer, (tuple, list)):
        try:
            given_actions, state = answer
            actions = np.asarray(given_actions, np.float64)
        except (TypeError, ValueError, RuntimeError):
            pass
        else:
            if table_rows and actions.shape in ((count,), (count, 1)):
                return actions.reshape(count, 1), state
            if actions.shape == (count, table_rows or ACTION_SIZE):
                return chosen_rows(actions) if table_rows else actions, state
    each = f"a row's number or {table_rows} scores" if table_rows else "2 values"
    raise PolicyFailed(f"predict gave {answer!r:.80}, expected (actions, state), with {count} rows of {each}.")


def _defined_names(module: ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]


def _predict(model: Model, observation: np.ndarray, state: object, starts: np.ndarray, deterministic: bool) -> object:
    """Call `predict` by keyword, as Stable-Baselines3 does, unless it has names of its own for its parameters."""
    keywords = dict(zip(_KEYWORDS, (state, starts, deterministic)))

    def call() -> object:
        predict: Callable[..., object] = model.predict
        if _takes_keywords(predict):
            return predict(observation, **keywords)
        return predict(observation, *keywords.values())

    return call_user_code(call, _PREDICTING, PolicyFailed)


def _takes_keywords(predict: Callable[..., object]) -> bool:
    """Say whether to call by keyword: the function names all three, or takes them in no other way."""
    try:
        signature = inspect.signature(predict)
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return False
    named = {name for name, parameter in signature.parameters.items() if parameter.kind != parameter.POSITIONAL_ONLY}
    if named.issuperset(_KEYWORDS):
        return True
    try:
        signature.bind("observation", *_KEYWORDS)
    except TypeError:
        return True
    return False
