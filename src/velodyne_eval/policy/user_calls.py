"""Call the user's code so that its output, its exceptions and its hanging cannot spoil a run."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from types import FrameType
from typing import Callable, TypeVar

from velodyne_eval.errors import EvalError, Interrupted
from velodyne_eval.policy.library_paths import is_library, real_path

_MAX_TRACEBACK_CHARACTERS = 6000  # A traceback is stored in the run.
_OUR_FOLDER = os.path.dirname(__file__)

_Result = TypeVar("_Result")


class _Abandoned(BaseException):
    """Ends a call that hangs. It is no `Exception`, so that the user's `except Exception` lets it pass."""

    def __init__(self, reason: str, place: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = place


class _PrintsToStderr:
    """Sends standard output to standard error. Unlike `redirect_stdout`, threads may enter and leave in any order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._stdout = sys.stdout

    def __enter__(self) -> None:
        with self._lock:
            if self._calls == 0:
                self._stdout = sys.stdout
                sys.stdout = sys.stderr
            self._calls += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls == 0:
                sys.stdout = self._stdout


_prints_to_stderr = _PrintsToStderr()


def call_user_code(function: Callable[[], _Result], doing: str, failure: type[EvalError]) -> _Result:
    """Return the function's result. If it raises, raise `failure` with its traceback; `doing` begins the message.

    What the code prints must not spoil the JSON on standard output, nor its `exit` pass for ours.
    """
    try:
        with _prints_to_stderr:
            return _abandonable(function)
    except _Abandoned as abandoned:
        raise Interrupted(f"{abandoned.reason} {doing} was abandoned{abandoned.place}.") from None
    except (Exception, SystemExit) as error:
        raise failure(f"{doing} raised an exception.\n{_users_traceback(error)}") from error


def abandon_call(reason: str) -> None:
    """End the call of the user's code that the main thread is in, if it is in one. This is for a signal handler.

    The call raises `Interrupted`, with the reason, which is a whole sentence, and the line where the code was stuck.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    handler = sys._getframe(1)
    inner_frames: list[FrameType] = []
    frame = handler.f_back
    while frame is not None:
        if frame.f_code is _abandonable.__code__:
            raise _Abandoned(reason, _place(inner_frames))
        inner_frames.append(frame)
        frame = frame.f_back


def _abandonable(function: Callable[[], _Result]) -> _Result:
    """Call the function. This frame on the stack shows `abandon_call` that no clean-up of ours would be cut short."""
    return function()


def _place(frames: list[FrameType]) -> str:
    """Name the innermost line of the user's own files, or else the line of a library that we called."""
    called = [frame for frame in frames if not _is_plumbing(frame.f_code.co_filename)]
    if not called:
        return ""
    own_frames = (frame for frame in called if not is_library(real_path(frame.f_code.co_filename)))
    stuck = next(own_frames, called[-1])
    return f" at {stuck.f_code.co_filename}, line {stuck.f_lineno}"


def _is_plumbing(filename: str) -> bool:
    return filename.startswith((_OUR_FOLDER, "<frozen "))


def _users_traceback(error: BaseException) -> str:
    """Format an exception without our own frames, or those of the import system."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if not _is_plumbing(frame.filename)]
    text = "".join(shown.format()).rstrip()
    return text[-_MAX_TRACEBACK_CHARACTERS:]
