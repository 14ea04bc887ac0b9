"""Which state dicts the loader admits, and what it says of the others."""

import hashlib
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, random_tensors, save

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.architecture import actor_shapes, critic_shapes
from velodyne_eval.policy.loader import admit, find_actor, vec_normalize_beside
from velodyne_eval.task.profile import REFERENCE, Profile

SMALL = Profile(hidden_widths=(4, 3))
LAYERS = (24, 800), (800, 600), (600, 2)
CONTAINERS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "TD3_velodyne_actor.pth"


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@CONTAINERS
def test_a_good_actor_passes_with_its_hash_and_values(path, zipped):
    tensors = random_tensors()
    found = admit(save(tensors, path, _use_new_zipfile_serialization=zipped))
    assert found.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (found.saved_device, found.critic, found.demo) == ("cpu", "absent", False)
    assert all(np.array_equal(found.weights[key], tensors[key]) for key in tensors)


def test_an_actor_saved_on_a_gpu_loads_on_the_cpu(path):
    data = save(random_tensors(), path, _use_new_zipfile_serialization=False).read_bytes()
    path.write_bytes(data.replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0"))
    assert admit(path).saved_device == "cuda:0"


@CONTAINERS
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_newer_pickle_protocols_load_the_same_values(path, zipped, protocol):
    tensors = random_tensors()
    actor = torch.nn.ModuleDict({f"layer_{i}": torch.nn.Linear(*size) for i, size in enumerate(LAYERS, 1)})
    actor.load_state_dict(tensors)
    found = admit(save(actor.state_dict(), path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol))
    assert found.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert all(np.array_equal(found.weights[key], tensors[key]) for key in tensors)


@pytest.mark.skipif(not hasattr(torch.serialization, "set_crc32_options"), reason="this torch always writes checksums")
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_file_without_checksums_loads(path, protocol):
    torch.serialization.set_crc32_options(False)
    try:
        save(random_tensors(), path, pickle_protocol=protocol)
    finally:
        torch.serialization.set_crc32_options(True)
    assert np.array_equal(admit(path).weights["layer_2.weight"], random_tensors()["layer_2.weight"])


@CONTAINERS
@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float64])
def test_views_parameters_and_other_precisions_have_torchs_values(path, zipped, kind):
    tensors = {key: value.to(kind) for key, value in random_tensors().items()}
    tensors["layer_1.weight"] = torch.nn.Parameter(tensors["layer_1.weight"])
    tensors["layer_2.weight"] = tensors["layer_2.weight"].T.contiguous().T
    tensors["layer_3.weight"] = tensors["layer_2.weight"][3:7:2, 9:609]
    tensors["layer_3.bias"] = tensors["layer_2.bias"][5:7]
    found = admit(save(tensors, path, _use_new_zipfile_serialization=zipped)).weights
    assert all(np.array_equal(found[key], tensors[key].detach().float()) for key in tensors)


def test_public_files_have_torchs_values(material):
    paths = list(material.glob("checkpoints/*/*_actor.pth"))
    assert {"cuda_pair", "legacy_format"} <= {path.parent.name for path in paths}
    for path in paths:
        found = admit(path).weights
        tensors = torch.load(path, map_location="cpu")
        assert all(np.array_equal(found[key], tensors[key]) for key in tensors)


@pytest.mark.parametrize("spelling", ["_orig_mod.{}.{}", "{}._orig_mod.{}", "_orig_mod._orig_mod.{}.{}"])
def test_a_compiled_actor_and_critic_load(path, spelling):
    def compiled(tensors):
        return {spelling.format(*key.split(".")): value for key, value in tensors.items()}

    tensors = random_tensors()
    save(compiled(random_tensors(critic_shapes(REFERENCE))), path.with_name("TD3_velodyne_critic.pth"))
    found = admit(save(compiled(tensors), path))
    assert found.critic == "compatible"
    assert all(np.array_equal(found.weights[key], tensors[key]) for key in tensors)


@CONTAINERS
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_loading_runs_no_code(path, zipped, protocol):
    content = {"layer_1.weight": MakesAFolder(path.parent / "ran")}
    save(content, path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    with pytest.raises(CheckpointRejected, match="mkdir"):
        admit(path)
    assert not (path.parent / "ran").exists()


def changed(**tensors):
    return {**random_tensors(), **{key.replace("__", "."): value for key, value in tensors.items()}}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: [1, 2], "holds a list"),
        (lambda: {"actor": random_tensors(), "epoch": 3}, "actor_entry: actor"),
        (lambda: changed(epoch=3), "non-tensor entries: epoch (int)"),
        (lambda: torch.nn.Linear(2, 2), "non-tensor object"),
        (lambda: {"state": {}, "param_groups": []}, "optimizer"),
        (lambda: changed(log_std=torch.zeros(2)), "extra keys log_std"),
        (lambda: changed(_orig_mod__layer_3__bias=torch.zeros(2)), "extra keys _orig_mod.layer_3.bias"),
        (lambda: {1: torch.zeros(1), "1": torch.zeros(1)}, "keys that are not text"),
        (lambda: dict(list(random_tensors().items())[:-1]), "missing keys layer_3.bias"),
        (lambda: {f"module.{key}": value for key, value in random_tensors().items()}, "DataParallel"),
        (lambda: random_tensors(critic_shapes(REFERENCE)), "holds a critic"),
        (lambda: random_tensors(actor_shapes(Profile(bins=40))), "takes 44 inputs, but the state has 24"),
        (lambda: random_tensors(actor_shapes(SMALL)), "hidden_widths: [4, 3]"),
        (lambda: changed(layer_3__bias=torch.zeros(3)), "No profile fits"),
        (lambda: changed(layer_3__bias=torch.tensor([0, float("nan")])), "non-finite"),
        (lambda: changed(layer_3__bias=torch.tensor([0, 1e300], dtype=torch.float64)), "non-finite"),
        (lambda: changed(layer_3__bias=torch.tensor([0, 1])), "floating-point"),
        (lambda: changed(layer_2__weight=torch.zeros(1).expand(100_000, 100_000)), "100000x100000"),
        (lambda: changed(layer_2__weight=torch.zeros(1).expand(600, 800)), "repeats"),
    ],
)
def test_wrong_content_is_refused_with_its_cause(path, make, cause):
    with pytest.raises(CheckpointRejected) as refusal:
        admit(save(make(), path))
    assert cause in str(refusal.value)


def archive(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members.items():
            file.writestr(f"archive/{name.replace('_', '.')}", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 2009175\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "DOCTYPE"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (tarfile.TarInfo("storages").tobuf() + bytes(1024), "tar archive"),
        (archive(data_pkl=b"", constants_pkl=b""), "TorchScript"),
        (archive(data_pkl=b"", big=bytes(20_000_000)), "unpacks to"),
        (archive(notes=b""), "zip archive of"),
        (archive(data_pkl=b"")[:-9], "cut short"),
        (bytes(1_000_001), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_files_are_refused_before_torch_sees_them(path, data, cause):
    path.write_bytes(data)
    with pytest.raises(CheckpointRejected, match=cause):
        admit(path, load=False, max_bytes=1_000_000)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_regular_file_is_opened(path, make):
    make(path)
    with pytest.raises(CheckpointRejected, match="not a regular file"):
        admit(path)


@given(st.booleans(), st.floats(0, 0.999), st.integers(0, 255), st.booleans(), st.sampled_from([2, 4]))
def test_a_damaged_file_is_refused_or_loads_sound_values(tmp_path_factory, zipped, where, byte, cut, protocol):
    tensors = random_tensors(actor_shapes(SMALL))
    path = tmp_path_factory.mktemp("damaged") / "a.pth"
    save(tensors, path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    data = path.read_bytes()
    at = int(where * len(data))
    path.write_bytes(data[:at] + (b"" if cut else bytes([byte]) + data[at + 1 :]))
    try:
        weights = admit(path, SMALL).weights
    except CheckpointRejected:
        return
    assert not cut
    assert all(np.isfinite(values).all() for values in weights.values())
    assert not zipped or all(np.array_equal(weights[key], tensors[key]) for key in tensors)


def test_a_legacy_file_is_refused_wherever_it_is_cut(path):
    one_layer = Profile(bins=1, hidden_widths=(), actor_layers=["only"])
    data = save(random_tensors(actor_shapes(one_layer)), path, _use_new_zipfile_serialization=False).read_bytes()
    assert admit(path, one_layer).network.widths == [5, 2]
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(CheckpointRejected):
            admit(path, one_layer)


def test_an_empty_storage_in_a_zip_is_refused(path):
    whole = zipfile.ZipFile(io.BytesIO(save(random_tensors(actor_shapes(SMALL)), path).read_bytes()))
    emptied = next(name for name in whole.namelist() if "/data/" in name)
    with zipfile.ZipFile(path, "w") as archive:
        for name in whole.namelist():
            archive.writestr(name, b"" if name == emptied else whole.read(name))
    with pytest.raises(CheckpointRejected, match="empty"):
        admit(path, SMALL)


def test_the_critic_is_reported_apart(path):
    save(random_tensors(), path)
    critic = path.with_name("TD3_velodyne_critic.pth")
    for content, state in ((None, "absent"), (random_tensors(), "incompatible")):
        if content:
            save(content, critic)
        assert (admit(path).critic, admit(path).actor_only) == (state, True)
        with pytest.raises(CheckpointRejected, match=f"required, but it is {state}"):
            admit(path, require_critic=True)
    save(random_tensors(critic_shapes(REFERENCE)), critic)
    assert admit(path, require_critic=True).critic == "compatible"
    path.unlink()
    with pytest.raises(CheckpointRejected, match="only the critic"):
        find_actor(path.parent, "TD3_velodyne")


def test_check_says_what_it_read_and_what_it_did_not(cli, path):
    data = save(random_tensors(), path).read_bytes()
    assert cli("check", "--load-path", path, "--load-state-dict").out.splitlines()[:-1] == [
        f"Actor    {path}",
        f"File     {len(data):,} bytes, zip container",
        f"SHA-256  {hashlib.sha256(data).hexdigest()}",
        "Network  24 > 800 > 600 > 2, activation relu (assumed: a state dict does not store it), "
        "output tanh (assumed); its action is assumed to be 2 values in [-1, 1], "
        "mapped onto 0 to 1 m/s and -1 to 1 rad/s",
        "Tensors  all finite; saved on cpu, loaded on cpu",
        "Critic   absent: There is no TD3_velodyne_critic.pth. A run would be actor-only.",
    ]
    unread = cli("check", "--load-path", path).out
    assert "No tensor was read" in unread and "Tensors" not in unread


@pytest.mark.parametrize(
    ("name", "statistics"),
    [("rl_64_steps.zip", "rl_vecnormalize_64_steps.pkl"), ("best.zip", "best_vecnormalize.pkl")],
)
def test_statistics_are_found_by_the_zips_name(tmp_path, name, statistics):
    (tmp_path / "rl_vecnormalize_128_steps.pkl").touch()
    assert vec_normalize_beside(tmp_path / name) is None
    (tmp_path / statistics).touch()
    assert vec_normalize_beside(tmp_path / name) == tmp_path / statistics


def test_a_wrong_name_lists_the_others_and_guesses_none(cli, tmp_path):
    save(random_tensors(), tmp_path / "td3_velodyne_actor.pth")
    result = cli("check", "--model-dir", ".")
    assert result.code == 3
    assert "names there: td3_velodyne." in result.err
    assert "compatibility only" in cli("check", "--model-dir", ".", "--name", "td3_velodyne").out


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["check", "--model-dir", "."]])
@pytest.mark.slow
def test_help_and_a_plain_check_import_neither_torch_nor_numba(path, words):
    save({"not": "an actor"}, path)
    command = [sys.executable, "-X", "importtime", "-m", "velodyne_eval", *words]
    result = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numba"}


@pytest.mark.slow
def test_the_aliases_run_their_commands(tmp_path):
    def alias(name, *words):
        return subprocess.run([sys.executable, ROOT / "scripts" / name, *words], capture_output=True, cwd=tmp_path)

    rejected = alias("check_policy_artifacts.py", "--model-dir", ".")
    assert rejected.returncode == 3 and b"has no TD3_velodyne_actor.pth" in rejected.stderr
    assert b"[1.0, 0.0]" in alias("validate_navigation_contract.py", "validate-action", "1", "0").stdout


def test_real_checkpoints(cli, material):
    for name, container, device in (("cuda_pair", "zip", "cuda:0"), ("legacy_format", "legacy", "cpu")):
        result = cli("check", "--model-dir", material / "checkpoints" / name, "--load-state-dict", "--json")
        report = json.loads(result.out)
        assert (report["ok"], report["container"], report["saved_device"]) == (True, container, device)
    causes = {"gru": "LSTM", "hidden_400_300": "[400, 300]", "inputs_26": "bins: 22", "inputs_44": "bins: 40"}
    causes.update(optimizer_state="optimizer", sac="mean_linear", wrapped_dict="non-tensor")
    for name, cause in causes.items():
        (file,) = (material / "checkpoints" / "near_misses" / name).iterdir()
        result = cli("check", "--load-path", file, "--load-state-dict")
        assert (result.code, cause in result.err.partition(".pth")[2]) == (3, True)
