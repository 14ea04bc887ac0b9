"""`velodyne-eval check`: say whether the loader admits a checkpoint, without playing an episode."""

import argparse
from pathlib import Path
from typing import Iterator

from velodyne_eval.cli.common import add_setting_flags, print_json
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.policy.loader import DEFAULT_NAME, MAX_BYTES, admit, find_actor
from velodyne_eval.task.profile import load_profile
from velodyne_eval.text import printable

_PROVES = "This proves compatibility only. It says nothing of how well the actor drives."
_UNREAD = "No tensor was read: --load-state-dict checks keys, shapes and values."


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model-dir", type=Path, metavar="DIR", help="The checkpoint's folder")
    source.add_argument("--load-path", type=Path, metavar="FILE", help="A state dict, a zip or an ONNX file")
    add_setting_flags(parser, ("model_name", "vec_normalize", "require_critic", "profile"))
    parser.add_argument("--load-state-dict", action="store_true", help="Read the tensors, safely, and check them")
    parser.add_argument("--max-bytes", type=_byte_count, default=MAX_BYTES, metavar="B", help=f"(default: {MAX_BYTES})")


def _byte_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of bytes above 0")
    return int(text)


def execute(arguments: argparse.Namespace) -> int:
    """Check the file and print what it holds. A file that is not admitted raises `CheckpointRejected`."""
    profile = load_profile(arguments.profile)
    path = arguments.load_path or find_actor(arguments.model_dir, arguments.model_name or DEFAULT_NAME)
    tensors_read = arguments.load_state_dict
    checkpoint = admit(
        path,
        profile,
        load=tensors_read,
        require_critic=arguments.require_critic,
        max_bytes=arguments.max_bytes,
        vec_normalize=arguments.vec_normalize,
    )
    scope = _PROVES if tensors_read else f"{_UNREAD} {_PROVES}"
    if arguments.json:
        print_json(
            {"ok": True, "exit_code": 0, **checkpoint.model_dump(), "tensors_read": tensors_read, "scope": scope}
        )
    else:
        for line in _describe(checkpoint, tensors_read):
            print(printable(line))
        print(f"Passed. {scope}")
    return 0


def _describe(checkpoint: Checkpoint, tensors_read: bool) -> Iterator[str]:
    demo_note = " (the bundled demo actor)" if checkpoint.demo else ""
    yield f"Actor    {checkpoint.path}{demo_note}"
    yield f"File     {checkpoint.size_bytes:,} bytes, {checkpoint.container} container"
    yield f"SHA-256  {checkpoint.sha256}"
    if tensors_read:
        yield f"Network  {checkpoint.description}"
        yield f"Tensors  all finite; saved on {checkpoint.saved_device or 'any device'}, loaded on cpu"
    actor_only_note = " A run would be actor-only." if checkpoint.actor_only else ""
    yield f"Critic   {checkpoint.critic}: {checkpoint.critic_detail}{actor_only_note}"
