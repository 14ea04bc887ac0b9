"""What a saved <state> leaves behind once `reset_world` has put every model back at its declared pose."""

import numpy as np

from velodyne_eval.world.sdf.markup import Node
from velodyne_eval.world.sdf.models import Model
from velodyne_eval.world.sdf.poses import pose_of

# A state is saved to six digits, and a body at rest jitters. A link that is no further off than this has not moved.
_ROUNDING = 2e-4


def apply_state(model: Model, state: Node, holds_canonical_link: bool = True) -> None:
    """The scale stays. So does each link's place beside the others, because the reset moves a model as a whole."""
    model.scale = state.numbers("scale", [1, 1, 1])
    if (model.scale < 0).any():
        raise state.fault(f"its <scale> is {state.text('scale')[:60]!r}, expected nothing below 0")
    saved = {link.name: pose_of(link) for link in state.children("link")}
    model_pose = pose_of(state)
    links = {link.name: link for link in reversed(model.links)}
    poses = [saved.get(link.name) if links[link.name] is link else None for link in model.links]
    poses = [model_pose @ link.pose if pose is None else pose for link, pose in zip(model.links, poses)]
    if model.links and holds_canonical_link:
        model_pose = poses[0] @ np.linalg.inv(model.links[0].pose)  # The model goes where its canonical link is put.
    for link, pose in zip(model.links, poses):
        within = np.linalg.inv(model_pose) @ pose
        if np.abs(within - link.pose).max() > _ROUNDING:
            link.pose = within
    states = {each.name: each for each in state.children("model")}
    for inner in model.nested:
        if inner.name in states:
            first = holds_canonical_link and not model.links and inner is model.nested[0]
            apply_state(inner, states[inner.name], first)
