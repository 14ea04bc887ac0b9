"""Expected failures, each with the exit code that it gives. Anything else is a bug."""

from enum import IntEnum


class ExitCode(IntEnum):
    """What every command exits with."""

    OK = 0
    THRESHOLD_MISSED = 1
    BAD_INPUT = 2
    REJECTED = 3
    BLOCKED = 4
    INCOMPLETE = 5


class EvalError(Exception):
    """An expected failure. Its message says what was found, what was expected and what to do."""

    exit_code = ExitCode.INCOMPLETE


class InputError(EvalError, ValueError):
    """Bad usage or a bad input file."""

    exit_code = ExitCode.BAD_INPUT


class CheckpointRejected(EvalError):
    """The policy's file cannot be loaded, or does not fit the profile."""

    exit_code = ExitCode.REJECTED


class Blocked(EvalError):
    """The environment is not ready, so there is no score."""

    exit_code = ExitCode.BLOCKED


class Interrupted(EvalError):
    """The run cannot go on, which says nothing of how the policy drives."""


class SimulatorFault(Interrupted):
    """The simulator is lost, or its sensors cannot be believed."""


class PolicyFailed(Interrupted):
    """The policy's own code raised an exception, or a controller does not answer. That is no score either."""


class EpisodeSpoiled(EvalError):
    """The simulator ruined one episode (a flipped robot, a bad reset) but may manage another try."""


def error_for(exit_code: int, message: str) -> EvalError:
    """Make the error that a stored run, or another process, has reported by its exit code."""
    kinds = {kind.exit_code: kind for kind in (InputError, CheckpointRejected, Blocked)}
    error = kinds.get(ExitCode(exit_code), Interrupted)(message)
    error.exit_code = ExitCode(exit_code or ExitCode.INCOMPLETE)
    return error
