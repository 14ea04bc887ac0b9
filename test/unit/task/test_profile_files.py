import json
import os
import re

import pytest
from support import ROOT

from velodyne_eval.errors import InputError
from velodyne_eval.task.profile import GROUPS, REFERENCE, Profile, load_profile
from velodyne_eval.task.task import Task
from velodyne_eval.user_files import YamlFile
from velodyne_eval.world.suite import load_world


def load(folder, content):
    (folder / "p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_profile(folder / "p.yaml")


def test_a_profile_overrides_only_what_it_names(tmp_path):
    profile = load(
        tmp_path, "\ufeffbins: 040 # é\r\nstep_s: 2e-1\r\nscan_type: sensor_msgs/laserscan\r\nrobot_model: no"
    )
    assert profile.overrides() == {"bins": 40, "step_s": 0.2, "scan_type": "LaserScan", "robot_model": "no"}
    assert load(tmp_path, "# nothing yet\n") == REFERENCE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("steering_sing: 1", "Did you mean steering_sign"),
        ("goal_distance: 1", "Did you mean goal_distance_m"),
        ("bins: 30", "bins is given twice"),
        ("step_s: 0,2", "step_s is '0,2'"),
        ("step_s: .nan", "step_s is '.nan'"),
        ("step_s:", "step_s is ''"),
        ("steering_sign: 0", "1 or -1"),
        ("field_of_view_rad: 180", "less than or equal to 6.29"),
        ("linear_range_m_s: [1, 0]", "lowest, highest"),
        ("hidden_widths: [0, 300]", "1 to 4096"),
        ("box_models: crate", "valid list"),
        ("box_models: [a, a]", "only once"),
        ("robot_model: my\xa0robot", "unseen character"),
        ("robot_model: *mine", "no anchor"),
        ("\tstep_s: 1", "not tabs"),
        ("```", "at '```'"),
        ("--- {step_s: 1}", "second document"),
        ("[a]: 1", "plain text"),
        ("a: " + "[" * 1000, "nested more than 16"),
        ("a: [" + "1, " * 100_001 + "]", "more than 100,000 entries"),
        ("x: [&a0 [1], " + "".join(f"&a{i + 1} [{f'*a{i}, ' * 10}], " for i in range(9)) + "]", "5,000,000 values"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=f"p.yaml, line 2: .*{message}"):
        load(tmp_path, f"bins: 20\n{content}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("bins: 20\n# caf\xe9 noir\n".encode("latin-1"), "line 2: .*UTF-8"),
        ("bins:20", "a space after each colon"),
        ("box_models: [r1]", "both the robot_model"),
        ("max_range_m: 0.3", "every step would be a collision"),
    ],
)
def test_faults_of_the_whole_file(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content)


def test_only_a_regular_file_within_the_limit_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "large").write_text("a: 123")
    for name, message in (("pipe", "not a regular file"), ("absent", "does not exist"), ("large", "the limit is 5")):
        with pytest.raises(InputError, match=message):
            YamlFile(tmp_path / name, 5)


def test_a_box_that_the_profile_names_must_exist():
    with pytest.raises(InputError, match="names crate, which reference-v1 lacks"):
        Task(Profile(box_models=["crate"]), load_world(None))


def test_each_key_is_in_one_group_and_keeps_the_place_that_stored_studies_rely_on():
    assert list(Profile.model_fields) == [key for group in GROUPS for key in group.model_fields]
    profile = Profile(step_s=0.2, track_m=0.4, robot_width_m=0.5, steering_sign=1, activation="elu")
    assert list(profile.overrides()) == ["activation", "steering_sign", "robot_width_m", "track_m", "step_s"]


@pytest.mark.parametrize(
    ("key", "value", "changes_task"),
    [
        ("steering_sign", 1, False),
        ("linear_range_m_s", (0, 0.5), False),
        ("angular_range_rad_s", (-2, 2), False),
        ("track_m", 0.4, False),
        ("wheel_acceleration_m_s2", 0, False),
        ("robot_front_m", 0.3, True),
        ("robot_rear_m", 0.3, True),
        ("robot_width_m", 0.3, True),
        ("robot_height_m", 0.3, True),
    ],
)
def test_of_the_robot_only_the_body_changes_the_task(key, value, changes_task):
    profile = Profile(**{key: value})
    assert profile.differences(REFERENCE) == [key]
    assert profile.differences(REFERENCE, task_only=True) == ([key] if changes_task else [])


def test_the_manual_lists_every_key_with_its_default_and_meaning():
    rows = re.findall(r"^\| `(\w+)` \| `(.*)` \| (.*) \|$", (ROOT / "docs/task.md").read_text("utf-8"), re.MULTILINE)
    defaults = REFERENCE.model_dump(mode="json")
    assert {key: (json.loads(default), meaning) for key, default, meaning in rows} == {
        key: (defaults[key], field.description) for key, field in Profile.model_fields.items()
    }
