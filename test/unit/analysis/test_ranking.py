"""The order, the standings and the status of a ranking."""

import pytest
from made_runs import make_run, straight_runs

from velodyne_eval.analysis.ranking import NOT_EVALUATED, Candidate, order_candidates, summarise_ranking
from velodyne_eval.errors import Blocked, CheckpointRejected, ExitCode, Interrupted
from velodyne_eval.store.reader import Run
from velodyne_eval.store.record import Status


@pytest.fixture(scope="module")
def candidates(tmp_path_factory):
    """One that never moves, a slow one and two fast ones that always arrive, and one without a run."""
    home = tmp_path_factory.mktemp("ranking")
    scenarios = straight_runs(home / "scenarios.json", 10, 0)
    entered = []
    for name, speed in {"parked": -1, "slow": 0, "fast": 1, "twin": 1}.items():
        make_run(home / name, lambda _, speed=speed: (speed, 0), policy="reactive", scenarios=scenarios, max_steps=25)
        run = Run(home / name)
        entered.append(Candidate(name, home / name, "complete", "", run.record, run.folder, run))
    return [*entered, Candidate("left", home / "left", NOT_EVALUATED)]


def test_goals_come_first_then_the_return_and_then_the_earlier(candidates):
    assert [candidate.name for candidate in order_candidates(candidates)] == ["fast", "twin", "slow", "parked"]


def test_a_tested_leader_is_the_winner_and_the_others_are_tested_against_it(candidates):
    result = summarise_ranking(candidates, candidates[2], None)
    assert (result.status, result.exit_code, result.winner.name) == (Status.COMPLETE, ExitCode.OK, "fast")
    assert [standing.worse for standing in result.standings] == [False, False, False, True]
    assert result.standings[-1].adjusted_p == pytest.approx(6 * 2 / 2**10)
    assert (result.too_close_to_call, [candidate.name for candidate in result.not_ranked]) == (2, ["left"])


@pytest.mark.parametrize(
    ("error", "status", "exit_code"),
    [
        (None, Status.INCOMPLETE, 5),
        (Interrupted("Stopped."), Status.INCOMPLETE, 5),
        (Blocked("No Gazebo."), Status.BLOCKED, 4),
        (CheckpointRejected("No actor."), Status.REJECTED, 3),
    ],
)
def test_an_untested_leader_is_no_winner(candidates, error, status, exit_code):
    result = summarise_ranking(candidates, None, error)
    assert (result.status, result.exit_code, result.leader.name, result.winner) == (status, exit_code, "fast", None)


def test_a_test_does_not_count_if_an_error_followed_it(candidates):
    result = summarise_ranking(candidates, candidates[2], Interrupted("The file changed."))
    assert (result.test, result.winner, result.reason) == (None, None, "The file changed.")
