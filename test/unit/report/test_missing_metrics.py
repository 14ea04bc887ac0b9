"""A metric that a stored run lacks is shown as missing, and never as a number."""

import csv
import json
import re

import pytest
from made_runs import forwards, make_run, straight_runs

from velodyne_eval.analysis.comparison import compare
from velodyne_eval.analysis.study import StudyEntry, summarise_study
from velodyne_eval.report.comparison_report import comparison_report
from velodyne_eval.report.episode_table import write_episode_table
from velodyne_eval.report.exports import TEXT_FORMATS, export, terminal_text
from velodyne_eval.report.run_report import run_report
from velodyne_eval.report.study_report import study_report
from velodyne_eval.rollout import episode
from velodyne_eval.rollout.metrics import METRICS
from velodyne_eval.store.reader import Run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs of two goals and a time-out. `bare` was stored without any metric."""
    home = tmp_path_factory.mktemp("missing")
    task = {"scenarios": straight_runs(home / "scenarios.json", 2, 1), "max_steps": 15}
    make_run(home / "whole", forwards, **task)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episode, "measure_all", lambda episodes, rules: iter([{}] * len(episodes)))
        make_run(home / "bare", forwards, **task)
    return {name: Run(home / name) for name in ("whole", "bare")}


def exported(document, folder):
    """Check that no format shows a NaN. Return the JSON, and the CSV's values by table, row and column."""
    export(document, folder, "page", TEXT_FORMATS)
    for text in [terminal_text(document), *(path.read_text("utf-8") for path in folder.iterdir())]:
        assert not re.search(r"\bnan\b", re.sub("(?s)<script.*</script>", "", text), re.IGNORECASE)
    with (folder / "page.csv").open(encoding="utf-8", newline="") as file:
        values = {(line["table"], line["row"], line["column"]): line["value"] for line in csv.DictReader(file)}
    return json.loads((folder / "page.json").read_text()), values


def test_in_a_runs_report(runs, tmp_path):
    data, values = exported(run_report(runs["bare"]), tmp_path)
    for key, metric in METRICS.items():
        if metric.title and key != "time_score":  # That is shown only where scenarios have a reference time.
            assert data["metrics"][key] == {"episodes": 0, "mean": None, "sd": None, "median": None, "interval": None}
            assert values["Metrics", metric.title, "Mean"] == ""
    assert "| SPL | 0 | n/a | n/a | n/a | n/a | n/a |" in (tmp_path / "page.md").read_text("utf-8")
    assert data["success_by_distance"] == [] and values["Success by goal distance", "n/a", "Success"] == ""
    assert (data["rates"]["goal"]["count"], data["metrics"]["return"]["episodes"]) == (2, 3)


def test_in_the_table_of_episodes(runs, tmp_path):
    write_episode_table(runs["bare"], tmp_path / "episodes.csv")
    with (tmp_path / "episodes.csv").open(encoding="utf-8", newline="") as file:
        assert {line[key] for line in csv.DictReader(file) for key in set(METRICS) - {"time_score"}} == {""}


def test_in_a_comparison(runs, tmp_path):
    data, _ = exported(comparison_report(compare(runs), with_figures=True), tmp_path)
    assert (data["pairs"][0]["episodes"], data["pairs"][0]["difference"]) == (3, 0)


def test_in_a_study_even_if_only_one_seed_lacks_it(runs, tmp_path):
    seeds = {"new": ["whole", "whole"], "old": ["whole", "bare"]}
    entries = [
        StudyEntry(method, "world", "clean", seed, runs[name].folder)
        for method, names in seeds.items()
        for seed, name in enumerate(names)
    ]
    data, values = exported(study_report(summarise_study(entries, {"clean": {}}, None), tmp_path), tmp_path)
    new, old = data["cells"]
    assert new["spl"] == pytest.approx(runs["whole"].metrics["spl"].mean())
    assert (old["spl"], old["success_rate"]) == (None, pytest.approx(2 / 3))
    assert values["Every cell", "old / world / clean", "SPL"] == ""
