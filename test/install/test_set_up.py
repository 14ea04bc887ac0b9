"""What the scripts ask apt and pip for, and what they say. Those two are stand-ins, so that nothing is fetched."""

import subprocess
import sys

import pytest
from support import ONLY_PYTHON_MESSAGES, ROOT

PIP = """
import os, sys
print("pip", *sys.argv[1:], file=open("asked", "a"))
if sys.argv[1] == "index":
    print("Available versions:", os.environ.get("TORCH_VERSIONS", "2.13.0+cpu"))
sys.exit("dependencies" in str(sys.argv) and "TORCH_VERSIONS" in os.environ)
"""
LAUNCHER = """
import sys
if "talk:=true" in sys.argv:
    for stream in (sys.stdout, sys.stderr):
        print("More than a pipe holds.\\n" * 20_000, file=stream, flush=True)
    sys.exit(3)
"""
STAND_INS = {
    "pip.py": PIP,  # `python -m` looks in the current folder first.
    "venv.py": "import os, sys; os.execl(sys.executable, sys.executable, '-Imvenv', '--without-pip', *sys.argv[1:])",
    "torch.py": "raise ImportError",
    "velodyne_eval/__init__.py": "",
    "velodyne_eval/ros/warm_up.py": "print('compile', file=open('asked', 'a'))",
    "velodyne_eval/ros/launcher.py": LAUNCHER,
    "bin/dpkg-query": "#!/bin/sh\n",
    "bin/apt-get": '#!/bin/sh\necho apt-get "$@" >>asked\n',
    "bin/sudo": '#!/bin/sh\n[ "$1" = -v ] || exec "$@"\n',
    "bin/uname": '#!/bin/sh\n[ "$1" = -m ] && echo x86_64 || exec /bin/uname "$@"\n',
}


@pytest.fixture
def script(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run(name, *words, piped="", **environment):
        (tmp_path / "asked").write_text("")
        environment = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "VELODYNE_EVAL_BUILD": "build", **environment}
        environment.update(ONLY_PYTHON_MESSAGES)
        command = ["bash", "-o", "pipefail", "-c", f'"$@" {piped}', "-", ROOT / "scripts" / name, *words]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return result.returncode, result.stderr, (tmp_path / "asked").read_text()

    return run


def test_a_job_gets_only_its_needs_and_a_shell_adds_the_rest_once(script, tmp_path):
    code, said, asked = script("evaluate", "talk:=true", piped="2>&1 | head -1")
    assert (code, said) == (3, "")  # Set-up and the job both outlast the reader.
    assert "roslaunch" in asked and "pip install" in asked and "compile" in asked
    assert "rostest" not in asked and "[" not in asked
    assert str(ROOT) not in asked.split()  # pip would write there.
    code, said, asked = script("shell", "true")
    assert code == 0, said
    assert "rostest" in asked and "[bags,benchmark,dask,onnx,test,train]" in asked and "compile" not in asked
    for words in (["evaluate"], ["shell", "true"]):
        code, said, asked = script(*words)
        assert (code, "pip" in asked, "compile" in asked) == (0, False, False)
    code, said, _ = script("evaluate", "talk:=true", piped="| head -1")
    assert (code, set(said.splitlines()[-20_001:])) == (3, {"More than a pipe holds.", ""})

    (stamp,) = tmp_path.glob("build/workspace-*/stamp-kernels")
    stamp.write_text("the digest of other kernels")
    code, said, asked = script("evaluate")
    assert (code, "pip" in asked, "building" in said, "compile" in asked) == (0, False, False, True)


def test_only_a_cuda_build_is_announced(script):
    for versions, cuda in (("2.13.0, 2.12.0+cpu", True), ("2.13.0+cpu, 2.13.0", False), ("2.13.0+cu130, 2.13.0", True)):
        code, said, _ = script("evaluate", TORCH_VERSIONS=versions)  # The fetch fails, so this was said before it.
        assert (code, "about 3 GB" in said, "PIP_EXTRA_INDEX_URL" in said) == (4, cuda, cuda), said


def test_an_old_python_is_refused_before_anything_is_installed(script, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 7, 0)")
    code, said, asked = script("evaluate", PYTHONPATH=str(tmp_path))
    assert (code, asked) == (4, "")
    assert "Python 3.7; expected 3.8 or later" in said


@pytest.mark.parametrize("minor", [8, 13, 14])
def test_a_newer_python_is_accepted(script, tmp_path, minor):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.version_info = (3, {minor}, 0)")
    _, said, _ = script("evaluate", PYTHONPATH=str(tmp_path), VELODYNE_EVAL_BUILD="pip.py/build")
    assert said.startswith("set-up: cannot write")  # That is the check after the one of Python.


def test_a_build_folder_that_cannot_be_made_says_what_to_set(script):
    code, said, asked = script("evaluate", VELODYNE_EVAL_BUILD="pip.py/build")
    assert (code, asked) == (4, "")
    assert "set VELODYNE_EVAL_BUILD" in said


def test_skips_are_counted_over_stages_with_their_reasons(tmp_path):
    results = tmp_path / "results"
    (tmp_path / "test_a.py").write_text("import pytest\npytest.importorskip('absent', reason='it is an extra')")
    (tmp_path / "test_b.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', range(3))\ndef test(n):\n    if n: pytest.skip('no GPU')"
    )
    for name in ("unit.xml", "ros.one.xml"):
        subprocess.run([sys.executable, "-m", "pytest", f"--junitxml={results / name}"], cwd=tmp_path, check=True)
    (results / "oldest.skipped").write_text("no micromamba\n")
    lines = subprocess.check_output([sys.executable, ROOT / "test/count_skips.py", results], text=True).splitlines()
    assert [line.strip() for line in lines] == [
        "== 7 skipped",
        "1 in oldest: no micromamba",
        "1 in ros: a whole file: it is an extra",
        "2 in ros: no GPU",
        "1 in unit: a whole file: it is an extra",
        "2 in unit: no GPU",
    ]
