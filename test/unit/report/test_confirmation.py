"""A confirmation's estimate and pages, down to the smallest runs and samples."""

import json
from functools import lru_cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from made_runs import StandIn, make_run, straight_runs

from velodyne_eval.analysis import strata
from velodyne_eval.analysis.confirmation import design_confirmation, summarise_confirmation
from velodyne_eval.errors import ExitCode, InputError
from velodyne_eval.execution import executor
from velodyne_eval.report import confirmation_report as pages
from velodyne_eval.report.document import Document, Section, Table
from velodyne_eval.report.exports import TEXT_FORMATS, export, terminal_text
from velodyne_eval.store.reader import Run


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Makes a run of some episodes, which all reach the goal or all miss it. Each is made once."""
    home = tmp_path_factory.mktemp("confirmed")

    @lru_cache(maxsize=None)
    def run(episodes, wins, labelled):
        folder = home / f"{labelled}_{episodes}_{wins}"
        scenarios = straight_runs(home / f"{episodes}.json", episodes, 0)
        action = (1, 0) if wins else (-1, 0)
        task = {"scenarios": scenarios, "max_steps": 12}
        make_run(folder, lambda _: action, labelled=labelled, policy="reactive", label=folder.name, **task)
        return Run(folder)

    return run


@pytest.fixture(autouse=True)
def without_run_pages(monkeypatch):
    """The copies of the runs' own pages would take most of the time, and other tests look at them."""
    monkeypatch.setattr(pages, "run_report", lambda run: Document("A run", "", []))


def shown(document, folder):
    """Write the document in every text format, and return its JSON."""
    export(document, folder, "confirmation", TEXT_FORMATS)
    assert document.headline[0] in terminal_text(document)
    return json.loads((folder / "confirmation.json").read_text())


@pytest.mark.slow
@settings(max_examples=25)
@given(
    scenarios=st.sampled_from([1, 2, 3, 5, 24]),
    episodes=st.sampled_from([None, 1, 2, 3, 5, 8]),
    live_wins=st.lists(st.booleans(), min_size=1, max_size=2),
    seed=st.integers(0, 5),
)
@example(scenarios=24, episodes=8, live_wins=[True], seed=0)
@example(scenarios=24, episodes=8, live_wins=[False, True], seed=0)
@example(scenarios=1, episodes=None, live_wins=[True, True], seed=0)
def test_any_small_sample_is_refused_before_it_is_played_or_gives_an_estimate(
    stored, tmp_path, scenarios, episodes, live_wins, seed
):
    runs = [stored(scenarios, True, "builtin")] * len(live_wins)
    chances = np.random.default_rng(seed).choice([0, 0.5, 1], (len(runs), scenarios), p=[0.1, 0.1, 0.8])
    count = episodes or scenarios
    if not strata.least_sample(strata.stratify(chances)) <= count <= scenarios:
        with pytest.raises(InputError, match=f"episodes is {count}, expected"):
            design_confirmation(runs, chances, episodes, None, seed)
        return
    design = design_confirmation(runs, chances, episodes, None, seed)
    assert len(set(design.chosen.tolist())) == count
    assert shown(pages.forecast_report(design), tmp_path)["episodes"] == count

    result = summarise_confirmation(design, [stored(count, wins, "gazebo").folder for wins in live_wins], None)
    data = shown(pages.confirmation_report(result, tmp_path), tmp_path)
    expected = live_wins[0] - sum(live_wins[1:])
    low, high = data["interval"]
    assert (data["status"], data["exit_code"], data["estimate"]) == ("complete", 0, pytest.approx(expected))
    assert -1 <= low <= data["estimate"] + 1e-9 and data["estimate"] - 1e-9 <= high <= 1 and low < high
    assert len(data["disagreements"]) == count * live_wins.count(False)


def test_eight_episodes_of_a_run_too_short_for_any_usual_precision_give_an_estimate(stored, tmp_path):
    design = design_confirmation([stored(24, True, "builtin")], np.full((1, 24), 0.5), 8, None, 0)
    result = summarise_confirmation(design, [stored(8, True, "gazebo").folder], None)
    document = pages.confirmation_report(result, tmp_path)
    assert (result.exit_code, result.better, result.costs) == (ExitCode.OK, None, [])
    assert document.headline[0] == "Estimated success: 100.0% (95% interval 67.6% to 100.0%)"
    assert shown(document, tmp_path)["interval"] == pytest.approx([8 / (8 + 1.96**2), 1], abs=1e-4)  # Wilson's.


@pytest.mark.slow
def test_confirm_with_8_episodes_of_a_run_of_24(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "GazeboPool", StandIn)
    make_run(tmp_path / "run", policy="reactive", episodes=24, max_steps=60)
    forecast = json.loads(cli("confirm", "run", "--episodes=8", "--dry-run", "--json").out)
    assert (forecast["episodes"], forecast["costs"]) == (8, [])
    result = cli("confirm", "run", "--episodes=8", "--output=out", "--json")
    data = json.loads(result.out)
    low, high = data["interval"]
    assert (result.code, data["status"], len(data["chosen"])) == (0, "complete", 8)
    assert low < data["builtin"] < high and data["estimate"] == pytest.approx(data["builtin"], abs=0.15)
    assert f"{data['estimate']:.1%}" in (tmp_path / "out" / "confirmation.html").read_text("utf-8")


def test_a_table_without_rows_can_be_shown(tmp_path):
    table = Table("Empty", ("Name", "Value"), [])
    shown(Document("Title", "Stamp", ["Headline"], sections=[Section("Part", [table])]), tmp_path)
    assert "| Name | Value |\n|---|---|" in (tmp_path / "confirmation.md").read_text()


@pytest.mark.parametrize(
    ("live_wins", "better", "verdict"),
    [
        ((True, False), 0, "builtin_24_True is better there."),
        ((False, True), 1, "builtin_24_False is better there."),
        ((True, True), None, "They are too close to call."),
    ],
)
def test_the_live_episodes_alone_decide_which_run_is_better(stored, tmp_path, live_wins, better, verdict):
    runs = [stored(24, True, "builtin"), stored(24, False, "builtin")]
    design = design_confirmation(runs, np.array([run.reached for run in runs], float), 8, None, 0)
    result = summarise_confirmation(design, [stored(8, wins, "gazebo").folder for wins in live_wins], None)
    assert (design.builtin_value, result.better) == (1, better)
    assert pages.confirmation_report(result, tmp_path).headline[1] == verdict
