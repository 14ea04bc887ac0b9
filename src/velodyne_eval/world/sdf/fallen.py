"""Take out of a world what had fallen through the floor, or been flung out of it, by the time that it was saved."""

from __future__ import annotations

from velodyne_eval.world.geometry import about_model
from velodyne_eval.world.sdf.markup import MAX_NUMBER, Node, quoted

_DEEPEST_M = 100.0  # A loose body that is further down was not merely declared a little way into the ground.


def remove_fallen(world: Node) -> list[str]:
    """Remove the fallen models and links from a <world>, and return a notice for each."""
    saved = {state.name: state for state in world.children_of("state", "model")}
    notices = []
    for entry in world.children("model", "include") + world.children_of("state/insertions", "model"):
        name = entry.name if entry.tag == "model" else entry.text("name") or entry.text("uri").split("/")[-1]
        state = saved.get(name)
        if _is_lost(entry) or _is_deep(entry):
            notices.append(_remove(entry, name, "it", entry))
        elif state is not None and _is_lost(state):
            notices.append(_remove(entry, name, "it", state))
        else:
            notices += _remove_parts(entry, state, name)
    return notices


def _remove_parts(model: Node, state: Node | None, top: str) -> list[str]:
    """Remove the fallen links and inner models of one that is still in place."""
    saved = {} if state is None else {(part.tag, part.name): part for part in state.children("link", "model")}
    notices = []
    for part in model.children("link", "model"):
        part_state = saved.pop((part.tag, part.name), None)
        lost = [node for node in (part, part_state) if node is not None and _is_lost(node)]
        if lost:
            notices.append(_remove(part, top, f"its {part.tag} {part.name}", lost[0]))
            if part_state is not None:
                _detach(part_state)
        elif part.tag == "model":
            notices += _remove_parts(part, part_state, top)
    # An included model's links are in another file, so it goes as a whole.
    lost = [part_state for part_state in saved.values() if _is_lost(part_state)]
    if lost and model.tag == "include":
        return [_remove(model, top, "it", lost[0])]
    for part_state in lost:
        _detach(part_state)
    return notices


def _is_lost(owner: Node) -> bool:
    """Say whether a pose is huge or not a number, as physics leaves it."""
    return not all(abs(value) <= MAX_NUMBER for value in _pose_values(owner))


def _is_deep(entry: Node) -> bool:
    is_loose = entry.text("static").lower() not in ("true", "1") and entry.find("link/collision") is not None
    return is_loose and any(z_m < -_DEEPEST_M for z_m in _pose_values(entry)[2:3])


def _pose_values(owner: Node) -> list[float]:
    try:
        return [float(word) for word in owner.text("pose").split()[:6]]
    except ValueError:  # It is mistyped, which the reader reports.
        return []


def _remove(node: Node, model: str, what: str, evidence: Node) -> str:
    _detach(node)
    return (
        f"{about_model(model)}{what} is left out, because it fell through the floor or out of the world: its pose is "
        f"{quoted(evidence.text('pose'))} ({evidence.place}). If it belongs in the world, mend that pose."
    )


def _detach(node: Node) -> None:
    parent = node.element.getparent()
    if parent is not None:
        parent.remove(node.element)
