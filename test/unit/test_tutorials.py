"""The tutorials are followed as they are written, and each command must print what they show."""

import re
import shlex
import shutil
import subprocess

import pytest
from support import ROOT


def steps(page):
    """Return each command of the `shell-session` blocks, with the lines that are shown below it."""
    text = "".join(re.findall(r"```shell-session\n(.*?)```", page.read_text("utf-8"), re.S)).replace("\\\n", "")
    return [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.M)[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tutorial.md", "tutorial-ci.md"])
def test_each_command_prints_what_is_shown(cli, name):
    shutil.copytree(ROOT / "examples" / "tutorial", ".", dirs_exist_ok=True)
    code = 0
    assert len(steps(ROOT / "docs" / name)) > 10
    for command, *shown in steps(ROOT / "docs" / name):
        if command.startswith("velodyne-eval"):
            result = cli(*shlex.split(command)[1:])
            code, printed = result.code, result.out + result.err
        else:
            printed = subprocess.check_output(command.replace("$?", str(code)), shell=True, text=True)
        lines = iter(printed.splitlines())
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, each) for each in lines), f"{command}\nlacks {line}\n{printed}"
