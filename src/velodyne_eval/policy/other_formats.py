"""The formats that we recognise but do not run, each with its way to one that we do."""

from __future__ import annotations

import re
from typing import NamedTuple

from velodyne_eval.errors import CheckpointRejected

_OWN_CODE = "load it in your own code (--policy FILE.py:NAME)"
_CONVERT = "python -m tf2onnx.convert"


class Format(NamedTuple):
    name: str
    way: str

    def rejection(self) -> CheckpointRejected:
        return CheckpointRejected(f"it is {self.name}, which is not run as it is. {self.way}, or {_OWN_CODE}.")


_FROM_KERAS = (
    'Load it in Keras and export it to ONNX with `model.export("actor.onnx", format="onnx")` '
    '(before Keras 3.8, `tf2onnx.convert.from_keras(model, output_path="actor.onnx")`)'
)
_FROM_ARRAYS = "Put its weights in a torch module, and save its state_dict() or export it to ONNX (torch.onnx.export)"
SAVED_MODEL = Format(
    "a TensorFlow SavedModel", f"Export it to ONNX with `{_CONVERT} --saved-model FOLDER --output actor.onnx`"
)
PLAIN_PICKLE = Format("a plain pickle", _FROM_ARRAYS)
_KERAS = Format("a Keras archive", _FROM_KERAS)
_HDF5 = Format("an HDF5 file, as Keras saves", _FROM_KERAS)
_NUMPY = Format("a numpy file", _FROM_ARRAYS)
_TFLITE = Format("a TensorFlow Lite model", f"Export it to ONNX with `{_CONVERT} --tflite FILE --output actor.onnx`")
_ENDS = "--inputs NAME:0 --outputs NAME:0 --output actor.onnx"
_GRAPH = Format("named as a TensorFlow graph", f"Export it to ONNX with `{_CONVERT} --graphdef FILE {_ENDS}`")
_TF_CHECKPOINT = Format(
    "named as part of a TensorFlow checkpoint", f"Export it to ONNX with `{_CONVERT} --checkpoint FILE.meta {_ENDS}`"
)
_STABLE_BASELINES_2 = Format("a zip of Stable-Baselines 2, for TensorFlow", "Export its graph to ONNX with tf2onnx")
_EXPORTED = Format("a program that torch.export saved", "Export the module to ONNX with torch.onnx.export")
_FLAX = Format("named as a msgpack file, as Flax saves", _FROM_ARRAYS)
_COMPRESSED = Format("a compressed file", "Unpack it")

_BY_START = (
    (rb"\x89HDF\r\n\x1a\n", _HDF5),
    (rb"\x93NUMPY", _NUMPY),
    (rb"....TFL3", _TFLITE),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd", _COMPRESSED),
)
_BY_NAME = (
    (r"saved_model\.pb(txt)?", SAVED_MODEL),
    (r".*\.pb(txt)?", _GRAPH),
    (r".*\.(index|meta|data-\d+-of-\d+)", _TF_CHECKPOINT),
    (r".*\.(pkl|pickle|joblib)", PLAIN_PICKLE),
    (r".*\.msgpack", _FLAX),
)
_BY_MEMBER = (
    (r"model\.weights\.(h5|npz)", _KERAS),
    (r"(.*/)?saved_model\.pb", SAVED_MODEL),
    (r"parameter_list", _STABLE_BASELINES_2),
    (r"(.*/)?(archive_format|serialized_exported_program\.json)", _EXPORTED),
    (r".*\.npy", _NUMPY),
)


def format_by_start(data: bytes) -> Format | None:
    """Recognise a format by its first bytes."""
    return next((found for start, found in _BY_START if re.match(start, data, re.DOTALL)), None)


def format_by_name(file_name: str) -> Format | None:
    """Recognise a format that has no magic number by its file's name."""
    return next((found for name, found in _BY_NAME if re.fullmatch(name, file_name.lower())), None)


def format_by_members(names: list[str]) -> Format | None:
    """Recognise a zip archive by the names of its members."""
    return next((found for member, found in _BY_MEMBER if any(re.fullmatch(member, name) for name in names)), None)
