import json
from pathlib import Path

import pytest
from sdf_text import include, room, save_world

from velodyne_eval.errors import InputError
from velodyne_eval.task.sampling import sample_scenarios
from velodyne_eval.task.scenario_file import load_scenarios, parse_scenario
from velodyne_eval.task.task import Task

ENTRY = "{start: [0.0, 0.1, 1.57], goal: [0.5, 3.0], boxes: [[4.0, 1.0]]}"
CLEAN = f"scenarios:\n  - {ENTRY}\n"
AS_JSON = json.dumps({"scenarios": [{"start": [0, 0.1, 1.57], "goal": [0.5, 3], "boxes": [[4, 1]]}]}, indent="\t")


def load(folder, task, text, encoding="utf-8"):
    (folder / "mes scénarios.yaml").write_bytes(text.encode(encoding))
    return load_scenarios(folder / "mes scénarios.yaml", task).listed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", [CLEAN.replace("0.1", "1e-1"), "# é\r\n---\r\n" + CLEAN.replace("\n", "\r\n"), AS_JSON]
)
def test_files_as_people_save_them(tmp_path, task, text, encoding):
    (scenario,) = load(tmp_path, task, text, encoding)
    assert (scenario.start, scenario.goal, scenario.boxes) == ((0, 0.1, 1.57), (0.5, 3), ((4, 1),))
    assert scenario.shortest_path_m == pytest.approx((0.5**2 + 2.9**2) ** 0.5 - 0.3)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{start: [5.4, 0, 0], goal: [0, 0]}", "scenario 1 .* starts with the robot inside"),
        ("{start: [5.25, 0, 0], goal: [0, 0]}", "scenario 1 .* starts with the robot inside"),
        ("{start: [0, 0, 0], goal: [1, 0], boxes: [[0.3, 0]]}", "scenario 1 .* starts with the robot inside"),
        ("{start: [0, 0, 0], goal: [0, 4]}", "scenario 1 .* goal inside"),
        ("{start: [0, 0, 0], goal: [2.75, 2.6]}", "scenario 1 .* cannot reach"),
        ("{start: [0, 0, 0], goal: [9, 9]}", "scenario 1 .* cannot reach"),
        ("{start: [0, 0, 0], goal: [1, 0], boxes: [[5.4, 0]]}", "scenario 1 .* puts a box inside"),
        ("{start: [0, 0, 90], goal: [1, 0]}", "scenario 1 .* radians"),
        ("{start: [0, 0, 0], goal: [1e9, 0]}", "scenario 1 .* beyond 10,000"),
        ("{start: [0, 0, 0], goal: [1, 0], boxes: [&b [3, 1], *b, *b, *b, *b]}", "scenario 1 .* more boxes"),
        ("{start: [0, 0], goal: [1, 0]}", r"scenarios\[1\].start .* Expected \[x, y, yaw\]"),
        ("{start: [0, 0, 0], goal: [1,5, 0]}", r"scenarios\[1\].goal .* Expected \[x, y\]"),
        ("{start: [0, 0, nan], goal: [1, 0]}", ".* finite"),
        ("{start: [0, 0, 0], gaol: [1, 0]}", "unknown key .* Did you mean goal"),
        ("{start: [0, 0, 0]}", r"scenarios\[1\].goal is missing"),
    ],
)
def test_a_bad_entry_is_refused_by_number_and_line(tmp_path, task, entry, message):
    with pytest.raises(InputError, match=f"line 3: {message}"):
        load(tmp_path, task, f"{CLEAN}  - {entry}\n")


def test_a_goal_at_the_start_is_legal_and_unlisted_boxes_stay(task):
    scenario = parse_scenario({"start": (0, 0, 0), "goal": (0, 0), "boxes": [(1, 1)]}, task)
    assert scenario.shortest_path_m == 0
    assert task.box_poses([scenario])[0, :2].tolist() == [[1, 1, 0], [0.0064, -3.9626, 0]]


@pytest.mark.parametrize(("world", "name"), [("reference-v1", "a b.yaml"), ("dead-ends-v1", "new/a.json")])
def test_a_written_set_reads_back_identically(cli, world, name):
    done = cli("scenarios", "--world", world, "--episodes", 150, "--output", name, "--json")
    result = json.loads(done.out)
    task = Task.load(world)
    assert list(load_scenarios(Path(name), task).listed) == sample_scenarios(task, 0, range(150))
    assert Path(result["map"]).read_bytes().startswith(b"\x89PNG")
    if name.endswith("json"):
        assert len(json.loads(Path(name).read_text())["scenarios"]) == 150


@pytest.mark.parametrize("name", ["scenarios.yaml", "scenarios.png"])
def test_nothing_is_replaced_unasked(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    refused = cli("scenarios")
    assert refused.code == 2
    assert "--force" in refused.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_partly_modelled_world_needs_consent(cli, tmp_path):
    path = save_world(tmp_path, room("room", 3), include("no_such_shelf")).rename(tmp_path / r"$\oops$.world")
    refused = cli("scenarios", "--world", path)
    assert refused.code == 2
    assert "--accept-unmodelled" in refused.err
    (tmp_path / "scenarios.yaml").write_text("mine")
    done = cli("scenarios", "--world", path, "--accept-unmodelled", "--map", "a.svg", "--force")
    assert done.code == 0
    assert "no_such_shelf" in done.out
    assert "lacks cardboard_box_0" in done.out
    assert len(load_scenarios(tmp_path / "scenarios.yaml", Task.load(path)).listed) == 100


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--episodes", 0, "episodes is '0'"),
        ("--episodes", 100_001, "at most 100,000"),
        ("--map", "a.txt", ".png, .svg, .pdf"),
        ("--output", ".", "expected a file"),
    ],
)
def test_bad_usage_writes_nothing(cli, tmp_path, flag, value, cause):
    refused = cli("scenarios", flag, value)
    assert refused.code == 2
    assert cause in refused.err
    assert list(tmp_path.iterdir()) == []
