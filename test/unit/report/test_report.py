"""`report` and `replay`."""

import csv
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import html
from made_runs import forwards, make_run, save_demo, straight_runs
from PIL import Image
from support import read_run

from velodyne_eval.analysis.replay_scans import bins_seen
from velodyne_eval.cli.main import main
from velodyne_eval.report import exports, printed
from velodyne_eval.report.run_report import run_report
from velodyne_eval.rollout.trace import LEAST_BIN
from velodyne_eval.store.reader import Run
from velodyne_eval.store.writer import RunWriter

NAME = "=<b>a_b 5%$x^$ & é中|"
BUILT_IN = "built-in simulator (not Gazebo)"
TEXTS = ("report.html", "report.md", "report.tex", "report.csv", "report.json")


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A run with goals, collisions and time-outs, under an awkward name, with every export but the figures.

    It scores well enough that no time goes into looking for hints.
    """
    folder = tmp_path_factory.mktemp("report")
    actor = save_demo(folder / f"{NAME}_actor.pth", jolt=0.7)
    make_run(folder / "run", load_path=actor, episodes=60, max_steps=120)
    assert main(["report", str(folder / "run"), "--format", *exports.TEXT_FORMATS]) == 0
    return folder / "run"


def csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def texts(cli, folder):
    result = cli("report", folder, *(f"--format={kind}" for kind in ("md", "tex", "csv", "json")))
    assert result.code == 0
    return [result.out, *((folder / name).read_text("utf-8") for name in TEXTS[1:])]


def test_the_numbers_are_those_of_the_episodes(reported):
    header, episodes = read_run(reported)
    data = json.loads((reported / "report.json").read_text())
    goals = [each for each in episodes if each["outcome"] == "goal"]
    assert 0 < len(goals) < 60
    assert data["rates"]["goal"]["count"] == len(goals)
    assert data["rates"]["goal"]["interval"] == header["summary"]["success_interval"]
    assert data["metrics"]["return"]["sd"] == pytest.approx(header["summary"]["std_return"])
    assert data["metrics"]["spl"]["mean"] == pytest.approx(sum(each["spl"] for each in goals) / 60)
    assert data["metrics"]["time_to_goal_s"]["mean"] == pytest.approx(np.mean([each["steps"] for each in goals]) / 10)
    assert sum(data["failures"].values()) == 60 - len(goals)
    assert sum(band["of"] for band in data["success_by_distance"]) == 60
    for band in data["success_by_distance"]:
        assert band["count"] == sum(band["from_m"] <= each["goal_distance_m"] < band["to_m"] for each in goals)
    assert data["worst_episodes"][0]["return"] == min(each["return"] for each in episodes if each not in goals)
    rows = csv_rows(reported / "episodes.csv")
    assert [(float(row["return"]), float(row["goal_y_m"])) for row in rows] == [
        (each["return"], each["goal"][1]) for each in episodes
    ]


def test_the_page_needs_no_other_file(reported):
    page = html.parse(str(reported / "report.html"))
    assert [len(panels) for panels in page.xpath("//div[@class='panels']")] == [3, 2, 6, 3]
    assert all(link.startswith(("data:", "#")) for link in page.xpath("//@src | //@href[not(ancestor::nav)]"))
    header, _ = read_run(reported)
    assert header["checkpoint"]["sha256"] in page.getroot().text_content()


def test_the_command_on_the_page_repeats_the_run(reported, cli, tmp_path):
    (command,) = html.parse(str(reported / "report.html")).xpath("//td[.='Repeat with']/following-sibling::td/text()")
    assert cli(*shlex.split(command)[1:], "--output", tmp_path / "again", "--no-report").code == 0
    assert read_run(tmp_path / "again")[1] == read_run(reported)[1]


@pytest.mark.parametrize(
    "words",
    [
        "RUN --format tex md",
        "--format tex md RUN",
        "--format tex RUN --format md",
        "--format=tex RUN --format=md",
    ],
)
def test_several_formats_may_follow_one_flag(reported, cli, words):
    assert cli("report", *(reported if word == "RUN" else word for word in words.split()), "--output=out").code == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.md", "report.tex"]


def test_the_map_of_endings_counts_time_limits_too(reported):
    run = Run(reported)
    (picture,) = [each for each in run_report(run).pictures if each.name == "collisions"]
    expected = [f"Collision: {run.counts['collision']}", f"Time limit: {run.counts['time_limit']}"]
    assert [panel.title for panel in picture.panels] == expected


@pytest.mark.slow
def test_the_player_is_bounded_however_long_the_episodes_are(cli):
    Path("p.yaml").write_text("bins: 360")
    assert cli("run", "--policy=random", "--profile=p.yaml", "--episodes=120", "--output=run").code == 0
    held = json.loads(html.parse("run/report.html").findtext(".//script[@id='episodes']"))["episodes"]
    assert 3 < len(held) < 100 and Path("run/report.html").stat().st_size < 2e6


def test_a_name_stays_text(reported):
    page = html.parse(str(reported / "report.html"))
    assert NAME in page.findtext(".//h1") and not page.xpath("//b")
    assert r"=\textless{}b\textgreater{}a\_b 5\%\$x\textasciicircum{}\$ \& é(U+4E2D)" in (
        reported / "report.tex"
    ).read_text("utf-8")
    assert r"=\<b\>a\_b 5%\$x^\$ \& é中\|" in (reported / "report.md").read_text("utf-8")
    for name in ("report.csv", "episodes.csv"):
        cells = [cell for row in csv_rows(reported / name) for cell in row.values()]
        assert any(cell.startswith("'" + NAME) for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


@given(st.text(st.sampled_from("=+-@\t\r\n a1")))
def test_no_text_becomes_a_formula(text):
    cell = exports.csv_cell(text)
    assert not cell.lstrip().startswith(("=", "+", "-", "@")) and cell.isprintable()


@pytest.mark.slow
def test_the_latex_compiles(reported, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", str(reported / "report.tex")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1500:]


def test_every_table_says_built_in(reported):
    document = run_report(Run(reported), with_figures=False)
    for name in ("report.md", "report.tex"):
        assert (reported / name).read_text("utf-8").count(BUILT_IN) > len(document.tables)
    assert all(BUILT_IN in row["source"] for row in csv_rows(reported / "report.csv"))
    assert {row["simulator"] for row in csv_rows(reported / "episodes.csv")} == {"builtin"}


@pytest.mark.slow
def test_by_default_every_file_is_written_and_every_figure_says_built_in(cli, tmp_path, monkeypatch):
    stamps = []

    def watched(picture, stamp, original=printed.figure_of):
        figure = original(picture, stamp)
        stamps.append(figure.texts[0].get_text().replace("\n", " "))
        return figure

    monkeypatch.setattr(printed, "figure_of", watched)
    make_run(tmp_path / "run", forwards, scenarios=straight_runs(tmp_path / "s.json", 1, 1), max_steps=15)
    assert cli("report", "run", "--output=out").code == 0
    assert {path.name for path in Path("out").iterdir()} == {*TEXTS, "episodes.csv", "figures"}
    assert [BUILT_IN in stamp for stamp in stamps] == [True] * 8
    for name, width in {"rates": 1800, "trajectories": 1800, "collisions": 1200, "worst_episodes": 1200}.items():
        assert Path(f"out/figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        with Image.open(f"out/figures/{name}.png") as picture:
            assert picture.width == width


@pytest.mark.parametrize("killed", [False, True])
def test_a_cut_short_run_never_looks_complete(cli, tmp_path, monkeypatch, killed):
    if killed:
        monkeypatch.setattr(RunWriter, "finish", lambda self: None)
    make_run(tmp_path / "run", forwards, stop_after=3, scenarios=straight_runs(tmp_path / "s.json", 5, 0))
    if killed:
        assert read_run(tmp_path / "run")[0]["summary"] is None
        with (tmp_path / "run" / "episodes.jsonl").open("a") as file:
            file.write('{"episode":3,"outc')
    for text in texts(cli, tmp_path / "run"):
        assert "INCOMPLETE, 3 of 5 episodes scored" in text


def test_invalid_episodes_are_counted_but_in_no_rate(cli, tmp_path):
    def rule(state):
        return (np.nan, 0) if abs(state[-3]) > 2 else (1, 0)

    make_run(tmp_path / "run", rule, scenarios=straight_runs(tmp_path / "s.json", 3, 2))
    data = json.loads(cli("report", tmp_path / "run", "--format=md", "--json").out)
    assert (data["counts"]["invalid"], data["rates"]["goal"]["of"], data["rates"]["goal"]["rate"]) == (2, 3, 1)
    assert data["metrics"]["steps"]["episodes"] == 3
    assert "INVALID, 3 of 5" in (tmp_path / "run" / "report.md").read_text()


def test_a_rejected_run_has_a_page_without_a_score(cli, tmp_path):
    assert cli("run", "--model-dir", tmp_path, "--output", "run").code == 3
    text = html.parse("run/report.html").getroot().text_content()
    assert "REJECTED" in text and "There is no score" in text and "Success" not in text


@pytest.mark.slow
def test_replay_animates_every_step(cli, tmp_path):
    make_run(tmp_path / "run", forwards, scenarios=straight_runs(tmp_path / "s.json", 2, 0))
    result = cli("replay", "run", "--episode", 1, "--output", "one.gif", "--json")
    assert json.loads(result.out)["simulator"] == "builtin"
    with Image.open("one.gif") as animation:
        assert animation.n_frames == read_run("run")[1][1]["steps"] + 1
        assert animation.info["duration"] == 100


@pytest.mark.parametrize("labelled", ["builtin", "gazebo"])
def test_replay_shows_the_bins_that_the_policy_saw(tmp_path, labelled):
    seen = []
    make_run(tmp_path / "run", lambda state: seen.append(state[:20].copy()) or (0, 0.5), None, labelled, episodes=1)
    episodes = Run(tmp_path / "run")
    bins = bins_seen(episodes, 0)
    assert np.mean(np.abs(bins[:-1] - seen) < 1e-3) > 0.995
    assert bins.min(axis=1) == pytest.approx(episodes.trace(0)[:, LEAST_BIN], abs=1e-3)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["replay", "RUN", "--episode=60", "--output=a.gif"], "holds episodes 0 to 59"),
        (["replay", "RUN", "--episode=-1", "--output=a.gif"], "holds episodes 0 to 59"),
        (["replay", "RUN", "--episode=0", "--output=a.txt"], ".gif"),
        (["report", "RUN", "--format=md", "--output=file/below"], "Cannot write"),
        (["report", "RUN", "--episode=60"], "no scored episode 60"),
        (["report", "RUN", "--format", "text"], "no format text"),
        (["report", "--format", "tex"], "needs RUN"),
        (["report", "nowhere"], "not a run folder"),
    ],
)
def test_bad_input_is_one_line(reported, cli, tmp_path, words, said):
    (tmp_path / "file").touch()
    result = cli(*(reported if word == "RUN" else word for word in words))
    assert (result.code, result.err.count("\n")) == (2, 1) and said in result.err
