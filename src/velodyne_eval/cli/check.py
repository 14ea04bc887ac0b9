"""`velodyne-eval check`: say whether the loader admits a checkpoint, and whether the profile gives logged steps."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

from velodyne_eval.cli.common import add_setting_flags, print_json
from velodyne_eval.config.settings import names_code
from velodyne_eval.errors import InputError
from velodyne_eval.policy.checkpoint import Checkpoint
from velodyne_eval.policy.loader import DEFAULT_NAME, MAX_BYTES, admit, admit_code, find_actor
from velodyne_eval.task.profile import Profile, load_profile
from velodyne_eval.text import printable

_PROVES = "This proves compatibility only. It says nothing of how well the actor drives."
_UNREAD = "No tensor was read: --load-state-dict checks keys, shapes and values."


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's flags."""
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model-dir", type=Path, metavar="DIR", help="The checkpoint's folder")
    source.add_argument("--load-path", type=Path, metavar="FILE", help="A state dict, a zip or an ONNX file")
    add_setting_flags(parser, ("model_name", "vec_normalize", "require_critic", "profile", "steps"))
    parser.add_argument("--policy", metavar="FILE.py:NAME", help="With --steps: your own code")
    parser.add_argument("--load-state-dict", action="store_true", help="Read the tensors, safely, and check them")
    parser.add_argument("--max-bytes", type=_byte_count, default=MAX_BYTES, metavar="B", help=f"(default: {MAX_BYTES})")


def _byte_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of bytes above 0")
    return int(text)


def execute(arguments: argparse.Namespace) -> int:
    """Check the file and print what it holds. A file that is not admitted raises `CheckpointRejected`."""
    profile = load_profile(arguments.profile)
    path = arguments.load_path
    if arguments.model_dir:
        path = find_actor(arguments.model_dir, arguments.model_name or DEFAULT_NAME)
    tensors_read = arguments.load_state_dict or bool(arguments.steps)
    load = partial(
        admit,
        path,
        load=tensors_read,
        require_critic=arguments.require_critic,
        max_bytes=arguments.max_bytes,
        vec_normalize=arguments.vec_normalize,
    )
    if arguments.policy and not (arguments.steps and names_code(arguments.policy)):
        raise InputError("--policy takes your own code as FILE.py:NAME, and needs --steps.")
    if arguments.policy:
        return _check_steps(arguments, profile, partial(admit_code, arguments.policy, load_path=path))
    if arguments.steps:
        return _check_steps(arguments, profile, load if path else None)
    if path is None:
        raise InputError("Give --model-dir or --load-path, or --steps.")
    checkpoint = load(profile)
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


def _check_steps(arguments: argparse.Namespace, profile: Profile, load: Callable[[Profile], Checkpoint] | None) -> int:
    from velodyne_eval.policy.logged.verify import StepsDiffer, verify  # It imports numba.

    try:
        verification = verify(Path(arguments.steps).expanduser(), profile, load)
    except StepsDiffer as error:
        if not arguments.json:
            raise
        differences = [difference._asdict() for difference in error.differences]
        finding = {"error": str(error), "differences": differences, "solution": error.solution}
        print_json({"ok": False, "exit_code": int(error.exit_code), **finding})
        return error.exit_code
    if arguments.json:
        print_json({"ok": True, "exit_code": 0, "verification": verification.model_dump(), "scope": verification.text})
    else:
        for line in (f"Passed. {verification.text}", *verification.notices):
            print(printable(line))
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
