"""`velodyne-eval check`: the checkpoint gate alone."""

import argparse
from pathlib import Path

from velodyne_eval.cli.common import add_setting_flags, print_json
from velodyne_eval.policy.loader import DEFAULT_NAME, MAX_BYTES, admit, find_actor
from velodyne_eval.task.profile import load_profile
from velodyne_eval.text import printable

_PROVES = "This proves compatibility only. It says nothing of how well the actor drives."
_UNREAD = "No tensor was read: --load-state-dict checks keys, shapes and values."


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model-dir", type=Path, metavar="DIR", help="The checkpoint's folder")
    source.add_argument("--load-path", type=Path, metavar="FILE", help="A state dict, a zip or an ONNX file")
    add_setting_flags(parser, ("model_name", "vec_normalize", "require_critic", "profile"))
    parser.add_argument("--load-state-dict", action="store_true", help="Read the tensors, safely, and check them")
    parser.add_argument("--max-bytes", type=_size, default=MAX_BYTES, metavar="B", help=f"(default: {MAX_BYTES})")


def _size(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of bytes above 0")
    return int(text)


def execute(arguments: argparse.Namespace) -> int:
    profile = load_profile(arguments.profile)
    path = arguments.load_path or find_actor(arguments.model_dir, arguments.model_name or DEFAULT_NAME)
    loaded = arguments.load_state_dict
    options = {name: getattr(arguments, name) for name in ("require_critic", "max_bytes", "vec_normalize")}
    found = admit(path, profile, load=loaded, **options)
    scope = _PROVES if loaded else f"{_UNREAD} {_PROVES}"
    if arguments.json:
        print_json({"ok": True, "exit_code": 0, **found.model_dump(), "tensors_read": loaded, "scope": scope})
        return 0
    lines = [
        f"Actor    {found.path} (the bundled demo actor)" if found.demo else f"Actor    {found.path}",
        f"File     {found.size_bytes:,} bytes, {found.container} container",
        f"SHA-256  {found.sha256}",
    ]
    if loaded:
        lines.append(f"Network  {found.description}")
        lines.append(f"Tensors  all finite; saved on {found.saved_device or 'any device'}, loaded on cpu")
    critic = f"Critic   {found.critic}: {found.critic_detail}"
    lines += [f"{critic} A run would be actor-only." if found.actor_only else critic, f"Passed. {scope}"]
    print("\n".join(map(printable, lines)))
    return 0
