"""What a study says of who won, of its conditions and of its runs."""

import json
import re
from pathlib import Path

import pytest
from made_runs import save_demo

from velodyne_eval.config import study_specs
from velodyne_eval.jobs import study
from velodyne_eval.report import exports

pytestmark = pytest.mark.usefixtures("no_hints")
METHODS = {"Mine": {"load_paths": "seed*.pth"}, "Demo": {"policy": "demo"}, "Dice": {"policy": "random"}}


@pytest.fixture
def make(cli, monkeypatch):
    """Make a study without its figures' files, and return its JSON and its document."""
    documents = []

    def export(document, folder, stem, formats=exports.TEXT_FORMATS):
        documents.append(document)
        exports.export(document, folder, stem, formats)

    def run(**keys):
        Path("study.yaml").write_text(json.dumps({"episodes": 40, "max_steps": 150, **keys}))
        return json.loads(cli("study", "study.yaml", "--output=out", "--json", "--workers=1").out), documents[-1]

    monkeypatch.setattr(study, "export", export)
    for seed, jolt in enumerate((0.01, 0.02, 0.03)):
        save_demo(f"seed{seed}.pth", jolt=jolt)
    return run


def test_the_verdicts_and_changes_are_the_same_in_every_format(make):
    data, _ = make(methods=METHODS, conditions={"clean": {}, "blind": {"disturb_dropout": 0.9}})
    cells = {(cell["method"], cell["condition"]): cell for cell in data["cells"]}
    best, close, dice = sorted((cells[method, "clean"] for method in METHODS), key=lambda cell: -cell["success_rate"])
    assert [cell["standing"] for cell in (best, close, dice)] == ["best", "too_close", "worse"]
    assert (dice["method"], best["change"], best["change_interval"]) == ("Dice", 0, [0, 0])
    blind = cells["Demo", "blind"]
    assert blind["change"] == pytest.approx(blind["success_rate"] - cells["Demo", "clean"]["success_rate"])
    assert blind["change_interval"][0] < blind["change"] < blind["change_interval"][1] < 0
    assert re.match(r"In reference-v1 under clean, .*(too close to call|level).* Dice is worse\.$", data["findings"][1])

    latex = Path("out/study.tex").read_text()
    rows = {line.split(" & ")[0]: line for line in latex.split(r"\midrule")[1].splitlines()}
    assert rf"\textbf{{{100 * best['success_rate']:.1f} (" in rows[best["method"]]
    assert r"$\approx$ " in rows[close["method"]] and not re.search("textbf|approx", rows["Dice"])
    assert [rows[method].split(" & ")[1] for method in METHODS] == ["3", "one file", "none"]
    assert "In a row marked one file it covers only the scenarios" in latex and "(U+" not in latex
    assert f"| **{100 * best['success_rate']:.1f} (" in Path("out/study.md").read_text()
    assert "Verdicts,Dice / reference-v1 / clean,Standing,worse" in Path("out/study.csv").read_text()


def test_no_caption_speaks_of_seeds_that_no_row_has(make):
    data, document = make(methods={"Demo": METHODS["Demo"]})
    assert "seeds" not in document.tables[0].note and not document.tables[0].rows[0][-1].bold
    assert data["findings"][0] == "Demo is the only method, so there is no verdict."


def test_a_method_whose_only_rival_broke_has_not_won(make):
    Path("mine.py").write_text("class P:\n  def predict(self, *_): return 1 / 0")
    methods = {"Demo": METHODS["Demo"], "Broken": {"policy": "mine.py:P"}}
    assert [cell["standing"] for cell in make(methods=methods)[0]["cells"]] == [None, None]
    data, _ = make(methods={**methods, "Dice": METHODS["Dice"]})
    assert [cell["standing"] for cell in data["cells"]] == ["best", None, "worse"]
    assert data["findings"][0].startswith("INCOMPLETE")
    assert any("of the methods that finished, Demo is best" in line for line in data["findings"])


def test_a_curve_puts_each_condition_at_the_value_in_force(make):
    conditions = {"clean": {}, "few": {"movers": 2}, "many": {"movers": 8}}
    conditions.update(noisy={"disturb_noise_m": 0.2}, noisier={"disturb_noise_m": 0.3})
    methods = {"Demo": {"policy": "demo", "profile": {"disturb_noise_m": 0.1}}}
    _, document = make(episodes=2, worlds=["movers-v1", "clutter-v1"], conditions=conditions, methods=methods)
    places = {
        picture.name: [[place for place, _ in panel.x_ticks] for panel in picture.panels]
        for picture in document.pictures
    }
    assert places["robustness_movers"] == [[2, 5, 8], [0, 2, 8]]
    assert places["robustness_disturb_noise_m"] == [[0.1, 0.2, 0.3]] * 2


def test_in_a_large_study_the_later_runs_of_a_cell_get_brief_pages(make, monkeypatch):
    monkeypatch.setattr(study_specs, "_MOST_FULL_PAGES", 2)
    (cell,) = make(methods={"Mine": METHODS["Mine"]})[0]["cells"]
    pages = [Path(folder, "report.html").read_text() for folder in cell["runs"]]
    assert ['id="player"' in page for page in pages] == [True, False, False]
    assert all("Back to the study" in page for page in pages) and "velodyne-eval report" in pages[1]


def test_a_method_that_replaces_the_studys_robot_is_pointed_out(make):
    methods = {"Demo": METHODS["Demo"], "Dice": METHODS["Dice"]}
    assert "same robot" not in str(make(episodes=2, profile={"lidar_beams": 180}, methods=methods)[0]["notices"])
    methods["Demo"] = {"policy": "demo", "profile": {"lidar_beams": 90}}
    data, _ = make(episodes=2, profile={"lidar_beams": 180}, methods=methods)
    assert "did not drive the same robot: they differ in lidar_beams." in str(data["notices"])


@pytest.mark.parametrize(("most_full_pages", "is_replayed"), [(1, True), (0, False)])
def test_only_a_small_study_replays_its_collisions(make, monkeypatch, most_full_pages, is_replayed):
    monkeypatch.setattr(study_specs, "_MOST_FULL_PAGES", most_full_pages)
    (cell,) = make(methods={"Dice": METHODS["Dice"]})[0]["cells"]
    record = json.loads(Path(cell["runs"][0], "run.json").read_text())
    assert record["summary"]["collision"] and bool(record.get("near_misses")) == is_replayed
