"""Read the numbers in a pickle without importing or calling anything that it names."""

from __future__ import annotations

import io
import pickle
from typing import Callable, ClassVar

import numpy as np

MAX_BYTES = 32 << 20
_FLOAT_CODES = ("f2", "f4", "f8")
_LENGTH_BYTES = 8


class Inert:
    """A stand-in for every class, function and object. It only keeps the arguments and state that it is given."""

    arguments: tuple[object, ...] = ()
    state: object = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments
        self.items: dict[object, object] = {}

    def __call__(self, *arguments: object) -> Inert:
        return Inert(*arguments)

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.items[key] = value


class BoundedUnpickler(pickle._Unpickler):
    """An unpickler that allocates no more than the file holds.

    Python's C unpickler sizes a table by a number that the file chooses, and its Python one an array of bytes.
    """

    # The base class has these, but does not declare them.
    read: Callable[[int], bytes]
    stack: list[object]

    dispatch: ClassVar[dict[int, Callable[..., None]]] = dict(pickle._Unpickler.dispatch)

    def _load_byte_array(self) -> None:
        length = int.from_bytes(self.read(_LENGTH_BYTES), "little")
        self.stack.append(self.read(length))

    dispatch[pickle.BYTEARRAY8[0]] = _load_byte_array


class _InertUnpickler(BoundedUnpickler):
    dispatch: ClassVar[dict[int, Callable[..., None]]] = dict(BoundedUnpickler.dispatch)

    def find_class(self, module: str, name: str) -> Inert:
        return Inert()

    def _load_new_object(self) -> None:
        arguments = self.stack.pop()
        if not isinstance(arguments, tuple):
            raise pickle.UnpicklingError("an object's arguments are malformed")
        self.stack[-1] = Inert(*arguments)  # In the place of its class.

    dispatch[pickle.NEWOBJ[0]] = _load_new_object


def read_inert(data: bytes) -> object:
    """Unpickle with an `Inert` in the place of every object. A damaged pickle can raise any exception."""
    return _InertUnpickler(io.BytesIO(data)).load()


def attribute(pickled: object, name: str) -> object:
    """Return an attribute of a pickled object."""
    if not isinstance(pickled, Inert) or not isinstance(pickled.state, dict):
        raise ValueError(f"expected an object with {name}")
    return pickled.state[name]


def entries(pickled: object) -> dict[str, object]:
    """Return the entries of a pickled dict or OrderedDict, in their order."""
    items = pickled.items if isinstance(pickled, Inert) else pickled
    if not isinstance(items, dict) or not items or not all(isinstance(key, str) for key in items):
        raise ValueError("expected a dict with names as its keys")
    return {str(key): value for key, value in items.items()}


def float_attribute(pickled: object, name: str) -> float:
    """Return an attribute of a pickled object that is a plain number."""
    value = attribute(pickled, name)
    if not isinstance(value, (int, float)):
        raise ValueError(f"{name} is not a number")
    return float(value)


def float_array(pickled: object) -> np.ndarray:
    """Return the values of a pickled numpy array of floats, as float64."""
    if not isinstance(pickled, Inert):
        raise ValueError("expected an array")
    if isinstance(pickled.state, tuple):
        _version, shape, dtype, _is_fortran, data = pickled.state
    else:  # Protocol 5 spells an array differently.
        data, dtype, shape = pickled.arguments[:3]
    if not isinstance(dtype, Inert) or dtype.arguments[0] not in _FLOAT_CODES:
        raise ValueError("an array is not of floating-point values")
    return np.frombuffer(data, f"<{dtype.arguments[0]}").reshape(shape).astype(np.float64)
