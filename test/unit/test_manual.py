"""The manual and the launch file agree with the product."""

import importlib
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT, read_run

import velodyne_eval
from velodyne_eval import __version__
from velodyne_eval.cli.main import COMMANDS
from velodyne_eval.config.settings import LAUNCH_ARGUMENTS, Settings, flag
from velodyne_eval.data import DEMO_DIR, WORLDS_DIR
from velodyne_eval.rollout.metrics import METRICS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    blocks = re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.S)
    lines = [shlex.split(line, comments=True) for block in blocks for line in block.replace("\\\n", "").splitlines()]
    return [words[1:] for words in lines if words[:1] == ["velodyne-eval"]]


def test_the_launch_file_declares_and_passes_on_every_setting():
    launch = ElementTree.parse(ROOT / "launch" / "evaluate.launch")
    declared = {arg.get("name"): arg for arg in launch.findall("arg")}
    passed = {env.get("name"): env.get("value") for env in launch.iter("env")}
    assert tuple(declared) == LAUNCH_ARGUMENTS
    for name, arg in declared.items():
        assert arg.get("doc").startswith(Settings.model_fields[name].description)
        assert passed[f"VELODYNE_EVAL_ARG_{name}"] == f"$(arg {name})"


def test_the_manual_gives_every_setting_with_its_default():
    rows = re.findall(r"^\|[^|]*\| `(--\S+)` \|([^|]*)\| (.*) \|$", (ROOT / "docs/command-line.md").read_text(), re.M)
    assert [row[0] for row in rows] == [flag(name) for name in Settings.model_fields]
    for (name, field), (_, default, meaning) in zip(Settings.model_fields.items(), rows):
        assert meaning == field.description
        if name != "simulator":  # Its meaning says its two defaults.
            assert getattr(Settings(**{name: default.strip() or None}), name) == field.default


@pytest.mark.parametrize(("page", "names"), [("metrics.md", METRICS), ("command-line.md", COMMANDS)])
def test_the_manual_has_a_row_for_every_metric_and_command(page, names):
    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", (ROOT / "docs" / page).read_text(), re.M))
    assert [name for name in names if f"`{name}`" not in first_cells] == []


def test_the_help_gives_the_simulator_that_run_takes(cli):
    assert "run takes builtin" in " ".join(cli("run", "--help").out.split())
    assert cli("run", "--episodes=1", "--no-report", "--output=run").code == 0
    assert read_run("run")[0]["settings"]["simulator"] == "builtin"


def test_the_package_and_the_manifest_have_one_version():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == __version__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_launch_arguments_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for name in re.findall(r"(\w+):=", page.read_text()):
        assert name in (*LAUNCH_ARGUMENTS, "real_time_factor", "stale_timeout", "open_floor", "NAME", "only")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(cli, page):
    """Those that need the user's Gazebo are in `console` blocks."""
    shutil.copytree(DEMO_DIR, "pytorch_models")
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(WORLDS_DIR / "clutter-v1.world", "my.world")
    Path("profile.yaml").write_text("steering_sign: 1")
    study = Path("examples/study.yaml")
    study.write_text(study.read_text().replace("episodes: 200", "episodes: 20"))
    needs_all_episodes = any({"--episode", "--min-success"} & set(words) for words in commands(page))
    for words in commands(page):
        if not needs_all_episodes:
            words = ["120" if word == "1000" else word for word in words]
        result = cli(*words)
        assert result.code == 0, (words, result.err)


def test_the_public_names_are_at_their_paths():
    table = (ROOT / "docs/architecture.md").read_text().split("## Public names")[1].split("\n## ")[0]
    rows = [[re.findall(r"`([\w.]+)`", cell) for cell in line.split("|")[1:3]] for line in table.splitlines()[7:]]
    assert len(rows) >= 6
    for paths, names in rows:
        modules = [importlib.import_module(f"velodyne_eval.{path}") for path in paths] or [velodyne_eval]
        assert [name for name in names if not any(hasattr(module, name) for module in modules)] == []
