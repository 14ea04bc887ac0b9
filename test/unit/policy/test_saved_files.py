"""State dicts as people save them, and what the loader claims about those that do not fit."""

import argparse
import collections
import io
import json
import pickle
import re
import zipfile

import numpy as np
import pytest
import torch
import yaml
from support import random_tensors, save

from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.jobs.rank import checkpoint_files
from velodyne_eval.policy import torch_file
from velodyne_eval.policy.actor import TorchActor
from velodyne_eval.policy.architecture import chain_shapes, require_inputs
from velodyne_eval.policy.loader import admit
from velodyne_eval.task.key_groups import MAX_HISTORY
from velodyne_eval.task.profile import REFERENCE, Profile

SMALL = Profile(actor_layers=["0", "2"], hidden_widths=[4])
CONTAINERS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
TYPE_NAMES = {torch.float32: "F32", torch.float64: "F64", torch.float16: "F16", torch.int64: "I64"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.pth"


def chain(*widths, names=("0", "2")):
    return random_tensors(chain_shapes(list(widths), names))


def rejection(path, profile=SMALL):
    with pytest.raises(CheckpointRejected) as refusal:
        admit(path, profile)
    return str(refusal.value).replace(str(path), "")


def printed_keys(message):
    return yaml.safe_load("\n".join(line for line in message.splitlines() if line.startswith("  "))) or {}


def assert_same(checkpoint, tensors):
    assert len(checkpoint.weights) == len(tensors)
    for found, tensor in zip(checkpoint.weights.values(), tensors.values()):
        assert np.array_equal(found, tensor.float().tolist())


def safetensors_bytes(tensors, **changes):
    index = {"__metadata__": {"format": "pt"}}
    values = b""
    for key in sorted(tensors):
        data = tensors[key].numpy().tobytes()
        offsets = [len(values), len(values) + len(data)]
        fields = {"dtype": TYPE_NAMES[tensors[key].dtype], "shape": list(tensors[key].shape), "data_offsets": offsets}
        index[key] = {**fields, **changes}
        values += data
    text = json.dumps(index).encode()
    text += b" " * ((0x80 - len(text)) % 256)  # The file then begins as a pickle does.
    return len(text).to_bytes(8, "little") + text + values


def test_a_file_from_python_2_has_torchs_values(material):
    path = material / "cases" / "python2_actor.pth"
    assert_same(admit(path, SMALL), torch.load(path))


def test_python_2s_text_may_hold_any_bytes(path):
    data = save({"actor": chain(24, 4, 2), "raw": "abc"}, path, _use_new_zipfile_serialization=False).read_bytes()
    as_python_2 = data.replace(b"X\x03\0\0\0abc", b"U\x03\xff\x80\xfe").replace(b"X\x05\0\0\0actor", b"U\x05actor")
    path.write_bytes(as_python_2)
    assert_same(admit(path, SMALL.changed(actor_entry="actor")), chain(24, 4, 2))


@CONTAINERS
def test_the_negative_bit_gives_torchs_sign(path, zipped):
    tensors = chain(24, 4, 2)
    tensors["2.bias"] = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    save(tensors, path, _use_new_zipfile_serialization=zipped)
    assert_same(admit(path, SMALL), torch.load(path))


@CONTAINERS
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_all_but_the_actors_entry_is_inert(path, zipped, protocol):
    model = torch.nn.Sequential(torch.nn.Linear(24, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    model(torch.ones(24)).sum().backward()
    moments = {0: {"step": torch.tensor(1.0), "exp_avg": model[0].weight.grad}}
    content = {
        "optimizer": {"state": moments, "param_groups": [{"lr": 0.1, "params": [0]}]},
        "model": model,
        "nets": {"actor": model.state_dict(), "q": chain(26, 4, 1)},
        "args": argparse.Namespace(folder=path.parent, device=torch.device("cpu"), kind=torch.float32),
        "numbers": [np.float64(1), np.zeros(200_000), {1}, frozenset([2]), b"\xff", range(3), np.random.RandomState(0)],
        "holders": [collections.deque([1, 2]), collections.defaultdict(list, a=[1]), collections.Counter("ab")],
        "random": torch.get_rng_state(),
    }
    save(content, path, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    keys = printed_keys(rejection(path, REFERENCE))
    assert keys == {"actor_entry": "nets.actor", "actor_layers": ["0", "2"], "hidden_widths": [4]}
    assert_same(admit(path, Profile(**keys)), model.state_dict())
    assert re.search(r"Sequential.*state_dict\(\)", rejection(path, SMALL.changed(actor_entry="model")))
    assert "actor_entry: nets.actor" in rejection(path, SMALL.changed(actor_entry="nets"))
    assert re.search("no entry actr.*nets.actor", rejection(path, SMALL.changed(actor_entry="actr")))


@CONTAINERS
def test_a_whole_model_is_refused_with_its_remedy(path, zipped):
    save(torch.nn.Linear(24, 2), path, _use_new_zipfile_serialization=zipped)
    assert re.search(r"non-tensor object.*Linear.*state_dict\(\)", rejection(path))


def test_every_entry_that_could_be_the_actor_is_offered(path):
    save({"actor": chain(24, 4, 2), "target": chain(48, 4, 2), "critic": chain(24, 4, 2)}, path)
    assert re.findall("actor_entry: (.*)", rejection(path)) == ["actor", "target"]
    save([chain(26, 4, 1), chain(24, 4, 2)], path)
    assert_same(admit(path, SMALL.changed(**printed_keys(rejection(path)))), chain(24, 4, 2))
    assert "Remove `actor_entry`" in rejection(save(chain(24, 4, 2), path), SMALL.changed(actor_entry="actor"))


def test_an_index_of_too_many_items_is_refused(path, monkeypatch):
    monkeypatch.setattr(torch_file, "_MAX_OPCODES", 1000)
    assert "over 1,000 items" in rejection(save({"returns": [0.5] * 1000}, path))


@pytest.mark.parametrize(("outputs", "chosen"), [(4, [0, 1]), (4, [3, 1]), (1, [0, 0])])
def test_action_outputs_choose_rows_of_the_last_layer(path, outputs, chosen):
    tensors = chain(24, 4, outputs)
    found = admit(save(tensors, path), SMALL.changed(action_outputs=chosen))
    assert_same(found, {**tensors, "2.weight": tensors["2.weight"][chosen], "2.bias": tensors["2.bias"][chosen]})


@pytest.mark.parametrize(
    ("outputs", "keys", "cause"),
    [
        (4, {}, r"has 4 outputs.*takes 2.*`action_outputs: \[0, 1\]`.*`action: discrete`.* 4 rows"),
        (1, {}, r"has 1 output,.*`action_outputs: \[0, 0\]`"),
        (4, {"action_outputs": [0, 4]}, "has 4 outputs.*names output 4"),
        (4, {"action": "discrete", "action_table": [[0, 0]] * 3}, "has 4 outputs.*has 3 rows"),
    ],
)
def test_outputs_that_do_not_fit_get_both_numbers(path, outputs, keys, cause):
    message = rejection(save(chain(24, 4, outputs), path), SMALL.changed(**keys))
    assert re.search(cause, message) and not printed_keys(message)


def test_the_recorded_cases(material):
    cases = material / "cases"
    assert printed_keys(rejection(cases / "checkpoint_dict.pth")) == {"actor_entry": "actor"}
    assert "entry actor" in admit(cases / "checkpoint_dict.pth", SMALL.changed(actor_entry="actor")).description
    network = admit(cases / "joint_head.pth", SMALL.changed(action_outputs=[0, 1])).network
    assert TorchActor(network).act(np.ones((1, 24), np.float32))[0] == pytest.approx([0.762, 0], abs=1e-3)
    assert "Keras" in rejection(cases / "keras_signature.h5")


def test_only_what_the_shapes_prove_is_printed_as_a_line(path):
    message = rejection(save(chain(48, 4, 2), path), REFERENCE)
    assert printed_keys(message) == {"actor_layers": ["0", "2"], "hidden_widths": [4]}
    assert re.search("48 inputs.* 24.*`bins: 44`; `history: 2`; `history: 3` with `bins: 12`.*--steps FILE", message)
    assert "do not prove this order" in rejection(save(chain(24, 4, 4, 4, 2, names="abcd"), path))
    assert "do not prove this order" not in rejection(save(chain(24, 4, 4, 2, names="abc"), path))


@pytest.mark.parametrize("keys", [{}, {"history": 3}, {"state": ["bins", "mirrored_bins", "yaw"]}, {"state": ["yaw"]}])
@pytest.mark.parametrize("inputs", [3, 30, 48])
def test_the_readings_are_exactly_those_that_fit(keys, inputs):
    profile = Profile(**keys)
    with pytest.raises(CheckpointRejected, match=f"{inputs} inputs, but the state has {profile.state_size}") as refusal:
        require_inputs(inputs, profile)
    readings = str(refusal.value).partition("fit: ")[2].split("; ")[:-1]
    fitted = [profile.changed(**dict(re.findall(r"`(\w+): (\d+)`", reading))) for reading in readings]
    sizes = [
        (history, bins)
        for history in range(1, MAX_HISTORY + 1)
        for bins in (range(1, inputs) if "bins" in profile.parts else [profile.bins])
        if profile.model_copy(update={"history": history, "bins": bins}).state_size == inputs
    ]
    assert sorted((found.history, found.bins) for found in fitted) == sizes


@pytest.mark.parametrize("kind", [torch.float16, torch.float32, torch.float64])
def test_a_safetensors_file_is_a_state_dict_in_any_order(tmp_path, kind):
    tensors = {key: value.to(kind) for key, value in chain(24, 5, 5, 2, names=["stem", "body", "action"]).items()}
    path = tmp_path / "a.safetensors"
    path.write_bytes(safetensors_bytes(tensors))
    found = admit(path, Profile(**printed_keys(rejection(path, REFERENCE))))
    assert_same(found, tensors)
    assert found.is_state_dict and checkpoint_files(tmp_path) == [path]


def test_what_the_safetensors_library_writes_is_read(path):
    library = pytest.importorskip("safetensors.torch")
    tensors = {key: value.bfloat16() for key, value in chain(24, 4, 2).items()}
    library.save_file(tensors, str(path))
    assert_same(admit(path, SMALL), tensors)


def test_a_damaged_safetensors_file_is_corrupt(path):
    whole = safetensors_bytes(chain(24, 4, 2))
    changes = [{"shape": [10**12]}, {"shape": [-1]}, {"data_offsets": [0, 16]}, {"data_offsets": []}, {"dtype": None}]
    altered = [safetensors_bytes(chain(24, 4, 2), **change) for change in changes]
    for data in [whole[:-1], whole[:50], whole + b"\0", whole.replace(b":", b";", 1), *altered]:
        path.write_bytes(data)
        assert "corrupt" in rejection(path)
    path.write_bytes(safetensors_bytes({key: value.long() for key, value in chain(24, 4, 2).items()}))
    assert "I64, expected floating-point" in rejection(path)


def zip_of(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name in names:
            file.writestr(name, b"")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "named"),
    [
        ("a.h5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("a.keras", zip_of("config.json", "model.weights.h5"), "Keras"),
        ("saved_model.pb", b"\x08\x01", "SavedModel"),
        ("a.pb", b"\x0a\x01", "TensorFlow graph"),
        ("a.ckpt.data-00000-of-00001", b"\x01", "TensorFlow checkpoint"),
        ("a.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("a.zip", zip_of("data", "parameters", "parameter_list"), "Stable-Baselines 2"),
        ("a.npz", zip_of("w.npy"), "numpy"),
        ("a.npy", b"\x93NUMPY\x01\0", "numpy"),
        ("a.pth", pickle.dumps({}), "plain pickle"),
        ("a.pkl", pickle.dumps({}, 0), "plain pickle"),
        ("a.txt", b"weights", "no format that we know"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named_with_the_way_to_onnx(tmp_path, name, data, named):
    (tmp_path / name).write_bytes(data)
    message = rejection(tmp_path / name)
    assert named in message and "ONNX" in message and "corrupt" not in message
    if name == "saved_model.pb":
        assert rejection(tmp_path) == message
