"""Read the numbers in a pickle without importing or calling anything that it names."""

from __future__ import annotations

import io
import pickle
from typing import Any, ClassVar

import numpy as np

MAX_BYTES = 32 << 20
_FLOATS = ("f2", "f4", "f8")


class Inert:
    """Stands for every class, function and object. It only keeps the arguments and state that it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> Inert:
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class BoundedUnpickler(pickle._Unpickler):
    """The C one sizes a table by a number that the file chooses, and the Python one an array of bytes."""

    dispatch: ClassVar[Any] = dict(pickle._Unpickler.dispatch)

    def _byte_array(self: Any) -> None:
        self.append(self.read(int.from_bytes(self.read(8), "little")))

    dispatch[pickle.BYTEARRAY8[0]] = _byte_array


class _Unpickler(BoundedUnpickler):
    dispatch: ClassVar[Any] = dict(BoundedUnpickler.dispatch)

    def find_class(self, module: str, name: str) -> Any:
        return Inert()

    def _new_object(self: Any) -> None:
        self.stack[-2:] = [Inert(*self.stack[-1])]

    dispatch[pickle.NEWOBJ[0]] = _new_object


def read_inert(data: bytes) -> Any:
    """A damaged pickle can raise anything."""
    return _Unpickler(io.BytesIO(data)).load()


def float_array(pickled: Inert) -> np.ndarray:
    """The values of a pickled numpy array, which protocol 5 spells differently."""
    if pickled.state:
        _, shape, kind, _, data = pickled.state
    else:
        data, kind, shape = pickled.arguments[:3]
    if kind.arguments[0] not in _FLOATS:
        raise ValueError("an array is not of floating-point values")
    return np.frombuffer(data, f"<{kind.arguments[0]}").reshape(shape).astype(np.float64)
