"""The libraries that the package needs, and what to say when one is missing. This module needs none of them."""

import sys
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Iterator

from velodyne_eval.errors import Blocked

# pip's name for each module. A test holds these to setup.py, which an installed package does not have.
LIBRARIES = {
    "gymnasium": "gymnasium",
    "jinja2": "jinja2",
    "junitparser": "junitparser",
    "lxml": "lxml",
    "matplotlib": "matplotlib",
    "numba": "numba",
    "numpy": "numpy",
    "PIL": "pillow",
    "pydantic": "pydantic",
    "yaml": "pyyaml",
    "rich": "rich",
    "scipy": "scipy",
    "shapely": "shapely",
    "squaternion": "squaternion",
    "torch": "torch",
    "trimesh": "trimesh",
}


def pip_install(*libraries: str) -> str:
    return f"{sys.executable} -m pip install {' '.join(libraries)}"


def require_libraries() -> None:
    """Most are imported only when needed, which may be after hours of episodes. This looks for them without that."""
    missing = [library for module, library in LIBRARIES.items() if find_spec(module) is None]
    if missing:
        raise Blocked(f"This Python lacks {', '.join(missing)}. Run: {pip_install(*missing)}")


@contextmanager
def explaining_imports() -> Iterator[None]:
    """For a library that is there, but too old or without one of its own."""
    try:
        yield
    except ImportError as error:
        library = LIBRARIES.get((error.name or "").partition(".")[0])
        if library:
            raise Blocked(f"{library} cannot be imported ({error}). Run: {pip_install('-U', library)}") from error
        raise Blocked(
            f"A library cannot be imported ({error}). Install it with pip or, if it is ROS's, source your workspace. "
            "`velodyne-eval doctor` says more."
        ) from error
