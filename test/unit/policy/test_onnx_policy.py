"""ONNX graphs, built node by node: their kinds of action, their batches and their recurrent state."""

import pickle

import numpy as np
import pytest

from velodyne_eval import load_actor
from velodyne_eval.errors import CheckpointRejected
from velodyne_eval.policy.loader import admit
from velodyne_eval.task.actions import to_commands
from velodyne_eval.task.profile import Profile

onnx = pytest.importorskip("onnx", reason="onnx is not installed")
pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
node = onnx.helper.make_node
RANDOM = np.random.default_rng(0)
STATES = RANDOM.uniform(-1, 6, (70, 24)).astype(np.float32)
WEIGHTS = RANDOM.normal(0, 0.1, (24, 4)).astype(np.float32)
SUMS = STATES @ WEIGHTS
TABLE = [(0.1, 0), (0.2, 1), (0.3, -1), (0, 0)]


@pytest.fixture
def graph(tmp_path):
    """Write a graph in which `sums` is a linear layer of the state."""

    def write(nodes=(), outputs=("sums",), width=2, rows="rows", inputs=(), **constants):
        shapes = {"state": [rows, 24], **dict(inputs)}
        constants["weights"] = WEIGHTS[:, :width]
        body = onnx.helper.make_graph(
            [node("MatMul", ["state", "weights"], ["sums"]), *nodes],
            "policy",
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
            [onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()],
        )
        model = onnx.helper.make_model(body, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 15)])
        onnx.save(model, tmp_path / "a.onnx")
        return tmp_path / "a.onnx"

    return write


@pytest.mark.parametrize(
    ("keys", "width", "expected"),
    [
        ({}, 2, SUMS[:, :2].clip(-1, 1)),
        ({"action": "command"}, 2, SUMS[:, :2]),
        ({"output": ("sigmoid", "tanh")}, 2, SUMS[:, :2].clip((0, -1), 1)),
        ({"action_outputs": (3, 1)}, 4, SUMS[:, [3, 1]].clip(-1, 1)),
        ({"action": "discrete", "action_table": TABLE}, 4, SUMS.argmax(1)[:, None]),
    ],
)
def test_the_action_is_the_profiles(graph, keys, width, expected):
    checkpoint = admit(graph(width=width), Profile(**keys))
    assert checkpoint.policy.act(STATES) == pytest.approx(expected, abs=1e-5)
    assert "its action is assumed to be" in checkpoint.description
    assert "row by row" not in checkpoint.description
    assert ("well outside" in checkpoint.description) == ("action" not in keys)


def test_an_integer_output_is_a_row_of_the_table(graph):
    path = graph([node("ArgMax", ["sums"], ["row"], axis=1, keepdims=0)], ["row"], width=4)
    policy = load_actor(path, Profile(action="discrete", action_table=TABLE))
    assert np.array_equal(policy.predict(STATES)[0], SUMS.argmax(1))
    with pytest.raises(CheckpointRejected, match=r"row [23], .* has 2 rows"):
        admit(path, Profile(action="discrete", action_table=TABLE[:2]))
    with pytest.raises(CheckpointRejected, match=r"sums of 4, .* the 3 rows"):
        admit(graph(width=4), Profile(action="discrete", action_table=TABLE[:3]))


def test_a_graph_that_mixes_rows_or_fails_on_a_batch_is_run_row_by_row(graph):
    mixing = [node("ReduceMean", ["sums"], ["mean"], axes=[0]), node("Max", ["sums", "mean"], ["out"])]
    failing = [node("Reshape", ["sums", "shape"], ["out"])]
    for nodes in (mixing, failing):
        checkpoint = admit(graph(nodes, ["out"], shape=[1, 2]), Profile(action="command"))
        assert "row by row" in checkpoint.description
        assert checkpoint.policy.act(STATES) == pytest.approx(SUMS[:, :2], abs=1e-5)
    with pytest.raises(CheckpointRejected, match="7 rows at once"):
        admit(graph(mixing, ["out"], rows=7))


def test_dropout_is_refused_only_in_training_mode(graph):
    nodes = [node("Dropout", ["sums", "ratio", "training"], ["out"])]
    admit(graph(nodes, ["out"], ratio=np.float32(0.5), training=False))
    with pytest.raises(CheckpointRejected, match="Dropout in training mode"):
        admit(graph(nodes, ["out"], ratio=np.float32(0.5), training=True))


@pytest.mark.parametrize("rows", ["rows", 1, 3])
def test_each_episode_has_its_own_recurrent_state(graph, rows):
    nodes = [
        node("Add", ["h0", "sums"], ["hn"]),
        node("Sub", ["c0", "hn"], ["cn"]),
        node("ReduceMean", ["cn"], ["out"], axes=[0], keepdims=0),
    ]
    path = graph(nodes, ["out", "cn", "hn"], rows=rows, inputs={"h0": [3, rows, 2], "c0": [3, rows, 2]})
    checkpoint = admit(path, Profile(action="command"))
    assert "hn as the next h0" in checkpoint.description and "row by row" not in checkpoint.description
    policy = pickle.loads(pickle.dumps(checkpoint.policy))
    first = SUMS[:2, :2]
    second = SUMS[2:4, :2]
    expected = np.array([-2 * first[1] - second[0], -second[1]])
    _, memory = policy.act_with_memory(STATES[:2], np.array([0, 1]), None)
    assert policy.act_with_memory(STATES[2:4], np.array([1, 2]), memory)[0] == pytest.approx(expected, abs=1e-5)
    _, state = policy.predict(STATES[[1, 0]])
    assert policy.predict(STATES[2:4], state, np.array([False, True]))[0] == pytest.approx(expected, abs=1e-5)


def test_an_input_that_no_output_renews_is_refused(graph):
    with pytest.raises(CheckpointRejected, match=r"its inputs are state .* goal"):
        admit(graph([node("Add", ["sums", "goal"], ["out"])], ["out"], inputs={"goal": ["rows", 2]}))


def test_an_infinite_bound_is_no_sign_of_divergence(graph):
    infinite = np.float32([-np.inf, 0])
    admit(graph([node("Max", ["sums", "floor"], ["out"])], ["out"], floor=infinite))
    with pytest.raises(CheckpointRejected, match="bias has non-finite"):
        admit(graph([node("Add", ["sums", "bias"], ["out"])], ["out"], bias=infinite))


def test_a_graph_that_answers_in_command_units_gives_those_commands(material):
    profile = Profile(action="command", angular_range_rad_s=(-2, 2))
    actions = load_actor(material / "cases/commands.onnx", profile).act(STATES[:1])
    assert to_commands(profile, actions)[0] == pytest.approx([0.25, 1.5])
