"""Expected failures, each with the exit code that it gives. Anything else is a bug."""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    THRESHOLD_MISSED = 1
    BAD_INPUT = 2
    REJECTED = 3
    BLOCKED = 4
    INCOMPLETE = 5


class EvalError(Exception):
    """Its message says what was found, what was expected and what to do."""

    exit_code = ExitCode.INCOMPLETE


class InputError(EvalError, ValueError):
    """Bad usage or a bad input file."""

    exit_code = ExitCode.BAD_INPUT


class CheckpointRejected(EvalError):
    """The checkpoint did not pass the gate."""

    exit_code = ExitCode.REJECTED


class Blocked(EvalError):
    """The environment is not ready, so there is no score."""

    exit_code = ExitCode.BLOCKED


class Interrupted(EvalError):
    """The run cannot go on, through no fault of the policy."""


class SimulatorFault(Interrupted):
    """The simulator is lost, or its sensors cannot be believed."""


class EpisodeSpoiled(EvalError):
    """The simulator ruined one episode (a flipped robot, a bad reset) but may manage another try."""
